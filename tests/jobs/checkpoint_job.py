"""Two ranks whose states differ save them under one key, of which the checkpoint keeps one."""

import sys
import warnings
from itertools import islice
from pathlib import Path

import oracle
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from data_sets import ID, numbered, plain, write
from torchdata.stateful_dataloader import StatefulDataLoader

import uringpipe as up

warnings.simplefilter("ignore")
folder = Path(sys.argv[1])
dist.init_process_group("gloo")
if dist.get_rank() == 0:
    numbered(folder / "gzip", [50, 30], "gzip")
    payloads = [b"\xff" if id in (1, 2, 41) else oracle.example({"id": [id]}) for id in range(80)]
    write(folder / "damaged", payloads)
dist.barrier()


def shuffled(**options):
    return up.ExamplePipe(folder / "gzip", ID, shuffle=True, shuffle_bytes=1000, **options)


def uneven(record):
    return [record] * int(record["id"] % 3)


PIPES = {
    "bookmarks": lambda: shuffled(batch_size=2),
    "rebatch": lambda: up.rebatch(shuffled(), 2, uneven, shuffle=4, num_batches=12),
    "skips": lambda: up.ExamplePipe(folder / "damaged", ID, on_error="skip"),
    "workers": lambda: StatefulDataLoader(shuffled().as_dataset(), 2, num_workers=2),
}
for name, make in PIPES.items():
    first, resumed = make(), make()
    steps = iter(first)
    list(islice(steps, 7))
    dcp.save({"data": first}, checkpoint_id=folder / "saved" / name)
    dcp.load({"data": resumed}, checkpoint_id=folder / "saved" / name)
    rest = plain(list(steps))
    assert rest and plain(list(resumed)) == rest, name
print("checked")
dist.destroy_process_group()
