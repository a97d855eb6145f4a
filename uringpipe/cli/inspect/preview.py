"""Draws a contact sheet."""

from uringpipe.errors import ParseError, import_extra
from uringpipe.vision import decode_image

_CELL, _CAPTION, _GAP, _COLUMNS = 160, 16, 6, 8


def draw_sheet(images: list[tuple[str, bytes]], path: str) -> None:
    pictures, drawing = (import_extra(f"PIL.{name}", "vision") for name in ("Image", "ImageDraw"))
    columns, rows = min(_COLUMNS, len(images)), -(-len(images) // _COLUMNS)
    width, height = _CELL + _GAP, _CELL + _CAPTION + _GAP
    sheet = pictures.new("RGB", (columns * width + _GAP, rows * height + _GAP), "white")
    pen = drawing.Draw(sheet)
    for number, (caption, data) in enumerate(images):
        left, top = _GAP + number % _COLUMNS * width, _GAP + number // _COLUMNS * height
        pen.rectangle((left, top, left + _CELL - 1, top + _CELL - 1), "gainsboro")
        try:
            picture = pictures.fromarray(decode_image(data, layout="hwc").numpy())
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
