"""Carries a cycled pipe's place from one rank to another.

Where the ranks' parts of a pipe differ in length, they begin its next epoch at different steps. So
a place also says who saved it and how many items the pipe had given in all, which any rank can
count off for itself.
"""

from typing import Any, NamedTuple

from uringpipe.pipes.combined.children import Child
from uringpipe.pipes.file_producer import FileProducer
from uringpipe.plan import state as states
from uringpipe.plan.position import Layer, Position


class Reader(NamedTuple):
    rank: int
    world_size: int
    batch_size: int | None


def uneven_reader(child: Child) -> Reader | None:
    """None if a place in this child holds for every rank."""
    pipe = child.producer
    if not isinstance(pipe, FileProducer) or not pipe.splits_ranks():
        return None
    lengths = child.length_range()
    if lengths and lengths.least == lengths.most and not pipe.skips_records:
        return None
    return Reader(*pipe.sharding.rank, pipe.options.batch_size)


def given_in(saved: Any) -> tuple[Reader, int] | None:
    if "given" not in saved:
        return None
    try:
        *reader, given = saved["given"]
        return Reader(*reader), states.count_in(given)
    except (TypeError, ValueError):
        raise states.damaged() from None


def place_after(child: Child, first_epoch: int, given: int) -> dict[str, Any] | None:
    """None if only reading that many items can tell."""
    pipe = child.producer
    assert isinstance(pipe, FileProducer)
    if not pipe.source.has_length or pipe.skips_records or not given:
        return None
    laps = (given - 1) // max(pipe.length(), 1)
    taken = given - laps * pipe.length()
    position = states.dump_position(Position((Layer(pipe.sharding.rank.world_size, taken),)))
    inner = states.new_state(
        pipe.kind, first_epoch + laps, settings=pipe.settings(), position=position
    )
    return {"laps": laps, "taken": taken, "inner": inner}
