"""Protobuf message types as plain data, which can be pickled and needs no protobuf library."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from uringpipe.features import DType, ImageFeature

# In the order of protobuf's own numbers for them, from 1. A message reads as whether it is present.
KINDS: dict[str, DType] = {
    "double": torch.float64,
    "float": torch.float32,
    "int64": torch.int64,
    "uint64": torch.uint64,
    "int32": torch.int32,
    "fixed64": torch.uint64,
    "fixed32": torch.uint32,
    "bool": torch.bool,
    "string": str,
    "group": torch.bool,
    "message": torch.bool,
    "bytes": bytes,
    "uint32": torch.uint32,
    "enum": torch.int32,
    "sfixed32": torch.int32,
    "sfixed64": torch.int64,
    "sint32": torch.int32,
    "sint64": torch.int64,
}


@dataclass(frozen=True)
class ProtoField:
    name: str
    number: int
    kind: str
    repeated: bool = False
    default: float | bytes = 0
    message: str | None = None  # the full name of its type
    oneof: str | None = None
    members: tuple[int, ...] | None = None  # the numbers of a closed enum, rising


@dataclass(frozen=True)
class MessageType:
    name: str
    fields: tuple[ProtoField, ...]  # by rising number
    is_map_entry: bool
    is_extendable: bool


# By full name: the records' type first, and then every type that it can hold.
MessageTypes = Mapping[str, MessageType]

# The fields that lead from a record to a value.
Route = tuple[ProtoField, ...]


def type_at(types: MessageTypes, route: Route) -> MessageType:
    """The type of the message at the end of a route, which is the record's if that is empty."""
    return types[route[-1].message or ""] if route else next(iter(types.values()))


@dataclass(frozen=True)
class ProtoColumn:
    """With `braced` it has a last axis, with a place for each route. Otherwise it has one route."""

    name: str
    routes: tuple[Route, ...]
    dtype: DType
    braced: bool = False
    image: ImageFeature | None = None

    @property
    def axes(self) -> list[Route]:
        """The route to each repeated field on the way to it, outermost first."""
        route = self.routes[0]
        return [route[: depth + 1] for depth, field in enumerate(route) if field.repeated]
