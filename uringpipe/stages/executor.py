"""Runs stages ahead of the consumer, on threads, and keeps each pass's batches in order.

An `Executor` has the threads. Each pass that uses them has a `Line` of jobs, one for each batch.
One lock guards an executor and all its lines.
"""

import atexit
import os
import threading
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

from uringpipe.engine.jpeg import Renderer
from uringpipe.stages.stage import Stage
from uringpipe.work import Clock, Work, weights

# A thread that is inside a user's code can't be stopped. It ends when that code returns.
_JOIN_S, _JOIN_AT_EXIT_S = 0.75, 10.0
# A line's source may be slow. So lines that share get this many more threads, and no more than
# this many wait for a source when nobody waits for them.
_SPARE_THREADS = 2

_live: "weakref.WeakSet[Line]" = weakref.WeakSet()


class Executor:
    """Its threads start when a line needs them, and end when the last line is closed.

    Each thread calls `on_exit` last.
    """

    def __init__(self, most_threads: int = 1024, on_exit: Callable[[], None] | None = None) -> None:
        self._most_threads, self._on_exit = most_threads, on_exit
        self._lock = threading.RLock()
        self._work_arrived = threading.Condition(self._lock)
        self._lines: set[Line] = set()
        self._busy: OrderedDict[Line, None] = OrderedDict()  # may have a task; urgent ones first
        self._threads: list[threading.Thread] = []
        self._pulls = 0
        self._renderer: Renderer | None = None

    def renderer(self, threads: int) -> Renderer:
        """The native threads for images. They serve while the lines that are open now are."""
        with self._lock:
            if not self._lines:
                raise RuntimeError("this iterator was closed")
            self._renderer = self._renderer or Renderer(min(threads, self._most_threads))
            return self._renderer

    def _start_threads(self, wanted: int) -> None:
        wanted += min(len(self._lines) - 1, _SPARE_THREADS)
        while len(self._threads) < min(wanted, self._most_threads):
            thread = threading.Thread(target=self._serve, name="uringpipe", daemon=True)
            self._threads.append(thread)
            thread.start()

    def _wake(self, line: "Line", threads: int = 1, is_urgent: bool = False) -> None:
        self._busy[line] = None
        if is_urgent:
            self._busy.move_to_end(line, last=False)
        self._work_arrived.notify(threads)

    def _claim(self) -> Callable[[], None] | None:
        with self._lock:
            while (thread := threading.current_thread()) in self._threads:
                for line in list(self._busy):
                    if task := line._claim(may_pull_ahead=self._pulls < _SPARE_THREADS):
                        return task
                    if not line._would_pull():
                        self._busy.pop(line, None)
                # The collector may have closed the last line on this very thread, just now.
                self._work_arrived.wait(None if thread in self._threads else 0)
        return None

    def _serve(self) -> None:
        while task := self._claim():
            task()
            del task  # or a batch would be held while this thread sleeps
        if self._on_exit:
            self._on_exit()

    def _leave(self, line: "Line", patience_s: float) -> None:
        with self._lock:
            self._lines.discard(line)
            self._busy.pop(line, None)
            if self._lines:
                return
            threads, renderer, self._threads, self._renderer = (
                self._threads,
                self._renderer,
                [],
                None,
            )
            self._work_arrived.notify_all()
        if renderer:
            renderer.stop()
        # The garbage collector may get here on one of these threads, while it holds the lock.
        if threading.current_thread() not in threads:
            deadline = time.monotonic() + patience_s
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(0, deadline - time.monotonic()))


@dataclass(frozen=True)
class Limits:
    """How far a line works ahead."""

    threads: int  # that work for it at once
    jobs: int
    bytes: float = float("inf")
    size_of: Callable[[Any], int] = lambda batch: 0
    keeps_one: bool = True  # whether one batch is made ahead even if it is larger than `bytes`


class _Job:
    def __init__(self, stages: Sequence[Stage], weight: int) -> None:
        self.batch: Any = None
        self.weight = weight  # for the clock
        self.stages = deque(stages)  # the first is under way
        self.work: Work | None = None
        self.call: Any = None
        self.count = self.claimed = self.unfinished = 0
        self.errors: dict[int, Exception] = {}
        self.done = False
        self.error: BaseException | None = None


class Line:
    """One pass's batches, each taken through the stages.

    `pull` gives the next batch, or None at the end; one thread calls it at a time. It must not wait
    for another line of the same executor. `interrupt` makes a waiting `pull` return, and `release`
    is called once the line is closed and no thread works for it.
    """

    def __init__(
        self,
        executor: Executor,
        pull: Callable[[], Any],
        interrupt: Callable[[], None],
        limits: Limits,
        stages: Sequence[Stage] = (),
        clock: Clock | None = None,
        release: Callable[[], None] | None = None,
    ) -> None:
        self._executor, self._lock, self._limits = executor, executor._lock, limits
        self._pull, self._interrupt, self._stages = pull, interrupt, stages
        self._clock, self._release, self._pid = clock or Clock(), release, os.getpid()
        # The consumer touches only the lock and the queue, which a Ctrl-C can't leave half taken.
        self._job_finished: SimpleQueue[None] = SimpleQueue()
        self._jobs: deque[_Job] = deque()
        self._weights = weights()
        self._job_bytes: int | None = None
        self._working = 0  # threads
        self._is_due = self._started = self._pulling = self._ended = self._closed = False
        self._full_since: float | None = None
        self._max_bytes = 0
        self._producer_wait_s = self._consumer_wait_s = 0.0
        with self._lock:
            executor._lines.add(self)

    # Under the lock.

    def _has_room(self) -> bool:
        count, limits = len(self._jobs) + 1, self._limits
        if count == 1 and (self._is_due or limits.keeps_one):
            return True
        size = self._job_bytes
        return size is not None and count <= limits.jobs and count * size <= limits.bytes

    def _would_pull(self) -> bool:
        return not (self._pulling or self._ended) and self._has_room()

    def _claim(self, may_pull_ahead: bool) -> Callable[[], None] | None:
        """Some calls of a job, or a new job to pull."""
        if self._working >= self._limits.threads:
            return None
        for job in self._jobs:
            if job.claimed < job.count:
                start = job.claimed
                job.claimed += -((start - job.count) // (4 * self._limits.threads))
                return self._task(job, partial(self._call, job, range(start, job.claimed)))
        if self._would_pull() and (may_pull_ahead or (self._is_due and not self._jobs)):
            self._pulling = True
            self._executor._pulls += 1
            self._jobs.append(job := _Job(self._stages, next(self._weights)))
            return self._task(job, partial(self._begin, job, self._pull))
        if self._full_since is None and self._jobs and self._jobs[0].done and not self._has_room():
            self._full_since = time.perf_counter()
        return None

    def _task(self, job: _Job, function: Callable[[], None]) -> Callable[[], None]:
        self._working += 1
        return partial(self._run, job, function)

    # On the executor's threads.

    def _run(self, job: _Job, function: Callable[[], None]) -> None:
        try:
            function()
        except BaseException as error:
            job.batch, job.error = None, error
            self._finish(job)
        with self._lock:
            self._working -= 1
            if not self._closed:
                self._executor._wake(self, len(self._executor._busy) > 1)
        self._release_if_idle()

    def _release_if_idle(self) -> None:
        if not (self._closed and self._release):
            return
        with self._lock:
            if self._working:
                return
            release, self._release = self._release, None
        if release is not None:
            release()

    def _begin(self, job: _Job, pull: Callable[[], Any]) -> None:
        try:
            job.batch = pull()
        finally:
            with self._lock:
                self._pulling = False
                self._executor._pulls -= 1
                self._ended |= job.batch is None
                if self._stages and self._would_pull():  # while this thread is in the first stage
                    self._executor._wake(self)
        self._advance(job, None)

    def _timed(self, function: Callable[[_Job, Any], Any], job: _Job, argument: Any) -> Any:
        if not job.weight:
            return function(job, argument)
        return self._clock.call(job.stages[0].name, function, job, argument, weight=job.weight)

    def _advance(self, job: _Job, errors: Any) -> None:
        """Run the stages' own code up to their next calls, or to their end."""
        while job.stages and job.batch is not None and not self._closed:
            if calls := self._timed(_next_calls, job, errors):
                with self._lock:
                    (job.count, job.call), job.errors = calls, {}
                    job.claimed, job.unfinished = 0, job.count
                    self._executor._wake(self, job.count)
                return
            job.stages.popleft()
            job.work = errors = None
        self._finish(job)

    def _call_each(self, job: _Job, numbers: range) -> None:
        for number in numbers:
            if self._closed or job.done:
                return
            try:
                job.call(number)
            except Exception as error:
                job.errors[number] = error

    def _call(self, job: _Job, numbers: range) -> None:
        self._timed(self._call_each, job, numbers)
        with self._lock:
            job.unfinished -= len(numbers)
            is_last = not (job.unfinished or job.done)
        if is_last:
            self._advance(job, job.errors)

    def _finish(self, job: _Job) -> None:
        size = 0 if job.batch is None else self._limits.size_of(job.batch)
        with self._lock:
            job.done, job.work, job.call, job.claimed = True, None, None, job.count
            self._ended |= job.batch is None
            self._job_bytes = size
            self._max_bytes = max(self._max_bytes, size * sum(job.done for job in self._jobs))
            if self._job_finished.empty():
                self._job_finished.put(None)
            if not self._closed:
                self._executor._wake(self)

    # On the consumer's thread.

    def expect(self) -> None:
        """The next batch will soon be asked for, so it is made now, however large it is."""
        if self._jobs or self._is_due or self._ended:
            return
        with self._lock:
            self._is_due = True
            self._executor._wake(self, is_urgent=True)

    def stop_pulling(self) -> None:
        """`next` then gives the batches that are begun already, and ends."""
        with self._lock:
            self._ended = True

    def _is_pending(self) -> bool:
        with self._lock:
            if self._closed or (self._jobs[0].done if self._jobs else self._ended):
                return False
            self._is_due = True
            self._executor._wake(self, is_urgent=True)
            return True

    def next(self) -> Any:
        """The next batch, or None at the end. The first call starts the work."""
        if self._pid != os.getpid():
            raise RuntimeError("this iterator belongs to the process that started it")
        with self._lock:
            if not (self._started or self._closed):
                self._started = True
                _live.add(self)
                self._executor._start_threads(self._limits.threads)
        start = time.perf_counter()
        while self._is_pending():
            self._job_finished.get()
        with self._lock:
            if self._closed:
                raise RuntimeError("this iterator was closed")
            if not self._jobs:
                return None
            job, self._is_due = self._jobs.popleft(), False
            self._consumer_wait_s += time.perf_counter() - start
            if self._full_since is not None:
                self._producer_wait_s += max(start - self._full_since, 0)
            self._full_since = None
            self._executor._wake(self)
        if job.error is not None:
            raise job.error
        return job.batch

    def stats(self) -> dict[str, Any]:
        return {
            "max_channel_bytes": self._max_bytes,
            "producer_wait_s": self._producer_wait_s,
            "consumer_wait_s": self._consumer_wait_s,
        }

    def close(self, patience_s: float = _JOIN_S) -> None:
        """Any thread may call this, any number of times."""
        if self._pid != os.getpid():
            return
        with self._lock:
            interrupt = self._interrupt
            self._closed = self._ended = True
            self._jobs = deque()
            self._job_finished.put(None)
            # These refer back to the line's owner, whose memory shouldn't wait for the collector.
            self._pull = self._interrupt = lambda: None
            self._stages = ()
        interrupt()
        self._executor._leave(self, patience_s)
        self._release_if_idle()


def _next_calls(job: _Job, errors: Any) -> tuple[int, Any] | None:
    """None once the job's first stage has ended."""
    job.work = job.work or job.stages[0].work(job.batch)
    try:
        while job.work:
            if (calls := job.work.send(errors))[0]:
                return calls
            errors = {}
    except StopIteration:
        pass
    return None


@atexit.register
def _close_all() -> None:
    """A thread that the interpreter ends inside OpenCV or torch would abort the process."""
    for line in list(_live):
        line.close(_JOIN_AT_EXIT_S)
