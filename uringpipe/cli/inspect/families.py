"""Joins the specs of keys that differ only in a number, such as `C1` to `C26`, into one."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import torch

from uringpipe.features import DType, Feature, FixedLenFeature, VarLenFeature

_FEWEST_MEMBERS = 4

_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)", re.DOTALL)


class _Family(NamedTuple):
    before: str
    after: str
    dtype: DType


def _family_of(key: str, spec: Feature) -> _Family | None:
    item = spec.item if isinstance(spec, VarLenFeature) else spec
    dtype = item.dtype if isinstance(item, FixedLenFeature) else item
    parts = _NUMBERED.fullmatch(key)
    if not parts or not isinstance(dtype, torch.dtype | type):
        return None
    return _Family(parts[1], parts[3], dtype)


def _number_in(key: str) -> int:
    return int(re.findall(r"[0-9]{1,18}", key)[-1])


def _joint_spec(specs: dict[str, Feature], dtype: DType) -> Feature:
    """None if the keys have fixed shapes that differ, as those are best read one by one."""
    keys = sorted(specs, key=_number_in)
    fixed = [spec for spec in specs.values() if isinstance(spec, FixedLenFeature)]
    if len(fixed) < len(specs):
        return VarLenFeature(dtype, key=keys)
    if any(spec.shape != fixed[0].shape for spec in fixed):
        return None
    optional = [spec for spec in fixed if spec.default_value is not None]
    return replace((optional or fixed)[0], key=keys)


def with_families_joined(features: dict[str, Feature]) -> dict[str, Feature]:
    families: dict[_Family, dict[str, Feature]] = defaultdict(dict)
    for key, spec in features.items():
        if family := _family_of(key, spec):
            families[family][key] = spec
    joined = dict(features)
    for family, specs in families.items():
        if len(specs) < _FEWEST_MEMBERS or not (spec := _joint_spec(specs, family.dtype)):
            continue
        name = (family.before.rstrip("_-./ ") + family.after).strip("_-./ ") or "numbered"
        while name in features or name in joined:
            name += "_"
        for key in specs:
            del joined[key]
        joined[name] = spec
    return joined
