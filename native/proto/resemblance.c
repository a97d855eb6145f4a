#include "proto/resemblance.h"

#include <stdlib.h>

#include "example/convert.h"
#include "proto/values.h"

/* From the first declared value on, no more fields than this are looked at. */
enum { MOST_LOOKS = 32 };

typedef struct {
    unsigned looks;
    bool has_value;
    bool has_stranger;
    bool has_misfit;
} evidence;

static int compare_number(const void *number, const void *field) {
    uint32_t a = *(const uint32_t *)number, b = ((const up_proto_field *)field)->number;
    return (a > b) - (a < b);
}

static const up_proto_field *find_field(const up_proto_message *type, uint32_t number) {
    if (!type->field_count)
        return NULL;
    return bsearch(&number, type->fields, type->field_count, sizeof *type->fields, compare_number);
}

static bool is_whole_run(const up_proto_field *field, up_span run) {
    size_t width = up_proto_fixed_bytes(field->type);
    return width ? run.size % width == 0 : !run.size || run.data[run.size - 1] < 0x80;
}

static void weigh(const up_proto_message *type, up_span message, unsigned depth, evidence *found) {
    up_wire wire = up_wire_over(message);
    up_field field;
    while (!found->has_misfit && found->looks < MOST_LOOKS && up_wire_next(&wire, &field)) {
        const up_proto_field *declared = find_field(type, field.tag >> 3);
        found->looks += found->has_value;
        if (!declared)
            *(type->is_extendable ? &found->has_value : &found->has_stranger) = true;
        else if (up_proto_is_run(declared, field.tag))
            *(is_whole_run(declared, field.bytes) ? &found->has_value : &found->has_misfit) = true;
        else if (field.tag != up_proto_tag(declared))
            found->has_misfit = true;
        else if (declared->type == UP_PROTO_MESSAGE && depth < UP_WIRE_MAX_DEPTH)
            weigh(declared->message, field.bytes, depth + 1, found);
        else if (declared->type == UP_PROTO_STRING &&
                 up_text_prefix(field.bytes) < field.bytes.size)
            found->has_stranger = true;
        else
            found->has_value = true;
    }
    found->has_misfit |= wire.fault != UP_FAULT_NONE;
}

bool up_proto_resembles(const up_proto_message *type, up_span record) {
    evidence found = {0};
    weigh(type, record, 0, &found);
    return !found.has_misfit && (found.has_value || !found.has_stranger);
}
