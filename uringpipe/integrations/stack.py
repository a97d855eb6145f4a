"""The walk up the call stack, by which a pipe finds the frameworks that are driving it."""

import sys
from collections.abc import Iterator
from types import CodeType, FrameType

# The code by which one pipe drives another. What lies beyond it on the stack hosts the outer pipe.
boundaries: set[CodeType] = set()


def callers(frame: FrameType | None = None) -> Iterator[tuple[str, FrameType]]:
    """Each frame's module and the frame, from the innermost up to the first boundary."""
    frame = frame or sys._getframe(1)
    while frame:
        if frame.f_code in boundaries:
            yield "", frame
            return
        module = frame.f_globals.get("__name__") or "?"
        # Beyond this lies a copy of the parent's stack, in a process that was forked.
        if module == "multiprocessing.process" and frame.f_code.co_name == "_bootstrap":
            return
        yield module, frame
        frame = frame.f_back
