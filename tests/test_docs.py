"""Runs the manual's code. A block whose fence says `python title="..."` is another library's."""

import importlib.util
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_sets import ROOT, python
from grpc_tools import protoc
from pictures import encode, picture
from tars import write_shard
from tfds_folders import for_the_manual

import uringpipe as up

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def workplace(tmp_path):
    """The files that the pages name."""
    image = encode(picture())
    corners = {
        f"image/object/bbox/{n}": [x]
        for n, x in (("xmin", 0.1), ("ymin", 0.1), ("xmax", 0.9), ("ymax", 0.9))
    }
    record = {"image": image, "label": 1, "image/encoded": image, "image/class/label": 1, **corners}
    record |= {
        "image/object/class/label": [1],
        "mask": encode(picture(), "PNG", "P"),
        "ids": np.arange(4),
        "text": "a cat",
    }
    for name in ("train-0", "train-1", "val-0"):
        (tmp_path / "data").mkdir(exist_ok=True)
        with up.RecordWriter(tmp_path / "data" / name) as writer:
            for _ in range(8):
                writer.write(record | {"data": bytes(3 * 32 * 32)})
    (tmp_path / "videos").mkdir()
    with up.RecordWriter(tmp_path / "videos/train-0") as writer:
        for label in range(4):
            writer.write({"label": label}, feature_lists={"image/encoded": [[image]] * 20})
    (tmp_path / "shards").mkdir()
    members = {"jpg": image, "txt": b"a cat", "cls": b"1", "json": b'{"score": 0.5}'}
    for shard in range(2):
        samples = [{"__key__": f"{8 * shard + n:04d}", **members} for n in range(8)]
        write_shard(tmp_path / f"shards/train-{shard:03d}.tar", samples)
    (tmp_path / "photos/cat").mkdir(parents=True)
    (tmp_path / "photos/cat/1.png").write_bytes(encode(picture(), "PNG"))
    (tmp_path / "photos/cat/1.txt").write_text("0 0 1 1")
    pq.write_table(pa.table({"text": ["a"], "label": [1]}), tmp_path / "rows.parquet")
    protoc.main(["protoc", f"-I{ROOT / 'examples'}", f"--python_out={tmp_path}", "driving.proto"])
    for_the_manual(tmp_path / "tensorflow_datasets", image)
    return tmp_path


def with_code(page):
    code = "\n".join(blocks(page, "python"))
    marks = [pytest.mark.torchvision] * ("from torchvision" in code)
    return pytest.param(
        "import torchvision_import\n" * len(marks) + code, id=page.name, marks=marks
    )


@pytest.mark.parametrize("code", [with_code(page) for page in PAGES if blocks(page, "python")])
def test_code(code, workplace):
    if "from torchvision" in code and not importlib.util.find_spec("torchvision"):
        pytest.skip("torchvision is not installed")
    (workplace / "page.py").write_text(code)
    assert not re.search(r"uringpipe/.*Warning", python("page.py", cwd=workplace).stderr)


def test_commands(workplace):
    text = "".join(blocks(ROOT / "docs/commands.md", "sh"))
    commands = [shlex.split(line, comments=True) for line in text.splitlines()]
    assert {command[1] for command in commands} == {
        "probe",
        "inspect",
        "verify",
        "index",
        "pack",
        "reshard",
    }
    for name, *arguments in commands:
        subprocess.run(
            [Path(sys.executable).with_name(name), *arguments], cwd=workplace, check=True
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
        assert not anchor or anchor in anchors, f"{name}#{anchor}"


def test_the_reference_names_everything(workplace):
    text = "".join((ROOT / "docs" / page).read_text() for page in ("reference.md", "images.md"))
    pipe = up.RecordPipe(workplace / "data")
    for name in (*up.__all__, *up.vision.__all__, *vars(pipe.options), *vars(pipe.stats())):
        assert re.search(rf"`[\w.]*\b{name}\b", text), name
