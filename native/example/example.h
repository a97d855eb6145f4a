/* The messages around the features: Example, SequenceExample, and their maps. */
#ifndef UP_EXAMPLE_H
#define UP_EXAMPLE_H

#include "example/feature.h"
#include "example/wire.h"

/* One key of a map. Its value may come in several fields, which merge. */
typedef struct {
    up_span body; /* the value itself if `plain`, else the entry's fields */
    bool plain;
} up_entry;

typedef struct {
    up_wire record;
    up_wire map;
    bool want_lists;
    bool in_lists; /* the last entry came from the feature lists */
    bool met_map;
    bool met_other;
    bool met_key;
    up_span whole;
} up_entries;

static inline up_entries up_entries_over(up_span record, bool want_lists) {
    return (up_entries){.record = up_wire_over(record), .want_lists = want_lists, .whole = record};
}

bool up_entries_next_map(up_entries *entries);
up_fault_code up_entry_find_key(up_span fields, up_span *key);

/* False at the end, or with `record.fault` set. */
static inline bool up_entries_next(up_entries *entries, up_span *key, up_entry *entry) {
    up_field field;
    for (;;) {
        if (!up_wire_next(&entries->map, &field)) {
            if (!up_entries_next_map(entries))
                return false;
        } else if (field.tag == UP_TAG(1, UP_WIRE_BYTES)) {
            break;
        }
    }
    up_wire wire = up_wire_over(field.bytes);
    up_field name, value;
    if (up_wire_next(&wire, &name) && name.tag == UP_TAG(1, UP_WIRE_BYTES) &&
        up_wire_next(&wire, &value) && value.tag == UP_TAG(2, UP_WIRE_BYTES) &&
        wire.at == wire.end) {
        *key = name.bytes;
        *entry = (up_entry){value.bytes, true};
        return entries->met_key = true;
    }
    *entry = (up_entry){field.bytes, false};
    return !(entries->record.fault = up_entry_find_key(field.bytes, key));
}

/* Decodes an entry of the features, or of a SequenceExample's context. */
up_fault_code up_entry_decode(const up_entry *entry, up_values *values);

/* The steps of an entry of the feature lists. */
typedef struct {
    up_wire entry;
    up_wire list;
    up_fault_code fault;
} up_steps;

up_steps up_steps_over(const up_entry *entry);

/* Decodes the next step. False at the end, or with `fault` set. */
bool up_steps_next(up_steps *steps, up_values *values);

#endif
