"""Installs each peer in its own environment, and talks to it there."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from data import BUILD

FOLDER = BUILD / "bench-peers"

_TORCH = "torch==2.13.0"
PACKAGES = {
    "tfdata": ["tensorflow-cpu"],
    "dali": ["nvidia-dali-cuda120", "numpy"],
    "dareblopy": ["dareblopy", "numpy"],
    "tfrecord": [_TORCH, "tfrecord"],
    "torchdata": [_TORCH, "torchdata==0.9.0", "protobuf==3.20.3", "opencv-python-headless"],
    "turboloader": ["turboloader"],
    "torchvision": ["torch==2.14.1", "torchvision==0.29.1", "tfrecord"],
}


def _create_command(name: str) -> list[str]:
    folder = str(FOLDER / name)
    if name != "dareblopy":
        return [sys.executable, "-m", "venv", folder]
    for tool in filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))):
        return [tool, "create", "-qy", "-p", folder, "-c", "conda-forge", "python=3.8", "pip"]
    return ["python3.8", "-m", "venv", folder]


def install(names: Iterable[str], known: dict[str, list[str]] = PACKAGES) -> None:
    for name in names:
        packages = known[name]
        if (FOLDER / name / "installed").exists():
            continue
        print(f"Installing {name}", flush=True)
        shutil.rmtree(FOLDER / name, ignore_errors=True)
        try:
            subprocess.run(_create_command(name), check=True)
            subprocess.run(
                [FOLDER / name / "bin/python", "-m", "pip", "install", "-q", *packages], check=True
            )
            (FOLDER / name / "installed").touch()
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"{name} can't be installed here: {error}")


class Reader:
    """A process that reads when it is asked to, and is idle while the others do."""

    def __init__(self, name: str, module: str | None = None) -> None:
        """`module` is for a peer that has a second reader."""
        self.name = name
        python = sys.executable if name == "uringpipe" else FOLDER / name / "bin/python"
        self._log = BUILD / f"bench-{name}.log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [python, Path(__file__).parent / "readers/serve.py", f"with_{module or name}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env={**os.environ, "NO_ALBUMENTATIONS_UPDATE": "1"},
            )
        hello = self._answer()
        self.version, self.workloads = hello["version"], hello["workloads"]

    def _answer(self) -> Any:
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"{self.name} failed; see {self._log}")
        return json.loads(line)

    def ask(self, **request: Any) -> Any:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._answer()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def present() -> list[str]:
    return [name for name in PACKAGES if (FOLDER / name / "installed").exists()]
