"""Small JSON values that a process shares with the DataLoader workers that it starts."""

import fcntl
import itertools
import json
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any

# The file is sparse, so a value's room costs only what is written to it.
_VALUE_BYTES = 16 << 20
_SIZE_BYTES = 4

_received: dict[int, "SharedValues"] = {}


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("uringpipe-epochs")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class SharedValues:
    """One descriptor holds a value for each pipe. It can be pickled only to start a process."""

    def __init__(self, descriptor: int | None = None) -> None:
        self._descriptor = _anonymous_file() if descriptor is None else descriptor
        self._numbers = itertools.count()
        self._sending = threading.local()
        self._lock = threading.RLock()  # the kernel's doesn't tell a process's threads apart
        self._in_edit: dict[int, list[Any]] = {}  # each holds its value, once that has been read
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        # A process that is being started may be given each descriptor only once.
        popen = get_spawning_popen()
        if not hasattr(self._sending, "popen") or self._sending.popen() is not popen:
            self._sending.popen = weakref.ref(popen)
            self._sending.handle = DupFd(self._descriptor)
        return _receive, (self._sending.handle,)

    def add(self, value: Any) -> int:
        number = next(self._numbers)
        self._write(number, value)
        return number

    def _read(self, number: int) -> Any:
        start = number * _VALUE_BYTES
        size = int.from_bytes(os.pread(self._descriptor, _SIZE_BYTES, start), "little")
        return json.loads(os.pread(self._descriptor, size, start + _SIZE_BYTES))

    def _write(self, number: int, value: Any) -> None:
        data = json.dumps(value).encode()
        if _SIZE_BYTES + len(data) > _VALUE_BYTES:
            raise ValueError(
                f"A pipe's epoch and place take {len(data):,} bytes, and it can share only "
                f"{_VALUE_BYTES - _SIZE_BYTES:,} with other processes."
            )
        sized = len(data).to_bytes(_SIZE_BYTES, "little") + data
        if os.pwrite(self._descriptor, sized, number * _VALUE_BYTES) != len(sized):
            raise OSError("there is no room to share a pipe's epoch with other processes")

    @contextmanager
    def edit(self, number: int) -> Iterator[Any]:
        """The lock is the kernel's, so a killed worker can't keep it.

        An edit within another, as a signal handler's may be, gets the same object.
        """
        start = number * _VALUE_BYTES
        with self._lock:
            is_outermost = number not in self._in_edit
            try:
                self._in_edit[number] = held = [] if is_outermost else self._in_edit[number]
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, start)
                if not held:
                    held.append(self._read(number))
                yield held[0]
                self._write(number, held[0])
            finally:
                if is_outermost:
                    del self._in_edit[number]
                    fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, start)


def _receive(handle: Any) -> SharedValues:
    descriptor = handle.detach()
    if descriptor not in _received:
        _received[descriptor] = SharedValues(descriptor)
    return _received[descriptor]
