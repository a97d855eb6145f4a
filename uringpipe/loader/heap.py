"""Makes many `bytes` at once without paying for fresh pages each time."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from uringpipe.columns import BytesColumn, nbytes

# glibc learns from blocks of less than 32 MiB.
_MOST_BYTES = 31 << 20
_largest = 0


def _keep_on_the_heap(size: int) -> None:
    """glibc returns free memory to the kernel beyond twice the largest block that it has freed.

    A batch of small blocks would be returned and faulted in again each time, which takes longer
    than filling it. Freeing one untouched block of its size has the effect of freeing a tensor.
    Without it, a loader with workers needs about a fifth more CPU time for encoded images.
    """
    global _largest
    if (size := min(size, _MOST_BYTES)) > _largest:
        _largest = len(bytes(size))


def all_values(columns: Sequence[BytesColumn], kind: type) -> Any:
    """A list or a tuple of the columns' values."""
    _keep_on_the_heap(sum(map(nbytes, columns)))
    return kind(chain(*columns))
