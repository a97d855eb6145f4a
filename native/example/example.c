#include "example/example.h"

#include "example/convert.h"

/* Other messages number their fields from 1 too, so a misfit among the first few gives them away.
 */
enum { LAST_TELLING_FIELD = 3 };

typedef struct {
    bool has_key;
    bool has_misfit;
} evidence;

/* A message that lies where an Example has a key is no text: its tags are control characters. */
static bool is_name(up_span key) {
    for (uint64_t i = 0; i < key.size; i++)
        if (key.data[i] < ' ')
            return false;
    return up_text_prefix(key) == key.size;
}

/* Looks at a map (depth 1) or one of its entries (depth 2). */
static void weigh(up_span message, unsigned depth, evidence *found) {
    up_wire wire = up_wire_over(message);
    up_field field;
    while (up_wire_next(&wire, &field)) {
        if (field.tag == UP_TAG(1, UP_WIRE_BYTES) && depth == 1)
            weigh(field.bytes, 2, found);
        else if (field.tag == UP_TAG(1, UP_WIRE_BYTES) && is_name(field.bytes))
            found->has_key = true;
        else if (depth == 1 || field.tag != UP_TAG(2, UP_WIRE_BYTES))
            found->has_misfit |= field.tag >> 3 <= LAST_TELLING_FIELD;
    }
    found->has_misfit |= wire.fault != UP_FAULT_NONE;
}

/* Whether a record has no key at all, and holds something where an Example has its maps. */
static bool is_other_message(up_span record) {
    evidence found = {0};
    up_wire wire = up_wire_over(record);
    up_field field;
    while (!found.has_key && up_wire_next(&wire, &field)) {
        if (field.tag >> 3 <= 2 && (field.tag & 7) == UP_WIRE_BYTES)
            weigh(field.bytes, 1, &found);
        else
            found.has_misfit |= field.tag >> 3 <= 2;
    }
    return found.has_misfit && !found.has_key;
}

bool up_entries_next_map(up_entries *entries) {
    if ((entries->record.fault = entries->map.fault))
        return false;
    up_field field;
    while (up_wire_next(&entries->record, &field)) {
        bool lists = field.tag == UP_TAG(2, UP_WIRE_BYTES);
        bool known = lists || field.tag == UP_TAG(1, UP_WIRE_BYTES);
        entries->met_map |= known;
        entries->met_other |= !known;
        if (known && (!lists || entries->want_lists)) {
            entries->map = up_wire_over(field.bytes);
            entries->in_lists = lists;
            return true;
        }
    }
    /* Protobuf would call this an empty Example, and defaults would then stand in for the data. */
    if (!entries->record.fault && !entries->met_key &&
        (entries->met_map ? is_other_message(entries->whole) : entries->met_other))
        entries->record.fault = UP_FAULT_NOT_EXAMPLE;
    return false;
}

up_fault_code up_entry_find_key(up_span fields, up_span *key) {
    up_wire wire = up_wire_over(fields);
    up_field field;
    *key = (up_span){fields.data, 0};
    while (up_wire_next(&wire, &field))
        if (field.tag == UP_TAG(1, UP_WIRE_BYTES))
            *key = field.bytes;
    return wire.fault;
}

up_fault_code up_entry_decode(const up_entry *entry, up_values *values) {
    up_values_clear(values);
    if (entry->plain)
        return up_values_merge(values, entry->body);
    up_wire wire = up_wire_over(entry->body);
    up_field field;
    while (!wire.fault && up_wire_next(&wire, &field))
        if (field.tag == UP_TAG(2, UP_WIRE_BYTES))
            wire.fault = up_values_merge(values, field.bytes);
    return wire.fault;
}

up_steps up_steps_over(const up_entry *entry) {
    up_wire body = up_wire_over(entry->body);
    return entry->plain ? (up_steps){.list = body} : (up_steps){.entry = body};
}

bool up_steps_next(up_steps *steps, up_values *values) {
    up_field field;
    for (;;) {
        if (up_wire_next(&steps->list, &field)) {
            if (field.tag != UP_TAG(1, UP_WIRE_BYTES))
                continue;
            up_values_clear(values);
            return !(steps->fault = up_values_merge(values, field.bytes));
        }
        if ((steps->fault = steps->list.fault) || !up_wire_next(&steps->entry, &field))
            return false;
        if (field.tag == UP_TAG(2, UP_WIRE_BYTES))
            steps->list = up_wire_over(field.bytes);
    }
}
