"""An IdFeature as the parser needs it. It is made once for a pipe, and holds only flat arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uringpipe.arrays import offsets_of
from uringpipe.engine.library import ffi, lib


class Ids:
    """`buckets` has a number for each key."""

    def __init__(self, words: Sequence[bytes], buckets: Sequence[int]) -> None:
        self.buckets = tuple(buckets)
        self._text = b"".join(words)
        self._offsets = offsets_of(list(map(len, words)))
        self._slots = np.zeros(1 << (2 * len(words)).bit_length(), np.uint64)
        lib.up_vocabulary_fill_slots(ffi.new("up_vocabulary *", self.vocabulary()))

    def vocabulary(self) -> dict[str, Any]:
        """The fields of an `up_vocabulary`, which are valid while this object lives."""
        return {
            "text": ffi.from_buffer("uint8_t[]", self._text),
            "offsets": ffi.from_buffer("int64_t[]", self._offsets),
            "count": len(self._offsets) - 1,
            "slots": ffi.from_buffer("uint64_t[]", self._slots),
            "slot_count": len(self._slots),
        }

    def for_each_key(self, text: bytes) -> list[int]:
        """The id of this text under each key."""
        vocabulary = ffi.new("up_vocabulary *", self.vocabulary())
        span = ffi.from_buffer("uint8_t[]", text), len(text)
        return [lib.up_id_of(vocabulary, buckets, span) for buckets in self.buckets]
