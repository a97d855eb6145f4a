"""One epoch under torchrun, with a checkpoint after each step. The last rank dies at a step."""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import uringpipe as up

folder, batch_size, fatal_step = Path(sys.argv[1]), *map(int, sys.argv[2:])
dist.init_process_group("gloo")
features = {"id": up.FixedLenFeature((), torch.int64)}
options = {"batch_size": batch_size, "shuffle": True, "shuffle_bytes": 20_000}
pipe, seen = up.ExamplePipe(folder / "data", features, **options), []
if (folder / "checkpoint").exists():
    saved = torch.load(folder / "checkpoint")
    pipe.load_state_dict(saved["pipe"])
    seen = saved["seen"]

for step, batch in enumerate(pipe, 1):
    if step == fatal_step and dist.get_rank() == dist.get_world_size() - 1:
        os.kill(os.getpid(), signal.SIGKILL)
    gathered = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, batch["id"].tolist())
    seen += [id for ids in gathered for id in ids]
    if dist.get_rank() == 0:
        torch.save({"pipe": pipe.state_dict(), "seen": seen}, folder / "draft")
        os.replace(folder / "draft", folder / "checkpoint")
    dist.barrier()
dist.destroy_process_group()
