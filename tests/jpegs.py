"""Writes JPEGs with any sampling factors, which neither Pillow nor OpenCV can."""

import itertools
import struct

import numpy as np

_FACTORS = list(itertools.product((1, 2, 3, 4), repeat=2))


def samplings(components):
    """Each (horizontal, vertical) for each component that libjpeg can upsample."""
    return [
        factors
        for factors in itertools.product(_FACTORS, repeat=components)
        if all(max(axis) % factor == 0 for axis in zip(*factors, strict=True) for factor in axis)
    ]


def _segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + bytes(body)


def _value(value):
    """Both Huffman tables give symbol n the code n in four bits, and n is the value's size."""
    size = abs(value).bit_length()
    return f"{size:04b}" + (f"{value if value > 0 else value + 2**size - 1:0{size}b}" * bool(size))


def _scan(numbers, blocks, first, last):
    """`blocks` are (component, coefficients). Only the first is ever zero, so there are no runs."""
    bits, previous = [], dict.fromkeys(numbers, 0)
    for number, (level, *waves) in blocks:
        if first == 0:
            bits.append(_value(level - previous[number]))
            previous[number] = level
        if last:
            bits += map(_value, [*waves, 0])
    text = "".join(bits)
    text += "1" * (-len(text) % 8)
    head = [len(numbers), *(byte for n in numbers for byte in (n + 1, 0)), first, last, 0]
    return _segment(0xDA, head) + int(text, 2).to_bytes(len(text) // 8, "big").replace(
        b"\xff", b"\xff\0"
    )


def noise(height, width, factors, progressive=False):
    """A JPEG of random blocks, in which every misplaced pixel shows."""
    rng = np.random.default_rng(0)
    across, down = map(max, zip(*factors, strict=True))
    rows, columns = -(-height // (8 * down)), -(-width // (8 * across))
    planes = []
    for h, v in factors:
        shape = rows * v, columns * h
        waves = rng.choice([-3, -2, -1, 1, 2, 3], (*shape, 4))
        planes.append(np.dstack([rng.integers(-25, 26, shape), waves]).tolist())

    def alone(n, first, last):
        h, v = factors[n]
        ys, xs = range(-(-height * v // (8 * down))), range(-(-width * h // (8 * across)))
        return _scan([n], [(n, planes[n][y][x]) for y in ys for x in xs], first, last)

    numbers, last = range(len(factors)), 0 if progressive else 63
    # A unit of an interleaved scan holds at most ten blocks.
    if len(factors) > 1 and sum(h * v for h, v in factors) <= 10:
        blocks = [
            (n, planes[n][row * v + y][column * h + x])
            for row, column in np.ndindex(rows, columns)
            for n, (h, v) in enumerate(factors)
            for y in range(v)
            for x in range(h)
        ]
        scans = [_scan(numbers, blocks, 0, last)]
    else:
        scans = [alone(n, 0, last) for n in numbers]
    scans += [alone(n, 1, 63) for n in numbers if progressive]

    frame = struct.pack(">BHHB", 8, height, width, len(factors))
    frame += bytes(byte for n, (h, v) in enumerate(factors) for byte in (n + 1, h << 4 | v, 0))
    codes = [0, 0, 0, 11, *[0] * 12, *range(11)]
    tables = _segment(0xDB, [0, *[16] * 64]) + _segment(0xC4, [0x00, *codes, 0x10, *codes])
    start = _segment(0xC2 if progressive else 0xC0, frame)
    return b"".join([b"\xff\xd8", tables, start, *scans, b"\xff\xd9"])
