"""The deferred Pillow image. Importing this needs Pillow."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, wraps
from typing import Any

from PIL import Image, ImageFilter

from uringpipe.vision.deferred.pending import Deferred, Pending, rendered
from uringpipe.vision.recipes import colours, geometry
from uringpipe.vision.recipes.draft import Draft, TooLarge
from uringpipe.vision.recipes.torchvision import interpolation_of
from uringpipe.vision.recipes.values import LEVELS, PILLOW, Uncovered, cover
from uringpipe.vision.stored_image import StoredImage

_NEW = vars(Image.Image())
_TURNS: dict[int, Callable[[Draft], None]] = {
    Image.Transpose.FLIP_LEFT_RIGHT: Draft.mirror,
    Image.Transpose.FLIP_TOP_BOTTOM: geometry.flip_rows,
    Image.Transpose.ROTATE_90: partial(geometry.quarter_turn, turns=1),
    Image.Transpose.ROTATE_180: partial(geometry.quarter_turn, turns=2),
    Image.Transpose.ROTATE_270: partial(geometry.quarter_turn, turns=3),
    Image.Transpose.TRANSPOSE: geometry.transpose,
}


@lru_cache(64)
def levels_of(mode: str, colour: Any) -> Any:
    """Pillow takes a colour's name, and an integer for all of RGB."""
    return Image.new(mode, (1, 1), 0 if colour is None else colour).getpixel((0, 0))


def _listing(method: Callable[..., Pending]) -> Any:
    """A method that lists actions. Pillow's own takes whatever it doesn't, and all mistakes."""

    @wraps(getattr(Image.Image, method.__name__))
    def listed(image: "DeferredImage", *args: Any, **kwargs: Any) -> Any:
        try:
            cover(image.pending, "once it has pixels")
            return image.followed_by(method(image, image.pending, *args, **kwargs))
        except TooLarge:
            raise
        except (Uncovered, TypeError, ValueError, OverflowError):
            pass
        return getattr(Image.Image, method.__name__)(rendered(image), *args, **kwargs)

    return listed


class DeferredImage(Deferred, Image.Image):
    """An image of the mode "RGB" or "L". When its pixels are asked for, it becomes a plain one."""

    pending: Pending
    _pixels: Any = None  # that NumPy was given

    def __init__(self, pending: Pending, info: dict[Any, Any] | StoredImage | None = None) -> None:
        """The `info` of a file, by default its own, is read only when it is asked for."""
        vars(self).update(_NEW, pending=pending, info=pending.source if info is None else info)

    def followed_by(self, pending: Pending) -> "DeferredImage":
        info = vars(self)["info"]
        return DeferredImage(pending, info.copy() if isinstance(info, dict) else info)

    @property
    def size(self) -> tuple[int, int]:
        return self.pending.width, self.pending.height

    @property
    def mode(self) -> str:
        return "RGB" if self.pending.values.channels == 3 else "L"

    @property
    def nbytes(self) -> int:
        return self.pending.height * self.pending.width * self.pending.values.channels

    @property
    def info(self) -> dict[Any, Any]:
        if isinstance(source := vars(self)["info"], StoredImage):
            self.info = source.info.copy()
        return vars(self)["info"]  # type: ignore[no-any-return]

    @info.setter
    def info(self, info: dict[Any, Any]) -> None:
        vars(self)["info"] = info

    # Whatever needs pixels comes through these.

    def rendered(self) -> Image.Image:
        plain = Image.frombytes(self.mode, self.size, self.pending.render(False).numpy().data)
        own = {name: value for name, value in vars(self).items() if _NEW.get(name) is not value}
        own.update(info=self.info)
        del own["pending"]
        own.pop("_pixels", None)
        self.__dict__ = vars(plain) | own
        self.__class__ = Image.Image  # type: ignore[assignment]
        return self

    def load(self) -> Any:
        return rendered(self).load()

    @property
    def im(self) -> Any:
        return rendered(self).im

    @im.setter
    def im(self, pixels: Any) -> None:
        rendered(self).im = pixels

    def __eq__(self, other: object) -> bool:
        return bool(rendered(self) == rendered(other))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return rendered(self).__reduce_ex__(protocol)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """NumPy may only read these pixels, so the image keeps them and stays deferred."""
        if self._pixels is None:
            pixels = self.pending.render(False).numpy()
            self.pending = Pending.of(StoredImage.of_pixels(pixels), PILLOW)
            self._pixels = pixels
        pixels = self._pixels
        shape = pixels.shape if pixels.shape[2] > 1 else pixels.shape[:2]
        return {"version": 3, "shape": shape, "typestr": "|u1", "data": pixels.data.toreadonly()}

    # These only list actions. `rotate` is Pillow's own, which calls them.

    @_listing
    def copy(self, pending: Pending) -> Pending:
        return pending

    __copy__ = copy

    @_listing
    def crop(self, pending: Pending, box: Sequence[float] | None = None) -> Pending:
        if box is None:
            return pending
        left, top, right, bottom = (int(round(edge)) for edge in box)  # noqa: RUF046
        size = bottom - top, right - left
        return pending.changed(lambda draft: draft.crop((top, left), size, "fill"))

    @_listing
    def resize(
        self,
        pending: Pending,
        size: Sequence[int],
        resample: int | None = None,
        box: Sequence[float] | None = None,
        reducing_gap: float | None = None,
    ) -> Pending:
        width, height = map(operator.index, size)
        cover(box is None or tuple(box) == (0, 0, *self.size), "with a box")
        shrinking = max(pending.width / max(width, 1), pending.height / max(height, 1))
        cover(reducing_gap is None or 1 <= reducing_gap > shrinking / 2, "in two stages")
        cover(not isinstance(resample, str), "with a filter's name")
        name = interpolation_of(Image.Resampling.BICUBIC if resample is None else resample)
        return pending.changed(lambda draft: draft.resize((height, width), name, True))

    @_listing
    def transpose(self, pending: Pending, method: int) -> Pending:
        cover(method in _TURNS, "about the other diagonal")
        return pending.changed(_TURNS[method])

    @_listing
    def transform(
        self,
        pending: Pending,
        size: Sequence[int],
        method: Any,
        data: Any = None,
        resample: int = Image.Resampling.NEAREST,
        fill: int = 1,
        fillcolor: Any = None,
    ) -> Pending:
        cover(method == Image.Transform.AFFINE and len(data) >= 6, "unless it is affine")
        width, height = map(operator.index, size)
        matrix = [float(each) for each in data[:6]]
        cover(sum(map(abs, matrix)) * (width + height) < 2**29, "when it reaches so far")
        how = interpolation_of(resample), levels_of(self.mode, fillcolor)
        return pending.changed(lambda d: geometry.Warper(d, *how).warp(matrix, (height, width)))

    @_listing
    def convert(self, pending: Pending, mode: str | None = None) -> Pending:
        if mode in (None, self.mode):
            return pending
        cover(mode in ("RGB", "L"), "to other modes")
        if mode == "RGB":
            return pending.with_values(pending.values.with_channels(3))
        return pending.changed(lambda draft: colours.gray(draft, 1))

    @_listing
    def point(self, pending: Pending, lut: Any) -> Pending:
        channels = pending.values.channels
        cover(not isinstance(lut, Image.ImagePointHandler), "with a handler")
        entries = list(map(lut, range(LEVELS))) * channels if callable(lut) else list(lut)
        cover(len(entries) == LEVELS * channels, "with a table of another length")
        try:
            table = bytes(entries)
        except (TypeError, ValueError):
            table = bytes(min(max(round(each), 0), 255) for each in entries)
        return pending.looked_up(table)

    @_listing
    def filter(self, pending: Pending, filter: Any) -> Pending:
        cover(type(filter) is ImageFilter.GaussianBlur, "with other filters")
        sigma = float(filter.radius)
        cover(0 <= sigma < 1000, "with such a radius")
        return pending.changed(lambda d: colours.blur_as_pillow(d, sigma)) if sigma else pending
