"""Maps files into memory, without holding a descriptor for each."""

import ctypes
import mmap
import os
import weakref

import numpy as np
from numpy.typing import NDArray

# Python's mmap holds a descriptor for each map, and a process may have thousands of maps.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


def map_words(descriptor: int, start: int, count: int) -> NDArray[np.uint64]:
    """The words from this byte of a file on. Read them with `engine.mapped.read_words`."""
    size = start + 8 * count
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = (ctypes.c_char * size).from_address(address)
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    return np.frombuffer(memoryview(memory), np.uint64, offset=start)
