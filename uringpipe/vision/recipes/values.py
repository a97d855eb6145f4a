"""What an image's levels stand for, and the form in which its library holds it.

The kernels work on levels from 0 to 255. A conversion, such as to normalised floats, changes no
level. It changes the table of what each level stands for, which the library itself works out, so
those values are exactly its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch

from uringpipe.engine.rendering import Output
from uringpipe.errors import import_extra
from uringpipe.vision.scope import Scope

LEVELS = 256


class Uncovered(Exception):
    """A step has no native form. The text, if any, says under what condition."""


def cover(condition: Any, otherwise: str) -> None:
    if not condition:
        raise Uncovered(otherwise)


@dataclass(frozen=True)
class Form:
    kind: str  # "pillow", "tensor" or "array"
    tensor_class: type[torch.Tensor] = torch.Tensor

    def holding(self, planes: torch.Tensor) -> Any:
        """From a [C, H, W] tensor."""
        if self.kind == "tensor":
            return planes.as_subclass(self.tensor_class)
        array = np.ascontiguousarray(planes.numpy().transpose(1, 2, 0))
        array = array[..., 0] if len(planes) == 1 else array
        return (
            array if self.kind == "array" else import_extra("PIL.Image", "vision").fromarray(array)
        )


PILLOW, ARRAY, TENSOR = Form("pillow"), Form("array"), Form("tensor")


def _taken_apart(image: Any) -> tuple[Form, torch.Tensor] | None:
    """None for what is no image."""
    if isinstance(image, torch.Tensor):
        return Form("tensor", type(image)), image.as_subclass(torch.Tensor)
    is_pillow = isinstance(image, import_extra("PIL.Image", "vision").Image)
    if not is_pillow and not (isinstance(image, np.ndarray) and image.ndim in (2, 3)):
        return None
    planes = torch.from_numpy(np.atleast_3d(np.array(image)).transpose(2, 0, 1))
    return (PILLOW if is_pillow else ARRAY), planes


@dataclass(frozen=True, eq=False)
class Values:
    form: Form
    samples: torch.Tensor  # for each channel: what the levels stand for, and then each patch
    patches: tuple[int, ...] = ()  # how many values each erased rectangle draws from
    is_linear: bool = True

    @cached_property
    def channels(self) -> int:
        return len(self.samples)

    @cached_property
    def dtype(self) -> torch.dtype:
        return self.samples.dtype

    def spans(self, white: float) -> bool:
        """Whether the values rise evenly from 0 to `white`, and nothing has been erased in them."""
        even = torch.linspace(0, white, LEVELS, dtype=torch.float64, device="cpu")
        return not self.patches and bool((self.samples.double() - even).abs().max() < white / 1000)

    @cached_property
    def is_plain(self) -> bool:
        """Whether the levels stand for themselves."""
        return self.dtype == torch.uint8 and self.spans(255)

    def has_levels_of(self, other: "Values") -> bool:
        is_alike = (self.form, self.dtype) == (other.form, other.dtype)
        return is_alike and torch.equal(self.samples[:, :LEVELS], other.samples[:, :LEVELS])

    def held_as(self, form: Form) -> "Values":
        if form == self.form:
            return self
        return levels(form, self.channels) if self.is_plain else self._in_forms(form)

    @cached_property
    def _in_forms(self) -> Callable[[Form], "Values"]:
        return cache(lambda form: replace(self, form=form))

    def with_channels(self, count: int) -> "Values":
        """For an image that is gray."""
        if self.is_plain:
            return levels(self.form, count)
        return replace(self, samples=self.samples[:1].repeat(count, 1))

    def with_patch(self, choices: torch.Tensor) -> "Values":
        samples = torch.cat([self.samples, choices.to(self.dtype)], dim=1)
        return replace(self, samples=samples, patches=(*self.patches, choices.shape[1]))

    def converted(self, function: Callable[[Any], Any]) -> "Values":
        """After a function that treats each value of an image by itself, with no draws."""
        row = self.samples[:, None]
        try:
            with Scope(defers=False):
                parts = _taken_apart(function(self.form.holding(row.clone())))
        except Exception as error:  # the library raises it again, for the first image
            raise Uncovered(f"on this image ({error})") from None
        if not parts or parts[1].shape != row.shape:
            raise Uncovered("when it changes the channels")
        form, samples = parts[0], parts[1][:, 0]
        cover(samples.is_cpu and samples.dtype.itemsize <= 8, f"to {samples.dtype}")
        values = Values(form, samples, self.patches, self.is_linear and samples.is_floating_point())
        return levels(form, self.channels) if values.is_plain else values

    @cached_property
    def _outputs(self) -> list[Output]:
        table = None
        if not self.is_plain:
            parts = torch.split(self.samples, [LEVELS, *self.patches], dim=1)
            table = (
                torch.cat([part.flatten() for part in parts]).view(torch.uint8).numpy().tobytes()
            )
        return [Output(self.channels, self.dtype, planar, table) for planar in (False, True)]

    def output(self, planar: bool) -> Output:
        return self._outputs[planar]


@cache
def levels(form: Form, channels: int) -> Values:
    return Values(form, torch.arange(LEVELS, dtype=torch.uint8, device="cpu").repeat(channels, 1))
