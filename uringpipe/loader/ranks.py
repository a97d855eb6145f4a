"""Finds out which rank this process is."""

import os
import warnings
from multiprocessing.context import get_spawning_popen
from typing import Any

import torch.distributed as dist
from torch.utils.data import get_worker_info
from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES


class RankFinder:
    def __init__(self) -> None:
        self._parent: tuple[int, int] | None = None
        self._applied: dict[int, tuple[int, int]] = {}

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group, so it is told its parent's place.
        parent = self.in_group() if get_spawning_popen() or get_worker_info() else None
        return {"_parent": parent, "_applied": dict(self._applied)}

    def in_group(self) -> tuple[int, int] | None:
        if dist.is_available() and dist.is_initialized():
            return dist.get_rank(), dist.get_world_size()
        return self._parent if get_worker_info() else None

    def apply(self, instances: int, instance: int, group: int) -> None:
        """Take note of `apply_sharding`, whose count in a DataLoader includes the workers."""
        if not 0 <= instance < instances:
            raise ValueError(f"instance {instance} is not one of {instances}")
        worker = get_worker_info()
        ranks = instances // worker.num_workers if worker else instances
        if worker and ranks * worker.num_workers != instances:
            ranks = instances
        self._applied[group] = instance % ranks, ranks

    def worker(self) -> tuple[int, int] | None:
        """This process's number among its loader's workers, and how many those are."""
        if worker := get_worker_info():
            return worker.id, worker.num_workers
        # torchdata's DataLoader2 tells its workers only through apply_sharding.
        return self._applied.get(SHARDING_PRIORITIES.MULTIPROCESSING)

    def find(self) -> tuple[int, int]:
        rank, world_size = 0, 1
        for group, (instance, instances) in sorted(self._applied.items(), reverse=True):
            if group != SHARDING_PRIORITIES.MULTIPROCESSING:
                rank, world_size = rank + world_size * instance, world_size * instances
        return (rank, world_size) if world_size > 1 else self.in_group() or (0, 1)

    def warn_if_ungrouped(self) -> None:
        launched = os.environ.get("WORLD_SIZE", "1") not in ("", "1")
        if launched and self.find() == (0, 1):
            warnings.warn(
                "WORLD_SIZE is set but torch.distributed isn't initialised, so every rank will "
                "read every record. Call init_process_group first, or pass rank and world_size.",
                stacklevel=2,
            )
