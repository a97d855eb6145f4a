"""Refuses a loader under which some ranks would take a step more than others."""

from uringpipe.integrations.host import Host
from uringpipe.pipes.producer import Lengths, Producer
from uringpipe.plan.shards import loader_batches


def may_fall_out_of_step(producer: Producer, host: Host) -> bool:
    has_steps = host.fit is not None or host.makes_batches
    if not (has_steps and host.takes_each_item_of(producer)):
        return False
    return producer.keeps_step and producer.splits_ranks()


def refuse_unequal_steps(lengths: Lengths, host: Host, workers: int) -> None:
    steps = {loader_batches(each, workers, host.batch_size, host.drop_last) for each in lengths}
    if len(steps) > 1:
        raise ValueError(
            "Some ranks would take one more step than others, and wait for them for ever. "
            "Give the pipe drop_last=True, or a batch_size and the loader batch_size=None. If "
            "the ranks needn't keep in step, pass even_batches=False."
        )
