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

IMAGE = ImageFeature((224, 224))


def spec_code(spec: Any) -> str:
    if isinstance(spec, VarLenFeature | SequenceFeature):
        return f"up.{type(spec).__name__}({spec_code(spec.item)})"
    if isinstance(spec, FixedLenFeature | RawFeature | TensorFeature):
        return f"up.{type(spec).__name__}({spec.shape}, {spec_code(spec.dtype)})"
    if isinstance(spec, ImageFeature):
        changed = [n for n in ("mode", "interpolation") if getattr(spec, n) != getattr(IMAGE, n)]
        options = "".join(f', {name}="{getattr(spec, name)}"' for name in changed)
        return f"up.ImageFeature({spec.size}{options})"
    return str(spec) if spec is None or isinstance(spec, torch.dtype) else "bytes"


def features_code(features: dict[str, Any]) -> str:
    entries = [f"    {name!r}: {spec_code(spec)}," for name, spec in features.items()]
    return "\n".join(["features = {", *entries, "}"])
