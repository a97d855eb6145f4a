"""Recognises TFRecord data that another program has changed, to name that in an error."""

import re
from collections.abc import Iterator

from uringpipe.engine.encode import masked_crc

_HEADER_BYTES = 12

# How much of a file `has_converted_line_endings` can use, from the start of a faulty frame.
WINDOW_BYTES = 4 << 20

# Putting one lost byte back is tried in each place, up to this many bytes of CRC work.
_MOST_WORK_BYTES = 256 << 20


def _is_header(data: bytes) -> bool:
    return masked_crc(data[:8]) == data[8:_HEADER_BYTES]


def frame_bytes(data: bytes) -> int | None:
    """The size of the frame that starts these bytes, if its header is sound."""
    return int.from_bytes(data[:8], "little") + 16 if _is_header(data) else None


def _is_frame(data: bytes) -> bool:
    size = frame_bytes(data) or 0
    return size > 0 and masked_crc(data[_HEADER_BYTES : size - 4]) == data[size - 4 : size]


def _possible_originals(data: bytes) -> Iterator[bytes]:
    yield data.replace(b"\r\n", b"\n")
    yield data.replace(b"\r", b"\n")
    if b"\r\n" not in data:
        data = data[: frame_bytes(data) or len(data)]
        for tries, match in enumerate(re.finditer(b"\n", data)):
            if tries * len(data) > _MOST_WORK_BYTES:
                return
            for original in (b"\r\n", b"\r"):
                yield data[: match.start()] + original + data[match.end() :]


def has_converted_line_endings(data: bytes) -> bool:
    """Whether the faulty frame that starts these bytes was copied as text."""
    if _is_frame(data):
        return False
    if any(map(_is_frame, _possible_originals(data))):
        return True
    # Several conversions in one frame can't always be undone. They move the next header, though,
    # and leave only one kind of line ending.
    if len(data) >= 4096 and set(range(256)) - set(data) == set(b"\r"):
        return True
    size = frame_bytes(data) or 0
    endings = data.count(b"\n", 0, size)
    pairs = data.count(b"\r\n", 0, size)
    if endings < 16:
        return False
    grew = pairs == endings
    shrank = b"\r\n" not in data and len(data) >= 1 << 17
    # A frame that grew has more endings than the ones counted, which lie within its old size.
    shifts = range(2, 2 * endings) if grew else range(-2, -endings - 1, -1) if shrank else ()
    return any(size + n == len(data) or _is_header(data[size + n : size + n + 12]) for n in shifts)


def is_text_copy_of_binary(head: bytes) -> bool:
    """Whether compressed bytes, in which line feeds fall by chance, have a return before each."""
    return head.count(b"\n") == head.count(b"\r\n") >= 3


def _start_of_snappy_block(block: bytes) -> bytes:
    """The first bytes that a Snappy block stands for: literals, and copies of earlier bytes."""
    length = re.match(rb"[\x80-\xff]{0,4}[\x00-\x7f]", block)
    at = length.end() if length else len(block)
    out = bytearray()
    while len(out) < _HEADER_BYTES and at + 1 < len(block):
        kind = block[at] & 3
        size = (block[at] >> 2) + 1
        extra = (max(size - 60, 0), 1, 2, 4)[kind]
        number = int.from_bytes(block[at + 1 : at + 1 + extra], "little")
        if kind == 1:
            size = 4 + (block[at] >> 2 & 7)
            number = block[at] >> 5 << 8 | number
        at += 1 + extra
        if kind == 0:
            size = number + 1 if extra else size
            out += block[at : at + size]
            at += size
        elif 0 < number <= len(out):
            out += (out[-number:] * size)[:size]
        else:
            break
    return bytes(out)


def is_snappy_of_records(head: bytes) -> bool:
    """A block follows no length, one (from TensorFlow), or two (from Hadoop)."""
    return any(_is_header(_start_of_snappy_block(head[start:])) for start in (0, 4, 8))
