"""The one place that looks at the call stack.

Neither torch's loaders nor the training frameworks tell a data set what they do with its items:
how they collate them, that a persistent worker has begun a new epoch, that they divide batches
among ranks, or that they resume. A pipe learns that from the objects of the code that calls it.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_boundaries: set[CodeType] = set()


def boundary(function: Function) -> Function:
    """Marks code by which one pipe reads another. The callers beyond it drive the outer pipe."""
    _boundaries.add(function.__code__)
    return function


class Call:
    """A function that is running."""

    __slots__ = ("_frame", "function", "module")

    def __init__(self, frame: FrameType) -> None:
        self._frame = frame
        self.module: str = frame.f_globals.get("__name__") or "?"
        self.function = frame.f_code.co_name

    @property
    def is_boundary(self) -> bool:
        return self._frame.f_code in _boundaries

    def runs(self, function: Callable[..., Any]) -> bool:
        return self._frame.f_code is function.__code__

    def variable(self, name: str) -> Any:
        """A local variable, or None. Ask only a library's functions, and never the user's."""
        value = self._frame.f_locals.get(name)
        # Before Python 3.13 that was a copy of all the variables, which stays with the frame and
        # would keep alive a batch that the function goes on to delete.
        if sys.version_info < (3, 13) and self._frame.f_locals is not self._frame.f_globals:
            self._frame.f_locals.clear()
        return value


def _calls_from(frame: FrameType | None) -> Iterator[Call]:
    while frame:
        call = Call(frame)
        # Beyond this lies a copy of the parent's stack, in a process that was forked.
        if call.function == "_bootstrap" and call.module == "multiprocessing.process":
            return
        yield call
        frame = frame.f_back


def calls() -> Iterator[Call]:
    """Those of this thread, from the function that asks outwards."""
    return _calls_from(sys._getframe(1))


def calls_of_main_thread() -> Iterator[Call]:
    """For a thread that a data set started, while the main thread waits for its items."""
    return _calls_from(sys._current_frames().get(threading.main_thread().ident or 0))


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
