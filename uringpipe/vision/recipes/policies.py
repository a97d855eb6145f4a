"""Reads torchvision's RandAugment, TrivialAugmentWide and AutoAugment."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from uringpipe.draws import wrapping
from uringpipe.engine.program import Value, truncated
from uringpipe.vision.recipes import colours
from uringpipe.vision.recipes.draft import Draft
from uringpipe.vision.recipes.draws import pick
from uringpipe.vision.recipes.geometry import Warper
from uringpipe.vision.recipes.torchvision import fill_of, interpolation_of, reads
from uringpipe.vision.recipes.values import cover
from uringpipe.vision.steps import is_second_api

_ENHANCERS = {
    "Brightness": colours.brightness,
    "Color": colours.saturation,
    "Contrast": colours.contrast,
    "Sharpness": colours.sharpness,
}
_PLAIN: dict[str, Callable[[Draft], None]] = {
    "Identity": lambda draft: None,
    "AutoContrast": colours.autocontrast,
    "Equalize": colours.equalize,
    "Invert": colours.invert,
}
_WARPS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_RANDOM = (*_WARPS, *_ENHANCERS, "Posterize", "Solarize", "Identity", "AutoContrast", "Equalize")


def _check_table(step: Any) -> None:
    """The second API keeps its operations in a table, which a user may have changed."""
    table = wrapping.policy_operations(step)
    usual = set(_RANDOM)
    if type(step).__name__ == "AutoAugment":
        usual = (usual - {"Identity"}) | {"Invert"}
    are_its_own = all(each.__module__.startswith("torchvision.") for each, _ in table.values())
    cover(table.keys() == usual and are_its_own, "with other operations than its own")


class _Operations:
    """A magnitude is one of `bins` even steps. A `wide` range is TrivialAugmentWide's."""

    def __init__(self, draft: Draft, step: Any, bins: int, wide: bool = False) -> None:
        cover(bins > 1, f"with {bins} bins")
        colours.need_levels(draft)
        if is_second_api(step):
            _check_table(step)
        self._draft, self._bins, self._wide = draft, bins, wide
        # The second API refuses masks here, so it has no fill for them.
        fill = 0 if draft.is_mask and not isinstance(step.fill, dict) else step.fill
        self._warper = Warper(
            draft, interpolation_of(step.interpolation), fill_of(draft, step, fill)
        )
        self._solarizes_by_share = is_second_api(step)

    def _magnitude(self, level: Value, first: float, last: float) -> Value:
        """The library's own float32 steps, since a threshold can lie exactly on a level."""
        steps = torch.linspace(first, last, self._bins, dtype=torch.float32, device="cpu")
        return pick(level, steps.tolist())

    def _signed(self, level: Value, usual: float, wide: float) -> Value:
        return self._magnitude(level, 0, wide if self._wide else usual) * self._draft.draws.sign()

    def _warp(self, name: str, level: Value) -> None:
        if name == "Rotate":
            return self._warper.rotate(self._signed(level, 30, 135))
        matrix: list[Value] = [1, 0, 0, 0, 1, 0]
        if name.startswith("Shear"):
            matrix[1 if name == "ShearX" else 3] = self._signed(level, 0.3, 0.99)
        else:
            unit = 1 if self._wide else self._draft.size[name == "TranslateX"]
            pixels = truncated(self._signed(level, 150 / 331, 32) * unit)
            matrix[2 if name == "TranslateX" else 5] = -pixels
        return self._warper.warp(matrix)

    def apply(self, name: str, level: Value) -> None:
        draft = self._draft
        if name in _WARPS:
            self._warp(name, level)
        elif name in _ENHANCERS:
            _ENHANCERS[name](draft, 1 + self._signed(level, 0.9, 0.99))
        elif name == "Posterize":
            lost = torch.arange(self._bins, device="cpu") / (
                (self._bins - 1) / (6 if self._wide else 4)
            )
            colours.posterize(draft, 8 - pick(level, lost.round().tolist()))
        elif name == "Solarize":
            unit = 255 if self._solarizes_by_share else 1
            colours.solarize(draft, unit * self._magnitude(level, 255 / unit, 0))
        else:
            cover(name in _PLAIN, f"with the operation {name}")
            _PLAIN[name](draft)

    def apply_any(self, level: Value) -> None:
        index = self._draft.draws.integer(0, len(_RANDOM) - 1)
        self._draft.choose(index, [partial(self.apply, name, level) for name in _RANDOM])


_READ_FROM_STEP = ["interpolation", "fill"]


@reads("RandAugment", ignoring=_READ_FROM_STEP)
def _rand(draft: Draft, step: Any, num_ops: int, magnitude: int, num_magnitude_bins: int) -> None:
    cover(magnitude in range(num_magnitude_bins), f"with magnitude={magnitude}")
    for _ in range(num_ops):
        _Operations(draft, step, num_magnitude_bins).apply_any(magnitude)


@reads("TrivialAugmentWide", ignoring=_READ_FROM_STEP)
def _trivial(draft: Draft, step: Any, num_magnitude_bins: int) -> None:
    operations = _Operations(draft, step, num_magnitude_bins, wide=True)
    operations.apply_any(draft.draws.integer(0, num_magnitude_bins - 1))


@reads("AutoAugment", ignoring=_READ_FROM_STEP)
def _auto(draft: Draft, step: Any, policy: Any, policies: Any = None) -> None:
    # Only the first API shows a policy's operations.
    cover(is_second_api(step) or policies, "with no policies")
    policies = policies or sys.modules["torchvision.transforms"].AutoAugment(policy).policies
    if is_second_api(step):
        cover(wrapping.policies(step) == policies, "with changed policies")
    operations = _Operations(draft, step, 10)

    def follow(entries: Any) -> None:
        for name, p, level in entries:
            draft.maybe(p, partial(operations.apply, name, level))

    index = draft.draws.integer(0, len(policies) - 1)
    draft.choose(index, [partial(follow, entries) for entries in policies])
