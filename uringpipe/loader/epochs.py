"""Numbers a pipe's passes, also when DataLoader workers make them.

Workers get a copy of the pipe and the parent is never called, so the count moves to shared memory
when a process is started. In each epoch of a loader (a round), the first worker to come takes the
next number and lists it under the round's name, where the others find it. Further passes within
the round count on from there.

Any other child, such as a rank, goes on from a private copy of the count.
"""

import copy
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.context import get_spawning_popen
from typing import Any, Literal, TypeVar

from torch.utils.data import get_worker_info

from uringpipe.loader import rounds
from uringpipe.loader.shared_values import SharedValues
from uringpipe.plan.state import Start

Note = TypeVar("Note")

_KEPT_ROUNDS = 16

_lock = threading.RLock()
_counters: "weakref.WeakSet[Epochs]" = weakref.WeakSet()
_shared_by_pid: "weakref.WeakValueDictionary[int, SharedValues]" = weakref.WeakValueDictionary()


class Notes:
    """What a pipe shares with its workers.

    A note is a dataclass whose fields are JSON and have defaults. The module that declares one is
    the only one that writes it.
    """

    def __init__(self, stored: dict[str, Any]) -> None:
        self._stored = stored

    def of(self, kind: type[Note]) -> Note:
        """The pipe's note of this kind. A change to its fields is kept."""
        fields = self._stored.setdefault(kind.__name__, {})
        note = kind(**fields)
        fields.update(vars(note))
        note.__dict__ = fields
        return note


@dataclass
class Numbering:
    """What the user has said about the epoch."""

    given: Literal["epoch", "state"] | None = None  # what was set last, until a host follows it
    ever: bool = False

    def take(self) -> Literal["epoch", "state"] | None:
        given = self.given
        self.given = None
        return given


@dataclass
class _Count:
    next: int = 0
    position: Any = None  # applies once, to the next pass
    round: list[int] | None = None  # the workers that last took the count, and may advance it
    starts: list[list[Any]] = field(default_factory=list)  # a name, an epoch and a position

    def set(self, start: Start) -> None:
        self.next, self.position = start
        self.round = None


@dataclass
class _Facts:
    known: dict[str, Any] = field(default_factory=dict)
    votes: dict[str, list[Any]] = field(default_factory=dict)  # a turn, and its votes


# May change where a pass starts.
Adjust = Callable[[Start, Notes], Start]


class Epochs:
    def __init__(self, epoch: int = 0, position: Any = None, numbered: bool = False) -> None:
        self._stored: dict[str, Any] = {}
        Notes(self._stored).of(_Count).set(Start(epoch, position))
        Notes(self._stored).of(Numbering).ever = numbered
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
            return Epochs, (*self.upcoming(), self.is_numbered)
        self.share()
        return Epochs._inherited, (self._stored, self._pid, self._shared, rounds.of_spawn(popen))

    @classmethod
    def _inherited(
        cls, stored: Any, pid: int, shared: tuple[SharedValues, int], launch: tuple[int, int]
    ) -> "Epochs":
        rounds.adopt(launch)
        epochs = cls()
        epochs._stored = stored
        epochs._pid = pid
        epochs._shared = shared
        return epochs

    def copy_at(self, start: Start, without: type) -> "Epochs":
        """A count of its own, with all the notes but one."""
        epochs = Epochs(*start)
        with self._edit() as stored:
            for name in stored.keys() - {_Count.__name__, without.__name__}:
                epochs._stored[name] = copy.deepcopy(stored[name])
        return epochs

    # Workers.

    @property
    def in_worker(self) -> bool:
        """Whether this is a worker's copy of its parent's counter."""
        return self._pid != os.getpid() and get_worker_info() is not None

    @property
    def is_lost_with_worker(self) -> bool:
        """Whether it was made in a worker and never numbered, so that each epoch is its first."""
        return get_worker_info() is not None and not self.in_worker and not self.is_numbered

    def round(self) -> list[int] | None:
        """The name of the loader's current epoch, in a worker."""
        if self.in_worker and (name := rounds.round_name(self._seed_calls)) != self._round:
            self._round = name
            self._own = None
        return self._round

    def count_seed_call(self) -> None:
        if self.in_worker:
            self._seed_calls += 1

    def share(self) -> None:
        """Move to shared memory, as a process is about to be started."""
        with self._edit() as stored:
            self._stored = copy.deepcopy(stored)
            if not self._shared:
                values = _shared_by_pid.get(os.getpid()) or SharedValues()
                _shared_by_pid[os.getpid()] = values
                self._shared = values, values.add(stored)

    @contextmanager
    def _edit(self) -> Iterator[dict[str, Any]]:
        with _lock:
            self.round()
            if self._pid != os.getpid() and not self.in_worker:
                self._pid = os.getpid()
                self._shared = None
                Notes(self._stored).of(_Count).starts = []
            if self._shared:
                values, number = self._shared
                with values.edit(number) as stored:
                    yield stored
            elif self.in_worker:
                raise RuntimeError("this worker can't reach its parent's epoch count")
            else:
                yield self._stored

    # Notes.

    @contextmanager
    def note(self, kind: type[Note]) -> Iterator[Note]:
        """No other thread or worker reads or changes a note within this block."""
        with self._edit() as stored:
            yield Notes(stored).of(kind)

    @property
    def is_numbered(self) -> bool:
        with self.note(Numbering) as numbering:
            return numbering.ever

    def is_news(self, name: str, fact: Any = True) -> bool:
        """Note a fact, and tell whether no process that shares this count had done so."""
        with self.note(_Facts) as facts:
            known = facts.known.get(name)
            facts.known[name] = fact
            return bool(known != fact)

    def tally(self, name: str, turn: Any, workers: int, vote: Any = True) -> list[Any] | None:
        """Note one worker's vote in this turn. The last worker to vote gets all the votes."""
        with self.note(_Facts) as facts:
            noted_turn, earlier = facts.votes.pop(name, (None, []))
            votes = [*earlier, vote] if noted_turn == turn else [vote]
            if len(votes) == workers:
                return votes
            facts.votes[name] = [turn, votes]
            return None

    # The count.

    def _start_in_round(self, count: _Count) -> Start | None:
        """This worker's next pass, once a worker has joined the round."""
        starts = (Start(epoch, at) for name, epoch, at in count.starts if name == self._round)
        return self._own or next(starts, None)

    def _join(self, count: _Count) -> Start:
        """The next pass. In a worker, it becomes that of all the round's workers."""
        start = Start(count.next, count.position)
        if not self.in_worker:
            return start
        if known := self._start_in_round(count):
            return known
        count.starts = [*count.starts[-_KEPT_ROUNDS:], [self._round, *start]]
        count.position = None
        count.round = self._round
        return start

    def upcoming(self) -> Start:
        with self.note(_Count) as count:
            return self._start_in_round(count) or Start(count.next, count.position)

    def begin(self, adjust: Adjust) -> Start:
        with self._edit() as stored:
            count = Notes(stored).of(_Count)
            planned = self._join(count)
            start = adjust(planned, Notes(stored))
            following = Start(start.epoch + 1)
            if not self.in_worker:
                count.set(following)
                return start
            has_moved = start.epoch != planned.epoch
            if has_moved and self._own is None:  # for the workers that come later
                count.starts = [each for each in count.starts if each[0] != self._round]
                count.starts.append([self._round, start.epoch, None])
            self._own = following
            if count.round == self._round:
                count.next = following.epoch if has_moved else max(count.next, following.epoch)
            return start

    def take_back(self, start: Start) -> bool:
        """Undo `begin` for a pass that couldn't start. A worker can't: others may have started."""
        with self.note(_Count) as count:
            if not self.in_worker and count.next == start.epoch + 1 and count.position is None:
                count.next, count.position = start
            return not self.in_worker

    def set_epoch(self, epoch: int, position: Any = None) -> None:
        """`position` applies unless one is loaded for this epoch."""
        with self._edit() as stored:
            count = Notes(stored).of(_Count)
            numbering = Notes(stored).of(Numbering)
            before = self._join(count)
            if before.epoch != epoch or numbering.given != "state":
                numbering.given = "epoch"
                numbering.ever = True
            if before.epoch == epoch and before.position is not None:
                position = before.position
            if not self.in_worker:
                count.set(Start(epoch, position))
                return
            self._own = Start(epoch, position)
            if count.round == self._round and before.epoch != epoch:
                count.next = epoch

    def load(self, start: Start) -> None:
        with self._edit() as stored:
            count = Notes(stored).of(_Count)
            numbering = Notes(stored).of(Numbering)
            numbering.given = "state"
            numbering.ever = True
            if not self.in_worker:
                count.set(start)
                return
            # The loader may end this worker before it begins, and start others for the next epoch.
            is_first = self._start_in_round(count) is None
            self._join(count)
            self._own = start
            count.next = start.epoch + 1 if is_first else max(count.next, start.epoch + 1)

    def refuse_state_after_workers(self) -> None:
        with self.note(_Count) as count:
            if count.round and not self.in_worker:
                raise RuntimeError(
                    "DataLoader workers made this pipe's last pass, so this process doesn't know "
                    "its place. Use torchdata's StatefulDataLoader(pipe.as_dataset(), ...) and "
                    "save the loader's state_dict(), or save pipe.epoch between epochs. Accelerate "
                    "makes such a loader when it is given use_stateful_dataloader=True."
                )


def _before_fork() -> None:
    _lock.acquire()
    if not get_worker_info():
        for counter in list(_counters):
            counter.share()


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _lock.release(), after_in_child=_in_child
)
