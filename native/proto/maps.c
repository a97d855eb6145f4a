#include "proto/maps.h"

#include <stdlib.h>

#include "base/buffer.h"
#include "proto/values.h"

up_fault_code up_map_read_entry(const up_proto_message *type, up_span fields, up_map_entry *entry) {
    const up_proto_field *key = &type->fields[0], *value = &type->fields[1];
    *entry = (up_map_entry){.fields = fields, .text = {fields.data, 0}};
    up_wire wire = up_wire_over(fields);
    up_field field;
    while (up_wire_next(&wire, &field)) {
        if (field.tag == up_proto_tag(key) && key->type == UP_PROTO_STRING)
            entry->text = field.bytes;
        else if (field.tag == up_proto_tag(key))
            entry->number = up_proto_number_in(key->type, &field);
        else if (field.tag == up_proto_tag(value) && value->members)
            entry->is_unknown = !up_proto_admits(value, up_proto_number_in(value->type, &field));
    }
    entry->number ^= (uint64_t)!up_proto_is_unsigned(key->type) << 63;
    return wire.fault;
}

static int compare(uint64_t a, uint64_t b) { return (a > b) - (a < b); }

static int compare_keys(const up_map_entry *a, const up_map_entry *b) {
    if (a->number != b->number)
        return compare(a->number, b->number);
    int order = memcmp(a->text.data, b->text.data, up_min(a->text.size, b->text.size));
    return order ? order : compare(a->text.size, b->text.size);
}

static int compare_entries(const void *first, const void *second) {
    const up_map_entry *a = first, *b = second;
    int order = compare_keys(a, b);
    return order ? order : compare((uintptr_t)a->fields.data, (uintptr_t)b->fields.data);
}

size_t up_map_settle(up_map_entry *entries, size_t count) {
    qsort(entries, count, sizeof *entries, compare_entries);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (i + 1 == count || compare_keys(&entries[i], &entries[i + 1]))
            entries[kept++] = entries[i];
    return kept;
}
