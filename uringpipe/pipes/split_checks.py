"""Raises or warns if a pass would lose records, repeat them, or leave a rank waiting."""

import warnings
from typing import TYPE_CHECKING, Any

from torch.utils.data import IterDataPipe, get_worker_info
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

from uringpipe.integrations.host import Host
from uringpipe.loader import rounds
from uringpipe.loader.agreement import check_same_pipe
from uringpipe.plan.request import Request
from uringpipe.plan.shards import loader_batches

if TYPE_CHECKING:
    from uringpipe.pipes.reading import ReadingPipe


def _check_workers_agree(pipe: "ReadingPipe", worker: Any, epoch: int) -> None:
    options, source = pipe.options, pipe._source
    if pipe._made_in_worker and source.files and options.shard is None and worker.num_workers > 1:
        order = (options.shuffle, options.seed, epoch) if options.shuffle else None
        part = pipe._sharding.rank, options.batching, order, source.subset_settings()
        check_same_pipe(worker, rounds.round_name(0)[-1], (source.files.paths.absolute(), *part))


def _check_ranks_keep_step(lengths: tuple[int, int], host: Host, worker: Any, workers: int) -> None:
    """Lightning would hang for certain. A loop of the user's own may not wait at each step."""
    loader = workers, host.batch_size, host.drop_last
    if len({loader_batches(length, *loader) for length in lengths}) == 1:
        return
    message = (
        "Some ranks would take one more step than others, and wait for them for ever. "
        "Give the pipe drop_last=True, or a batch_size and the loader batch_size=None. If "
        "the ranks needn't keep in step, pass even_batches=False."
    )
    if host.fit:
        raise ValueError(message)
    if not (worker and worker.id):
        warnings.warn(message, stacklevel=2)


def _warn_of_repeats(pipe: "ReadingPipe", worker: Any) -> None:
    options, epochs = pipe.options, pipe._cursor.epochs
    if pipe._sharding.is_on and options.rank is None:
        pipe._ranks.warn_if_ungrouped()
    if not worker or worker.id:
        return
    if pipe._upstream is not None and options.shard is None and worker.num_workers > 1:
        graph = worker.dataset if isinstance(worker.dataset, IterDataPipe) else pipe
        if not any(hasattr(p, "apply_sharding") for p in get_all_graph_pipes(traverse_dps(graph))):
            warnings.warn(
                "This graph has no sharding_filter, so every worker will read every record. "
                "Add one after listing the files, or pass shard=True.",
                stacklevel=2,
            )
    with epochs.marks() as marks:
        numbered = marks.numbered
    if options.shuffle and not epochs.in_worker and not numbered:
        warnings.warn(
            "This pipe was made inside a worker, so it may have the same order in every "
            "epoch. Make it in the main process, or call set_epoch().",
            stacklevel=2,
        )


def _may_fall_out_of_step(pipe: "ReadingPipe", host: Host) -> bool:
    keeps_step = pipe._source.has_length and pipe.options.even_batches
    batched = host.fit or (host.batch_size > 1 and pipe._splits_ranks())
    return bool(batched and keeps_step and host.takes_each_item_of(pipe))


def check_split(pipe: "ReadingPipe", epoch: int, alone: bool, host: Host) -> None:
    worker = None if alone else get_worker_info()
    _warn_of_repeats(pipe, worker)
    if worker:
        _check_workers_agree(pipe, worker, epoch)
    if _may_fall_out_of_step(pipe, host):
        workers = worker.num_workers if worker and not host.trusts_length else 1
        _check_ranks_keep_step(pipe._length_range(), host, worker, workers)


def check_rest(pipe: "ReadingPipe", request: Request, host: Host) -> None:
    """What a job of another shape left has a length of its own, which no loop knows to stop at."""
    position = request.position
    if len(position.history) > 1 and _may_fall_out_of_step(pipe, host):
        workers = 1 if position.is_divided or position.current.grain > 1 else request.workers
        _check_ranks_keep_step(pipe._sharding.length_range(request), host, None, workers)
