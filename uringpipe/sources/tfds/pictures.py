"""Decodes the images of a leaf at their stored size, with the channels and dtype that it declares.

Plain PNGs that already have those are decoded natively, many in one call. A column that holds any
other image goes the way that an ImageFeature takes.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from uringpipe.arrays import Ints, offsets_of
from uringpipe.columns import BytesColumn, Ragged
from uringpipe.engine.fields import Field
from uringpipe.engine.png import Pictures
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.sources.tfds.leaves import Leaf
from uringpipe.stages.context import Context
from uringpipe.stages.decode import image_decoder
from uringpipe.stages.rows import Rows, Work
from uringpipe.vision import decode_image

# One native call decodes about this much, so that the threads share a batch evenly.
_CALL_BYTES = 256 << 10

_PNG_COLOUR_TYPE_AT, _PALETTE = 25, b"\x03"


def _items(rows: Rows, field: Field) -> Any:
    column = rows.columns[field.name]
    return column.values if field.varying else column


def _set_items(rows: Rows, field: Field, items: Any) -> None:
    column = rows.columns[field.name]
    rows.columns[field.name] = Ragged(items, column.offsets) if field.varying else items


def _reject(rows: Rows, field: Field, errors: dict[int, Exception], context: Context) -> None:
    """`errors` goes by image, and a row is refused for the first of its own."""
    owners = np.arange(rows.count)
    if field.varying:
        owners = np.repeat(owners, rows.columns[field.name].lengths.numpy())
    rows.reject({int(owners[i]): errors[i] for i in sorted(errors, reverse=True)}, context.skips)


def _wrong_sizes(sizes: Ints, leaf: Leaf) -> dict[int, Exception]:
    """An image that wasn't measured has zeros, and passes."""
    declared = np.array(leaf.shape[:2])
    wrong = ((sizes != declared) & (declared >= 0) & (sizes > 0)).any(axis=1)
    return {
        item: ParseError(
            f"key {leaf.name!r} holds an image {sizes[item, 0]} high and {sizes[item, 1]} wide, "
            f"but its declared shape is {leaf.shape}; the spec ImageFeature() decodes any size"
        )
        for item in np.flatnonzero(wrong).tolist()
    }


def _is_plain(pictures: Pictures, leaf: Leaf) -> bool:
    channels = 4 if leaf.dtype == torch.float32 else leaf.shape[2]
    fitting = pictures.sample_bytes == (2 if leaf.dtype == torch.uint16 else 1)
    return bool(
        (pictures.is_png & fitting & ((pictures.channels == channels) | (channels < 0))).all()
    )


def _decode_natively(pictures: Pictures, leaf: Leaf, context: Context) -> Work:
    """Returns the images, or None if one is unsound."""
    dtype, planar = leaf.dtype, leaf.dtype != torch.float32
    assert isinstance(dtype, torch.dtype)
    shapes = np.column_stack([np.where(planar, pictures.channels, 1), pictures.sizes])
    ends = offsets_of(shapes.prod(axis=1) * dtype.itemsize)
    images: Any
    if -1 not in leaf.shape:
        images = context.pool.empty((len(shapes), leaf.shape[2], *leaf.shape[:2]), dtype)
        addresses = images.data_ptr() + ends
    else:
        element = str(dtype).removeprefix("torch.")
        images = [torch.from_numpy(np.empty(shape, element)) for shape in shapes.tolist()]
        addresses = np.array([image.data_ptr() for image in images], np.int64)
    firsts = np.unique(ends[:-1] // _CALL_BYTES, return_index=True)[1].tolist()
    calls, sound = list(pairwise([*firsts, len(shapes)])), []

    def decode(call: int) -> None:
        sound.append(pictures.decode(*calls[call], planar, addresses, context.pool))

    yield len(calls), decode
    return images if sum(sound) == len(calls) else None


def _with_channels(pixels: Any, channels: int) -> Any:
    """Gray or colour, with or without alpha, as libpng converts between them."""
    colour, alpha = np.split(pixels, [3 if pixels.shape[2] > 2 else 1], axis=2)
    if channels < 3 and colour.shape[2] == 3:
        colour = (colour @ [0.299, 0.587, 0.114]).round().astype(pixels.dtype)[..., None]
    colour = np.broadcast_to(colour, (*pixels.shape[:2], 3 if channels > 2 else 1))
    if not alpha.shape[2]:
        alpha = np.full_like(colour[..., :1], np.iinfo(pixels.dtype).max)
    return np.concatenate([colour, alpha], axis=2)[..., :channels]


def _decode_rare(data: bytes, leaf: Leaf) -> torch.Tensor:
    """For floats, 16 bits and alpha, none of which an ImageFeature converts to."""
    channels = leaf.shape[2]
    has_palette = data.startswith(b"\x89PNG") and data[_PNG_COLOUR_TYPE_AT:][:1] == _PALETTE
    if has_palette and channels not in (1, 3) and b"tRNS" in data[: data.find(b"IDAT")]:
        raise ParseError("the image has a palette with transparency; give the feature a spec")
    pixels = decode_image(data, mode="rgb" if has_palette else "unchanged", layout="hwc").numpy()
    if leaf.dtype == torch.float32:
        if pixels.dtype != np.uint8 or pixels.shape[2] != 4:
            raise ParseError("an image of floats must be stored with four channels of 8 bits")
        return torch.from_numpy(pixels.view(np.float32)[None, ..., 0])
    if pixels.dtype not in (np.uint8, np.uint16):
        raise ParseError(f"the image holds {pixels.dtype}, but {leaf.dtype} is declared")
    if leaf.dtype == torch.uint16 and pixels.dtype == np.uint8:
        pixels = pixels.astype(np.uint16) * 257
    elif leaf.dtype == torch.uint8 and pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    pixels = pixels if channels < 0 else _with_channels(pixels, channels)
    return torch.from_numpy(np.ascontiguousarray(pixels.transpose(2, 0, 1)))


def _decode_each(rows: Rows, field: Field, leaf: Leaf, context: Context) -> Work:
    encoded: BytesColumn = _items(rows, field)
    images: list[Any] = [None] * len(encoded)

    def decode(item: int) -> None:
        try:
            images[item] = _decode_rare(encoded[item], leaf)
        except ParseError as error:
            raise ParseError(f"key {field.key!r}: {error}") from error.__cause__

    errors = yield len(images), decode
    _set_items(rows, field, images)
    _reject(rows, field, errors, context)


def _check_and_stack(rows: Rows, field: Field, leaf: Leaf, context: Context) -> None:
    sizes = np.array([image.shape[1:] for image in _items(rows, field)], np.int64).reshape(-1, 2)
    _reject(rows, field, _wrong_sizes(sizes, leaf), context)
    if -1 not in leaf.shape:
        assert isinstance(leaf.dtype, torch.dtype)
        images = _items(rows, field)
        stack = context.pool.empty((len(images), leaf.shape[2], *leaf.shape[:2]), leaf.dtype)
        for place, image in zip(stack.numpy(), images, strict=True):
            place[...] = image.numpy()
        _set_items(rows, field, stack)


def decode_pictures(rows: Rows, field: Field, leaf: Leaf, context: Context) -> Work:
    """The images become one tensor if the leaf's shape is whole, and otherwise a list."""
    pictures = Pictures(_items(rows, field))
    if errors := _wrong_sizes(pictures.sizes, leaf):
        _reject(rows, field, errors, context)
        pictures = Pictures(_items(rows, field))
    if _is_plain(pictures, leaf):
        images = yield from _decode_natively(pictures, leaf, context)
        if images is not None:
            _set_items(rows, field, images)
            return
    height, width, channels = leaf.shape
    if leaf.dtype == torch.uint8 and channels in (1, 3):
        # An ImageFeature with a size would stretch an image that hasn't been measured.
        size = (height, width) if 0 < min(height, width) <= max(height, width) <= 2**15 else None
        size = size if pictures.sizes.all() else None
        spec = ImageFeature(size, mode="rgb" if channels == 3 else "gray")
        decode = image_decoder([replace(field, image=spec)])
        assert decode is not None
        yield from decode(rows, context)
        if size:
            return
    else:
        yield from _decode_each(rows, field, leaf, context)
    _check_and_stack(rows, field, leaf, context)
