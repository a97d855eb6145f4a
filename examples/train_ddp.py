"""Data-parallel training on uneven shards that resumes exactly, also on another number of ranks.

    torchrun --standalone --nproc-per-node 2 examples/train_ddp.py run --die-after 7
    torchrun --standalone --nproc-per-node 3 examples/train_ddp.py run

The first command is killed in mid-epoch. The second goes on from its checkpoint, and counts how
often each record was trained on.
"""

import argparse
import os
import signal
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import uringpipe as up

SHARD_RECORDS = (611, 7, 250, 133)
FEATURES = {
    "id": up.FixedLenFeature((), torch.int64),
    "x": up.FixedLenFeature((8,), torch.float32),
    "y": up.FixedLenFeature((1,), torch.float32),
}


def generate(folder: Path) -> None:
    folder.mkdir(parents=True)
    rng, ids = np.random.default_rng(0), iter(range(sum(SHARD_RECORDS)))
    for shard, count in enumerate(SHARD_RECORDS):
        with up.RecordWriter(folder / f"{shard}.tfrecord") as writer:
            for x in rng.normal(size=(count, 8)):
                writer.write({"id": next(ids), "x": x, "y": x.sum()})


def main(folder: Path, epochs: int, die_after: int | None) -> None:
    first = dist.get_rank() == 0
    if first and not (folder / "data").exists():
        generate(folder / "data")
    dist.barrier()

    pipe = up.ExamplePipe(folder / "data", FEATURES, batch_size=16, shuffle="global")
    model = nn.parallel.DistributedDataParallel(nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    counts = torch.zeros(epochs, sum(SHARD_RECORDS), dtype=torch.int64)
    checkpoint = folder / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        pipe.load_state_dict(saved["pipe"])  # rank 0's state restores every rank
        counts = saved["counts"]

    steps = 0
    for epoch in range(pipe.epoch, epochs):
        for batch in pipe:
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(batch["x"]), batch["y"])
            torch.autograd.backward(loss)
            optimizer.step()

            seen = torch.bincount(batch["id"], minlength=counts.shape[1])
            dist.all_reduce(seen)
            counts[epoch] += seen
            steps += 1
            if steps == die_after:
                os.kill(os.getpid(), signal.SIGKILL)
            if first and steps % 5 == 0:
                state = {"model": model.state_dict(), "pipe": pipe.state_dict(), "counts": counts}
                torch.save(state, folder / "partial.pt")
                (folder / "partial.pt").replace(checkpoint)
        if first:
            once = int((counts[epoch] == 1).sum())
            print(
                f"epoch {epoch}: {once} of {counts.shape[1]} records once each, after {steps} steps"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="for the generated data and the checkpoint")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--die-after", type=int, metavar="STEPS", help="kill every rank then")
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    main(arguments.folder, arguments.epochs, arguments.die_after)
    dist.barrier()  # gloo aborts if Python exits while it frees the last gathered tensors
    dist.destroy_process_group()
