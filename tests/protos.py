"""Protobuf classes from source text, random schemas and messages, and the oracle for paths."""

import importlib.resources
import struct

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

SCALARS = [
    *("double", "float", "int64", "uint64", "int32", "fixed64", "fixed32", "bool", "string"),
    *("bytes", "uint32", "sfixed32", "sfixed64", "sint32", "sint64"),
]
KEYS = [kind for kind in SCALARS if kind not in ("double", "float", "bytes")]
HEADS = {
    "proto2": 'syntax = "proto2";',
    "proto3": 'syntax = "proto3";',
    "2023": 'edition = "2023";',
    "2024": 'edition = "2024";',
}
DEFAULTS = {"double": "-2.5", "float": "0.1", "bool": "true", "string": '"é"', "bytes": r'"\377"'}
VARINT, FIXED64, BYTES, GROUP, GROUP_END, FIXED32 = range(6)


def compiled(folder, source, name="Root"):
    """The class of a message in this .proto text, in a pool of its own."""
    (folder / "test.proto").write_text(source)
    known, out = importlib.resources.files("grpc_tools") / "_proto", folder / "test.desc"
    flags = [f"-I{folder}", f"-I{known}", "--include_imports", f"-o{out}"]
    assert protoc.main(["protoc", *flags, "test.proto"]) == 0, source
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, value, wire_type=None):
    """An integer as a varint, and bytes after their length unless another wire type is given."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if wire_type in (None, BYTES):
        return varint(number << 3 | BYTES) + varint(len(value)) + value
    closing = varint(number << 3 | GROUP_END) * (wire_type == GROUP)
    return varint(number << 3 | wire_type) + value + closing


def _random_field(rng, syntax, number, in_oneof):
    kind = rng.choice([*SCALARS, *["Kind", "Root", "A", "B"] * 3])
    is_message, name = kind in ("Root", "A", "B"), f"f{number}"
    form = "" if in_oneof else rng.choice(["", "", "optional", "repeated", "repeated", "map"])
    if form == "map":
        return f"map<{rng.choice(KEYS)}, {kind}> {name} = {number};"
    if form != "repeated" and not in_oneof:
        form = {"proto2": "optional", "proto3": form}.get(syntax, "")
    options = []
    if is_message and rng.random() < 0.3 and syntax != "proto3":
        if syntax == "proto2":
            inside = f"optional sint32 x = 1; repeated {kind} y = 2;"
            return f"{form} group F{number} = {number} {{ {inside} }}"
        options.append("features.message_encoding = DELIMITED")
    if not is_message and form != "repeated" and syntax != "proto3" and rng.random() < 0.5:
        default = DEFAULTS.get(kind, "7" if kind[0] in "uf" else "-7")
        options.append(f"default = {'LOW' if kind == 'Kind' else default}")
    return f"{form} {kind} {name} = {number}" + f" [{', '.join(options)}]" * bool(options) + ";"


def random_schema(rng, syntax):
    """Three types that hold one another. Root's `mark` is for telling it from other types."""
    closed = "option features.enum_type = CLOSED;" * (syntax[0] == "2" and rng.random() < 0.5)
    lines = [HEADS[syntax], f"enum Kind {{ {closed} NONE = 0; TWO = 2; HIGH = 300; LOW = -1; }}"]
    for name in ("Root", "A", "B"):
        numbers = rng.sample([*range(1, 18), 33, 65, 2047, 2048, 2**29 - 1], 11)
        lines += [
            f"message {name} {{",
            *(_random_field(rng, syntax, n, False) for n in numbers[5:]),
        ]
        for oneof, members in (("first", numbers[:3]), ("second", numbers[3:5])):
            lines += [f"oneof {oneof} {{", *(_random_field(rng, syntax, n, True) for n in members)]
            lines.append("}")
        lines.append(f"{'optional' * (syntax == 'proto2')} bool mark = 500; }}")
    return "\n".join(lines)


def _random_number(rng, declared):
    """Its encoding and its wire type. Integers may be too wide for their type."""
    name = descriptor_pb2.FieldDescriptorProto.Type.Name(declared.type)
    if name in ("TYPE_DOUBLE", "TYPE_FLOAT"):
        value = rng.choice([0.0, -0.0, float("inf"), rng.uniform(-1e6, 1e6), rng.random()])
        is_wide = name == "TYPE_DOUBLE"
        return struct.pack("<d" if is_wide else "<f", value), FIXED64 if is_wide else FIXED32
    if "FIXED" in name:
        return (rng.randbytes(8), FIXED64) if "64" in name else (rng.randbytes(4), FIXED32)
    if declared.enum_type:
        return varint(rng.choice([0, 2, 300, -1, 1, -5, 301])), VARINT
    return varint(rng.choice([0, 1, 2, -1, rng.getrandbits(rng.randrange(1, 65))])), VARINT


def _random_value(rng, declared, depth, strangers):
    number = declared.number
    if inner := declared.message_type:
        content = random_message(rng, inner, depth + 1, strangers)
        return field(number, content, GROUP if declared.type == declared.TYPE_GROUP else BYTES)
    if declared.type == declared.TYPE_STRING:
        return field(number, rng.choice(["", "a", "ab", "b", "ü€𝄞", "long" * 40]).encode())
    if declared.type == declared.TYPE_BYTES:
        return field(number, rng.randbytes(rng.choice([0, 1, 5, 200])))
    if declared.is_repeated and rng.random() < 0.5:
        count = rng.choice([0, 1, 3, 3, 3, 150])
        return field(number, b"".join(_random_number(rng, declared)[0] for _ in range(count)))
    return field(number, *_random_number(rng, declared))


def _stranger(rng, descriptor):
    """An undeclared field, or a declared number with a wire type that it can't have."""
    declared = rng.choice(list(descriptor.fields))
    if rng.random() < 0.4 and declared.type != declared.TYPE_GROUP:
        return field(declared.number, field(1, 5), GROUP)
    values = [(7,), (b"\xff\xff",), (bytes(4), FIXED32), (bytes(8), FIXED64), (field(1, 1), GROUP)]
    return field(rng.choice([18, 97, 100_000]), *rng.choice(values))


def random_message(rng, descriptor, depth=0, strangers=False):
    """As no serializer writes it: in any order, with fields that come again or displace others."""
    fields = list(descriptor.fields)
    if descriptor.GetOptions().map_entry:
        # Python's protobuf drops an entry that holds an unknown field, which others keep.
        chosen = rng.sample(fields, rng.choice([0, 1, 2, 2, 2]))
        return b"".join(_random_value(rng, each, depth - 1, strangers) for each in chosen)
    chosen = rng.choices(fields, k=rng.randrange([24, 12, 6, 3, 1][depth]))
    parts = [_random_value(rng, each, depth, strangers) for each in chosen]
    parts += [_stranger(rng, descriptor) for _ in range(rng.randrange(3) * strangers)]
    rng.shuffle(parts)
    return b"".join(parts)


def values_at(message, names):
    """What the protobuf library finds at a path, with a list for each repeated field."""
    name, *rest = names
    declared, value = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)

    def within(item, names):
        is_message = hasattr(item, "DESCRIPTOR")
        return values_at(item, names) if names else True if is_message else item

    if declared.message_type and declared.message_type.GetOptions().map_entry:
        if not rest:
            return [True] * len(value)
        return [key if rest == ["key"] else within(value[key], rest[1:]) for key in sorted(value)]
    if declared.is_repeated:
        return [within(item, rest) for item in value]
    return message.HasField(name) if declared.message_type and not rest else within(value, rest)
