"""The iterator that a pipe gives out."""

from collections.abc import Generator
from types import FrameType
from typing import Any


class PassIterator:
    """Unlike a generator, it doesn't answer an error with the end of the epoch when asked again."""

    def __init__(self, steps: Generator[Any, None, None]) -> None:
        self._steps = steps
        self._error: Exception | None = None

    def __iter__(self) -> "PassIterator":
        return self

    def __next__(self) -> Any:
        if self._error is not None:
            raise self._error
        try:
            return next(self._steps)
        except StopIteration:
            raise
        except Exception as error:
            self._error = error
            raise
        except BaseException:
            self._error = RuntimeError("this pass was interrupted; start a new one")
            raise

    def invalidate(self) -> None:
        self._error = RuntimeError(
            "This iterator has been invalidated because another iterator has been created from the "
            "same pipe. A pipe has one live iterator; replace() gives a copy."
        )

    def close(self) -> None:
        self._steps.close()

    def runs(self, frame: FrameType) -> bool:
        """Whether its items are the very ones that this generator's frame yields."""
        return getattr(self._steps, "gi_frame", None) is frame
