"""Lets one process at a time work on a file of the cache."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from uringpipe.cache.folder import cache_folder, digest, open_private

_FIRST_PAUSE_S = 0.0004
_LONGEST_PAUSE_S = 0.02


def _lock_within(descriptor: int, wait_s: float) -> None:
    deadline = time.monotonic() + wait_s
    pause_s = _FIRST_PAUSE_S
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
    raise TimeoutError


@contextmanager
def locked(path: str, create: bool = False, wait_s: float | None = 30.0) -> Iterator[int]:
    """The file's descriptor. Waiting ends in an OSError, as the holder may have been stopped."""
    descriptor = open_private(path, os.O_RDWR | (os.O_CREAT if create else 0))
    try:
        if wait_s is None:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        else:
            _lock_within(descriptor, wait_s)
        if not os.path.samestat(os.fstat(descriptor), os.stat(path)):
            raise FileNotFoundError(path)  # it was renamed or replaced meanwhile
        yield descriptor
    finally:
        # Closing alone wouldn't release it if a child was forked meanwhile.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


@contextmanager
def build_lock(real_names: list[str]) -> Iterator[None]:
    """Lets one process scan these files while the others wait. Without it, each just scans."""
    path = os.path.join(cache_folder(), f"{digest(sorted(real_names))}.lock")
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(locked(path, create=True, wait_s=None))
        yield
