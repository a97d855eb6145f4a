"""Runs a pure-Python reader in a DataLoader, with and without workers."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from serve import BATCH_SIZE, CORES, SHUFFLE_RECORDS
from torch.utils.data import DataLoader, IterableDataset, get_worker_info


class _Records(IterableDataset[Any]):
    def __init__(self, read: Callable[[list[str]], Iterator[Any]], files: list[str]) -> None:
        self._read, self._files = read, files

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        return self._read(self._files[worker.id :: worker.num_workers] if worker else self._files)


def _shuffled(read: Callable[[list[str]], Iterator[Any]], files: list[str]) -> Iterator[Any]:
    """Through a buffer, as these readers' own shufflers do, at less cost than theirs."""
    records = read(files)
    held = list(islice(records, SHUFFLE_RECORDS))
    for record in records:
        place = random.randrange(len(held))
        yield held[place]
        held[place] = record
    yield from held


def _single_pass(records: _Records) -> Any:
    return ((1, {key: [value] for key, value in record.items()}) for record in records)


def _batched_pass(loader: Any) -> Any:
    return ((len(next(iter(batch.values()))), batch) for batch in loader)


def loader_variants(
    workload: str,
    read: Callable[[list[str]], Iterator[Any]],
    files: list[str],
    shuffled: bool = False,
) -> dict[str, Any]:
    records = _Records(partial(_shuffled, read) if shuffled else read, files)
    if workload == "single":
        return {"no loader": partial(_single_pass, records)}
    return {
        f"{count} workers": partial(
            _batched_pass, DataLoader(records, BATCH_SIZE, num_workers=count)
        )
        for count in sorted({0, 2, CORES})
    }
