"""Which pipe of a mix gives each next record. Each choice needs a record of that pipe waiting."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.streams.reader import SourceReader

_DRAWS = 4096  # that are made at a time

ReadOn = Callable[[int], None]  # has a record of this pipe waiting


def by_pipe(choices: Ints) -> Ints:
    """The order that sorts the choices. NumPy sorts narrow integers in linear time."""
    return choices.astype(np.min_scalar_type(choices.max())).argsort(kind="stable")


def _earlier_alike(choices: Ints) -> Ints:
    """For each choice, how many before it are the same."""
    order = by_pipe(choices)
    earlier = np.empty_like(order)
    earlier[order] = np.arange(len(order)) - offsets_of(np.bincount(choices))[choices[order]]
    return earlier


def by_draws(
    draw: Callable[[Ints], Ints], steps: range, readers: Sequence[SourceReader], read_on: ReadOn
) -> Iterator[Ints]:
    """The mix's own choices for these of its steps, as many at a time as have records waiting."""
    for first in range(0, len(steps), _DRAWS):
        some = steps[first : first + _DRAWS]
        choices = draw(np.arange(some.start, some.stop, some.step))
        earlier = _earlier_alike(choices)
        taken = np.zeros(len(readers), np.int64)
        while len(choices):
            read_on(int(choices[0]))
            within = taken + [reader.waiting for reader in readers]
            count = int(np.argmax(earlier >= within[choices])) or len(choices)
            yield choices[:count]
            taken += np.bincount(choices[:count], minlength=len(taken))
            choices = choices[count:]
            earlier = earlier[count:]


def by_items(
    weights: Sequence[float],
    credits: Callable[[], Sequence[int]],
    steps: int,
    readers: Sequence[SourceReader],
    read_on: ReadOn,
) -> Iterator[Ints]:
    """Each record comes from the pipe that is furthest behind its share, or the first of those.

    That is the one with the fewest items for its weight. Where the records' sizes are known
    beforehand, this is a merge of those quotients, up to the first record that isn't waiting yet.
    """
    pipes = [pipe for pipe, weight in enumerate(weights) if weight]
    while steps:
        given = credits()
        behind = min(pipes, key=lambda pipe: given[pipe] / weights[pipe])
        read_on(behind)
        choices = np.array([behind])
        if readers[behind].waiting_sizes is not None:
            sizes = (readers[pipe].waiting_sizes if readers[pipe].waiting else () for pipe in pipes)
            turns = [
                (given[pipe] + offsets_of(own)) / weights[pipe]
                for pipe, own in zip(pipes, sizes, strict=True)
            ]
            counts = list(map(len, turns))
            order = np.argsort(np.concatenate(turns), kind="stable")
            is_unread = np.isin(order, np.cumsum(counts) - 1)
            choices = np.repeat(pipes, counts)[order[: min(int(is_unread.argmax()), steps)]]
        steps -= len(choices)
        yield choices
