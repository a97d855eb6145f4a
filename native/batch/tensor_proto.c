#include "batch/tensor_proto.h"

#include "example/wire.h"

enum { DTYPE_FIELD = 1, SHAPE_FIELD = 2, CONTENT_FIELD = 4 };
enum { AXIS_FIELD = 2, UNKNOWN_RANK_FIELD = 3, SIZE_FIELD = 1 };
enum { STRING = 7, BOOL = 10 };

/* By TensorFlow's number: an element's size, and the field and wire type that list elements. */
typedef struct {
    uint8_t bytes, field, wire;
} element;

static const element elements[] = {
    [1] = {4, 5, UP_WIRE_FIXED32},                                    /* float32 */
    [2] = {8, 6, UP_WIRE_FIXED64},                                    /* float64 */
    [3] = {4, 7, UP_WIRE_VARINT},                                     /* int32 */
    [4] = {1, 7, UP_WIRE_VARINT},                                     /* uint8 */
    [5] = {2, 7, UP_WIRE_VARINT},                                     /* int16 */
    [6] = {1, 7, UP_WIRE_VARINT},                                     /* int8 */
    [STRING] = {8, 8, UP_WIRE_BYTES}, [8] = {8, 9, UP_WIRE_FIXED32},  /* complex64 */
    [9] = {8, 10, UP_WIRE_VARINT},                                    /* int64 */
    [BOOL] = {1, 11, UP_WIRE_VARINT}, [14] = {2, 13, UP_WIRE_VARINT}, /* bfloat16 */
    [17] = {2, 7, UP_WIRE_VARINT},                                    /* uint16 */
    [18] = {16, 12, UP_WIRE_FIXED64},                                 /* complex128 */
    [19] = {2, 13, UP_WIRE_VARINT},                                   /* float16 */
    [22] = {4, 16, UP_WIRE_VARINT},                                   /* uint32 */
    [23] = {8, 17, UP_WIRE_VARINT},                                   /* uint64 */
};

uint32_t up_tensor_proto_element_bytes(uint32_t dtype) {
    return dtype < sizeof elements / sizeof *elements ? elements[dtype].bytes : 0;
}

static uint64_t number_in(up_field field) {
    uint64_t value;
    up_wire_varint(field.bytes.data, field.bytes.data + field.bytes.size, &value);
    return value;
}

static bool read_axis(up_span axis, up_tensor_proto_header *header) {
    up_wire wire = up_wire_over(axis);
    up_field field;
    int64_t size = 0;
    while (up_wire_next(&wire, &field))
        if (field.tag == UP_TAG(SIZE_FIELD, UP_WIRE_VARINT))
            size = (int64_t)number_in(field);
    if (wire.fault || size < 0 || header->rank == UP_MOST_AXES)
        return false;
    header->sizes[header->rank++] = size;
    return true;
}

static bool read_shape(up_span shape, up_tensor_proto_header *header) {
    up_wire wire = up_wire_over(shape);
    up_field field;
    while (up_wire_next(&wire, &field)) {
        if (field.tag == UP_TAG(UNKNOWN_RANK_FIELD, UP_WIRE_VARINT) && number_in(field))
            return false;
        if (field.tag == UP_TAG(AXIS_FIELD, UP_WIRE_BYTES) && !read_axis(field.bytes, header))
            return false;
    }
    return !wire.fault;
}

bool up_tensor_proto_read_header(const uint8_t *data, size_t size, up_tensor_proto_header *header) {
    up_wire wire = up_wire_over((up_span){data, size});
    up_field field;
    header->dtype = 0;
    header->rank = 0;
    header->content = (up_span){data, 0};
    while (up_wire_next(&wire, &field)) {
        if (field.tag == UP_TAG(DTYPE_FIELD, UP_WIRE_VARINT))
            header->dtype = (uint32_t)up_min(number_in(field), UINT32_MAX);
        else if (field.tag == UP_TAG(CONTENT_FIELD, UP_WIRE_BYTES))
            header->content = field.bytes;
        else if (field.tag == UP_TAG(SHAPE_FIELD, UP_WIRE_BYTES) &&
                 !read_shape(field.bytes, header))
            return false;
    }
    return !wire.fault && header->dtype;
}

typedef struct {
    uint8_t *at, *end;
} room;

/* False if the run is malformed, or holds more than there is room for. */
static bool copy_run(up_span run, uint32_t dtype, room *room) {
    element type = elements[dtype];
    if (type.wire != UP_WIRE_VARINT) {
        if (run.size % (type.wire == UP_WIRE_FIXED32 ? 4 : 8) ||
            run.size > (size_t)(room->end - room->at))
            return false;
        memcpy(room->at, run.data, run.size);
        room->at += run.size;
        return true;
    }
    for (const uint8_t *at = run.data, *end = at + run.size; at < end; room->at += type.bytes) {
        uint64_t value;
        if (!(at = up_wire_varint(at, end, &value)) || room->at == room->end)
            return false;
        value = dtype == BOOL ? value != 0 : value;
        memcpy(room->at, &value, type.bytes);
    }
    return true;
}

/* The last of the listed elements repeats to fill the shape, and none at all stands for zeros. */
static up_fault_code unpack_list(up_span message, uint32_t dtype, uint8_t *out, size_t size) {
    element type = elements[dtype];
    room room = {out, out + size};
    up_wire wire = up_wire_over(message);
    up_field field;
    while (up_wire_next(&wire, &field)) {
        bool listed = field.tag >> 3 == type.field &&
                      ((field.tag & 7) == type.wire || (field.tag & 7) == UP_WIRE_BYTES);
        if (listed && !copy_run(field.bytes, dtype, &room))
            return UP_FAULT_TENSOR_BYTES;
    }
    if ((room.at - out) % type.bytes)
        return UP_FAULT_TENSOR_BYTES;
    if (room.at == out) {
        memset(out, 0, size);
        return UP_FAULT_NONE;
    }
    for (const uint8_t *last = room.at - type.bytes; room.at < room.end;) {
        size_t part = up_min((size_t)(room.at - last), (size_t)(room.end - room.at));
        memcpy(room.at, last, part);
        room.at += part;
    }
    return UP_FAULT_NONE;
}

static bool next_string(up_wire *wire, up_span *string) {
    up_field field;
    while (up_wire_next(wire, &field)) {
        if (field.tag == UP_TAG((uint32_t)elements[STRING].field, UP_WIRE_BYTES)) {
            *string = field.bytes;
            return true;
        }
    }
    return false;
}

static up_fault_code unpack_strings(up_span message, uint64_t count, uint64_t most_bytes,
                                    up_array *out, up_pool *pool) {
    up_wire wire = up_wire_over(message);
    up_span string = {message.data, 0};
    for (uint64_t i = 0; i < count; i++) {
        next_string(&wire, &string); /* past the last one, that repeats */
        if (sizeof string.size + string.size > most_bytes)
            return UP_FAULT_TENSOR_TOO_LARGE;
        most_bytes -= sizeof string.size + string.size;
        if (!up_array_append(out, pool, &string.size, sizeof string.size) ||
            !up_array_append(out, pool, string.data, string.size))
            return UP_FAULT_MEMORY;
    }
    return next_string(&wire, &string) ? UP_FAULT_TENSOR_BYTES : UP_FAULT_NONE;
}

up_fault_code up_tensor_proto_unpack(up_span message, const up_tensor_proto_header *header,
                                     uint64_t count, uint64_t most_bytes, up_array *out,
                                     up_pool *pool) {
    up_span content = header->content;
    size_t size = count * elements[header->dtype].bytes;
    if (content.size && (content.size != size || header->dtype == STRING))
        return UP_FAULT_TENSOR_BYTES;
    if (header->dtype == STRING)
        return unpack_strings(message, count, most_bytes, out, pool);
    uint8_t *target = up_array_extend(out, pool, size);
    if (!target)
        return UP_FAULT_MEMORY;
    if (!content.size)
        return unpack_list(message, header->dtype, target, size);
    if (header->dtype == BOOL)
        for (size_t i = 0; i < size; i++)
            target[i] = content.data[i] != 0;
    else
        memcpy(target, content.data, size);
    return UP_FAULT_NONE;
}
