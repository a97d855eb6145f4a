"""Numbers a pipe's passes, also when DataLoader workers make them.

Workers get a copy of the pipe and the parent is never called, so the count moves to shared memory
when a process is started. The first worker to begin a pass takes the next epoch and notes it under
a name for that pass. The others work out the same name, and find the note.

Any other child, such as a rank, goes on from a private copy of the count.
"""

import copy
import itertools
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.context import get_spawning_popen
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe.pipes.board import Board

_KEPT_NOTES = 16


class _Launches(threading.local):
    """Counts the processes that a thread starts. A DataLoader starts its workers in a row."""

    _threads = itertools.count()

    def __init__(self) -> None:
        self.thread = next(self._threads)
        self.count = 0
        self.popen: weakref.ref[Any] | None = None

    def of_spawn(self, popen: Any) -> tuple[int, int]:
        if self.popen is None or self.popen() is not popen:
            self.popen, self.count = weakref.ref(popen), self.count + 1
        return self.thread, self.count


_launches = _Launches()
_lock = threading.RLock()
_counters: "weakref.WeakSet[Epochs]" = weakref.WeakSet()
_boards: "weakref.WeakValueDictionary[int, Board]" = weakref.WeakValueDictionary()


def _number_next(value: dict[str, Any], epoch: int) -> None:
    position = value["position"] if value["next"] == epoch else None
    value.update(next=epoch, position=position, by_workers=False)


class Epochs:
    """A position is JSON, and applies once: to the next pass, if that is of its epoch."""

    def __init__(self, epoch: int = 0, position: Any = None) -> None:
        self._value = {"next": epoch, "position": position, "by_workers": False, "notes": []}
        self._pid = os.getpid()
        self._shared: tuple[Board, int] | None = None
        self._launch = (0, 0)
        self._round = self._passes = 0
        self._own: tuple[int, Any] | None = None  # set in this worker, for its next pass
        self.numbered = False
        with _lock:
            _counters.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        popen = get_spawning_popen()
        if popen is None or get_worker_info():
            return Epochs, self.upcoming()
        self._share()
        inherited = {name: vars(self)[name] for name in ("_value", "_pid", "_shared")}
        return Epochs, (), {**inherited, "_launch": _launches.of_spawn(popen)}

    @property
    def in_worker(self) -> bool:
        """Whether this is a worker's copy of its parent's counter."""
        return self._pid != os.getpid() and get_worker_info() is not None

    @contextmanager
    def _edit(self) -> Iterator[dict[str, Any]]:
        with _lock:
            if self._pid != os.getpid() and not self.in_worker:
                self._pid, self._shared = os.getpid(), None
                self._value["notes"] = []
            if self._shared:
                with self._shared[0].edit(self._shared[1]) as value:
                    yield value
            elif self.in_worker:
                raise RuntimeError("this worker can't reach its parent's epoch count")
            else:
                yield self._value

    def _share(self) -> None:
        with self._edit() as value:
            self._value = copy.deepcopy(value)
            if not self._shared:
                board = _boards.get(os.getpid()) or _boards.setdefault(os.getpid(), Board())
                self._shared = board, board.add(value)

    def _pass_name(self) -> list[int]:
        worker = get_worker_info()
        assert worker is not None
        return [self._launch[0], self._launch[1] - worker.id, self._round]

    def _noted(self, value: dict[str, Any]) -> tuple[int, Any] | None:
        name = self._pass_name()
        for note in reversed(value["notes"]):
            later = self._passes - note["first"]
            if note["name"] == name and 0 <= later < note["count"]:
                return note["epoch"] + later, None if later else note["position"]
        return None

    def _note(self, value: dict[str, Any], epoch: int, position: Any) -> None:
        name, notes = self._pass_name(), value["notes"]
        last: Any = notes[-1] if notes else {"name": None}
        follows = (
            last["name"] == name
            and position is None
            and (self._passes - last["first"] == epoch - last["epoch"] == last["count"])
        )
        if follows:
            last["count"] += 1
        else:
            notes.append(
                {
                    "name": name,
                    "first": self._passes,
                    "count": 1,
                    "epoch": epoch,
                    "position": position,
                }
            )
        value.update(next=epoch + 1, position=None, by_workers=True, notes=notes[-_KEPT_NOTES:])

    def begin_round(self) -> None:
        """A DataLoader's call at each of its epochs, which realigns workers that stopped early."""
        if self.in_worker:
            self._round, self._passes = self._round + 1, 0

    def upcoming(self) -> tuple[int, Any]:
        """The epoch and position that the next pass would have."""
        with self._edit() as value:
            noted = (self._own or self._noted(value)) if self.in_worker else None
            return noted or (value["next"], value["position"])

    def begin(self) -> tuple[int, Any]:
        with self._edit() as value:
            started = value["next"], value["position"]
            if not self.in_worker:
                value.update(next=started[0] + 1, position=None, by_workers=False)
                return started
            noted = self._noted(value)
            started = self._own or noted or started
            if not noted or noted[0] != started[0]:
                self._note(value, *started)
            self._own, self._passes = None, self._passes + 1
            return started

    def set_epoch(self, epoch: int) -> None:
        self.numbered = True
        with self._edit() as value:
            if not self.in_worker:
                _number_next(value, epoch)
                return
            noted = self._own or self._noted(value)
            if not noted or noted[0] != epoch:
                _number_next(value, epoch)
                noted, value["by_workers"] = (epoch, value["position"]), True
            self._own = noted

    def load(self, epoch: int, position: Any) -> None:
        self.numbered = True
        with self._edit() as value:
            if self.in_worker:
                self._own = epoch, position
                self._note(value, epoch, None)
            else:
                value.update(next=epoch, position=position, by_workers=False)

    def refuse_state_after_workers(self) -> None:
        with self._edit() as value:
            if value["by_workers"] and not self.in_worker:
                raise RuntimeError(
                    "DataLoader workers made this pipe's last pass, so this process doesn't know "
                    "its place. Use torchdata's StatefulDataLoader(pipe.as_dataset(), ...) and "
                    "save the loader's state_dict(), or save pipe.epoch between epochs."
                )


def _before_fork() -> None:
    _lock.acquire()
    _launches.count += 1
    if not get_worker_info():
        for counter in list(_counters):
            counter._share()


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()
    for counter in _counters:
        counter._launch = _launches.thread, _launches.count


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _lock.release(), after_in_child=_in_child
)
