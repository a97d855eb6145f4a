"""Turns the leaves, and the user's choice among them, into what the parser is asked for."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from uringpipe.engine.faults import nearest
from uringpipe.engine.fields import Field, Packed, Stated, to_field
from uringpipe.features import (
    MOST_AXES,
    FixedLenFeature,
    Item,
    OriginFeature,
    RawFeature,
    VarLenFeature,
    checked_shape,
)
from uringpipe.sources.tfds.leaves import Leaf

# A sequence of sequences is stored under these names, the second with a number for each level.
FLAT_VALUES = "ragged_flat_values"
ROW_LENGTHS = "ragged_row_lengths_"

_MOST_LISTED = 60


@dataclass(frozen=True)
class Output:
    """One value of each record, and the columns that it is made from."""

    path: tuple[str, ...]
    field: Field
    lengths: tuple[int, ...] = ()  # of the sequences around the field's items; -1 varies
    row_lengths: tuple[Field, ...] = ()  # for each of those sequences but the outermost
    leaf: Leaf | None = None  # unless a spec replaced its decoding
    open_shape: tuple[int, ...] | None = None  # what to give a flat list, if its -1 isn't first

    @property
    def is_picture(self) -> bool:
        return self.leaf is not None and self.leaf.encoding == "image"


def _has_stored_shape(leaf: Leaf) -> bool:
    return leaf.encoding in ("bytes", "zlib") and leaf.shape.count(-1) > 1


def _key(leaf: Leaf, part: str = "value") -> str:
    """Where a leaf's values are stored, or with the part "shape", their shapes."""
    key = f"{leaf.name}/{part}" if _has_stored_shape(leaf) else leaf.name
    return f"{key}/{FLAT_VALUES}" if len(leaf.lengths) > 1 else key


def _in_sequences(path: tuple[str, ...], leaf: Leaf, item: Any) -> Output:
    name = "/".join(path)
    key = _key(leaf)
    spec = VarLenFeature(item, key=key) if leaf.lengths else replace(item, key=key)
    stem = key.removesuffix(FLAT_VALUES) + ROW_LENGTHS
    row_lengths = tuple(
        to_field(f"{name}\0{level}", VarLenFeature(torch.int64, key=f"{stem}{level}"))
        for level in range(len(leaf.lengths) - 1)
    )
    return Output(path, to_field(name, spec), leaf.lengths, row_lengths)


def _stand_in(leaf: Leaf) -> Any:
    """What TFDS gives for an optional feature that a record lacks."""
    if not isinstance(leaf.dtype, torch.dtype):
        return b""
    if leaf.dtype == torch.bool:
        return False
    if leaf.dtype == torch.float64:  # its lowest value passes through a float32
        return -math.inf
    return (torch.finfo if leaf.dtype.is_floating_point else torch.iinfo)(leaf.dtype).min


def _listed_values(leaf: Leaf) -> Output:
    """For a tensor whose elements are the values of a list."""
    if len(leaf.lengths) == 1 and leaf.lengths[0] >= 0:
        leaf = replace(leaf, optional=False, lengths=(), shape=(*leaf.lengths, *leaf.shape))
    if -1 not in leaf.shape:
        default = _stand_in(leaf) if leaf.optional and not leaf.lengths else None
        return _in_sequences(leaf.path, leaf, FixedLenFeature(leaf.shape, leaf.dtype, default))
    if leaf.lengths or leaf.shape.count(-1) > 1:
        raise ValueError("several of its sizes vary, and they aren't stored")
    if leaf.shape[0] == -1:
        spec = VarLenFeature(FixedLenFeature(leaf.shape[1:], leaf.dtype))
        return Output(leaf.path, to_field(leaf.name, spec))
    spec = VarLenFeature(FixedLenFeature((-math.prod(leaf.shape),), leaf.dtype))
    return Output(leaf.path, to_field(leaf.name, spec), open_shape=leaf.shape)


def _decoded(leaf: Leaf) -> Output:
    """Raises ValueError, with the cause, for a leaf that can't be decoded."""
    if leaf.obstacle or len(leaf.shape) + len(leaf.lengths) > MOST_AXES:
        raise ValueError(leaf.obstacle or f"it has more than {MOST_AXES} axes")
    checked_shape(leaf.shape, lowest=-1)
    if leaf.encoding == "none":
        return _listed_values(leaf)
    if leaf.encoding != "image" and not _has_stored_shape(leaf):
        assert isinstance(leaf.dtype, torch.dtype)
        compression = "zlib" if leaf.encoding == "zlib" else None
        item = RawFeature(leaf.shape, leaf.dtype, compression=compression)
        return _in_sequences(leaf.path, leaf, item)
    output = _in_sequences(leaf.path, leaf, FixedLenFeature((), bytes))
    if leaf.encoding == "image":
        return output
    axes = tuple(
        Stated(_key(leaf, "shape"), len(leaf.shape), place) if size < 0 else size
        for place, size in enumerate(leaf.shape)
    )
    packed = Packed("zlib" if leaf.encoding == "zlib" else "raw", leaf.dtype, axes)
    return replace(output, field=replace(output.field, packed=packed))


def obstacle_of(leaf: Leaf) -> str | None:
    """Why this leaf can't be decoded, if it can't."""
    try:
        _decoded(leaf)
    except ValueError as error:
        return str(error)
    return None


def _without_obstacles(leaves: list[Leaf], names: Iterable[str]) -> list[str]:
    """The shortest list that keeps these leaves, less those that can't be decoded."""
    wanted = set(names)
    left_out = [leaf for leaf in leaves if leaf.name not in wanted or obstacle_of(leaf)]
    torn = {leaf.path[:count] for leaf in left_out for count in range(len(leaf.path) + 1)}
    heads = (
        next((leaf.path[:n] for n in range(len(leaf.path) + 1) if leaf.path[:n] not in torn), None)
        for leaf in leaves
    )
    return list(dict.fromkeys("/".join(head) for head in heads if head))


def decodable(leaves: list[Leaf]) -> list[str] | None:
    """A `features` list that leaves out what can't be decoded, or None if there is no such leaf."""
    if not any(map(obstacle_of, leaves)):
        return None
    return _without_obstacles(leaves, (leaf.name for leaf in leaves))


def _asked(features: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(features, str):
        features = [features]
    if not isinstance(features, Iterable):
        raise TypeError(f"features must be a list of names, a dict or None, not {features!r}")
    for name in features:
        if not isinstance(name, str):
            raise TypeError(f"a feature's name must be a string, not {name!r}")
        spec = features[name] if isinstance(features, Mapping) else None
        if isinstance(spec, Mapping):
            yield from _asked(spec, f"{prefix}{name}/")
        else:
            yield prefix + name, spec


def _below(name: str, leaves: list[Leaf]) -> list[Leaf]:
    """The leaf of this name, or all those in the dict of this name."""
    heads = {
        leaf: ["/".join(leaf.path[: count + 1]) for count in range(len(leaf.path))]
        for leaf in leaves
    }
    if found := [leaf for leaf in leaves if name in heads[leaf]]:
        return found
    known = dict.fromkeys(head for each in heads.values() for head in each)
    guess = "".join(f" (did you mean {other!r}?)" for other in nearest(name, known)[:1])
    listed = ", ".join(repr(leaf.name) for leaf in leaves[:_MOST_LISTED])
    if len(leaves) > _MOST_LISTED:
        listed += ", ..."
    raise ValueError(f"there is no feature {name!r}{guess}; the features are {listed}")


def _path_for(name: str, leaves: list[Leaf]) -> tuple[str, ...]:
    """A name of the user's own goes into the deepest dict that it starts with."""
    if own := [leaf.path for leaf in leaves if leaf.name == name]:
        return own[0]
    dicts = {leaf.path[:count] for leaf in leaves for count in range(1, len(leaf.path))}
    around = max((d for d in dicts if name.startswith("/".join(d) + "/")), key=len, default=())
    return (*around, name.removeprefix("".join(f"{part}/" for part in around)))


def _replaced(name: str, spec: Any, leaves: list[Leaf]) -> Output:
    if not isinstance(spec, Item | VarLenFeature | OriginFeature):
        raise TypeError(
            f"feature {name!r} must be None, or a spec like FixedLenFeature((), bytes), "
            f"not {spec!r}"
        )
    path = _path_for(name, leaves)
    field = to_field(name, spec)
    if isinstance(spec, OriginFeature):
        return Output(path, field)
    if field.key_axis:
        raise TypeError(f"feature {name!r}: TfdsPipe takes no list of keys, but ExamplePipe does")
    if any(leaf.obstacle and field.key.startswith(f"{leaf.name}/") for leaf in leaves):
        return Output(path, field)  # a class of the data set's own may store several keys
    leaf, *others = _below(field.key, leaves)
    if others or leaf.name != field.key:
        raise ValueError(
            f"{field.key!r} holds other features, so give a spec to one of them, "
            f"such as {leaf.name!r}"
        )
    if field.image and leaf.encoding == "image" and leaf.dtype == torch.float32:
        raise ValueError(
            f"{leaf.name!r} is an image of floats, whose bytes are stored as colours, and "
            "ImageFeature would give those: ask for it with None, and resize it in a transform"
        )
    if isinstance(spec, VarLenFeature):
        return Output(path, replace(field, key=_key(leaf)))
    return _in_sequences(path, leaf, spec)


def choose_outputs(leaves: list[Leaf], features: Any) -> list[Output]:
    """`features` is as TfdsPipe takes it."""
    chosen: dict[str, Leaf | Output] = {leaf.name: leaf for leaf in leaves if features is None}
    for name, spec in () if features is None else _asked(features):
        if spec is not None:
            chosen[name] = _replaced(name, spec, leaves)
        for leaf in _below(name, leaves) if spec is None else ():
            chosen.setdefault(leaf.name, leaf)
    if not chosen:
        raise ValueError("features is empty; None reads every feature")
    dicts = {each.path[:count] for each in chosen.values() for count in range(len(each.path))}
    outputs = []
    for name, each in chosen.items():
        if each.path in dicts:
            raise ValueError(f"{name!r} already names a dict of features: choose another name")
        if isinstance(each, Leaf) and (obstacle := obstacle_of(each)):
            raise ValueError(
                f"feature {name!r}, of class {each.kind!r}, can't be decoded: {obstacle}. Leave it "
                f"out with features={_without_obstacles(leaves, chosen)}, or give it a spec, such "
                f"as features={{{name!r}: FixedLenFeature((), bytes)}}"
            )
        outputs.append(replace(_decoded(each), leaf=each) if isinstance(each, Leaf) else each)
    return outputs
