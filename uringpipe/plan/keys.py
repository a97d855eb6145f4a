"""Randomness as a pure function of its keys, so that no schedule can change it.

Saved states refer to the orders made here: they must not change within a state version.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uringpipe.arrays import Ints

Words = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SORTED_SIZE = 4096
_ROUNDS = 6


class Draw(IntEnum):
    """Keeps apart the random streams that one seed and epoch give."""

    ORDER = 0  # of blocks, files or row groups
    WINDOW = 1
    TRANSFORM = 2
    IMAGE = 3  # crops and flips
    MIX = 4
    BATCH = 5  # batch_transform
    STREAM = 8  # rebatch
    SPLIT = 16


class OrderDraw(IntEnum):
    """The streams within Draw.ORDER."""

    PERMUTATION = 0
    SHIFT = 1


class StreamDraw(IntEnum):
    """The streams within Draw.STREAM."""

    EXPAND = 0
    WINDOW = 1
    TRANSFORM = 2
    IMAGE = 3
    BATCH = 4
    WHOLE = 5  # the order in which one consumer reads all of a small source


def scramble(words: Words) -> Words:
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def hashed(*parts: int | NDArray[Any]) -> Words:
    """One word from integers, or a word for each element where parts are arrays."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        words = part if isinstance(part, np.ndarray) else np.array([part % 2**64], np.uint64)
        state = scramble(state + _GOLDEN + words.astype(np.uint64))
    return state


def key_of(*parts: int) -> int:
    return int(hashed(*parts)[0])


def uniform(words: Words) -> NDArray[np.float64]:
    """A number in [0, 1) for each word."""
    return (words >> np.uint64(11)).astype(np.float64) / 2.0**53


class Permutation:
    """A random order of range(size) that is computed where it is asked for, in constant memory."""

    def __init__(self, size: int, key: int) -> None:
        self._size = size
        self._round_keys = hashed(key, np.arange(_ROUNDS))
        self._bits = max(size - 1, 1).bit_length()
        # A Feistel network over very few bits reaches few of the possible orders.
        small = size <= _SORTED_SIZE
        self._table = np.argsort(hashed(key, np.arange(size))) if small else None

    def _encrypt(self, words: Words) -> Words:
        low_bits = self._bits // 2
        high_bits = self._bits - self._bits // 2
        for key in self._round_keys:
            low = words & np.uint64((1 << low_bits) - 1)
            high = (words >> np.uint64(low_bits)) ^ (
                scramble(low + key) >> np.uint64(64 - high_bits)
            )
            words = np.bitwise_or(low << np.uint64(high_bits), high)
            low_bits, high_bits = high_bits, low_bits
        return words

    def at(self, positions: Ints) -> Ints:
        if self._table is not None:
            return self._table[positions]
        words = self._encrypt(positions.astype(np.uint64))
        outside = np.flatnonzero(words >= self._size)
        while len(outside):
            words[outside] = self._encrypt(words[outside])
            outside = outside[words[outside] >= self._size]
        return words.astype(np.int64)
