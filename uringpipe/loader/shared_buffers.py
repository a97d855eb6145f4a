"""A pool of shared memory, in whose buffers a DataLoader worker sends batches to its parent.

Each buffer is an anonymous file, so it doesn't count against /dev/shm, and vanishes with its last
mapping. The receiver opens it through /proc, maps it once, and marks it free when its last view of
it has gone. The sender never waits: with no free buffer, it makes another. A buffer that the
receiver holds while it forks is never filled again, as the child may be reading it.
"""

import multiprocessing
import os
import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from uringpipe.engine.mapped import SharedBuffer, count_shared_maps

# Beyond this many buffers, the sender leaves those that the receiver holds to the receiver.
_MOST_BUFFERS = 64
# A free buffer is dropped when this many others have been sent since it was.
_IDLE_SENDS = 4 * _MOST_BUFFERS
# Well below the kernel's usual limit of 65,530 maps. Further buffers are copied, and freed at once.
_MOST_MAPS = 8192


class Address(NamedTuple):
    """Where the receiver finds a buffer, and how much of it is filled."""

    pid: int
    descriptor: int
    inode: int
    size: int


@dataclass
class _Entry:
    buffer: SharedBuffer
    descriptor: int
    inode: int
    last_send: int = 0


class _Sender:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: list[_Entry] = []  # the one that was sent last comes first
        self._sends = 0

    def _drop(self, entry: _Entry) -> None:
        self._entries.remove(entry)
        entry.buffer.drop()
        os.close(entry.descriptor)

    def _drop_idle(self) -> None:
        if not self._entries:
            return
        oldest = self._entries[-1]
        if self._sends - oldest.last_send > _IDLE_SENDS and not oldest.buffer.is_on_its_way:
            self._drop(oldest)

    def _take_free(self, size: int) -> _Entry | None:
        for place, entry in enumerate(self._entries):
            if size <= entry.buffer.capacity <= 2 * size and entry.buffer.is_free:
                return self._entries.pop(place)
        return None

    def _make(self, size: int) -> _Entry:
        for entry in self._entries[::-1]:
            is_full = len(self._entries) >= _MOST_BUFFERS
            if entry.buffer.is_kept or (is_full and not entry.buffer.is_on_its_way):
                self._drop(entry)
        descriptor = os.memfd_create("uringpipe-batch")
        try:
            # The spare room serves batches whose size varies.
            buffer = SharedBuffer.create(descriptor, size + size // 8)
        except BaseException:
            os.close(descriptor)
            raise
        return _Entry(buffer, descriptor, os.fstat(descriptor).st_ino)

    def allocate(self, size: int) -> tuple[Address, Any]:
        with self._lock:
            self._sends += 1
            self._drop_idle()
            entry = self._take_free(size) or self._make(size)
            self._entries.insert(0, entry)
            entry.last_send = self._sends
            address = Address(os.getpid(), entry.descriptor, entry.inode, size)
            return address, entry.buffer.fill(size)

    def close_descriptors(self) -> None:
        for entry in self._entries:
            os.close(entry.descriptor)


class _Receiver:
    """A sender's mappings last as long as its Process object, which a loader's iterator holds."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._mapped = weakref.WeakKeyDictionary[BaseProcess, dict[int, SharedBuffer]]()
        self._senders = weakref.WeakValueDictionary[int, BaseProcess]()

    def _buffers_of(self, pid: int) -> dict[int, SharedBuffer]:
        if pid not in self._senders:
            for child in multiprocessing.active_children():
                self._senders[child.pid or 0] = child
        sender = self._senders.get(pid)
        return {} if sender is None else self._mapped.setdefault(sender, {})

    def receive(self, address: Address) -> Any:
        with self._lock:
            buffers = self._buffers_of(address.pid)
            if address.inode not in buffers:
                for inode in [inode for inode, buffer in buffers.items() if buffer.is_dropped]:
                    del buffers[inode]
                buffers[address.inode] = _map(address)
            memory = buffers[address.inode].view(address.size)
        return bytearray(memory) if count_shared_maps() > _MOST_MAPS else memory


def _map(address: Address) -> SharedBuffer:
    path = f"/proc/{address.pid}/fd/{address.descriptor}"
    ended = f"the DataLoader worker (pid {address.pid}) that sent this batch has ended"
    try:
        descriptor = os.open(path, os.O_RDWR)
    except (FileNotFoundError, ProcessLookupError) as error:
        raise RuntimeError(ended) from error
    try:
        if os.fstat(descriptor).st_ino != address.inode:
            raise RuntimeError(ended)
        return SharedBuffer(descriptor)
    finally:
        os.close(descriptor)


@cache
def is_available() -> bool:
    """Whether another process of this user can open this one's anonymous files."""
    with suppress(OSError, AttributeError):
        descriptor = os.memfd_create("uringpipe-batch")
        try:
            # The kernel gives these entries to root in a process that has changed its user.
            path = f"/proc/{os.getpid()}/fd/{descriptor}"
            os.close(os.open(path, os.O_RDWR))
            return os.lstat(path).st_uid == os.geteuid()
        finally:
            os.close(descriptor)
    return False


_sender = _Sender()
_receiver = _Receiver()


def allocate(size: int) -> tuple[Address, Any]:
    """An address that may be received once, and the memory to fill before it is sent."""
    return _sender.allocate(size)


def receive(address: Address) -> Any:
    """The memory. Its buffer is free again when that is no longer referenced."""
    return _receiver.receive(address)


def _in_child() -> None:
    global _sender, _receiver
    _sender.close_descriptors()
    _sender = _Sender()
    _receiver = _Receiver()
    is_available.cache_clear()


os.register_at_fork(after_in_child=_in_child)
