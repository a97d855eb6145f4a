"""Keeps torch's operations on the thread that calls them, as in a DataLoader's worker.

torch spreads even a small mask over a team of threads, which spin on the cores that a pipe needs.
`torch.set_num_threads` would also change the count of every thread that hasn't used torch yet.
OpenMP's own count, which torch follows, belongs to the calling thread alone.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# torch makes its OpenMP's symbols global, unless it was built without. PyDLL keeps the GIL.
_set_count = getattr(ctypes.PyDLL(None), "omp_set_num_threads", lambda count: None)


@contextmanager
def one_torch_thread() -> Iterator[None]:
    usual = torch.get_num_threads()  # first, as torch sets a thread's count when it is first used
    try:
        _set_count(1)
        yield
    finally:
        _set_count(usual)
