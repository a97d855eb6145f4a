"""The function `rebatch`, and the checks of its arguments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from uringpipe import arguments
from uringpipe.features import EncodedFeature, ImageFeature
from uringpipe.options import refuse_without_batches
from uringpipe.pipes.base import Pipe
from uringpipe.streams.expand.buckets import Buckets
from uringpipe.streams.expand.chain import Expand, checked_steps
from uringpipe.streams.pipe import Rebatch
from uringpipe.streams.stream import Arguments
from uringpipe.vision.decoder import check_features


def _checked_decode(decode: Any) -> dict[str, EncodedFeature] | None:
    if decode is None:
        return None
    if not isinstance(decode, Mapping) or not all(
        isinstance(name, str) and isinstance(spec, EncodedFeature) for name, spec in decode.items()
    ):
        raise TypeError(f"decode must be a dict from names to ImageFeatures, not {decode!r}")
    check_features({name: spec for name, spec in decode.items() if isinstance(spec, ImageFeature)})
    return dict(decode)


def _check_for_buckets(given: Arguments) -> None:
    if given.batch_size is not None:
        raise ValueError("each item of Buckets is a whole batch, so pass batch_size=None")
    if given.decode or given.collate or given.batch_transform or given.ragged:
        raise ValueError(
            "each item of Buckets is a whole batch, so transform= gets batches, and stands in for "
            "collate=, batch_transform= and ragged=. Decode images in the source's features."
        )


def rebatch(
    pipe: Any,
    batch_size: int | None,
    expand: Expand | Sequence[Expand] | None = None,
    *,
    shuffle: int = 0,
    transform: Callable[..., Any] | None = None,
    decode: Mapping[str, EncodedFeature] | None = None,
    collate: Callable[[list[Any]], Any] | None = None,
    batch_transform: Callable[..., Any] | None = None,
    ragged: str | int | Sequence[str | int] | None = None,
    num_batches: int | None = None,
    seed: int = 0,
) -> Pipe:
    """Batches of `batch_size` items, made from a pipe of single records or a `mix` of such pipes.

    `expand(record, rng)` returns any number of items for a record; `Batched`, `Windows`, `Pack`,
    `Group` and `Buckets` are ready-made ones, and a list of them works in a row. Items are
    shuffled `shuffle` at a time, changed by `transform(item, rng)`, and batched by `collate`. The
    images in the fields that `decode` names are decoded last.

    `ragged` and `batch_transform` are as for a pipe. With `batch_size=None`, the items themselves
    are handed over. `seed` decides the shuffle and each `rng`.

    Without `num_batches`, a pass is one epoch of the pipe. With it, a pass is that many full
    batches on every rank, and the next pass goes on after them. docs/streams.md has more.
    """
    if isinstance(shuffle, bool) and shuffle:
        raise TypeError("shuffle must be the number of items to mix at a time, not True")
    if batch_size is not None:
        batch_size = arguments.integer("batch_size", batch_size, 1, 2**24)
    if num_batches is not None:
        num_batches = arguments.integer("num_batches", num_batches, 0)
    given = Arguments(
        batch_size=batch_size,
        expand=checked_steps(expand),
        shuffle=0 if shuffle is False else arguments.integer("shuffle", shuffle, 0),
        transform=arguments.function("transform", transform),
        decode=_checked_decode(decode),
        collate=arguments.function("collate", collate),
        batch_transform=arguments.function("batch_transform", batch_transform),
        ragged=arguments.field_names("ragged", ragged),
        num_batches=num_batches,
        seed=arguments.seed(seed),
    )
    if isinstance(given.expand[-1], Buckets):
        _check_for_buckets(given)
    elif batch_size is None:
        refuse_without_batches(given)
    return Pipe(Rebatch(pipe, given))
