"""What one kind of pipe does. `Pipe` gives it the methods that users call.

A new kind supplies `kind`, `start`, `length` and `settings`, and gets epochs, states, workers and
frameworks. The others have defaults: `Hosted` is what frameworks ask, and this class adds what
saving a state and a pipe of pipes ask.
"""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from uringpipe.integrations.host import Host, Hosted
from uringpipe.pipes.cursor import Cursor, Pass
from uringpipe.plan import state as states
from uringpipe.plan.state import Start
from uringpipe.stages.stats import Stats, side_by_side

T = TypeVar("T")
Self = TypeVar("Self", bound="Producer")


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


class Lengths(NamedTuple):
    """Among the ranks."""

    least: int
    most: int


class Producer(Hosted):
    kind: str  # names the kind in its states
    START: ClassVar[Any] = None  # the position that numbering an epoch leaves
    STATE_FIELDS: ClassVar[tuple[str, ...]] = ("position",)

    def __init__(self, parts: Iterable[Any] = ()) -> None:
        self.parts = list(parts)  # the iterables that it takes from
        self.cursor = Cursor()

    # What each kind supplies.

    def start(self, epoch: int, position: Any, alone: bool, host: Host) -> Pass:
        """Make a pass. `alone` reads a rank's whole share, even in a worker."""
        raise NotImplementedError

    def length(self) -> int:
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """All that a saved position depends on."""
        raise NotImplementedError

    # States. By default a position is saved as it is, and loads under the same settings.

    def state_fields(self, position: Any) -> dict[str, Any]:
        return {"position": position}

    def accept_settings(self, saved: Mapping[str, Any]) -> None:
        """Raise ValueError unless a state with these settings can be loaded."""
        states.check_settings(saved, self.settings())

    def position_in(self, state: Mapping[str, Any]) -> Any:
        """What `load` is to be given. Raise ValueError if the state can't be loaded here."""
        return state["position"]

    def nearest_state(self, state: Mapping[str, Any]) -> tuple[Mapping[str, Any], int]:
        """For `exact=False`: a state that loads here, and how many records it may get wrong."""
        return state, 0

    def load(self, epoch: int, position: Any) -> None:
        self.cursor.epochs.load(Start(epoch, position))

    def is_mid_epoch(self, position: Any) -> bool:
        """Whether a loaded position has steps before it, and may have some after it."""
        return position not in (None, self.START)

    # Epochs.

    def upcoming(self) -> Start:
        return self.cursor.epochs.upcoming()

    def set_epoch(self, epoch: int) -> None:
        self.cursor.set_epoch(epoch, self.START)

    @property
    def repeats_in_worker(self) -> bool:
        """Whether it was made in a worker, and would have one order in each of the epochs."""
        return self.cursor.epochs.is_lost_with_worker and self.shuffles

    # Within a pipe of pipes.

    def length_range(self) -> Lengths:
        length = self.length()
        return Lengths(length, length)

    @property
    def reshuffling(self) -> Hashable:
        """What decides how it shuffles the items of its sources, or None if it doesn't."""
        return None

    @property
    def keeps_step(self) -> bool:
        """Whether its ranks must all take as many steps."""
        return False

    @property
    def can_run_alone(self) -> bool:
        """Whether one worker gets all of a rank's data from a pass that is `alone`."""
        return False

    def inner(self) -> "list[Producer]":
        """The outermost pipes in its parts."""
        return []

    def read_directly(self) -> "list[Producer]":
        """Inner pipes that this one reads without advancing their epoch."""
        return []

    def sources(self) -> list[Any]:
        """The producers of files that it draws from, and any other libraries' iterables."""
        return [self]

    def totals(self) -> Stats:
        """What all its passes in this process have counted."""
        return side_by_side(each.totals() for each in self.inner())

    def last_stats(self) -> Stats:
        """What its current or last pass has counted in this process."""
        return self.cursor.meter.growth_of(self.totals)

    def afresh(self: Self, parts: list[Any]) -> Self:
        """A copy over these copies of its parts, at the start of epoch 0."""
        twin = copy.copy(self)
        twin.parts = parts
        twin.cursor = Cursor()
        for name, value in vars(self).items():
            if isinstance(value, Local):
                setattr(twin, name, Local())
        return twin
