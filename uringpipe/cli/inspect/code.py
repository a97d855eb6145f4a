"""Spells specs as the code that makes them."""

from typing import Any

import torch

from uringpipe.features import (
    FixedLenFeature,
    ImageFeature,
    RawFeature,
    SequenceFeature,
    TensorFeature,
    VarLenFeature,
)

_PLAIN_IMAGE = ImageFeature()


def spec_code(spec: Any) -> str:
    if isinstance(spec, VarLenFeature | SequenceFeature):
        return f"up.{type(spec).__name__}({spec_code(spec.item)})"
    if isinstance(spec, FixedLenFeature | RawFeature | TensorFeature):
        return f"up.{type(spec).__name__}({spec.shape!r}, {spec_code(spec.dtype)})"
    if isinstance(spec, ImageFeature):
        options = [
            f"{name}={value!r}".replace("'", '"')
            for name in ("mode", "interpolation", "antialias")
            if (value := getattr(spec, name)) != getattr(_PLAIN_IMAGE, name)
        ]
        return f"up.ImageFeature({', '.join([str(spec.size)] * bool(spec.size) + options)})"
    return str(spec) if spec is None or isinstance(spec, torch.dtype) else str(spec.__name__)


def _remark(spec: Any) -> str:
    """What the spec guesses, or gives up."""
    if isinstance(spec, VarLenFeature | SequenceFeature):
        return _remark(spec.item)
    if isinstance(spec, RawFeature) and spec.dtype != torch.uint8:
        return f"  # check the dtype: only its {spec.dtype.itemsize} bytes are known"
    if isinstance(spec, ImageFeature) and spec.size and spec.interpolation != "nearest":
        return "  # leave out the size to keep every pixel"
    return ""


def features_code(features: dict[str, Any]) -> str:
    entries = [
        f"    {name!r}: {spec_code(spec)},{_remark(spec)}"
        if spec
        else f"    # {name!r} differs in kind between records; features=None reads it"
        for name, spec in features.items()
    ]
    return "\n".join(["features = {", *entries, "}"])
