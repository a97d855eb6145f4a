"""Finds how many threads should run a user's function at once.

Code that mostly waits, or works outside the GIL, gains from every thread. Code that makes many
small calls into torch gives the GIL up at each, and on many threads then spends most of its time
passing it around: it can run five times as fast on one. Nothing tells the two apart in advance, so
the throttle halves the threads for a moment while that doesn't hurt, and keeps the best number.
"""

import time

_TRIAL_S = 0.1
_TRIAL_CALLS = 32
_HOPELESS = 0.7  # of the best rate, below which still fewer threads aren't tried
_WORTHWHILE = 1.1  # how much faster fewer threads must be
# The best number is kept for so many times as long as finding it took, and longer each time.
_FIRST_PATIENCE = 8
_MOST_PATIENCE = 128


class Throttle:
    """Its methods are called under one lock. Only time in which some thread is calling counts."""

    def __init__(self, most_threads: int) -> None:
        self._most = most_threads
        self._allowed = most_threads
        self._calling = 0  # threads
        self._since = 0.0
        self._calls = 0
        self._busy_s = 0.0
        self._best = most_threads
        self._best_rate = 0.0
        self._searched_s = 0.0
        self._settled_s = _TRIAL_S  # 0 while it searches. The first calls are slow for any number
        self._patience = _FIRST_PATIENCE

    @property
    def room(self) -> int:
        """How many more threads may enter."""
        return max(self._allowed - self._calling, 0)

    def enter(self) -> None:
        if not self._calling:
            self._since = time.perf_counter()
        self._calling += 1

    def leave(self, calls: int) -> None:
        """`calls` is how many of a batch's were made, if this is its last thread, and else 0."""
        now = time.perf_counter()
        self._calling -= 1
        self._busy_s += now - self._since
        self._since = now
        self._calls += calls
        if not calls or self._calls < _TRIAL_CALLS or self._busy_s < (self._settled_s or _TRIAL_S):
            return
        if self._settled_s:
            self._begin_search()
        else:
            self._judge(self._calls / self._busy_s)
        self._calls = 0
        self._busy_s = 0.0

    def _begin_search(self) -> None:
        self._allowed = self._most
        self._best_rate = 0.0
        self._searched_s = 0.0
        self._settled_s = 0.0

    def _judge(self, rate: float) -> None:
        self._searched_s += self._busy_s
        if rate > _WORTHWHILE * self._best_rate:
            self._best = self._allowed
            self._best_rate = rate
        if self._allowed > 1 and rate > _HOPELESS * self._best_rate:
            self._allowed //= 2
            return
        self._allowed = self._best
        self._settled_s = self._patience * self._searched_s
        self._patience = min(2 * self._patience, _MOST_PATIENCE)
