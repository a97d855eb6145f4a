"""Tells the native parser which fields of a message type to read, and wraps what it filled."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import torch

from uringpipe.columns import Ragged
from uringpipe.engine.batch import Batch, take_tensor
from uringpipe.engine.library import ffi, lib
from uringpipe.engine.proto_types import (
    KINDS,
    MessageTypes,
    ProtoColumn,
    ProtoField,
    Route,
    type_at,
)


def _routes_to_read(types: MessageTypes, columns: Sequence[ProtoColumn]) -> list[Route]:
    """The record, each field on the way to a column, and those that could displace one of them.

    They come depth first.
    """
    routes: set[Route] = {()}
    for route in (route for column in columns for route in column.routes):
        for depth, field in enumerate(route):
            beside = type_at(types, route[:depth]).fields
            rivals = [f for f in beside if field.oneof and f.oneof == field.oneof]
            routes.update((*route[:depth], each) for each in (field, *rivals))
    return sorted(routes, key=lambda route: [field.number for field in route])


def _default_numbers(column: ProtoColumn, dtype: torch.dtype) -> bytes:
    """Each is first a value of its field's own type, which may round it."""
    ends: list[Any] = [(route[-1].default, KINDS[route[-1].kind]) for route in column.routes]
    values = (torch.tensor(value, dtype=own, device="cpu").to(dtype) for value, own in ends)
    return b"".join(value.numpy().tobytes() for value in values)


class ProtoSchema:
    """uringpipe.h describes the nodes. After the columns come the offsets of each axis."""

    def __init__(self, types: MessageTypes, columns: Sequence[ProtoColumn]) -> None:
        self.types = types
        self._columns = columns
        self.routes = _routes_to_read(types, columns)  # one for each node
        axes = [route for route in self.routes if route and route[-1].repeated]
        self._offsets = {axis: len(columns) + number for number, axis in enumerate(axes)}
        self._axes = [[self._offsets[a] for a in column.axes] for column in columns]
        self._kept: list[Any] = []
        self._messages = {name: ffi.new("up_proto_message *") for name in types}
        for name, message in types.items():
            fields = self._new("up_proto_field[]", list(map(self._describe_field, message.fields)))
            flags = message.is_map_entry, message.is_extendable
            self._messages[name][0] = (fields, len(fields), *flags)
        offsets = {"type": lib.UP_TYPE_INT64, "item_values": 1, "bundle": -1}
        described = [*map(self._describe_column, columns), *repeat(offsets, len(axes))]
        self.native = ffi.new("up_schema *")
        self.native.columns = self._new("up_column[]", described)
        self.native.column_count = len(described)
        self.native.nodes = self._new("up_proto_node[]", self._describe_nodes())

    def _new(self, ctype: str, value: Any) -> Any:
        self._kept.append(ffi.new(ctype, value))
        return self._kept[-1]

    def _describe_field(self, field: ProtoField) -> dict[str, Any]:
        return {
            "number": field.number,
            "type": getattr(lib, f"UP_PROTO_{field.kind.upper()}"),
            "repeated": field.repeated,
            "message": self._messages[field.message] if field.message else ffi.NULL,
            "members": self._new("int32_t[]", field.members) if field.members else ffi.NULL,
            "member_count": len(field.members or ()),
        }

    def _describe_column(self, column: ProtoColumn) -> dict[str, Any]:
        described: dict[str, Any] = {"item_values": len(column.routes), "bundle": -1}
        if isinstance(column.dtype, torch.dtype):
            name = str(column.dtype).removeprefix("torch.").upper()
            described["type"] = getattr(lib, f"UP_TYPE_{name}")
            if any(default := _default_numbers(column, column.dtype)):
                described["fallback"] = self._new("uint8_t[]", default)
            return described
        if isinstance(text := column.routes[0][-1].default, bytes) and text:
            span = self._new("uint8_t[]", text), len(text)
            described["fallback"] = self._new("up_span *", span)
        return described | {"type": lib.UP_TYPE_SPAN, "text": column.dtype is str}

    def _describe_nodes(self) -> list[dict[str, Any]]:
        cells = defaultdict(list)
        for number, column in enumerate(self._columns):
            for place, route in enumerate(column.routes):
                cells[route].append((number, place))
        record = ProtoField("", 0, "message", message=type_at(self.types, ()).name)
        nodes: list[dict[str, Any]] = []
        around: list[dict[str, Any]] = []
        oneofs: dict[tuple[Route, str], int] = {}
        for number, route in enumerate(self.routes):
            field = route[-1] if route else record
            node = {
                "field": self._new("up_proto_field *", self._describe_field(field)),
                "oneof": oneofs.setdefault((route[:-1], field.oneof), number) if field.oneof else 0,
                "offsets": self._offsets.get(route, 0),
                "cells": self._new("up_proto_cell[]", cells[route]),
                "cell_count": len(cells[route]),
            }
            nodes.append(node)
            around[len(route) :] = [node]
            for outer in around:
                outer["end"] = number + 1
        return nodes

    def take_columns(self, batch: Batch) -> dict[str, Any]:
        """The batch's columns. Images are still encoded. Columns on one axis share its offsets."""
        outputs = batch.native.outputs
        offsets = {n: take_tensor(outputs[n].values, torch.int64) for n in self._offsets.values()}
        columns = {}
        for number, (column, axes) in enumerate(zip(self._columns, self._axes, strict=True)):
            values: Any
            if isinstance(column.dtype, torch.dtype):
                shape = (-1, len(column.routes)) if column.braced else (-1,)
                values = take_tensor(outputs[number].values, column.dtype, shape)
            else:
                values = batch.take_bytes(outputs[number])
                if column.dtype is str:
                    values = list(map(bytes.decode, values))
            for axis in reversed(axes):
                values = Ragged(values, offsets[axis])
            columns[column.name] = values
        return columns
