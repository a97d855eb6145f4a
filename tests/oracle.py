"""TFRecord framing and tf.Example, by protobuf and plain Python: nothing here uses uringpipe."""

import struct

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_F = descriptor_pb2.FieldDescriptorProto


def _messages():
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def field(message, name, number, kind, repeated=False, **more):
        kinds = (
            {"type": _F.TYPE_MESSAGE, "type_name": f".{kind}"}
            if isinstance(kind, str)
            else {"type": kind}
        )
        label = _F.LABEL_REPEATED if repeated else _F.LABEL_OPTIONAL
        message.field.add(name=name, number=number, label=label, **kinds, **more)

    def add_map(owner, name, value):
        message = file.message_type.add(name=owner)
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        field(entry, "key", 1, _F.TYPE_STRING)
        field(entry, "value", 2, value)
        field(message, name, 1, f"{owner}.{entry.name}", repeated=True)

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for number, name in enumerate(("Bytes", "Float", "Int64"), 1):
        values = file.message_type.add(name=f"{name}List")
        field(values, "value", 1, getattr(_F, f"TYPE_{name.upper()}"), repeated=True)
        field(feature, f"{name.lower()}_list", number, values.name, oneof_index=0)
    field(file.message_type.add(name="FeatureList"), "feature", 1, "Feature", repeated=True)
    add_map("Features", "feature", "Feature")
    add_map("FeatureLists", "feature_list", "FeatureList")
    example = file.message_type.add(name="SequenceExample")
    field(example, "context", 1, "Features")
    field(example, "feature_lists", 2, "FeatureLists")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("SequenceExample"))


SequenceExample = _messages()


def _fill(feature, values):
    if values is None:
        feature.SetInParent()
        return
    kind, values = values if isinstance(values, tuple) else (type(values[0]), values)
    target = getattr(feature, {bytes: "bytes_list", float: "float_list", int: "int64_list"}[kind])
    target.SetInParent()
    target.value.extend(values)


def example(features=(), lists=()):
    """Values are lists, (type, list) where the list may be empty, or None for no kind."""
    message = SequenceExample()
    message.context.SetInParent()
    for key, values in dict(features).items():
        _fill(message.context.feature[key], values)
    for key, steps in dict(lists).items():
        message.feature_lists.feature_list[key].SetInParent()
        for values in steps:
            _fill(message.feature_lists.feature_list[key].feature.add(), values)
    return message.SerializeToString(deterministic=True)


def _values(feature):
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def parse(payload):
    message = SequenceExample.FromString(payload)
    lists = message.feature_lists.feature_list.items()
    return {key: _values(feature) for key, feature in message.context.feature.items()} | {
        key: [_values(step) for step in steps.feature] for key, steps in lists
    }


def _crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _TABLE[(crc ^ byte) & 255]
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    packed = struct.pack("<Q", length)
    return packed + masked_crc(packed)


def frames(payloads):
    return b"".join(header(len(payload)) + payload + masked_crc(payload) for payload in payloads)


def unframe(data):
    payloads = []
    while data:
        (length,) = struct.unpack_from("<Q", data)
        payloads.append(data[12 : 12 + length])
        assert data[: length + 16] == frames(payloads[-1:])
        data = data[length + 16 :]
    return payloads
