"""Every private name of torch's and torchdata's that this package uses.

A name that a guard depends on is imported or read outright, so that its loss is an error. Only
the names behind a shortcut have a fallback, which is the ordinary, slower way.

To try another release, run tests/loader and tests/integrations with it, and add it to `TRIED`.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils import collate as _collation
from torch.utils.data._utils.fetch import _IterableDatasetFetcher, _MapDatasetFetcher
from torch.utils.data._utils.worker import _worker_loop
from torch.utils.data.dataloader import _BaseDataLoaderIter, _DatasetKind

from uringpipe.loader.stack import Call

TRIED = {"torch": ("2.13",), "torchdata": ("0.9", "0.11")}

# Collation. The registry is documented, but lies in a private module.
collate = _collation.collate
collate_functions = _collation.default_collate_fn_map
collate_strings = _collation.collate_str_fn
collate_tensors = _collation.collate_tensor_fn

# What the Dirichlet and Beta distributions draw with.
sample_dirichlet = torch._sample_dirichlet


def new_shared_storage(size: int) -> torch.UntypedStorage:
    """As torch's own collate gets one: share_memory_() would first copy the uninitialised bytes."""
    storage: torch.UntypedStorage = torch.UntypedStorage._new_shared(size)  # type: ignore[no-untyped-call]
    return storage


# Datapipes.

# What a loader wraps around a datapipe, and the attribute that holds the one inside.
DATAPIPE_WRAPPERS = {"_IterDataPipeSerializationWrapper": "_datapipe"}
# The same for a datapipe's iterator.
_ITERATOR_WRAPPERS = {
    "IteratorDecorator": "iterator",
    "_IterDataPipeSerializationWrapper": "_datapipe_iter",
}


def without_hook(hooked: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """torch wraps a datapipe's iterator to end it when another starts, which slows each item.

    A `PassIterator` does that itself, so the wrapper is kept only for torch's profiler.
    """

    @wraps(hooked)
    def __iter__(self: Any) -> Any:
        iterator = hooked(self)
        unprofiled = getattr(iterator, "_profiler_enabled", None) is False
        return iterator.iterator if unprofiled else iterator

    return __iter__


# Fetchers. A loader makes one for each epoch, and takes its items through that.

_FETCH_MODULE = _IterableDatasetFetcher.__module__
# Functions are known by name, as torchdata has a worker loop of its own.
_WORKER_LOOP = _worker_loop.__name__
_CREATE_FETCHER = _DatasetKind.create_fetcher.__name__

# Stands for a fetcher that is on its way to the worker's loop. Like None, it is false.
BEING_MADE = ()


def fetcher_in(call: Call) -> Any:
    """The fetcher whose method this call is, if any."""
    found = call.variable("self") if call.module == _FETCH_MODULE else None
    return found if type(found) in (_IterableDatasetFetcher, _MapDatasetFetcher) else None


def innermost_fetcher(calls: Iterable[Call], or_map: bool = False) -> Any:
    """The innermost fetcher of an iterable data set, or of a map-style one too."""
    for call in calls:
        if call.function == _CREATE_FETCHER:
            return BEING_MADE
        is_worker_loop = call.function == _WORKER_LOOP and call.module.startswith("torch")
        found = call.variable("fetcher") if is_worker_loop else fetcher_in(call)
        if type(found) is _IterableDatasetFetcher or (or_map and found is not None):
            return found
        if is_worker_loop:
            break
    return None


def iterator_of(fetcher: Any) -> Any:
    """What a fetcher takes its items from, within torch's wrappers."""
    iterator = getattr(fetcher, "dataset_iter", None)
    while type(iterator).__name__ in _ITERATOR_WRAPPERS:
        iterator = getattr(iterator, _ITERATOR_WRAPPERS[type(iterator).__name__])
    return iterator


def replace_iterator(fetcher: Any, iterator: Any) -> None:
    fetcher.dataset_iter = iterator


# The iterators of DataLoader and StatefulDataLoader.

STATEFUL_MODULE = "torchdata.stateful_dataloader.stateful_dataloader"
LOADER_MODULES = (_BaseDataLoaderIter.__module__, STATEFUL_MODULE)
_FINISHED = "_iterator_finished"


class Loading(NamedTuple):
    dataset: Any
    batch_size: int | None
    drop_last: bool


def loading_in(call: Call) -> Loading | None:
    """What a loader's iterator loads, if this call is one of its methods."""
    iterator = call.variable("self")
    if not isinstance(iterator, _BaseDataLoaderIter):
        return None
    if call.function == "__init__":  # its attributes may not be set yet
        loader = call.variable("loader")
        return Loading(loader.dataset, loader.batch_size, loader.drop_last)
    size = getattr(iterator._index_sampler, "batch_size", None)
    return Loading(iterator._dataset, size, iterator._drop_last)


def state_restored_in(call: Call) -> Any:
    """The state that a StatefulDataLoader is loading in this call, if any."""
    kind: Any = type(call.variable("self"))
    is_stateful = kind.__module__ == STATEFUL_MODULE and issubclass(kind, _BaseDataLoaderIter)
    return call.variable("next_iter_state") if is_stateful and call.runs(kind.__init__) else None


def is_finished(state: Any) -> bool:
    """Whether a StatefulDataLoader starts a new epoch after it has loaded this state."""
    return bool(state[_FINISHED])


def mark_finished(state: Any) -> None:
    """Any other kind of state stays as it is."""
    if _FINISHED in state:
        state[_FINISHED] = True
