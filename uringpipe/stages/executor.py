"""Runs Python work on batches ahead of the consumer, on threads, and keeps it in order."""

import atexit
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from uringpipe.stages.rows import Work

# A thread that is inside a user's code can't be stopped. It ends when that code returns.
_JOIN_S = 0.75
JOIN_AT_EXIT_S = 10.0

_pools: "weakref.WeakSet[OrderedPool]" = weakref.WeakSet()


def join_within(threads: list[threading.Thread], patience_s: float) -> None:
    """Wait this long, in all, for the threads to end."""
    deadline = time.monotonic() + patience_s
    for thread in threads:
        if thread.is_alive():
            thread.join(max(0, deadline - time.monotonic()))


class _Job:
    def __init__(self, work: Work | None) -> None:
        self.work = work
        self.step: Any = None
        self.count = self.claimed = self.unfinished = 0
        self.errors: dict[int, Exception] = {}
        self.done = False
        self.result: Any = None
        self.error: BaseException | None = None


class OrderedPool:
    """`pull` gives the next batch's work, or None at the end; one thread calls it at a time.

    Finished and unfinished results stay within `most_jobs`, and by `size_of` within `most_bytes`,
    though one always passes. `interrupt` makes a waiting `pull` return, and each thread calls
    `on_exit` last.
    """

    def __init__(
        self,
        pull: Callable[[], Work | None],
        *,
        interrupt: Callable[[], None] = lambda: None,
        on_exit: Callable[[], None] = lambda: None,
        threads: int,
        most_jobs: int,
        most_bytes: float = float("inf"),
        size_of: Callable[[Any], int] = lambda _: 0,
    ) -> None:
        self._pull, self._interrupt, self._on_exit, self._size_of = (
            pull,
            interrupt,
            on_exit,
            size_of,
        )
        self._most_jobs, self._most_bytes = most_jobs, most_bytes
        self._pid = os.getpid()
        # The consumer touches only the lock and the queue, which a Ctrl-C can't leave half taken.
        self._lock = threading.RLock()
        self._work_arrived = threading.Condition(self._lock)
        self._job_finished: SimpleQueue[None] = SimpleQueue()
        self._jobs: deque[_Job] = deque()
        self._job_bytes: int | None = None
        self._started = self._pulling = self._ended = self._closed = False
        self._full_since: float | None = None
        self._max_bytes = 0
        self._producer_wait_s = self._consumer_wait_s = 0.0
        self._threads = [
            threading.Thread(target=self._serve, name="uringpipe", daemon=True)
            for _ in range(threads)
        ]

    def _start(self) -> None:
        self._started = True
        _pools.add(self)
        for thread in self._threads:
            thread.start()

    def _has_room(self) -> bool:
        count = len(self._jobs) + 1
        if self._job_bytes is None:
            return count == 1
        return count == 1 or (
            count <= self._most_jobs and count * self._job_bytes <= self._most_bytes
        )

    def _claim(self) -> tuple[_Job, range | None] | None:
        """Some calls of a job, or a new job to pull; None once closed."""
        with self._lock:
            while not self._closed:
                for job in self._jobs:
                    if job.claimed < job.count:
                        start = job.claimed
                        job.claimed += -((start - job.count) // (4 * len(self._threads)))
                        return job, range(start, job.claimed)
                if not self._pulling and not self._ended:
                    if self._has_room():
                        self._pulling = True
                        self._jobs.append(_Job(None))
                        return self._jobs[-1], None
                    if self._full_since is None and self._jobs[0].done:
                        self._full_since = time.perf_counter()
                self._work_arrived.wait()
        return None

    def _finish(self, job: _Job, result: Any, error: BaseException | None) -> None:
        size = 0 if result is None else self._size_of(result)
        with self._lock:
            job.result, job.error, job.done, job.work, job.step = result, error, True, None, None
            self._ended |= result is None
            self._job_bytes = size
            self._max_bytes = max(self._max_bytes, size * sum(job.done for job in self._jobs))
            if self._job_finished.empty():
                self._job_finished.put(None)
            self._work_arrived.notify()

    def _advance(self, job: _Job, errors: Any) -> None:
        """Run the job's own code up to its next calls, or to its end."""
        assert job.work is not None
        try:
            count, step = job.work.send(errors)
            while not count:
                count, step = job.work.send({})
        except StopIteration as end:
            self._finish(job, end.value, None)
            return
        with self._lock:
            job.step, job.errors, job.claimed = step, {}, 0
            job.count = job.unfinished = count
            self._work_arrived.notify(count)

    def _begin(self, job: _Job) -> None:
        job.work = self._pull()
        with self._lock:
            self._pulling = False
            self._ended |= job.work is None
        if job.work is None:
            self._finish(job, None, None)
        else:
            self._advance(job, None)

    def _call(self, job: _Job, rows: range) -> None:
        for row in rows:
            if self._closed or job.done:
                return
            try:
                job.step(row)
            except Exception as error:
                job.errors[row] = error
        with self._lock:
            job.unfinished -= len(rows)
            last = job.unfinished == 0
        if last:
            self._advance(job, job.errors)

    def _serve_once(self) -> bool:
        if not (claimed := self._claim()):
            return False
        job, rows = claimed
        try:
            if rows is None:
                self._begin(job)
            else:
                self._call(job, rows)
        except BaseException as error:
            self._finish(job, None, error)
        return True

    def _serve(self) -> None:
        while self._serve_once():
            pass
        self._on_exit()
        # These refer back to this pool's owner, whose memory shouldn't wait for the collector.
        self._pull = self._on_exit = self._interrupt = lambda: None

    def _is_pending(self) -> bool:
        with self._lock:
            return not (self._closed or (self._jobs and self._jobs[0].done))

    def next(self) -> Any:
        """The next result, or None at the end. The first call starts the threads."""
        if self._pid != os.getpid():
            raise RuntimeError("this iterator belongs to the process that started it")
        if not self._started:
            self._start()
        start = time.perf_counter()
        while self._is_pending():
            self._job_finished.get()
        with self._lock:
            if self._closed:
                raise RuntimeError("this iterator was closed")
            job = self._jobs.popleft()
            self._consumer_wait_s += time.perf_counter() - start
            if self._full_since is not None:
                self._producer_wait_s += max(start - self._full_since, 0)
            self._full_since = None
            self._work_arrived.notify()
        if job.error is not None:
            raise job.error
        return job.result

    def stats(self) -> dict[str, Any]:
        return {
            "max_channel_bytes": self._max_bytes,
            "producer_wait_s": self._producer_wait_s,
            "consumer_wait_s": self._consumer_wait_s,
        }

    def close(self, patience_s: float = _JOIN_S) -> None:
        if self._pid != os.getpid():
            return
        interrupt = self._interrupt
        with self._lock:
            self._closed = True
            self._jobs.clear()
            self._work_arrived.notify_all()
            self._job_finished.put(None)
        interrupt()
        # The garbage collector may get here on one of these threads, while it holds the lock.
        if threading.current_thread() not in self._threads:
            join_within(self._threads, patience_s)


@atexit.register
def _close_all() -> None:
    """A thread that the interpreter ends inside OpenCV or torch would abort the process."""
    for pool in list(_pools):
        pool.close(JOIN_AT_EXIT_S)
