"""Lets pipes that were made inside a DataLoader's workers check that they are the same pipe.

A pipe shards itself by worker. That is right if every worker made the same pipe, and drops records
if each made one over its own files. The workers' parent may know nothing of this package, so they
compare notes over Unix sockets with abstract names, which vanish with their processes.
"""

import hashlib
import multiprocessing
import os
import select
import socket
import threading
import time
from contextlib import suppress
from typing import Any

_PATIENCE_S = 45.0
_KEPT_NOTES = 4096

_ADVICE = (
    "If the files were already chosen for this worker, pass shard=False. Otherwise make the pipe "
    "in the main process, or pass shard=True to say that every worker makes the same ones, "
    "in whatever order."
)


class _Exchange:
    """One worker's end. A note says which pipe a worker made as the nth of a round."""

    def __init__(self, worker: Any) -> None:
        process = multiprocessing.current_process()
        parent = multiprocessing.parent_process()
        # A loader starts its workers in a row, so their numbers are as far apart as their ids.
        first_worker = process._identity[-1] - worker.id
        loader = f"{parent and parent.pid} {first_worker} {worker.seed - worker.id}".encode()
        name = hashlib.sha256(bytes(process.authkey) + loader).hexdigest()[:32]
        self._peers = [f"\0uringpipe-{name}-{number}" for number in range(worker.num_workers)]
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind(self._peers.pop(worker.id))
        self._notes: dict[str, list[str]] = {}
        self._round = 0
        self._made: set[str] = set()  # in that round
        self._has_met = False

    def _note(self, turn: str, pipe: str) -> None:
        pipes = self._notes.setdefault(turn, [])
        pipes.append(pipe)
        if len(self._notes) > _KEPT_NOTES:
            del self._notes[next(iter(self._notes))]
        if pipe != pipes[0]:
            raise ValueError(
                "This pipe was made inside a DataLoader worker, and another worker made one with "
                "other files or settings. Each would shard its own again, and drop records. "
                + _ADVICE
            )

    def _send(self, note: bytes, peer: str) -> bool:
        with suppress(BlockingIOError, ConnectionRefusedError):
            return bool(self._socket.sendto(note, peer))
        return False

    def compare(self, round: int, pipe: str) -> None:
        """Only a worker's first pipe waits for the others: later, they may be waiting for it."""
        if round != self._round:
            self._round = round
            self._made = set()
        if pipe in self._made:  # as after a look at its first record
            return
        self._made.add(pipe)
        turn = f"{round}.{len(self._made)}"
        unsent = self._peers
        deadline = time.monotonic() + _PATIENCE_S
        has_noted_own = False
        while True:
            unsent = [peer for peer in unsent if not self._send(f"{turn} {pipe}".encode(), peer)]
            with suppress(BlockingIOError):
                while True:
                    self._note(*self._socket.recv(256).decode().split())
            if not has_noted_own:  # it may raise, so the others are told first
                self._note(turn, pipe)
                has_noted_own = True
            if self._has_met or (not unsent and len(self._notes[turn]) > len(self._peers)):
                self._has_met = True
                return
            if time.monotonic() > deadline:
                raise ValueError(
                    "This pipe was made inside a DataLoader worker and would read only that "
                    f"worker's shard, but another worker has made no pipe for its own. {_ADVICE}"
                )
            select.select([self._socket], [], [], 0.005)


_lock = threading.Lock()
_exchanges: dict[int, _Exchange] = {}


def check_same_pipe(worker: Any, round: int, description: object) -> None:
    """Raise unless the loader's other workers start a pipe with the same description."""
    with _lock:
        if os.getpid() not in _exchanges:
            _exchanges[os.getpid()] = _Exchange(worker)
        _exchanges[os.getpid()].compare(
            round, hashlib.sha256(repr(description).encode()).hexdigest()
        )
