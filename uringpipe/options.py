"""Every option of the reading pipes: its default, and its check."""

import difflib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from uringpipe import arguments
from uringpipe.engine.settings import BACKENDS
from uringpipe.plan.position import Position
from uringpipe.plan.records import checked_records
from uringpipe.plan.request import Request
from uringpipe.plan.shards import Batching, Consumer
from uringpipe.storage.paths import names_in
from uringpipe.storage.remote import checked_options

_RANGES = {
    "batch_size": (1, 2**24),
    "shuffle_bytes": (1, 2**50),
    "rank": (0, 2**31),
    "world_size": (1, 2**31),
    "max_record_bytes": (0, 2**63 - 1),
    "queue_depth": (1, 4096),
    "channel_bytes": (1, 2**50),
    "threads": (1, 1024),
    "cache_bytes": (0, 2**62),
}
_MAY_BE_NONE = (
    "batch_size",
    "rank",
    "world_size",
    "threads",
    "shard",
    "transform",
    "collate",
    "batch_transform",
    "records",
)

# Other readers' options, whose nearest spelling here would mislead.
_ELSEWHERE = dict.fromkeys(
    ("shuffle_queue_size", "shuffle_buffer_size", "buffer_size"),
    "; pass shuffle=True, whose window is set in bytes by shuffle_bytes",
)


@dataclass(frozen=True, kw_only=True)
class Options:
    """docs/reference.md describes each of these."""

    records: Any = None
    batch_size: int | None = None
    drop_last: bool = False
    shuffle: bool | str = False
    shuffle_bytes: int = 256 << 20
    seed: int = 0
    transform: Callable[[Any, np.random.Generator], Any] | None = None
    collate: Callable[[list[Any]], Any] | None = None
    batch_transform: Callable[..., Any] | None = None
    ragged: Sequence[str | int] = ()
    shard: bool | None = None
    rank: int | None = None
    world_size: int | None = None
    even_batches: bool = True
    index: Any = "auto"
    compression: str | None = "auto"
    check_integrity: bool = True
    on_error: str = "raise"
    max_record_bytes: int = 2 << 30
    queue_depth: int = 32
    channel_bytes: int = 128 << 20
    threads: int | None = None
    backend: str = "auto"
    direct: bool = False
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False, hash=False)
    cache_bytes: int = 0

    def __post_init__(self) -> None:
        for name in NAMES:
            value = getattr(self, name)
            if value is not None or name not in _MAY_BE_NONE:
                object.__setattr__(self, name, _checked(name, value))
        if (self.rank is None) != (self.world_size is None):
            raise ValueError("rank and world_size go together: give both or neither")
        if self.rank is not None and self.world_size is not None and self.rank >= self.world_size:
            raise ValueError(f"rank {self.rank} must be less than world_size {self.world_size}")
        if self.shard is False and (self.world_size or 1) > 1:
            raise ValueError("shard=False leaves no split for rank and world_size to describe")
        if self.batch_size is None:
            refuse_without_batches(self)
        if self.shuffle == "global" and (
            self.index is False or self.compression not in ("auto", None)
        ):
            raise ValueError(
                "shuffle='global' needs an index and uncompressed files: use shuffle=True"
            )

    @property
    def batching(self) -> Batching:
        return Batching(self.batch_size, self.drop_last, self.even_batches)

    def whole(self, workers: int = 1) -> Request:
        """Asks for every record, in order, whichever rank or worker this is."""
        unshuffled = False, self.shuffle_bytes, self.seed, 0
        return Request(*unshuffled, Consumer(), self.batching, Position(), workers)


FOR_BATCHES = ("batch_size", "collate", "batch_transform", "ragged")
NAMES = tuple(option.name for option in fields(Options))


def refuse_without_batches(options: Any) -> None:
    if options.collate is not None:
        raise ValueError("collate makes batches, so it needs a batch_size")
    if options.batch_transform is not None or options.ragged:
        name = "ragged" if options.ragged else "batch_transform"
        raise ValueError(f"{name} is for batches, so it needs a batch_size")


def _checked(name: str, value: Any) -> Any:
    if name in _RANGES:
        return arguments.integer(name, value, *_RANGES[name])
    match name:
        case "transform" | "collate" | "batch_transform":
            return arguments.function(name, value)
        case "ragged":
            return arguments.field_names(name, value)
        case "shuffle" if not isinstance(value, bool | np.bool_):
            if isinstance(value, str) and value == "global":
                return value
            raise ValueError(f"shuffle must be False, True or 'global', not {value!r}")
        case "records":
            return checked_records(value)
        case "seed":
            return arguments.seed(value)
        case "index":
            return _checked_index(value)
        case "compression":
            return arguments.compression(value, "auto")
        case "on_error":
            return arguments.choice(name, value, "raise", "skip")
        case "storage_options":
            return checked_options(value)
        case "backend":
            return arguments.choice(name, value, *BACKENDS)
    return arguments.flag(name, value)


def _checked_index(value: Any) -> Any:
    if isinstance(value, bool):
        return "auto" if value else False
    if isinstance(value, str | os.PathLike):
        return value
    if isinstance(value, list | tuple):
        return tuple(names_in(value))
    raise TypeError(f"index must be 'auto', False, a path or a list of paths, not {value!r}")


def changed(base: Options, given: Mapping[str, Any], pipe: str, unused: Collection[str]) -> Options:
    """`base` with what a user gave to a pipe that has no use for some options."""
    for name in given:
        if name in unused:
            raise TypeError(f"the option {name!r} doesn't apply to {pipe}")
        if name not in NAMES:
            close = difflib.get_close_matches(name, NAMES, 1)
            guess = _ELSEWHERE.get(name) or "".join(f"; did you mean {n!r}?" for n in close)
            raise TypeError(f"{pipe} has no option {name!r}{guess}")
    return replace(base, **given)
