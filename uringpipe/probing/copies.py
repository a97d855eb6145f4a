"""Copies a pipe, or a DataLoader over one, so that running the copy changes nothing of theirs."""

import copy
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from uringpipe.loader.torch_internals import DATAPIPE_WRAPPERS
from uringpipe.pipes.base import Pipe, afresh, pipes_in
from uringpipe.probing.workers import Workers

_LOADER_ARGUMENTS = (
    *("batch_size", "num_workers", "collate_fn", "pin_memory", "drop_last", "timeout"),
    *("multiprocessing_context", "prefetch_factor"),
)


class Copier:
    """A copy is at the start of epoch 0, and shares the user's functions with its original."""

    def __init__(self) -> None:
        self.workers: list[Workers] = []  # of each loader that has any
        self._made: dict[int, Any] = {}  # by the original's id, as `copy.deepcopy` keeps them

    def copy(self, original: Any) -> Any:
        if id(original) not in self._made:
            self._made[id(original)] = self._new(original)
        return self._made[id(original)]

    def _new(self, original: Any) -> Any:
        if isinstance(original, DataLoader):
            return self._loader(original)
        if inner := DATAPIPE_WRAPPERS.get(type(original).__name__):  # a loader adds its own again
            return self.copy(getattr(original, inner))
        if isinstance(original, Pipe):
            return afresh(original, self.copy)
        for pipe_within in pipes_in([original]):
            self.copy(pipe_within)
        return copy.deepcopy(original, self._made)

    def _loader(self, loader: DataLoader[Any]) -> DataLoader[Any]:
        """Its workers last from pass to pass, so that they can be asked for their counts."""
        arguments = {name: getattr(loader, name) for name in _LOADER_ARGUMENTS}
        if loader.num_workers:
            self.workers.append(workers := Workers(loader.num_workers))
            start = workers.starter(loader.worker_init_fn)
            arguments.update(worker_init_fn=start, persistent_workers=True)
        if isinstance(loader.dataset, IterableDataset):
            dataset = self.copy(loader.dataset)
        else:  # another library's, beside a pipe in a mix. It has no place, and may be large
            dataset = self._made[id(loader.dataset)] = loader.dataset
            name = "batch_sampler" if loader.batch_sampler and not loader.batch_size else "sampler"
            arguments[name] = copy.deepcopy(getattr(loader, name), self._made)
            arguments["batch_size"] = 1 if name == "batch_sampler" else loader.batch_size
        return DataLoader(dataset, generator=torch.Generator(), **arguments)
