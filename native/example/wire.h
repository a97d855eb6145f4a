/* The protobuf wire format. Nothing here reads past the end that it is given. */
#ifndef UP_WIRE_H
#define UP_WIRE_H

#include "uringpipe.h"

enum {
    UP_WIRE_VARINT,
    UP_WIRE_FIXED64,
    UP_WIRE_BYTES,
    UP_WIRE_GROUP,
    UP_WIRE_GROUP_END,
    UP_WIRE_FIXED32
};

/* Unknown groups may nest this deep, as in protobuf itself. */
enum { UP_WIRE_MAX_DEPTH = 100 };

#define UP_TAG(number, type) ((number) << 3 | (type))

typedef struct {
    const uint8_t *at;
    const uint8_t *end;
    up_fault_code fault;
} up_wire;

typedef struct {
    uint32_t tag;
    up_span bytes; /* the value's encoding; without the length for UP_WIRE_BYTES */
} up_field;

static inline up_wire up_wire_over(up_span span) {
    return (up_wire){span.data, span.data + span.size, UP_FAULT_NONE};
}

/* Returns what follows the varint, or NULL if it is cut or longer than ten bytes. */
static inline const uint8_t *up_wire_varint(const uint8_t *at, const uint8_t *end,
                                            uint64_t *value) {
    *value = 0;
    for (unsigned shift = 0; at < end && shift < 70; shift += 7) {
        *value |= (uint64_t)(*at & 0x7f) << shift;
        if (*at++ < 0x80)
            return at;
    }
    return NULL;
}

#define UP_VARINT_HIGH_BITS 0x8080808080808080u

/* Returns what follows the field, or NULL with `fault` set. */
const uint8_t *up_wire_any_field(const uint8_t *at, const uint8_t *end, up_field *field,
                                 up_fault_code *fault);

/* False at the end, or with `fault` set. */
static inline bool up_wire_next(up_wire *wire, up_field *field) {
    const uint8_t *at = wire->at;
    size_t left = (size_t)(wire->end - at);
    if (left >= 2 && (at[0] & 0x87) == UP_WIRE_BYTES && at[0] >= 8 && at[1] < 0x80 &&
        at[1] <= left - 2) {
        *field = (up_field){at[0], {at + 2, at[1]}};
        wire->at = at + 2 + at[1];
        return true;
    }
    if (left == 0)
        return false;
    /* Locals keep the caller's own out of memory on the path above. */
    up_field any;
    up_fault_code fault;
    if (!(wire->at = up_wire_any_field(at, wire->end, &any, &fault))) {
        wire->at = wire->end;
        wire->fault = fault;
        return false;
    }
    *field = any;
    return true;
}

/* Decodes a packed run; `out` has room for `size` + UP_VARINT_SLACK values. Returns their number,
 * or SIZE_MAX if the run is malformed. */
enum { UP_VARINT_SLACK = 8 };
size_t up_varints_decode(const uint8_t *data, size_t size, int64_t *out);

#endif
