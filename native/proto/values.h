/* What the bytes of one field mean, given its declared type. */
#ifndef UP_PROTO_VALUES_H
#define UP_PROTO_VALUES_H

#include "base/bytes.h"
#include "example/wire.h"

static inline unsigned up_proto_wire_type(up_proto_type type) {
    static const uint8_t wire_types[UP_PROTO_SINT64 + 1] = {
        [UP_PROTO_DOUBLE] = UP_WIRE_FIXED64,   [UP_PROTO_FIXED64] = UP_WIRE_FIXED64,
        [UP_PROTO_SFIXED64] = UP_WIRE_FIXED64, [UP_PROTO_FLOAT] = UP_WIRE_FIXED32,
        [UP_PROTO_FIXED32] = UP_WIRE_FIXED32,  [UP_PROTO_SFIXED32] = UP_WIRE_FIXED32,
        [UP_PROTO_STRING] = UP_WIRE_BYTES,     [UP_PROTO_BYTES] = UP_WIRE_BYTES,
        [UP_PROTO_MESSAGE] = UP_WIRE_BYTES,    [UP_PROTO_GROUP] = UP_WIRE_GROUP,
    };
    return wire_types[type]; /* the rest are varints */
}

static inline uint32_t up_proto_tag(const up_proto_field *field) {
    return UP_TAG(field->number, up_proto_wire_type(field->type));
}

/* Repeated numbers may come in runs, whether or not they are declared as packed. */
static inline bool up_proto_is_run(const up_proto_field *field, uint32_t tag) {
    return (tag & 7) == UP_WIRE_BYTES && field->repeated && !field->message &&
           up_proto_wire_type(field->type) != UP_WIRE_BYTES;
}

/* 0 for a varint. */
static inline size_t up_proto_fixed_bytes(up_proto_type type) {
    unsigned wire_type = up_proto_wire_type(type);
    return wire_type == UP_WIRE_FIXED64 ? 8 : wire_type == UP_WIRE_FIXED32 ? 4 : 0;
}

static inline bool up_proto_is_unsigned(up_proto_type type) {
    return type == UP_PROTO_UINT32 || type == UP_PROTO_UINT64 || type == UP_PROTO_FIXED32 ||
           type == UP_PROTO_FIXED64;
}

/* From a number as it is on the wire, an integer in 64 bits. A float's bits stay as they are. */
static inline uint64_t up_proto_number(up_proto_type type, uint64_t bits) {
    switch (type) {
    case UP_PROTO_BOOL:
        return bits != 0;
    case UP_PROTO_INT32:
    case UP_PROTO_SFIXED32:
    case UP_PROTO_ENUM:
        return (uint64_t)(int32_t)bits;
    case UP_PROTO_UINT32:
        return (uint32_t)bits;
    case UP_PROTO_SINT32:
        return (uint32_t)bits >> 1 ^ -(bits & 1);
    case UP_PROTO_SINT64:
        return bits >> 1 ^ -(bits & 1);
    default:
        return bits;
    }
}

/* The same, from a field that the wire layer has read. */
static inline uint64_t up_proto_number_in(up_proto_type type, const up_field *field) {
    uint64_t bits = 0;
    if ((field->tag & 7) == UP_WIRE_VARINT)
        up_wire_varint(field->bytes.data, field->bytes.data + field->bytes.size, &bits);
    else
        memcpy(&bits, field->bytes.data, field->bytes.size);
    return up_proto_number(type, bits);
}

/* A number that a closed enum doesn't list counts as an unknown field. */
static inline bool up_proto_admits(const up_proto_field *field, uint64_t number) {
    if (!field->members)
        return true;
    const int32_t *member = field->members;
    for (uint32_t left = field->member_count; left > 1; left -= left / 2)
        member += member[left / 2] <= (int32_t)number ? left / 2 : 0;
    return *member == (int32_t)number;
}

#endif
