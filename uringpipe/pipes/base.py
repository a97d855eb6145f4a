"""What every pipe has: numbered passes, a state, and one live iterator."""

from collections.abc import Callable, Generator, Iterator
from typing import Any, Generic, TypeVar

from torch.utils.data import IterableDataset, IterDataPipe

from uringpipe import arguments

T = TypeVar("T")


class Local(Generic[T]):
    """Holds what belongs to one process. A pickled or copied one is empty."""

    def __init__(self) -> None:
        self.value: T | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Local, ()

    def get(self, make: Callable[[], T]) -> T:
        if self.value is None:
            self.value = make()
        return self.value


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

    def close(self) -> None:
        self._steps.close()


class Pipe(IterDataPipe[Any]):
    _opened = 0  # counts iterators, so that an old one can tell that it was replaced

    def __iter__(self) -> Iterator[Any]:
        return self._open(alone=False)

    def _open(self, alone: bool) -> PassIterator:
        """Start a pass. `alone` reads a rank's whole share, even in a worker."""
        self._opened += 1
        self._end_pass()
        self._forget_pass()
        return PassIterator(self._steps(alone))

    def _steps(self, alone: bool) -> Generator[Any, None, None]:
        raise NotImplementedError

    def _end_pass(self) -> None:
        """Stop the live pass's threads, from any thread."""
        raise NotImplementedError

    def _forget_pass(self) -> None:
        """Make the state describe the next pass, not the last."""
        raise NotImplementedError

    def _set_epoch(self, epoch: int) -> None:
        raise NotImplementedError

    @property
    def _can_run_alone(self) -> bool:
        """Whether one worker gets all of a rank's data from `_open(alone=True)`."""
        raise NotImplementedError

    @property
    def _has_state(self) -> bool:
        return True

    def _settings(self) -> dict[str, Any]:
        """All that a saved position depends on."""
        raise NotImplementedError

    def _length_range(self) -> tuple[int, int]:
        """The least and the greatest length among the ranks."""
        return (len(self),) * 2

    def __bool__(self) -> bool:
        return True

    @property
    def epoch(self) -> int:
        """The number of the next pass. Starting a pass advances it."""
        raise NotImplementedError

    def set_epoch(self, epoch: int) -> None:
        """Number the next pass. A position that was loaded for this epoch is kept."""
        self._set_epoch(arguments.integer("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """The place after what was handed over, as small JSON."""
        raise NotImplementedError

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass the rest of the saved epoch."""
        raise NotImplementedError

    def as_dataset(self) -> "PipeDataset":
        """A plain IterableDataset over this pipe, as StatefulDataLoader needs."""
        return PipeDataset(self)


class PipeDataset(IterableDataset[Any]):
    """Forwards to a pipe without being a datapipe, which loaders would wrap."""

    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe

    def __iter__(self) -> Iterator[Any]:
        items: Iterator[Any] = iter(self._pipe)
        return items

    def __len__(self) -> int:
        return len(self._pipe)

    @property
    def epoch(self) -> int:
        return int(self._pipe.epoch)

    @property
    def options(self) -> Any:
        return self._pipe.options

    def set_epoch(self, epoch: int) -> None:
        self._pipe.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return dict(self._pipe.state_dict())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._pipe.load_state_dict(state)

    def replace(self, **options: Any) -> "PipeDataset":
        return PipeDataset(self._pipe.replace(**options))

    def stats(self) -> Any:
        return self._pipe.stats()

    def as_dataset(self) -> "PipeDataset":
        return self
