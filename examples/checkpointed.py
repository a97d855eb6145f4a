"""A data-parallel training loop that can be killed and started again, which examples share."""

import argparse
import os
import signal
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

import uringpipe as up

EPOCHS, SAVE_EVERY = 3, 4


def checksum(value: Any, crc: int = 0) -> int:
    """Of the tensors in a batch, going on from that of the batches before it."""
    if isinstance(value, up.Ragged):
        return checksum(value.values, checksum(value.offsets, crc))
    if isinstance(value, dict):
        for inner in value.values():
            crc = checksum(inner, crc)
    return zlib.crc32(value.numpy().tobytes(), crc) if isinstance(value, torch.Tensor) else crc


def gathered(value: Any) -> list[Any]:
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def train(model: nn.Module, batches: Any, folder: Path, die_after: int | None) -> None:
    """`model(batch)` gives the loss."""
    rank, model = dist.get_rank(), nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    checkpoint, steps, crc = folder / "checkpoint.pt", 0, 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        steps, (state, crc) = saved["steps"], saved["ranks"][rank]
        batches.load_state_dict(state)

    first_step = steps
    for _ in range(batches.epoch, EPOCHS):
        for batch in batches:
            optimizer.zero_grad()
            model(batch).backward()
            optimizer.step()

            steps, crc = steps + 1, checksum(batch, crc)
            if steps == die_after:
                os.kill(os.getpid(), signal.SIGKILL)
            if steps % SAVE_EVERY == 0:
                # Rank 0's state would restore every rank too, but the others would have to replay.
                ranks = gathered((batches.state_dict(), crc))
                if rank == 0:
                    saved = {"model": model.state_dict(), "steps": steps, "ranks": ranks}
                    torch.save(saved, folder / "partial.pt")
                    (folder / "partial.pt").replace(checkpoint)
    checksums = gathered(crc)
    if rank == 0:
        print(f"steps {first_step} to {steps}; each rank's checksum of all batches: {checksums}")


def run(
    description: str | None,
    generate: Callable[[Path], None],
    make_batches: Callable[[Path], Any],
    make_model: Callable[[], nn.Module],
) -> None:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="for the generated data and the checkpoint")
    parser.add_argument("--die-after", type=int, metavar="STEPS", help="kill every rank then")
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    data = arguments.folder / "data"
    if dist.get_rank() == 0 and not data.exists():
        data.mkdir(parents=True)
        generate(data)
    dist.barrier()
    train(make_model(), make_batches(data), arguments.folder, arguments.die_after)
    dist.barrier()  # gloo aborts if Python exits while it frees the last gathered tensors
    dist.destroy_process_group()
