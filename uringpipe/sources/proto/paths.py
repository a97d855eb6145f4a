"""Follows dotted paths through a message type, to the fields that they name."""

import re
from typing import Any

import torch

from uringpipe.engine.faults import nearest
from uringpipe.engine.proto_types import (
    KINDS,
    MessageType,
    MessageTypes,
    ProtoColumn,
    Route,
    type_at,
)
from uringpipe.features import ImageFeature

MOST_DEPTH = 100  # as in protobuf itself

_NAMES = r"\w+(?:\.\w+)*"
_PATH = re.compile(rf"({_NAMES})|(?:({_NAMES})\.)?\{{ *({_NAMES}(?: *, *{_NAMES})*) *\}}")


def _unknown(name: str, message: MessageType) -> str:
    names = [field.name for field in message.fields]
    cause = f"{message.name} has no field {name!r}"
    if not names:
        return f"{cause}, nor any other"
    if guesses := " or ".join(map(repr, nearest(name, names))):
        cause += f" (did you mean {guesses}?)"
    more = ", ..." if len(names) > 60 else ""
    return f"{cause}; its fields are {', '.join(names[:60])}{more}"


def _follow(types: MessageTypes, route: Route, names: str) -> Route:
    for name in names.split("."):
        if route and (last := route[-1]).message is None:
            raise ValueError(f"{last.name!r} is of type {last.kind}, so it has no field {name!r}")
        inside = type_at(types, route)
        field = next((field for field in inside.fields if field.name == name), None)
        if field is None:
            raise ValueError(_unknown(name, inside))
        route += (field,)
    if len(route) > MOST_DEPTH:
        raise ValueError(f"it goes more than {MOST_DEPTH} fields deep")
    return route


def _promoted(dtypes: set[Any]) -> torch.dtype:
    """The type for a pair of braces. The parser refuses an integer that a float would round."""
    if dtypes & {torch.float32, torch.float64}:
        return torch.float64 if any(dtype.itemsize == 8 for dtype in dtypes) else torch.float32
    signed = dtypes & {torch.int32, torch.int64}
    unsigned = dtypes & {torch.uint32, torch.uint64}
    if signed and torch.uint64 in unsigned:
        raise ValueError("no type holds both uint64 and signed integers: give each its own path")
    widest: torch.dtype = max(dtypes, key=lambda dtype: dtype.itemsize)
    return torch.int64 if signed and unsigned else widest


def _braced(name: str, types: MessageTypes, outer: Route, members: str) -> ProtoColumn:
    routes = tuple(_follow(types, outer, member.strip()) for member in members.split(","))
    for route in routes:
        if repeated := [field.name for field in route[len(outer) :] if field.repeated]:
            raise ValueError(f"{repeated[0]!r} is repeated, so it must come before the braces")
        if KINDS[route[-1].kind] in (str, bytes):
            last = route[-1]
            raise ValueError(f"braces hold only numbers, but {last.name!r} is of type {last.kind}")
    dtype = _promoted({KINDS[route[-1].kind] for route in routes})
    for last in (route[-1] for route in routes):
        stored = torch.tensor(last.default, dtype=dtype, device="cpu").item()
        if last.kind not in ("float", "double") and stored != last.default:
            raise ValueError(
                f"the default of {last.name!r} would be rounded: give it a path of its own"
            )
    return ProtoColumn(name, routes, dtype, braced=True)


def _resolve(name: str, path: str, types: MessageTypes, image: ImageFeature | None) -> ProtoColumn:
    if not (match := _PATH.fullmatch(path)):
        raise ValueError("a path is names joined by dots, and may end in braces: 'a.b.{x,y}'")
    plain, outer, members = match.groups()
    if members and not image:
        return _braced(name, types, _follow(types, (), outer) if outer else (), members)
    if members:
        raise ValueError("an image is one bytes field, so its path has no braces")
    route = _follow(types, (), plain)
    dtype = KINDS[route[-1].kind]
    if image and dtype not in (bytes, str):
        raise ValueError(f"an image is a bytes field, but this one is of type {route[-1].kind}")
    return ProtoColumn(name, (route,), bytes if image else dtype, image=image)


def to_column(name: str, spec: Any, types: MessageTypes) -> ProtoColumn:
    """`spec` is a path, or an ImageFeature whose key is one."""
    image = spec if isinstance(spec, ImageFeature) else None
    path = (image.key or name) if image else spec
    if not isinstance(path, str):
        raise TypeError(
            f"field {name!r} must be a path such as 'a.b', or an ImageFeature, not {spec!r}"
        )
    try:
        return _resolve(name, path, types, image)
    except ValueError as error:
        raise ValueError(f"path {path!r}: {error}") from None
