"""Jobs of cluster size, each also at ten times that size."""

from itertools import chain

from timing import print_table

from scale import files, inflating, memory, mixing


def run() -> None:
    parts = (mixing, files, inflating, memory)
    print_table(("Job", "1x", "10x", "Growth"), chain.from_iterable(part.rows() for part in parts))
