"""What a pipe remembers beside its epoch, for itself and all its workers. `Epochs` owns it."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass
class Marks:
    """Each field is JSON, as it lies in memory that the workers share."""

    given: Literal["epoch", "state"] | None = None  # what the user set last, until it is followed
    numbered: bool = False  # whether the user ever set either
    news: dict[str, Any] = field(default_factory=dict)  # see `Epochs.is_news`
    tallies: dict[str, Any] = field(default_factory=dict)  # see `Epochs.tally`

    fit: str | None = None  # the Lightning `fit` that was followed last
    shift: int | None = None  # the pipe's epoch less Lightning's
    accelerate: list[int] | None = None  # its count at the last pass, and that pass's epoch

    strands: list[int] | None = None  # a loaded `rebatch` state's epoch, and its workers
    restart: dict[str, Any] | None = None  # where its streams begin, if not at their start
    # After `exact=False`: the state's workers, the restart for any other number, and its cost.
    spare_restart: list[Any] | None = None
    bookmarks: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # by strand
    bookmarks_for: int | None = None  # a digest of the settings that they hold for

    counted_round: list[int] | None = None  # that of the last pass, if workers made it
    counters: int = 0  # how many workers have a part in that pass
    counts: dict[str, dict[str, Any]] = field(default_factory=dict)  # the stats of each that ended

    def is_news(self, name: str, fact: Any = True) -> bool:
        known, self.news[name] = self.news.get(name), fact
        return bool(known != fact)

    @classmethod
    def over(cls, stored: dict[str, Any]) -> "Marks":
        """Marks whose fields are this dict's entries, so that a change is made there."""
        marks = cls(**stored)
        stored.update(vars(marks))
        marks.__dict__ = stored
        return marks
