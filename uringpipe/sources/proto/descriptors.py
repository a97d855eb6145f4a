"""Asks a protobuf descriptor for names, numbers, types and defaults, and keeps nothing of it."""

from typing import Any

from uringpipe.engine.proto_types import KINDS, MessageType, MessageTypes, ProtoField


def _is_repeated(field: Any) -> bool:
    # protobuf 7 has only the first, and protobuf 5 only the second.
    if hasattr(field, "is_repeated"):
        return bool(field.is_repeated)
    return bool(field.label == field.LABEL_REPEATED)


def _members(enum: Any) -> tuple[int, ...] | None:
    is_closed = enum.is_closed if hasattr(enum, "is_closed") else enum.file.syntax == "proto2"
    return tuple(sorted({value.number for value in enum.values})) if is_closed else None


def _default(field: Any, in_map: bool) -> Any:
    if _is_repeated(field):
        return 0
    if field.message_type is not None:
        return in_map  # an entry always has a value, if only an empty one
    default = field.default_value
    return default.encode() if isinstance(default, str) else default


def _field(field: Any, in_map: bool) -> ProtoField:
    return ProtoField(
        field.name,
        field.number,
        kind=list(KINDS)[field.type - 1],
        repeated=_is_repeated(field),
        default=_default(field, in_map),
        message=field.message_type and field.message_type.full_name,
        oneof=field.containing_oneof and field.containing_oneof.name,
        members=field.enum_type and _members(field.enum_type),
    )


def read_types(message: Any) -> MessageTypes:
    """`message` is a generated class or its descriptor."""
    root = getattr(message, "DESCRIPTOR", message)
    if not hasattr(root, "fields_by_number"):
        names = ", ".join(getattr(root, "message_types_by_name", ()))
        advice = f"; that one holds {names}" if names else ""
        raise TypeError(
            "message must be a generated protobuf class, such as scenario_pb2.Scenario, or its "
            f"DESCRIPTOR, not {message!r}{advice}"
        )
    types: dict[str, MessageType] = {}
    waiting = [root]
    while waiting:
        each = waiting.pop()
        if each.full_name not in types:
            is_entry = each.GetOptions().map_entry
            fields = sorted((_field(f, is_entry) for f in each.fields), key=lambda f: f.number)
            extendable = bool(each.extension_ranges)
            types[each.full_name] = MessageType(each.full_name, tuple(fields), is_entry, extendable)
            waiting += [f.message_type for f in each.fields if f.message_type is not None]
    return types
