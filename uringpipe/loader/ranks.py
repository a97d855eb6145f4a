"""Which rank and which worker this process is, as torch and its launchers tell."""

import os
from typing import NamedTuple

import torch.distributed as dist
from torch.utils.data import get_worker_info
from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES


class Rank(NamedTuple):
    rank: int = 0
    world_size: int = 1


class Worker(NamedTuple):
    id: int
    num_workers: int


def in_group() -> Rank | None:
    if dist.is_available() and dist.is_initialized():
        return Rank(dist.get_rank(), dist.get_world_size())
    return None


def _launcher_says(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else None


def as_launched() -> Rank | None:
    """What `torchrun` and its like say, before there is a process group. None if they omit it."""
    rank = _launcher_says("RANK")
    world_size = _launcher_says("WORLD_SIZE") or 1
    if world_size == 1:
        return Rank()
    if rank is not None and rank < world_size:
        return Rank(rank, world_size)
    # Lightning starts a script again for each further rank. Until they make their group, each
    # must do as the first does, which knows of no others.
    return Rank() if {"LOCAL_RANK", "NODE_RANK"} <= os.environ.keys() else None


class AppliedSharding:
    """What loaders have told a pipe through `apply_sharding`. Each `group` divides once more."""

    def __init__(self) -> None:
        self._parts: dict[int, tuple[int, int]] = {}  # a number, and of how many

    def apply(self, instances: int, instance: int, group: int) -> None:
        if not 0 <= instance < instances:
            raise ValueError(f"instance {instance} is not one of {instances}")
        worker = get_worker_info()
        if worker and instances % worker.num_workers == 0:  # a DataLoader counts its workers too
            instances //= worker.num_workers
        self._parts = {**self._parts, group: (instance % instances, instances)}

    def worker(self) -> Worker | None:
        if worker := get_worker_info():
            return Worker(worker.id, worker.num_workers)
        # torchdata's DataLoader2 tells its workers only through apply_sharding.
        part = self._parts.get(SHARDING_PRIORITIES.MULTIPROCESSING)
        return Worker(*part) if part else None

    def rank(self) -> Rank:
        rank = 0
        world_size = 1
        for group, (instance, instances) in sorted(self._parts.items(), reverse=True):
            if group != SHARDING_PRIORITIES.MULTIPROCESSING:
                rank += world_size * instance
                world_size *= instances
        return Rank(rank, world_size)
