"""One batch's place in the stages, and the calls that its threads share."""

import operator
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from uringpipe.stages.budget import Footprint
from uringpipe.stages.stage import Stage
from uringpipe.work import RowSizes, UserCalls, Work


class Calls:
    """Threads take the numbers one by one, so the calls that were begun are always the first."""

    def __init__(self, request: tuple[int, Callable[[int], object]] | UserCalls) -> None:
        if isinstance(request, UserCalls):
            self.count = request.count
            self.function = request.function
        else:
            self.count, self.function = request
        self.are_users = isinstance(request, UserCalls)
        self.make_rows = isinstance(request, UserCalls) and request.make_rows
        self.numbers = iter(range(self.count))
        self.errors: dict[int, Exception] = {}
        self.threads = 0  # that are making them now
        self.made_bytes = 0
        self.is_stopped = False

    @property
    def left(self) -> int:
        return operator.length_hint(self.numbers)


class Job:
    def __init__(self, stages: Iterable[Stage], weight: int, footprint: Footprint) -> None:
        self.batch: Any = None
        self.stages = deque(stages)  # the first is under way
        self.weight = weight  # for the clock
        self.footprint = footprint
        self.calls: Calls | None = None  # for which its stage waits
        self.is_paused = False  # whether its stage waits for room
        self.is_done = False
        self.error: BaseException | None = None
        self._work: Work | None = None

    @property
    def wants_thread(self) -> bool:
        calls = self.calls
        return self.is_paused or (calls is not None and not calls.is_stopped and calls.left > 0)

    def next_request(self, errors: dict[int, Exception]) -> Calls | RowSizes | None:
        """Run the first stage's own code, given its last calls' errors. None at its end."""
        try:
            if self._work:
                request = self._work.send(errors)
            elif work := self.stages[0].work(self.batch):
                self._work = work
                request = next(work)
            else:
                return None
            while not isinstance(request, RowSizes):
                if (calls := Calls(request)).count:
                    return calls
                request = self._work.send({})
        except StopIteration:
            if self._work is None:  # it is from the user's code, in a stage that is one call
                raise
            self._work = None
            return None
        return request

    def end(self) -> None:
        self.is_done = True
        self.calls = None
        self._work = None
