"""A pool of shared memory, from which a DataLoader worker lends buffers to its parent.

Each buffer is an anonymous file, so it doesn't count against /dev/shm, and vanishes with its last
mapping. A ticket tells the borrower which descriptor of which process to open. The borrower maps a
buffer once, and marks it free when its last view of a loan has gone. The lender never waits: with
no free buffer, it makes another.
"""

import multiprocessing
import os
import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from uringpipe.engine.mapped import SharedBuffer, count_shared_maps

# Beyond this many buffers, the lender leaves those that the borrower holds to the borrower.
_MOST_BUFFERS = 64
# A free buffer is dropped when this many loans have been made without it.
_IDLE_LOANS = 4 * _MOST_BUFFERS
# Well below the kernel's usual limit of 65,530 maps. Further loans are copied, and ended at once.
_MOST_MAPS = 8192


class Ticket(NamedTuple):
    pid: int
    descriptor: int
    inode: int
    size: int


@dataclass
class _Lendable:
    buffer: SharedBuffer
    descriptor: int
    inode: int
    last_loan: int = 0


class _Lender:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: list[_Lendable] = []  # the one that was lent last comes first
        self._loans = 0

    def _drop(self, entry: _Lendable) -> None:
        self._entries.remove(entry)
        entry.buffer.drop()
        os.close(entry.descriptor)

    def _make(self, size: int) -> _Lendable:
        for entry in self._entries[::-1]:
            crowded = len(self._entries) >= _MOST_BUFFERS
            if entry.buffer.is_kept or (crowded and not entry.buffer.is_on_its_way):
                self._drop(entry)
        descriptor = os.memfd_create("uringpipe-batch")
        try:
            # The spare room serves batches whose size varies.
            buffer = SharedBuffer.create(descriptor, size + size // 8)
        except BaseException:
            os.close(descriptor)
            raise
        return _Lendable(buffer, descriptor, os.fstat(descriptor).st_ino)

    def lend(self, size: int) -> tuple[Ticket, Any]:
        with self._lock:
            self._loans += 1
            oldest = self._entries[-1] if self._entries else None
            if (
                oldest
                and self._loans - oldest.last_loan > _IDLE_LOANS
                and not oldest.buffer.is_on_its_way
            ):
                self._drop(oldest)
            for place, entry in enumerate(self._entries):
                if size <= entry.buffer.capacity <= 2 * size and entry.buffer.is_free:
                    del self._entries[place]
                    break
            else:
                entry = self._make(size)
            self._entries.insert(0, entry)
            entry.last_loan = self._loans
            return Ticket(os.getpid(), entry.descriptor, entry.inode, size), entry.buffer.fill(size)

    def close_descriptors(self) -> None:
        for entry in self._entries:
            os.close(entry.descriptor)


class _Borrower:
    """A lender's mappings last as long as its Process object, which a loader's iterator holds."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._mapped: weakref.WeakKeyDictionary[Any, dict[int, SharedBuffer]]
        self._mapped = weakref.WeakKeyDictionary()
        self._lenders: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def _buffers_of(self, pid: int) -> dict[int, SharedBuffer]:
        if pid not in self._lenders:
            self._lenders.update(
                {child.pid or 0: child for child in multiprocessing.active_children()}
            )
        lender = self._lenders.get(pid)
        return {} if lender is None else self._mapped.setdefault(lender, {})

    def borrow(self, ticket: Ticket) -> Any:
        with self._lock:
            buffers = self._buffers_of(ticket.pid)
            if ticket.inode not in buffers:
                for inode in [inode for inode, buffer in buffers.items() if buffer.is_dropped]:
                    del buffers[inode]
                buffers[ticket.inode] = _map(ticket)
            memory = buffers[ticket.inode].borrow(ticket.size)
        return bytearray(memory) if count_shared_maps() > _MOST_MAPS else memory


def _map(ticket: Ticket) -> SharedBuffer:
    path = f"/proc/{ticket.pid}/fd/{ticket.descriptor}"
    ended = f"the DataLoader worker (pid {ticket.pid}) that sent this batch has ended"
    try:
        descriptor = os.open(path, os.O_RDWR)
    except (FileNotFoundError, ProcessLookupError) as error:
        raise RuntimeError(ended) from error
    try:
        if os.fstat(descriptor).st_ino != ticket.inode:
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


_lender, _borrower = _Lender(), _Borrower()


def lend(size: int) -> tuple[Ticket, Any]:
    """A ticket that may be borrowed once, and the memory to fill before it is sent."""
    return _lender.lend(size)


def borrow(ticket: Ticket) -> Any:
    """The memory. The loan ends when that is no longer referenced."""
    return _borrower.borrow(ticket)


def _in_child() -> None:
    global _lender, _borrower
    _lender.close_descriptors()
    _lender, _borrower = _Lender(), _Borrower()
    is_available.cache_clear()


os.register_at_fork(after_in_child=_in_child)
