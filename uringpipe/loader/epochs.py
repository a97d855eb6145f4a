"""Numbers a pipe's passes, also when DataLoader workers make them.

Workers get a copy of the pipe and the parent is never called, so the count moves to shared memory
when a process is started. In each epoch of a loader (a round), the first worker to come takes the
next number and notes it under the round's name, where the others find it. Further passes within
the round count on from there.

Any other child, such as a rank, goes on from a private copy of the count.
"""

import copy
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.context import get_spawning_popen
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe.loader import rounds
from uringpipe.loader.marks import Marks
from uringpipe.loader.shared_values import SharedValues
from uringpipe.plan.state import Start

_KEPT_NOTES = 16

# May change where a pass starts. It is given the marks, and may change those too.
Adjust = Callable[[Start, Marks], Start]

_lock = threading.RLock()
_counters: "weakref.WeakSet[Epochs]" = weakref.WeakSet()
_shared_by_pid: "weakref.WeakValueDictionary[int, SharedValues]" = weakref.WeakValueDictionary()


class Epochs:
    """A position is JSON, and applies once: to the next pass, if that is of its epoch.

    It owns the pipe's `Marks`, which are shared with the workers as the count is.
    """

    def __init__(self, epoch: int = 0, position: Any = None) -> None:
        # "round" names the workers that last took the count, and that may advance it.
        self._value = {"next": epoch, "position": position, "round": None, "notes": [], "marks": {}}
        self._pid = os.getpid()
        self._shared: tuple[SharedValues, int] | None = None
        self._seed_calls = 0
        self._round: list[int] | None = None
        self._own: Start | None = None  # this worker's next pass in this round
        with _lock:
            _counters.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        popen = get_spawning_popen()
        if popen is None or get_worker_info():
            return Epochs, self.upcoming()
        self._share()
        return _inherit, (self._value, self._pid, self._shared, rounds.of_spawn(popen))

    @property
    def in_worker(self) -> bool:
        """Whether this is a worker's copy of its parent's counter."""
        return self._pid != os.getpid() and get_worker_info() is not None

    def round(self) -> list[int] | None:
        """The name of the loader's current epoch, in a worker."""
        if self.in_worker and (name := rounds.round_name(self._seed_calls)) != self._round:
            self._round, self._own = name, None
        return self._round

    def count_seed_call(self) -> None:
        self._seed_calls += self.in_worker

    @contextmanager
    def _edit(self) -> Iterator[dict[str, Any]]:
        with _lock:
            self.round()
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
                values = _shared_by_pid.get(os.getpid()) or _shared_by_pid.setdefault(
                    os.getpid(), SharedValues()
                )
                self._shared = values, values.add(value)

    def _noted(self, value: dict[str, Any]) -> Start | None:
        notes = ((epoch, at) for name, epoch, at in value["notes"] if name == self._round)
        return self._own or next(notes, None)

    def _join_round(self, value: dict[str, Any]) -> Start:
        if noted := self._noted(value):
            return noted
        start = value["next"], value["position"]
        notes = [*value["notes"][-_KEPT_NOTES:], [self._round, *start]]
        value.update(position=None, round=self._round, notes=notes)
        return start

    def upcoming(self) -> Start:
        with self._edit() as value:
            return self._noted(value) or (value["next"], value["position"])

    @contextmanager
    def marks(self) -> Iterator[Marks]:
        with self._edit() as value:
            yield Marks.over(value["marks"])

    def is_news(self, name: str, fact: Any = True) -> bool:
        """Mark a fact, and tell whether no process that shares this count had done so."""
        with self.marks() as marks:
            return marks.is_news(name, fact)

    def tally(self, name: str, turn: Any, workers: int, vote: Any = True) -> list[Any] | None:
        """Note one worker's vote in this turn. The last worker to vote gets all the votes."""
        with self.marks() as marks:
            noted, votes = marks.tallies.pop(name, (None, []))
            votes = [*votes, vote] if noted == turn else [vote]
            if len(votes) == workers:
                return votes
            marks.tallies[name] = [turn, votes]
            return None

    def begin(self, adjust: Adjust) -> Start:
        with self._edit() as value:
            start = (
                self._join_round(value) if self.in_worker else (value["next"], value["position"])
            )
            epoch, position = adjust(start, Marks.over(value["marks"]))
            if not self.in_worker:
                value.update(next=epoch + 1, position=None, round=None)
                return epoch, position
            if epoch != start[0] and self._own is None:  # for the workers that come later
                value["notes"] = [note for note in value["notes"] if note[0] != self._round]
                value["notes"].append([self._round, epoch, None])
            self._own = epoch + 1, None
            if value["round"] == self._round:
                value["next"] = max(value["next"] if epoch == start[0] else 0, epoch + 1)
            return epoch, position

    def take_back(self, start: Start) -> bool:
        """Undo `begin` for a pass that couldn't start. A worker can't: others may have started."""
        with self._edit() as value:
            if not self.in_worker and value["next"] == start[0] + 1 and value["position"] is None:
                value["next"], value["position"] = start
            return not self.in_worker

    def set_epoch(self, epoch: int, position: Any = None) -> None:
        """`position` applies unless one is loaded for this epoch."""
        with self._edit() as value:
            before = (
                self._join_round(value) if self.in_worker else (value["next"], value["position"])
            )
            marks = Marks.over(value["marks"])
            if not (before[0] == epoch and marks.given == "state"):
                marks.given, marks.numbered = "epoch", True
            position = before[1] if before[0] == epoch and before[1] is not None else position
            if not self.in_worker:
                value.update(next=epoch, position=position, round=None)
                return
            self._own = epoch, position
            if value["round"] == self._round and before[0] != epoch:
                value["next"] = epoch

    def load(self, epoch: int, position: Any) -> None:
        with self._edit() as value:
            marks = Marks.over(value["marks"])
            marks.given, marks.numbered = "state", True
            if not self.in_worker:
                value.update(next=epoch, position=position, round=None)
                return
            # The loader may end this worker before it begins, and start others for the next epoch.
            first = self._noted(value) is None
            self._join_round(value)
            self._own = epoch, position
            value["next"] = epoch + 1 if first else max(value["next"], epoch + 1)

    def refuse_state_after_workers(self) -> None:
        with self._edit() as value:
            if value["round"] and not self.in_worker:
                raise RuntimeError(
                    "DataLoader workers made this pipe's last pass, so this process doesn't know "
                    "its place. Use torchdata's StatefulDataLoader(pipe.as_dataset(), ...) and "
                    "save the loader's state_dict(), or save pipe.epoch between epochs. Accelerate "
                    "makes such a loader when it is given use_stateful_dataloader=True."
                )


def _inherit(
    value: Any, pid: int, shared: tuple[SharedValues, int], launch: tuple[int, int]
) -> Epochs:
    rounds.adopt(launch)
    epochs = Epochs()
    epochs._value, epochs._pid, epochs._shared = value, pid, shared
    return epochs


def _before_fork() -> None:
    _lock.acquire()
    if not get_worker_info():
        for counter in list(_counters):
            counter._share()


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _lock.release(), after_in_child=_in_child
)
