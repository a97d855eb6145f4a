"""Spells specs as the code that makes them."""

import re
from collections.abc import Sequence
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


def _keys_code(keys: Sequence[str]) -> str:
    """A comprehension, if they count upwards and their names need no escapes."""
    if parts := re.fullmatch(r"([\w/.-]*?)([0-9]{1,18})([A-Za-z_/.-]*)", keys[0], re.ASCII):
        before, digits, after = parts.groups()
        numbers = range(int(digits), int(digits) + len(keys))
        width = f"0{len(digits)}" if len(str(numbers.start)) < len(digits) else ""
        if list(keys) == [f"{before}{number:{width}}{after}" for number in numbers]:
            field = f"{{i:{width}}}" if width else "{i}"
            return f'[f"{before}{field}{after}" for i in {numbers}]'
    return repr(list(keys))


def _keywords_code(spec: Any) -> str:
    code = ""
    if getattr(spec, "default_value", None) is not None:
        code += f", default_value={spec.default_value!r}"
    if isinstance(spec.key, tuple):
        code += f", key={_keys_code(spec.key)}"
    return code


def spec_code(spec: Any) -> str:
    if isinstance(spec, VarLenFeature | SequenceFeature):
        return f"up.{type(spec).__name__}({spec_code(spec.item)}{_keywords_code(spec)})"
    if isinstance(spec, FixedLenFeature | RawFeature | TensorFeature):
        arguments = f"{spec.shape!r}, {spec_code(spec.dtype)}{_keywords_code(spec)}"
        return f"up.{type(spec).__name__}({arguments})"
    if isinstance(spec, ImageFeature):
        options = [
            f"{name}={value!r}".replace("'", '"')
            for name in ("mode", "interpolation", "antialias")
            if (value := getattr(spec, name)) != getattr(_PLAIN_IMAGE, name)
        ]
        if spec.size:
            options.insert(0, str(spec.size))
        return f"up.ImageFeature({', '.join(options)})"
    return str(spec) if spec is None or isinstance(spec, torch.dtype) else str(spec.__name__)


def _remark(spec: Any) -> str:
    """What the spec guesses, or gives up."""
    if isinstance(spec, FixedLenFeature) and spec.key and spec.dtype in (str, bytes):
        return "  # IdFeature makes ids of such strings"
    if isinstance(spec, FixedLenFeature) and spec.default_value is not None:
        return "  # missing from some records: check the default"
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
