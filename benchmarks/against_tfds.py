"""TfdsPipe beside TFDS's own `as_dataset`, on images and on RLDS episodes."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain, repeat
from types import SimpleNamespace
from typing import Any

import peers
import tfds_data
from serve import BATCH_SIZE, digest, steady_rate
from tfds_workloads import WORKLOADS, comparable
from timing import medians, print_table, short

import uringpipe as up

# TFDS imports the last of these without requiring it.
PACKAGES = {"tfds": ["tensorflow-cpu", "tensorflow-datasets", "importlib_resources"]}

_SECONDS = 3.0
_TARGET = 2
_LAPS = 200  # of the split, so that no timing runs out of records
_CHECKED = "train[:5%]"

_CROP = up.ImageFeature((224, 224), crop="random_resized", flip=True, antialias=False)


def _pass(workload: str, folder: str, split: str, laps: int = 1) -> Iterator[tuple[int, Any]]:
    kind = WORKLOADS[workload]
    features = {"id": None, "image": _CROP, "label": None} if kind.crops else None
    pipe = up.TfdsPipe(folder, split, features, batch_size=BATCH_SIZE if kind.batched else None)
    for item in chain.from_iterable(repeat(pipe, laps)):
        yield len(item["id"]) if kind.batched else 1, item


def _values(workload: str, item: Any) -> dict[str, Any]:
    return comparable(workload, item, lambda image: image.movedim(-3, -1).numpy())


def _row(workload: str, peer: peers.Reader, rounds: int) -> list[str]:
    folder = tfds_data.folder(WORKLOADS[workload].data_set)
    request = {"workload": workload, "seconds": _SECONDS, "files": [folder, "train", _LAPS]}
    best = peer.ask(**request, check_files=[folder, _CHECKED, 1])
    own = digest(
        SimpleNamespace(values=_values), workload, partial(_pass, workload, folder, _CHECKED)
    )
    if own != best["digest"]:
        raise SystemExit(f"{workload}: TFDS delivered {best['digest']}, and TfdsPipe {own}")
    runs: dict[str, Any] = {
        "own": lambda: steady_rate(_pass(workload, folder, "train", _LAPS), _SECONDS),
        "peer": partial(peer.ask, **request, variant=best["variant"]),
    }
    rates = medians(runs, rounds)
    ratio = rates["own"] / rates["peer"]
    return [
        workload,
        short(rates["own"]),
        f"{short(rates['peer'])}, {best['variant']}",
        f"**{ratio:.2f}x** ({_TARGET}x{', missed' * (ratio < _TARGET)})",
    ]


def run(rounds: int) -> None:
    if not (peers.FOLDER / "tfds/installed").exists():
        print("\nTfdsPipe is compared with tensorflow-datasets: pass --install.")
        return
    with closing(peers.Reader("tfds")) as peer:
        rows = [_row(workload, peer, rounds) for workload in WORKLOADS]
    print_table(("Records/s", "`TfdsPipe`", f"TFDS {peer.version}", "Ratio (target)"), rows)
