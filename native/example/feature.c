#include "example/feature.h"

#include "example/wire.h"

/* Makes room for more values, first copying in any that were left in the record. */
static void *extend(up_values *values, size_t count) {
    size_t width = up_kind_bytes(values->kind);
    bool borrowed = values->count && !values->scratch.size;
    if (borrowed &&
        !up_array_append(&values->scratch, values->pool, values->data, values->count * width))
        return NULL;
    values->scratch.size = values->count * width;
    void *room = up_array_extend(&values->scratch, values->pool, count * width);
    values->data = values->scratch.data;
    return room;
}

static up_fault_code add_span(up_values *values, up_span span) {
    up_span *room = extend(values, 1);
    if (!room)
        return UP_FAULT_MEMORY;
    *room = span;
    values->count++;
    return UP_FAULT_NONE;
}

static up_fault_code add_floats(up_values *values, up_span run) {
    if (run.size % 4)
        return UP_FAULT_NOT_EXAMPLE;
    if (values->count == 0) {
        values->data = run.data;
        values->scratch.size = 0;
    } else {
        void *room = extend(values, run.size / 4);
        if (!room)
            return UP_FAULT_MEMORY;
        memcpy(room, run.data, run.size);
    }
    values->count += run.size / 4;
    return UP_FAULT_NONE;
}

static up_fault_code add_varints(up_values *values, up_span run) {
    int64_t *room = extend(values, run.size + UP_VARINT_SLACK);
    if (!room)
        return UP_FAULT_MEMORY;
    size_t count = up_varints_decode(run.data, run.size, room);
    if (count == SIZE_MAX)
        return UP_FAULT_NOT_EXAMPLE;
    values->count += count;
    return UP_FAULT_NONE;
}

static up_fault_code merge_list(up_values *values, up_span list) {
    up_wire wire = up_wire_over(list);
    up_field field;
    while (!wire.fault && up_wire_next(&wire, &field)) {
        bool run = field.tag == UP_TAG(1, UP_WIRE_BYTES);
        if (values->kind == UP_KIND_BYTES && run)
            wire.fault = add_span(values, field.bytes);
        else if (values->kind == UP_KIND_FLOAT && (run || field.tag == UP_TAG(1, UP_WIRE_FIXED32)))
            wire.fault = add_floats(values, field.bytes);
        else if (values->kind == UP_KIND_INT64 && (run || field.tag == UP_TAG(1, UP_WIRE_VARINT)))
            wire.fault = add_varints(values, field.bytes);
    }
    return wire.fault;
}

up_fault_code up_values_merge(up_values *values, up_span feature) {
    up_wire wire = up_wire_over(feature);
    up_field field;
    while (!wire.fault && up_wire_next(&wire, &field)) {
        uint32_t kind = field.tag >> 3;
        if ((field.tag & 7) != UP_WIRE_BYTES || kind > UP_KIND_INT64)
            continue;
        if (kind != values->kind)
            up_values_clear(values);
        values->kind = kind;
        wire.fault = merge_list(values, field.bytes);
    }
    return wire.fault;
}
