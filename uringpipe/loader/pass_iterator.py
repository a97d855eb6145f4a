"""The iterator that a pipe gives out. A pipe has one live one."""

import copy
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class _Ending:
    error: Exception | None = None


class PassIterator:
    """Unlike a generator, it doesn't answer an error with the end of the epoch when asked again."""

    def __init__(self, steps: Generator[Any, None, None], delivery: object = None) -> None:
        self.delivery = delivery  # which knows its iterator by this
        self._steps = steps
        self._items: Iterator[Any] = steps
        self._ending = _Ending()
        self._original: PassIterator | None = None

    def __iter__(self) -> "PassIterator":
        return self

    def __next__(self) -> Any:
        if self._ending.error is not None:
            raise self._ending.error
        try:
            # Python would handle a signal after a call of next(), with the item already counted.
            for item in self._items:
                return item
        except Exception as error:
            self._ending.error = error
            raise
        except BaseException:
            self._ending.error = RuntimeError("this pass was interrupted; start a new one")
            raise
        raise StopIteration

    def invalidate(self) -> None:
        self._ending.error = RuntimeError(
            "This iterator has been invalidated because another iterator has been created from the "
            "same pipe. A pipe has one live iterator; replace() gives a copy."
        )

    def close(self) -> None:
        self._steps.close()

    def twin(self, through: Callable[[Iterator[Any]], Iterator[Any]]) -> "PassIterator":
        """A second iterator over this pass. This one then takes its items `through` a function."""
        twin = copy.copy(self)
        twin._original = self  # a pipe knows only that one, and weakly
        self._items = through(self._steps)
        return twin
