"""Refuses a loader under which some ranks would take a step more than others."""

from typing import Any

from uringpipe.integrations.host import Host
from uringpipe.pipes.producer import Lengths, Producer
from uringpipe.plan.shards import loader_batches

_ONE_FOR_ONE = ("MapperIterDataPipe", "CollatorIterDataPipe", "ShufflerIterDataPipe")


def _batcher(host: Host) -> Any:
    """The `.batch()` that makes the steps, if nothing else changes the number of items."""
    others = [each for each in host.datapipes if type(each).__name__ not in _ONE_FOR_ONE]
    is_batcher = [type(each).__name__ for each in others] == ["BatcherIterDataPipe"]
    return others[0] if is_batcher and not host.makes_batches else None


def may_fall_out_of_step(producer: Producer, host: Host) -> bool:
    has_steps = host.fit is not None or host.makes_batches
    if not (has_steps and host.takes_each_item_of(producer)) and _batcher(host) is None:
        return False
    return host.sets_length and producer.keeps_step and producer.splits_ranks()


def refuse_unequal_steps(lengths: Lengths, host: Host, workers: int) -> None:
    batcher = _batcher(host)
    maker = host if batcher is None else batcher
    steps = {loader_batches(each, workers, maker.batch_size, maker.drop_last) for each in lengths}
    if len(steps) > 1:
        raise ValueError(
            "Some ranks would take one more step than others, and wait for them for ever. "
            "Give the pipe drop_last=True, or a batch_size and the loader batch_size=None. If "
            "the ranks needn't keep in step, pass even_batches=False."
        )
