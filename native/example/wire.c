#include "example/wire.h"

static const uint8_t *read_tag(const uint8_t *at, const uint8_t *end, uint32_t *tag) {
    uint64_t value;
    at = up_wire_varint(at, end, &value);
    *tag = (uint32_t)value;
    return value >= 8 && value <= UINT32_MAX ? at : NULL;
}

static const uint8_t *read_value(const uint8_t *at, const uint8_t *end, up_field *field) {
    uint64_t size;
    switch (field->tag & 7) {
    case UP_WIRE_VARINT: {
        const uint8_t *after = up_wire_varint(at, end, &size);
        if (!after)
            return NULL;
        size = (uint64_t)(after - at);
        break;
    }
    case UP_WIRE_BYTES:
        if (!(at = up_wire_varint(at, end, &size)))
            return NULL;
        break;
    case UP_WIRE_FIXED64:
        size = 8;
        break;
    case UP_WIRE_FIXED32:
        size = 4;
        break;
    default:
        return NULL;
    }
    field->bytes = (up_span){at, size};
    return size <= (uint64_t)(end - at) ? at + size : NULL;
}

static const uint8_t *skip_group(const uint8_t *at, const uint8_t *end, uint32_t tag,
                                 up_fault_code *fault) {
    uint32_t open[UP_WIRE_MAX_DEPTH] = {tag >> 3};
    for (size_t depth = 1; at && depth > 0;) {
        up_field field;
        if (!(at = read_tag(at, end, &field.tag)))
            break;
        if ((field.tag & 7) == UP_WIRE_GROUP_END) {
            if (open[--depth] != field.tag >> 3)
                return NULL;
        } else if ((field.tag & 7) != UP_WIRE_GROUP) {
            at = read_value(at, end, &field);
        } else if (depth < UP_WIRE_MAX_DEPTH) {
            open[depth++] = field.tag >> 3;
        } else {
            *fault = UP_FAULT_DEPTH;
            return NULL;
        }
    }
    return at;
}

const uint8_t *up_wire_any_field(const uint8_t *at, const uint8_t *end, up_field *field,
                                 up_fault_code *fault) {
    *fault = UP_FAULT_NOT_EXAMPLE;
    *field = (up_field){0};
    if (!(at = read_tag(at, end, &field->tag)))
        return NULL;
    return (field->tag & 7) == UP_WIRE_GROUP ? skip_group(at, end, field->tag, fault)
                                             : read_value(at, end, field);
}
