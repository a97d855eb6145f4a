"""Draws a contact sheet."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from uringpipe.errors import ParseError, import_extra
from uringpipe.vision import decode_image

_CELL = 160
_CAPTION = 16
_GAP = 6
_COLUMNS = 8


def _visible(data: bytes) -> NDArray[np.uint8]:
    """RGB. Of a deeper image, the first band or three are stretched over their own range."""
    pixels = decode_image(data, mode="unchanged", layout="hwc").numpy()
    if pixels.dtype == np.uint8 and pixels.shape[2] <= 4:
        with suppress(ParseError):
            return decode_image(data, layout="hwc").numpy()
    bands = pixels[..., [0, 1, 2] if pixels.shape[2] > 2 else [0, 0, 0]].astype(np.float64)
    bands[~np.isfinite(bands)] = 0
    return np.asarray((bands - bands.min()) / (np.ptp(bands) or 1) * 255, np.uint8)


def draw_sheet(images: list[tuple[str, bytes]], path: str) -> None:
    pictures, drawing = (import_extra(f"PIL.{name}", "vision") for name in ("Image", "ImageDraw"))
    columns = min(_COLUMNS, len(images))
    rows = -(-len(images) // _COLUMNS)
    width = _CELL + _GAP
    height = _CELL + _CAPTION + _GAP
    sheet = pictures.new("RGB", (columns * width + _GAP, rows * height + _GAP), "white")
    pen = drawing.Draw(sheet)
    for number, (caption, data) in enumerate(images):
        left = _GAP + number % _COLUMNS * width
        top = _GAP + number // _COLUMNS * height
        pen.rectangle((left, top, left + _CELL - 1, top + _CELL - 1), "gainsboro")
        try:
            picture = pictures.fromarray(_visible(data))
            note = f"{picture.width}x{picture.height}"
            scale = _CELL / max(picture.size)
            picture = picture.resize([max(1, round(side * scale)) for side in picture.size])
            sheet.paste(
                picture, (left + (_CELL - picture.width) // 2, top + (_CELL - picture.height) // 2)
            )
        except ParseError:
            note = "undecodable"
        pen.text((left, top + _CELL + 2), f"{ascii(caption)[1:-1][:20]}  {note}", "black")
    sheet.save(path)
