"""Loads OpenCV when it is first needed, and keeps it from starting threads of its own."""

import sys
from functools import cache
from typing import Any

from uringpipe.errors import import_extra


@cache
def opencv() -> Any:
    module = import_extra("cv2", "vision")
    use_one_thread()
    return module


def use_one_thread() -> None:
    """The pipes already run an image on each core. OpenCV has only a process-wide setting."""
    module = sys.modules.get("cv2")
    if module is not None and module.getNumThreads() > 1:
        module.setNumThreads(1)


def require_vision() -> None:
    opencv()
    import_extra("PIL.Image", "vision")
