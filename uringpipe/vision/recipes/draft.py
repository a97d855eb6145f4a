"""The image that a recipe's steps so far would make, and the plain steps that take it further."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from uringpipe.engine.jpeg import MAX_PIXELS
from uringpipe.engine.program import Number, Program, Value, constant, formula_of
from uringpipe.vision.recipes.draws import Draws
from uringpipe.vision.recipes.values import LEVELS, Form, Values, cover

Option = Callable[[], None]
Fill = float | Sequence[float]

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


class TooLarge(ValueError):
    """No library is to try it either."""


class Move(NamedTuple):
    """An action that moves pixels. Equal ones move an image and a mask of its size alike."""

    kernel: str
    formula: int
    is_drawn: bool


def _rectangle(corner: Sequence[Value], size: Sequence[Value]) -> dict[str, Value]:
    return dict(zip(("top", "left", "height", "width"), (*corner, *size), strict=True))


class Draft:
    """A mask's draft makes the same draws as an image's, and takes only the steps that move it."""

    def __init__(
        self,
        values: Values,
        program: Program,
        sides: Sequence[int | None] = (None, None),
        is_mask: bool = False,
    ) -> None:
        """`sides` are the height and the width, where they don't depend on the image."""
        self.values = values
        self.is_mask = is_mask
        self.draws = Draws(program)
        self.require = program.require
        self.moves: list[Move] = []
        self._program = program
        self._sides = sides

    @property
    def form(self) -> Form:
        return self.values.form

    @property
    def channels(self) -> int:
        return self.values.channels

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def is_plain(self) -> bool:
        return self.values.is_plain

    @property
    def size(self) -> tuple[Value, Value]:
        """The height and the width."""
        height, width = self._sides
        return height or self._program.write("height"), width or self._program.write("width")

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        height, width = self._sides
        return (height, width) if height and width else None

    # Branches

    def _branch(self, condition: Value, option: Option) -> Sequence[int | None]:
        """Returns the sides that the option leaves."""
        sides, before = self._sides, self.values
        with self._program.when(condition):
            option()
        is_alike = self.values is before or self.values.has_levels_of(before)
        cover(is_alike, "when it converts only some of the images")
        sides, self._sides = self._sides, sides
        return sides

    def _join(self, outcomes: Sequence[Sequence[int | None]]) -> None:
        self._sides = [s[0] if len(set(s)) == 1 else None for s in zip(*outcomes, strict=True)]

    def when(self, condition: Value, option: Option) -> None:
        if isinstance(condition, Number):
            self._join([self._branch(condition, option), self._sides])
        elif condition:
            option()

    def maybe(self, p: float, option: Option) -> None:
        if p > 0:
            self.when(self.draws.chance(p), option)

    def choose(self, index: Value, options: Sequence[Option]) -> None:
        if not isinstance(index, Number):
            return options[int(index)]()
        return self._join(
            [self._branch(abs(index - n) < 1, each) for n, each in enumerate(options)]
        )

    def shuffled(self, options: Sequence[Option]) -> None:
        for index in self.draws.distinct([1] * len(options), len(options)):
            self.choose(index, options)

    # Geometry

    def _act(self, kernel: str, arguments: dict[str, Any]) -> None:
        cover(not self.values.patches, "after floats were erased")
        self._program.act(kernel, arguments)

    def _move(
        self, kernel: str, size: Sequence[Value], place: Sequence[Value], **arguments: Any
    ) -> None:
        """`size`, which a mirroring lacks, and `place` say where the pixels go."""
        if size:
            arguments.update(height=size[0], width=size[1])
            self._sides = [side if isinstance(side, int) and side > 0 else None for side in size]
            height, width = self.fixed_size or (0, 0)
            if height * width > MAX_PIXELS:
                raise TooLarge(
                    f"a step makes an image of {width}x{height}, which is over the limit of "
                    f"{MAX_PIXELS} pixels"
                )
        self._act(kernel, arguments)
        if not self._program.has_formulas:
            return
        terms = *self._program.conditions, *size, *place
        is_drawn = any(isinstance(term, Number) and term.is_drawn for term in terms)
        self.moves.append(Move(kernel, hash(tuple(map(formula_of, terms))), is_drawn))

    def _levels_of(self, fill: Fill) -> tuple[float, ...]:
        if isinstance(fill, int) and 0 <= fill < LEVELS and self.is_plain:
            return fill, fill, fill
        values = list(fill) if isinstance(fill, Sequence) else [fill]
        if not self.is_mask:
            cover(len(values) in (1, self.channels), f"with fill={fill}")
        if not self.is_mask and not (self.is_plain and all(v in range(LEVELS) for v in values)):
            wanted = torch.tensor(values, dtype=torch.float64, device="cpu")[:, None]
            matches = self.values.samples[:, :LEVELS].double() == wanted
            cover(matches.any(dim=1).all(), f"with a fill of {fill} in values of {self.dtype}")
            values = matches.byte().argmax(dim=1).tolist()
        return tuple((values * 3)[:3])

    def _border(self, border: str, fill: Fill) -> dict[str, Any]:
        fills = {"fill": self._levels_of(fill)} if border in ("fill", "cut", "fade") else {}
        return {"border": constant(f"border_{border}"), **fills}

    def _check_blends(self, interpolation: str) -> None:
        """Floats aren't clipped, so they keep what a cubic makes of an edge. Levels don't."""
        is_even = interpolation == "linear" and self.values.is_linear
        cover(interpolation == "nearest" or is_even or self.is_plain, "on converted values")

    def crop(
        self, corner: Sequence[Value], size: Sequence[Value], border: str = "edge", fill: Fill = 0
    ) -> None:
        """The corner is (top, left). The border is for what lies outside the image."""
        self._move(
            "crop", size, corner, top=corner[0], left=corner[1], **self._border(border, fill)
        )

    def resize(self, size: Sequence[Value], interpolation: str, as_pillow: bool) -> None:
        """It resamples as Pillow does, or else as OpenCV does."""
        interpolation = "nearest" if self.is_mask else interpolation
        self._check_blends(interpolation)
        how = constant(f"interpolation_{interpolation}")
        self._move("resize", size, (), interpolation=how, antialias=as_pillow)

    def mirror(self) -> None:
        self._move("mirror", (), ())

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
            "warp",
            size or self.size,
            matrix,
            matrix=(*matrix,),
            **how,
            **self._border(border, fill),
        )

    # Values

    def recolour(self, kernel: str, **arguments: Any) -> None:
        cover(self.values.is_linear, "on converted values")
        if not self.is_mask:
            self._act(kernel, arguments)

    def set_channels(self, count: int) -> None:
        """For an image that is gray."""
        cover(count in (1, 3), f"with {count} channels")
        self.values = self.values.with_channels(count)

    def convert(self, function: Callable[[Any], Any]) -> None:
        """Takes a library's step that treats each value by itself, with no draws."""
        self.values = self.values.converted(function)

    def fill(self, corner: Sequence[Value], size: Sequence[Value], **how: Any) -> None:
        """See `up_fill_action`."""
        self.recolour("fill", **_rectangle(corner, size), **how)

    def mark(self, corner: Sequence[Value], size: Sequence[Value], value: Fill) -> None:
        """Fills a rectangle of a mask."""
        self._program.act("fill", {**_rectangle(corner, size), "fill": self._levels_of(value)})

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
        first, choices = self.values.samples.numel(), values.shape[1]
        self.values = self.values.with_patch(values)

        def erase(corner: Sequence[Value], size: Sequence[Value]) -> None:
            how = {"choices": choices, "seed": self.draws.fraction(), "by_pixel": by_pixel}
            if not self.is_mask:
                self._program.act("patch", {"first": first, **_rectangle(corner, size), **how})

        return erase
