/* Lists whatever features a record has, for readers that name no types. */
#include "example/parser.h"

static bool add_token(up_batch *batch, up_pool *pool, int64_t token, size_t count) {
    int64_t pair[2] = {token, (int64_t)count};
    return up_array_append(&batch->table.lists, pool, pair, sizeof pair);
}

static bool add_list(up_batch *batch, const up_values *values) {
    up_array *target = values->kind == UP_KIND_INT64   ? &batch->table_ints
                       : values->kind == UP_KIND_FLOAT ? &batch->table_floats
                                                       : &batch->table.values;
    size_t size = values->count * up_kind_bytes(values->kind);
    return add_token(batch, values->pool, values->kind, values->count) &&
           up_array_append(target, values->pool, values->data, size);
}

static up_fault_code add_steps(up_batch *batch, const up_entry *entry, up_values *values) {
    size_t count_at = batch->table.lists.size - sizeof(int64_t);
    up_steps steps = up_steps_over(entry);
    while (up_steps_next(&steps, values)) {
        if (!add_list(batch, values))
            return UP_FAULT_MEMORY;
        ++*(int64_t *)(void *)(batch->table.lists.data + count_at);
    }
    return steps.fault;
}

up_fault_code up_table_add(up_batch *batch, up_span record, up_values *values) {
    up_entries entries = up_entries_over(record, true);
    up_span key;
    up_entry entry;
    while (up_entries_next(&entries, &key, &entry)) {
        if (!add_token(batch, values->pool, entries.in_lists ? UP_TOKEN_STEPS : UP_TOKEN_KEY, 0) ||
            !up_array_append(&batch->table.values, values->pool, &key, sizeof key))
            return UP_FAULT_MEMORY;
        up_fault_code fault =
            entries.in_lists ? add_steps(batch, &entry, values) : up_entry_decode(&entry, values);
        if (fault)
            return fault;
        if (!entries.in_lists && !add_list(batch, values))
            return UP_FAULT_MEMORY;
    }
    if (entries.record.fault)
        return entries.record.fault;
    return add_token(batch, values->pool, UP_TOKEN_END, 0) ? UP_FAULT_NONE : UP_FAULT_MEMORY;
}
