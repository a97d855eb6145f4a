#include "tar/sample.h"

#include <stdlib.h>

#include "example/convert.h"
#include "tar/decimal.h"
#include "tar/member.h"

static const up_span KEY_NAME = {(const uint8_t *)"__key__", 7};

typedef struct {
    up_span suffix;
    up_span data;
    uint64_t start; /* of its headers, in the record */
} entry;

static entry *entries_in(const up_array *array) { return (entry *)(void *)array->data; }

static size_t count_in(const up_array *array) { return array->size / sizeof(entry); }

static int compare_suffixes(up_span a, up_span b) {
    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    for (size_t i = 0; i < a.size; i++)
        if (up_ascii_lower(a.data[i]) != up_ascii_lower(b.data[i]))
            return up_ascii_lower(a.data[i]) - up_ascii_lower(b.data[i]);
    return 0;
}

static int compare_entries(const void *a, const void *b) {
    return compare_suffixes(((const entry *)a)->suffix, ((const entry *)b)->suffix);
}

static up_fault_code check_repeats(up_tar_sample *sample, int64_t *found) {
    sample->sorted.size = 0;
    entry key = {.suffix = KEY_NAME};
    if (!up_array_append(&sample->sorted, sample->pool, &key, sizeof key) ||
        !up_array_append(&sample->sorted, sample->pool, sample->members.data, sample->members.size))
        return UP_FAULT_MEMORY;
    entry *sorted = entries_in(&sample->sorted);
    qsort(sorted, count_in(&sample->sorted), sizeof *sorted, compare_entries);
    for (size_t i = 1; i < count_in(&sample->sorted); i++) {
        if (!compare_entries(&sorted[i - 1], &sorted[i])) {
            *found = (int64_t)up_max(sorted[i - 1].start, sorted[i].start);
            return UP_FAULT_REPEATED_MEMBER;
        }
    }
    return UP_FAULT_NONE;
}

static bool take_key(up_tar_sample *sample, const up_tar_member *member) {
    sample->key = member->key;
    if (!member->is_joined)
        return true;
    if (!(sample->key_buffer = up_buffer_new(sample->pool, member->key.size)))
        return false;
    sample->key.data = memcpy(sample->key_buffer->data, member->key.data, member->key.size);
    return true;
}

up_fault_code up_tar_sample_open(up_tar_sample *sample, up_span record, int64_t *found) {
    up_buffer_release(sample->key_buffer);
    sample->key_buffer = NULL;
    sample->members.size = 0;
    up_tar_member member;
    for (uint64_t at = 0; record.size - at >= UP_TAR_BLOCK_BYTES;
         at += up_tar_member_bytes(&member)) {
        up_span rest = {record.data + at, record.size - at};
        if (up_tar_block_is_zero(rest.data))
            break;
        if (up_tar_member_read(rest, &member) > rest.size || member.fault ||
            up_tar_member_bytes(&member) > rest.size)
            return UP_FAULT_LENGTH_CRC;
        if (!member.key.size)
            continue;
        entry added = {member.suffix, {rest.data + member.header_bytes, member.size}, at};
        if ((!sample->members.size && !take_key(sample, &member)) ||
            !up_array_append(&sample->members, sample->pool, &added, sizeof added))
            return UP_FAULT_MEMORY;
    }
    return sample->members.size ? check_repeats(sample, found) : UP_FAULT_LENGTH_CRC;
}

void up_tar_sample_free(up_tar_sample *sample) {
    up_buffer_release(sample->key_buffer);
    up_array_free(&sample->members);
    up_array_free(&sample->sorted);
}

static const up_span *data_of(const up_tar_sample *sample, up_span suffix) {
    if (!compare_suffixes(suffix, KEY_NAME))
        return &sample->key;
    const entry *members = entries_in(&sample->members);
    for (size_t i = 0; i < count_in(&sample->members); i++)
        if (!compare_suffixes(suffix, members[i].suffix))
            return &members[i].data;
    return NULL;
}

static const up_span *first_of(const up_tar_sample *sample, up_span suffixes) {
    for (const uint8_t *at = suffixes.data, *end = at + suffixes.size;;) {
        const uint8_t *stop = memchr(at, ';', (size_t)(end - at));
        const up_span *data = data_of(sample, (up_span){at, (uint64_t)((stop ? stop : end) - at)});
        if (data || !stop)
            return data;
        at = stop + 1;
    }
}

up_fault_code up_tar_sample_find(void *sample, const up_column *column, up_span key,
                                 up_values *values, int64_t *found) {
    const up_span *data = first_of(sample, key);
    if (!data)
        return UP_FAULT_NONE;
    if (!up_column_accepts(column, UP_KIND_BYTES))
        return up_decimal_read(*data, column->type, values, found);
    values->kind = UP_KIND_BYTES;
    values->count = 1;
    values->data = (const uint8_t *)data;
    return UP_FAULT_NONE;
}

bool up_tar_sample_list(const up_tar_sample *sample, up_output *table) {
    int64_t count = (int64_t)count_in(&sample->members);
    up_span *spans =
        up_array_extend(&table->values, sample->pool, (1 + 2 * (size_t)count) * sizeof *spans);
    if (!spans)
        return false;
    *spans++ = sample->key;
    for (int64_t i = 0; i < count; i++) {
        *spans++ = entries_in(&sample->members)[i].suffix;
        *spans++ = entries_in(&sample->members)[i].data;
    }
    return up_array_append(&table->lists, sample->pool, &count, sizeof count);
}
