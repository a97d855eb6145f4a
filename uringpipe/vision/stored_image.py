"""One image as it is stored, as a file or as pixels."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from uringpipe.engine import rendering
from uringpipe.engine.jpeg import Pixels, check_size
from uringpipe.engine.program import constant
from uringpipe.engine.rendering import ImageRow, Output, listed_view
from uringpipe.errors import ParseError
from uringpipe.vision import formats, pillow, unusual


class StoredImage:
    """One image. `row` describes it to the renderer, and points into `data` or `pixels`."""

    def __init__(self, row: ImageRow, data: memoryview | None, mode: str, kept: object) -> None:
        self.row = row
        self.data = data
        self.mode = mode
        self.pixels: Pixels | None = None  # [H, W, C], once they are decoded
        self.label = ""  # names the image in errors
        self.height = self.width = 0
        self.channels = 0  # 1 or 3 if the kernels can work on what is stored, and else 0
        self._kept = [kept]
        self._is_taken = True  # by the renderer
        self._was_read = False

    @classmethod
    def of_pixels(cls, pixels: Pixels, colours: int = 0) -> "StoredImage":
        """They are [H, W, C], and must not be changed afterwards."""
        source = cls(ImageRow(0, colours=colours), None, "unchanged", None)
        source._hold(pixels)
        return source

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def nbytes(self) -> int:
        return len(self.data or b"") if self.pixels is None else self.pixels.nbytes

    @cached_property
    def palette(self) -> list[int] | None:
        """None unless its values are indices."""
        return formats.palette_of(self.data) if self.data and self.mode == "unchanged" else None

    @cached_property
    def info(self) -> dict[Any, Any]:
        return {} if self.data is None else pillow.info_of(self.data)

    def _hold(self, pixels: Pixels) -> None:
        self.height, self.width, channels = pixels.shape
        check_size(self.height, self.width)
        is_planar = pixels.itemsize == 1 and pixels.transpose(2, 0, 1).flags.c_contiguous
        pixels = pixels if is_planar else np.ascontiguousarray(pixels)
        are_levels = pixels.dtype == np.uint8 and (
            channels == 3 or (channels == 1 and not self.palette)
        )
        self.channels = channels if are_levels else 0
        fits = channels * pixels.itemsize <= 4 and pixels.dtype != np.float16
        self._is_taken = are_levels or (fits and self.row.colours == constant("colours_labels"))
        self.pixels = pixels
        self._kept.append(pixels)  # a job may be reading those that it had before
        self.row = ImageRow(
            pixels.ctypes.data,
            pixels.nbytes,
            self.height,
            self.width,
            channels,
            pixels.itemsize,
            ord(pixels.dtype.kind),
            is_planar,
            self.row.colours,
        )

    def measure(self, height: int, width: int, channels: int) -> None:
        """Takes what its header says, or with zeros decodes it."""
        check_size(height, width)
        self.height, self.width, self.channels = height, width, channels
        if not (height and width):
            self.height = self.width = 0
            self._decode_by_library()

    def _decode_by_library(self) -> None:
        assert self.data is not None
        size = self.size
        self._hold(formats.decode(self.data, self.mode))
        if size not in ((0, 0), self.size):
            raise ParseError("the image can't be decoded: its headers give two sizes")

    def whole(self) -> Pixels:
        """All its pixels, which it then keeps."""
        if self.pixels is None:
            channels = {"rgb": 3, "gray": 1, "unchanged": 0}[self.mode]
            pixels = self.render(b"", b"", Output(channels, torch.uint8, False)).numpy()
            if self.pixels is None:
                self._hold(pixels)
        assert self.pixels is not None
        return self.pixels

    def expect_reading(self) -> None:
        """Code that asks for the pixels of one view after another has the file decoded once."""
        if self._was_read:
            self.whole()
        self._was_read = True

    def render(self, actions: bytes, tables: bytes, output: Output) -> torch.Tensor:
        """One view, on this thread."""
        try:
            return self._render(actions, tables, output)
        except ParseError as error:
            raise self.named(error) from error.__cause__

    def named(self, error: ParseError) -> ParseError:
        is_named = not self.label or str(error).startswith(self.label)
        return error if is_named else ParseError(f"{self.label}: {error}")

    def _render(self, actions: bytes, tables: bytes, output: Output) -> torch.Tensor:
        view = listed_view(actions, tables, output)
        if self.pixels is None:
            if (result := rendering.render(self.row, view)) is not None:
                return output.take(result)
            self._decode_by_library()
        assert self.pixels is not None
        if self._is_taken:
            stored = None if output.channels else getattr(torch, self.pixels.dtype.name)
            return output.take(rendering.render(self.row, view), stored)
        has_alpha = self.data is None or formats.may_have_alpha(self.data)
        pixels = unusual.carried_out(self.pixels, actions, has_alpha, bool(self.palette))
        pixels = pixels.transpose(2, 0, 1) if output.planar else pixels
        return torch.from_numpy(np.array(pixels, order="C"))
