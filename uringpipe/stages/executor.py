"""Runs stages ahead of the consumer, on threads, and keeps each pass's batches in order.

An `Executor` has the threads. Each pass that uses them has a `Line` of jobs, one for each batch.
One lock guards an executor and all its lines. A pass with nothing to decode or transform has no
line, and so no Python thread.
"""

import atexit
import math
import os
import threading
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, Protocol, TypedDict

from typing_extensions import TypeVar

from uringpipe.arrays import Ints
from uringpipe.columns import nbytes
from uringpipe.engine.jpeg import Renderer
from uringpipe.machine.torch_threads import one_torch_thread
from uringpipe.stages.budget import Budget
from uringpipe.stages.job import Calls, Job
from uringpipe.stages.stage import Stage
from uringpipe.stages.throttle import Throttle
from uringpipe.work import Clock, RowSizes, weights

Batch = TypeVar("Batch", default=Any)
Task = Callable[[], None]

# A thread that is inside a user's code can't be stopped. It ends when that code returns.
_JOIN_S = 0.75
_JOIN_AT_EXIT_S = 10.0
# A line's source may be slow. So lines that share get this many more threads, and no more than
# this many wait for a source when nobody waits for them.
_SPARE_THREADS = 2

_live: "weakref.WeakSet[Line]" = weakref.WeakSet()
_started: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()


def _join(threads: list[threading.Thread], patience_s: float) -> None:
    deadline = time.monotonic() + patience_s
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join(max(0, deadline - time.monotonic()))


class Client(Protocol):
    """What an executor asks of a line, with the lock held."""

    def claim(self) -> Task | None: ...

    def wants_to_pull(self) -> bool: ...


class Executor:
    """Its threads start when a line needs them, and end when the last line is closed.

    Each thread calls `on_exit` last.
    """

    def __init__(self, most_threads: int = 1024, on_exit: Task | None = None) -> None:
        self.lock = threading.RLock()
        self.pulls = 0  # threads that are waiting for a line's source
        self._most_threads = most_threads
        self._on_exit = on_exit
        # The last to fall asleep is woken first. So no more threads are used than work at once,
        # which matters as malloc keeps freed memory for each thread.
        self._asleep: list[threading.Condition] = []
        self._lines: set[Client] = set()
        self._busy: OrderedDict[Client, None] = OrderedDict()  # may have a task; urgent ones first
        self._threads: list[threading.Thread] = []
        self._renderer: Renderer | None = None

    def renderer(self, threads: int) -> Renderer:
        """The native threads for images. They serve while the lines that are open now are."""
        with self.lock:
            if not self._lines:
                raise RuntimeError("this iterator was closed")
            self._renderer = self._renderer or Renderer(min(threads, self._most_threads))
            return self._renderer

    def add(self, line: Client) -> None:
        with self.lock:
            self._lines.add(line)

    def remove(self, line: Client, patience_s: float) -> None:
        with self.lock:
            self._lines.discard(line)
            self._busy.pop(line, None)
            if self._lines:
                return
            threads = self._threads
            renderer = self._renderer
            self._threads = []
            self._renderer = None
            self._wake_threads(len(self._asleep))
        if renderer:
            renderer.stop()
        # The garbage collector may get here on one of these threads, while it holds the lock.
        if threading.current_thread() not in threads:
            _join(threads, patience_s)

    # Under the lock.

    def start_threads(self, wanted: int) -> None:
        wanted += min(len(self._lines) - 1, _SPARE_THREADS)
        while len(self._threads) < min(wanted, self._most_threads):
            thread = threading.Thread(target=self._serve, name="uringpipe", daemon=True)
            self._threads.append(thread)
            _started.add(thread)
            thread.start()

    def wake(self, line: Client, threads: int = 1, is_urgent: bool = False) -> None:
        self._busy[line] = None
        if is_urgent:
            self._busy.move_to_end(line, last=False)
        self._wake_threads(threads)

    def _wake_threads(self, count: int) -> None:
        while count > 0 and self._asleep:
            self._asleep[-1].notify()  # first, so that a Ctrl-C here loses no thread
            self._asleep.pop()
            count -= 1

    def note_task_done(self, line: Client) -> None:
        """The thread that is free now may go to another line, so then one more is woken."""
        self.wake(line, threads=1 if len(self._busy) > 1 else 0)

    # On its threads.

    def _next_task(self, woken: threading.Condition) -> Task | None:
        with self.lock:
            while (thread := threading.current_thread()) in self._threads:
                for line in list(self._busy):
                    if task := line.claim():
                        return task
                    if not line.wants_to_pull():
                        self._busy.pop(line, None)
                self._asleep.append(woken)
                # The collector may have closed the last line on this very thread, just now.
                woken.wait(None if thread in self._threads else 0)
                if woken in self._asleep:
                    self._asleep.remove(woken)
        return None

    def _serve(self) -> None:
        woken = threading.Condition(self.lock)
        with one_torch_thread():
            while task := self._next_task(woken):
                task()
                del task  # or a batch would be held while this thread sleeps
        if self._on_exit:
            self._on_exit()


@dataclass(frozen=True)
class Limits(Generic[Batch]):
    """How far a line works ahead."""

    threads: int  # that work for it at once
    jobs: int
    bytes: float = math.inf
    size_of: Callable[[Batch], int] = lambda batch: 0
    keeps_one: bool = True  # whether one batch is made ahead even if it is larger than `bytes`
    # For groups of single records: leaves a group with so many rows, and returns the others.
    split_off: Callable[[Batch, int], Batch] | None = None
    users_threads: int | None = None  # that share a user's calls at once, if fewer than `threads`


class ChannelStats(TypedDict):
    """The fields of `Stats` that a line counts."""

    max_channel_bytes: int
    producer_wait_s: float
    consumer_wait_s: float


class Line(Generic[Batch]):
    """One pass's batches, each taken through the stages.

    `pull` gives the next batch, or None at the end; one thread calls it at a time. It must not wait
    for another line of the same executor. `interrupt` makes a waiting `pull` return, and `release`
    is called once the line is closed and no thread works for it.
    """

    def __init__(
        self,
        executor: Executor,
        pull: Callable[[], Batch | None],
        interrupt: Task,
        limits: Limits[Batch],
        stages: Sequence[Stage] = (),
        clock: Clock | None = None,
        release: Task | None = None,
    ) -> None:
        self._executor = executor
        self._lock = executor.lock
        self._pull = pull
        self._interrupt = interrupt
        self._limits = limits
        self._stages = stages
        self._clock = clock or Clock()
        self._release = release
        self._pid = os.getpid()
        # The consumer touches only the lock and the queue, which a Ctrl-C can't leave half taken.
        self._job_finished: SimpleQueue[None] = SimpleQueue()
        self._jobs: deque[Job] = deque()
        self._budget = Budget(limits.bytes)
        self._throttle = Throttle(limits.users_threads or limits.threads)
        self._weights = weights()
        self._working = 0  # threads
        self._started = False
        self._is_due = False  # whether the consumer needs the next batch
        self._pulling = False
        self._lacked_room = False  # whether a job was refused a thread for that
        self._ended = False
        self._closed = False
        self._full_since: float | None = None
        self._producer_wait_s = 0.0
        self._consumer_wait_s = 0.0
        executor.add(self)

    # Under the lock.

    def _has_room(self, job: Job | None = None) -> bool:
        """For a job to go on, or else for a new one. The consumer's next batch is always made."""
        is_first = job is (self._jobs[0] if self._jobs else None)
        if is_first and (self._is_due or self._limits.keeps_one):
            return True
        if job:
            return self._budget.has_room(job.footprint)
        return len(self._jobs) < self._limits.jobs and self._budget.has_room()

    def _note_room(self) -> None:
        """Every job that lacked room may have it now."""
        threads = self._limits.threads if self._lacked_room else 1
        self._lacked_room = False
        self._executor.wake(self, threads)

    def wants_to_pull(self) -> bool:
        return not (self._pulling or self._ended) and self._has_room()

    def _may_take_thread(self, job: Job) -> bool:
        is_throttled = job.calls is not None and job.calls.are_users and not self._throttle.room
        return job.wants_thread and not is_throttled

    def claim(self) -> Task | None:
        """Work for the oldest job that has some, or else a new job to pull."""
        if self._working >= self._limits.threads:
            return None
        job = next(filter(self._may_take_thread, self._jobs), None)
        if job and self._has_room(job):
            if job.calls:
                job.calls.threads += 1
                if job.calls.are_users:
                    self._throttle.enter()
                return self._task(job, partial(self._call, job, job.calls))
            job.is_paused = False
            return self._task(job, partial(self._advance, job, {}))
        self._lacked_room |= job is not None
        is_awaited = self._is_due and not self._jobs
        if self.wants_to_pull() and (is_awaited or self._executor.pulls < _SPARE_THREADS):
            self._pulling = True
            self._executor.pulls += 1
            job = Job(self._stages, next(self._weights), self._budget.begin())
            self._jobs.append(job)
            return self._task(job, partial(self._begin, job, self._pull))
        has_batch = bool(self._jobs) and self._jobs[0].is_done
        if self._full_since is None and has_batch and not self._has_room():
            self._full_since = time.perf_counter()
        return None

    def _task(self, job: Job, function: Task) -> Task:
        self._working += 1
        return partial(self._run, job, function)

    # On the executor's threads.

    def _run(self, job: Job, function: Task) -> None:
        try:
            function()
        except BaseException as error:
            job.batch = None
            job.error = error
            self._finish(job)
        with self._lock:
            self._working -= 1
            if not self._closed:
                self._executor.note_task_done(self)
        self._release_if_idle()

    def _release_if_idle(self) -> None:
        if not (self._closed and self._release):
            return
        with self._lock:
            if self._working:
                return
            release: Task | None = self._release
            self._release = None
        if release is not None:
            release()

    def _begin(self, job: Job, pull: Callable[[], Batch | None]) -> None:
        try:
            job.batch = pull()
        finally:
            with self._lock:
                self._pulling = False
                self._executor.pulls -= 1
                self._ended |= job.batch is None
                if self._stages and self.wants_to_pull():  # while this thread is in the stages
                    self._executor.wake(self)
        self._advance(job, {})

    def _advance(self, job: Job, errors: dict[int, Exception]) -> None:
        """Run the stages' own code until it has calls to share, lacks room, or ends."""
        while job.stages and job.batch is not None and not self._closed:
            stage = job.stages[0].name
            request = self._clock.call(stage, job.next_request, errors, weight=job.weight)
            errors = {}
            if request is None:
                job.stages.popleft()
                if job.stages and job.footprint.stated and not job.footprint.made:
                    job.footprint.made = self._limits.size_of(job.batch)
            elif isinstance(request, RowSizes):
                if not self._reserve(job, request.bytes):
                    return
            else:
                with self._lock:
                    job.calls = request
                    threads = self._throttle.room if request.are_users else request.count
                    self._executor.wake(self, min(threads, request.count))
                return
        self._finish(job)

    def _reserve(self, job: Job, sizes: Ints) -> bool:
        """Count what a stage is about to make. If there is no room, the job is paused."""
        if self._limits.split_off and (count := self._budget.rows_in_group(sizes)) < len(sizes):
            self._split(job, count)
            sizes = sizes[:count]
        stated = int(sizes.sum())
        with self._lock:
            job.footprint.stated += stated
            job.is_paused = not self._has_room(job)
            self._lacked_room |= job.is_paused
            return not job.is_paused

    def _split(self, job: Job, count: int) -> None:
        """The rows after the first `count` become the next job, which starts this stage anew."""
        assert self._limits.split_off
        batch = self._limits.split_off(job.batch, count)
        with self._lock:
            if not self._closed:
                rest = Job(job.stages, job.weight, self._budget.begin(after=job.footprint))
                rest.batch = batch
                rest.is_paused = True
                self._jobs.insert(self._jobs.index(job) + 1, rest)
                self._executor.wake(self)

    def _call_each(self, job: Job, calls: Calls) -> None:
        weighs = calls.make_rows and self._limits.split_off is not None
        for number in calls.numbers:
            try:
                result = calls.function(number)
                if weighs:
                    size = nbytes(result)
                    calls.made_bytes += size
                    job.footprint.made = max(job.footprint.made, calls.made_bytes)
                    calls.is_stopped = calls.made_bytes > self._budget.group_bytes
            except Exception as error:
                calls.errors[number] = error
            if calls.is_stopped or self._closed or job.is_done:
                return

    def _leave(self, job: Job, calls: Calls) -> bool:
        """Whether this was the last thread to make these calls."""
        with self._lock:
            calls.threads -= 1
            if not calls.threads:
                job.calls = None
            if calls.are_users:
                self._throttle.leave(0 if calls.threads else calls.count - calls.left)
                if not self._closed and any(map(self._may_take_thread, self._jobs)):
                    self._executor.wake(self, self._throttle.room)
            return not calls.threads

    def _call(self, job: Job, calls: Calls) -> None:
        try:
            if not self._closed:
                self._clock.call(job.stages[0].name, self._call_each, job, calls, weight=job.weight)
        finally:
            is_last = self._leave(job, calls)
        if not is_last or job.is_done or self._closed:
            return
        if calls.left:
            self._split(job, calls.count - calls.left)
        self._advance(job, calls.errors)

    def _finish(self, job: Job) -> None:
        size = 0 if job.batch is None else self._limits.size_of(job.batch)
        with self._lock:
            if job.is_done:  # two of its threads have failed
                return
            job.end()
            self._ended |= job.batch is None
            self._budget.finish(job.footprint, size)
            if self._job_finished.empty():
                self._job_finished.put(None)
            if not self._closed:
                self._note_room()

    # On the consumer's thread.

    def expect(self) -> None:
        """The next batch will soon be asked for, so it is made now, however large it is."""
        if not self._is_due:
            self._ask_for_next()

    def stop_pulling(self) -> None:
        """`next` then gives the batches that are begun already, and ends."""
        with self._lock:
            self._ended = True

    def _ask_for_next(self) -> bool:
        """Whether the next batch is still to come."""
        with self._lock:
            if self._closed or (self._jobs[0].is_done if self._jobs else self._ended):
                return False
            self._is_due = True
            self._executor.wake(self, is_urgent=True)
            return True

    def next(self) -> Batch | None:
        """The next batch, or None at the end. The first call starts the work."""
        if self._pid != os.getpid():
            raise RuntimeError("this iterator belongs to the process that started it")
        with self._lock:
            if not (self._started or self._closed):
                self._started = True
                _live.add(self)
                self._executor.start_threads(self._limits.threads)
        start = time.perf_counter()
        while self._ask_for_next():
            self._job_finished.get()
        with self._lock:
            if self._closed:
                raise RuntimeError("this iterator was closed")
            if not self._jobs:
                return None
            job = self._jobs.popleft()
            self._budget.hand_over(job.footprint)
            self._is_due = False
            self._consumer_wait_s += time.perf_counter() - start
            if self._full_since is not None:
                self._producer_wait_s += max(start - self._full_since, 0)
            self._full_since = None
            self._note_room()
        if job.error is not None:
            raise job.error
        batch: Batch | None = job.batch
        return batch

    def stats(self) -> ChannelStats:
        return {
            "max_channel_bytes": self._budget.max_finished_bytes,
            "producer_wait_s": self._producer_wait_s,
            "consumer_wait_s": self._consumer_wait_s,
        }

    def close(self, patience_s: float = _JOIN_S) -> None:
        """Any thread may call this, any number of times."""
        if self._pid != os.getpid():
            return
        with self._lock:
            interrupt = self._interrupt
            self._closed = True
            self._ended = True
            self._jobs = deque()
            self._job_finished.put(None)
            # These refer back to the line's owner, whose memory shouldn't wait for the collector.
            self._pull = lambda: None
            self._interrupt = lambda: None
            self._stages = ()
        interrupt()
        self._executor.remove(self, patience_s)
        self._release_if_idle()


@atexit.register
def _close_all() -> None:
    """A thread that the interpreter ends inside OpenCV or torch would abort the process."""
    for line in list(_live):
        line.close(patience_s=0)
    _join(list(_started), _JOIN_AT_EXIT_S)  # also those that outlasted an earlier `close`
