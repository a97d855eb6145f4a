"""What the commands do to each stored image: find it, and see whether it decodes."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from uringpipe.cli.finding import PIPES
from uringpipe.engine.framing import Framing
from uringpipe.errors import CorruptRecordError, ParseError
from uringpipe.features import OriginFeature, SequenceFeature, VarLenFeature
from uringpipe.pipes.passes import read_aside
from uringpipe.vision import decode_image


def flaw_of(image: bytes) -> str | None:
    """Why no mode decodes the whole of this image. None if one does."""
    flaws = []
    for mode in ("unchanged", "rgb"):
        try:
            decode_image(image, mode=mode, layout="hwc")
        except ParseError as error:
            flaws.append(str(error))
        else:
            return None
    return flaws[0]


def no_images(key: str) -> ParseError:
    return ParseError(f"no record has bytes under {key!r}; `uringpipe inspect` lists the keys")


def _apply(function: Callable[[bytes], Any], record: dict[str, Any]) -> tuple[int, list[Any]]:
    images = [*record["plain"], *(image for step in record.get("steps", ()) for image in step)]
    return int(record["offset"]), list(map(function, images))


def map_images(
    function: Callable[[bytes], Any], path: str, framing: Framing, key: str
) -> Iterator[tuple[int, list[Any]]]:
    """For each sound record of a file: its offset, and the results for its images under the key."""
    features: dict[str, Any] = {
        "plain": VarLenFeature(bytes, key),
        "offset": OriginFeature("offset"),
    }
    if framing is Framing.TFRECORD:
        features["steps"] = SequenceFeature(VarLenFeature(bytes), key)
    with warnings.catch_warnings():
        # The commands report damage themselves, and one shard is not meant to be a whole data set.
        warnings.simplefilter("ignore", UserWarning)
        transform = partial(_apply, function)
        pipe = PIPES[framing]([path], features, transform=transform, on_error="skip", shard=False)
        with suppress(ParseError, CorruptRecordError):  # every record was skipped
            yield from read_aside(pipe.producer)
