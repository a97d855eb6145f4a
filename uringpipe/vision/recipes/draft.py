"""The image that a recipe's steps so far would make, and the plain steps that take it further.

The kernels work on levels from 0 to 255. A conversion, such as to normalised floats, changes no
level. It changes the table of what each level stands for, which the library itself works out, so
those values are exactly its own.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from uringpipe.engine.program import Compiled, Program, Value, constant
from uringpipe.vision.recipes.draws import Draws
from uringpipe.vision.recipes.forms import Form, taken_apart

Option = Callable[[], None]
Fill = float | Sequence[float]

_LEVELS = 256
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


class Uncovered(Exception):
    """A step has no native form. The text, if any, says under what condition."""


def cover(condition: Any, otherwise: str) -> None:
    if not condition:
        raise Uncovered(otherwise)


def _rectangle(corner: Sequence[Value], size: Sequence[Value]) -> dict[str, Value]:
    return dict(zip(("top", "left", "height", "width"), (*corner, *size), strict=True))


class Draft:
    """A mask's draft makes the same draws as an image's, and takes only the steps that move it."""

    def __init__(self, form: Form, is_mask: bool) -> None:
        self.form, self.is_mask, self._program = form, is_mask, Program()
        self.draws, self.require = Draws(self._program), self._program.require
        # For each channel: what the levels stand for, and then the values of each patch.
        self._samples = torch.arange(_LEVELS, dtype=torch.uint8, device="cpu").repeat(3, 1)
        self._patches: list[int] = []  # how many values each has
        self._is_linear = True
        self._sides: Sequence[int | None] = (None, None)

    @property
    def channels(self) -> int:
        return len(self._samples)

    @property
    def dtype(self) -> torch.dtype:
        return self._samples.dtype

    @property
    def size(self) -> tuple[Value, Value]:
        """The height and the width."""
        height, width = self._sides
        return height or self._program.write("height"), width or self._program.write("width")

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        height, width = self._sides
        return (height, width) if height and width else None

    def spans(self, white: float) -> bool:
        """Whether the values rise evenly from 0 to `white`, and nothing has been erased in them."""
        even = torch.linspace(0, white, _LEVELS, dtype=torch.float64, device="cpu")
        samples = self._samples.double()
        return not self._patches and bool((samples - even).abs().max() < white / 1000)

    @property
    def is_plain(self) -> bool:
        return self.dtype == torch.uint8 and self.spans(255)

    # Branches

    def _branch(self, condition: Value, option: Option) -> Sequence[int | None]:
        """Returns the sides that the option leaves."""
        sides, form, table = self._sides, self.form, self._samples[:, :_LEVELS]
        with self._program.when(condition):
            option()
        is_alike = (form, table.dtype) == (self.form, self.dtype)
        is_alike = is_alike and torch.equal(table, self._samples[:, :_LEVELS])
        cover(is_alike, "when it converts only some of the images")
        sides, self._sides = self._sides, sides
        return sides

    def _join(self, outcomes: Sequence[Sequence[int | None]]) -> None:
        self._sides = [s[0] if len(set(s)) == 1 else None for s in zip(*outcomes, strict=True)]

    def when(self, condition: Value, option: Option) -> None:
        if condition is True:
            option()
        else:
            self._join([self._branch(condition, option), self._sides])

    def maybe(self, p: float, option: Option) -> None:
        if p > 0:
            self.when(self.draws.chance(p), option)

    def choose(self, index: Value, options: Sequence[Option]) -> None:
        self._join([self._branch(abs(index - n) < 1, each) for n, each in enumerate(options)])

    def shuffled(self, options: Sequence[Option]) -> None:
        for index in self.draws.distinct([1] * len(options), len(options)):
            self.choose(index, options)

    # Geometry

    def _move(self, kernel: str, size: Sequence[Value] | None = None, **arguments: Any) -> None:
        cover(not self._patches, "after floats were erased")
        if size is not None:
            arguments.update(height=size[0], width=size[1])
            self._sides = [side if isinstance(side, int) and side > 0 else None for side in size]
        self._program.act(kernel, **arguments)

    def _levels_of(self, fill: Fill) -> tuple[float, ...]:
        values = list(fill) if isinstance(fill, Sequence) else [fill]
        if self.is_mask:
            return tuple((values * 3)[:3])
        cover(len(values) in (1, self.channels), f"with fill={fill}")
        wanted = torch.tensor(values, dtype=torch.float64, device="cpu")[:, None]
        matches = self._samples[:, :_LEVELS].double() == wanted
        cover(matches.any(dim=1).all(), f"with a fill of {fill} in values of {self.dtype}")
        return tuple((matches.byte().argmax(dim=1).tolist() * 3)[:3])

    def _border(self, border: str, fill: Fill) -> dict[str, Any]:
        fills = {"fill": self._levels_of(fill)} if border in ("fill", "cut", "fade") else {}
        return {"border": constant(f"border_{border}"), **fills}

    def _check_blends(self, interpolation: str) -> None:
        """Floats aren't clipped, so they keep what a cubic makes of an edge. Levels don't."""
        is_even = interpolation == "linear" and self._is_linear
        cover(interpolation == "nearest" or is_even or self.is_plain, f"on values of {self.dtype}")

    def crop(
        self, corner: Sequence[Value], size: Sequence[Value], border: str = "edge", fill: Fill = 0
    ) -> None:
        """The corner is (top, left). The border is for what lies outside the image."""
        self._move("crop", size, top=corner[0], left=corner[1], **self._border(border, fill))

    def resize(self, size: Sequence[Value], interpolation: str, as_pillow: bool) -> None:
        """It resamples as Pillow does, or else as OpenCV does."""
        interpolation = "nearest" if self.is_mask else interpolation
        self._check_blends(interpolation)
        how = constant(f"interpolation_{interpolation}")
        self._move("resize", size, interpolation=how, antialias=as_pillow)

    def mirror(self) -> None:
        self._move("mirror")

    def warp(
        self,
        matrix: Sequence[Value],
        interpolation: str = "nearest",
        border: str = "edge",
        fill: Fill = 0,
        size: Sequence[Value] | None = None,
    ) -> None:
        """See `up_warp_action`. The border "cut" brings all of Pillow's ways with it."""
        cover(interpolation in _TAPS, f"with {interpolation} interpolation")
        interpolation = "nearest" if self.is_mask else interpolation
        self._check_blends(interpolation)
        if border == "fade" and interpolation != "nearest":
            cover(not any(self._levels_of(0)), "on normalised values")
        how = {"taps": _TAPS[interpolation], "as_pillow": border == "cut"}
        how["ties_to_even"] = self.form.kind == "tensor"
        self._move(
            "warp", size or self.size, matrix=(*matrix,), **how, **self._border(border, fill)
        )

    # Values

    def recolour(self, kernel: str, **arguments: Any) -> None:
        cover(self._is_linear, f"on values of {self.dtype}")
        if not self.is_mask:
            self._move(kernel, **arguments)

    def set_channels(self, count: int) -> None:
        """For an image that is gray."""
        cover(count in (1, 3), f"with {count} channels")
        self._samples = self._samples[:1].repeat(count, 1)

    def convert(self, function: Callable[[Any], Any]) -> None:
        """Takes a library's step that treats each value by itself, with no draws."""
        try:
            converted = taken_apart(function(self.form.holding(self._samples[:, None].clone())))
        except Exception as error:  # the library raises it again, for the first image
            raise Uncovered(f"on this image ({error})") from None
        if not converted or converted[1].shape != self._samples[:, None].shape:
            raise Uncovered("when it changes the channels")
        self.form, self._samples = converted[0], converted[1][:, 0]
        cover(self.dtype.itemsize <= 8, f"to {self.dtype}")
        self._is_linear = self.is_plain or (self._is_linear and self.dtype.is_floating_point)

    def fill(self, corner: Sequence[Value], size: Sequence[Value], **how: Any) -> None:
        """See `up_fill_action`."""
        self.recolour("fill", **_rectangle(corner, size), **how)

    def mark(self, corner: Sequence[Value], size: Sequence[Value], value: Fill) -> None:
        """Fills a rectangle of a mask."""
        self._program.act("fill", **_rectangle(corner, size), fill=self._levels_of(value))

    def eraser(self, values: torch.Tensor, by_pixel: bool = False) -> Callable[..., None]:
        """Gives a function of a corner and a size, which sets that rectangle to one of the values.

        They have a row for each channel, or one for all. One is drawn for each channel, or pixel.
        """
        cover(len(values) in (1, self.channels), "with a value for other channels")
        values = values.expand(self.channels, -1)
        if values.shape[1] == 1 and self.is_plain:
            levels = self._levels_of(values[:, 0].trunc().tolist())
            return partial(self.fill, fill=levels)
        cover(self.dtype.is_floating_point, f"on values of {self.dtype}")
        first, choices = self._samples.numel(), values.shape[1]
        self._patches.append(choices)
        self._samples = torch.cat([self._samples, values.to(self.dtype)], dim=1)

        def erase(corner: Sequence[Value], size: Sequence[Value]) -> None:
            how = {"choices": choices, "seed": self.draws.fraction(), "by_pixel": by_pixel}
            if not self.is_mask:
                self._program.act("patch", first=first, **_rectangle(corner, size), **how)

        return erase

    def finish(self, planar: bool) -> Compiled:
        if self.is_mask:
            return self._program.finish(None, planar=planar)
        parts = torch.split(self._samples, [_LEVELS, *self._patches], dim=1)
        samples = torch.cat([part.flatten() for part in parts]).view(torch.uint8).numpy().tobytes()
        height, width = self.fixed_size or (0, 0)
        return self._program.finish(
            None if self.is_plain else samples,
            height=height,
            width=width,
            channels=self.channels,
            sample_bytes=self.dtype.itemsize,
            planar=planar,
        )
