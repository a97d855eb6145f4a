"""Says why a record isn't a message of the type that was asked for."""

from uringpipe.engine.batch import Fault
from uringpipe.engine.library import lib
from uringpipe.engine.proto_schema import ProtoSchema
from uringpipe.engine.proto_types import type_at
from uringpipe.engine.table import parse_one


def _field_at_fault(fault: Fault, schema: ProtoSchema) -> str:
    route = schema.routes[fault.column]
    message = type_at(schema.types, route)
    names = [field.name for field in route]
    declared = [field.name for field in message.fields if field.number == fault.step]
    if declared:
        return f"field {'.'.join(names + declared)!r}"
    inside = f" in {'.'.join(names)!r}" if names else ""
    return (f"the undeclared field {fault.step}" if fault.step else "a field's tag") + inside


def proto_cause(fault: Fault, schema: ProtoSchema, limit: int) -> str:
    name = type_at(schema.types, ()).name
    is_example = fault.code != lib.UP_FAULT_LISTS_TOO_LARGE and parse_one(fault.payload or b"")
    advice = "; it is a tf.Example, which ExamplePipe reads" if is_example else ""
    if fault.code == lib.UP_FAULT_OTHER_MESSAGE:
        cause = "it has none of the chosen fields, and others that don't fit that type"
        return f"it is not a {name}: {cause}{advice}"
    subject = f"{_field_at_fault(fault, schema)}, at byte {fault.found} of the record,"
    if fault.code == lib.UP_FAULT_LISTS_TOO_LARGE:
        return f"{subject} makes its columns larger than max_record_bytes={limit}"
    if fault.code == lib.UP_FAULT_RANGE:
        return (
            f"{subject} holds an integer that would be rounded beside the floats in its braces: "
            "give it a path of its own"
        )
    if fault.code == lib.UP_FAULT_DEPTH:
        return f"{subject} nests groups more than 100 deep"
    if fault.code == lib.UP_FAULT_NOT_TEXT:
        advice = advice or "; if it is declared as bytes, it is read as it is"
        return f"{subject} is not UTF-8 text{advice}"
    return f"{subject} is malformed, so this is not a {name}{advice}"
