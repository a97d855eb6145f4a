"""`as_map()` in a shuffling DataLoader, from an empty page cache."""

import json
import subprocess
from functools import partial
from pathlib import Path

import data
import peers
from cold_epochs import checksum, cold_rate
from serve import BATCH_SIZE
from timing import medians, print_table, short
from torch.utils.data import DataLoader
from with_uringpipe import make_pipe

PEERS = ("tfrecord",)

_SECONDS = 3.0
_TARGET = 3


def _peer_rate(files: list[str], expected: int) -> float:
    python, script = peers.FOLDER / "tfrecord/bin/python", Path(__file__).parent / "readers"
    command = [str(python), str(script / "pread_map.py"), str(_SECONDS), *files]
    found, rate = json.loads(subprocess.check_output(command))
    if found != expected:
        raise RuntimeError("the pread reader and as_map() gave different records")
    return float(rate)


def run(rounds: int) -> None:
    if "tfrecord" not in peers.present():
        print("\nRandom access is compared with the tfrecord package: pass --install.")
        return
    files = data.shards("images")
    pipe = make_pipe("images", files)
    loader = partial(DataLoader, pipe.as_map(), BATCH_SIZE, shuffle=True)
    loaders = {
        "`DataLoader(pipe.as_map(), 256, shuffle=True)`": loader(),
        "the same with 2 workers": loader(num_workers=2, persistent_workers=True),
        # It reads in the same pattern and never pauses, so it shows what the disk allows.
        'the pipe itself with `shuffle="global"`': pipe.replace(shuffle="global"),
    }
    (expected,) = set(map(checksum, loaders.values()))
    runs = {name: partial(cold_rate, each, files, _SECONDS) for name, each in loaders.items()}
    rates = medians({**runs, "peer": partial(_peer_rate, files, expected)}, rounds)
    peer = rates.pop("peer")
    against = f"`pread` and `tfrecord`'s parser, 2 workers: {short(peer)}"
    rows = [[name, short(r), against, f"**{r / peer:.2f}x**", ""] for name, r in rates.items()]
    rows[0][-1] = f"{_TARGET}x" + ", missed" * (next(iter(rates.values())) / peer < _TARGET)
    print_table(("Call, `images`, cold", "Records/s", "Against", "Result", "Target"), rows)
