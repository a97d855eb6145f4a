#include "example/finder.h"

#include <stdlib.h>

#define INLINE static inline __attribute__((always_inline))

bool up_finder_init(up_finder *finder, const up_schema *schema) {
    size_t count = 0;
    size_t longest = 0;
    for (uint32_t i = 0; i < schema->column_count; i++) {
        const up_column *column = &schema->columns[i];
        count += column->key_count;
        for (uint32_t key = 0; key < column->key_count; key++)
            longest = up_max(longest, column->keys[key].size);
    }
    finder->in_context = calloc(count + 1, sizeof *finder->in_context);
    finder->in_lists = calloc(count + 1, sizeof *finder->in_lists);
    return finder->in_context && finder->in_lists && up_keys_init(&finder->keys, count, longest);
}

void up_finder_free(up_finder *finder) {
    up_keys_free(&finder->keys);
    free(finder->in_context);
    free(finder->in_lists);
}

/* Whether an entry is as protobuf writes it, with one byte for each length: a tag and the entry's
 * size, a tag and the key's size, the key, a tag and the value's size, and the value. */
INLINE bool is_short_entry(const uint8_t *at, const uint8_t *end, unsigned words, up_span *value) {
    const uint32_t tags = UP_TAG(1, UP_WIRE_BYTES) | UP_TAG(1, UP_WIRE_BYTES) << 16;
    size_t left = (size_t)(end - at);
    if (left < 3 + 8 * words || (up_load32(at) & 0x00ff80ff) != tags)
        return false;
    size_t size = (size_t)at[1] + 2;
    size_t head_size = (size_t)at[3] + 6;
    if (size > left || head_size > size)
        return false;
    *value = (up_span){at + head_size, size - head_size};
    return up_load16(value->data - 2) == (UP_TAG(2, UP_WIRE_BYTES) | value->size << 8);
}

/* Returns where the next short entries end. */
INLINE const uint8_t *take_short_entries(up_finder *finder, up_sighting *sightings, up_wire map,
                                         unsigned words) {
    const up_keys keys = finder->keys;
    const uint64_t serial = finder->serial;
    uint32_t *numbers = finder->last_numbers;
    const uint8_t *at = map.at;
    up_span value;
    size_t count = 0;
    /* While the keys come as they did last time, they need no hash. */
    for (; count < UP_LISTED_ENTRIES && is_short_entry(at, map.end, words, &value); count++) {
        if (up_keys_difference(&keys, numbers[count], at + 3, words))
            break;
        at += (size_t)at[1] + 2;
        sightings[numbers[count]] = (up_sighting){{value, true}, serial};
    }
    /* The rest are listed first and filed later. That is quicker than a store between two
     * look-ups, to an address that waits for the first of them. */
    up_span values[UP_LISTED_ENTRIES];
    size_t filed = count;
    for (; count < UP_LISTED_ENTRIES && is_short_entry(at, map.end, words, &value); count++) {
        uint32_t number = up_keys_find_in_place(&keys, at + 3, words);
        at += (size_t)at[1] + 2;
        numbers[count] = number;
        values[count] = value;
    }
    for (; filed < count; filed++)
        sightings[numbers[filed]] = (up_sighting){{values[filed], true}, serial};
    return at;
}

static __attribute__((noinline)) const uint8_t *
after_short_entries(up_finder *finder, up_sighting *sightings, up_wire map) {
    if (finder->keys.print_words == 2)
        return take_short_entries(finder, sightings, map, 2);
    if (finder->keys.print_words == 4)
        return take_short_entries(finder, sightings, map, 4);
    return take_short_entries(finder, sightings, map, finder->keys.print_words);
}

static up_sighting *sightings_of(const up_finder *finder, const up_entries *entries) {
    return entries->in_lists ? finder->in_lists : finder->in_context;
}

up_fault_code up_finder_search(up_finder *finder, up_span record) {
    up_entries entries = up_entries_over(record, finder->want_lists);
    finder->serial++;
    if (!up_entries_next_map(&entries))
        return entries.record.fault;
    for (;;) {
        const uint8_t *after =
            after_short_entries(finder, sightings_of(finder, &entries), entries.map);
        entries.met_key |= after != entries.map.at;
        entries.map.at = after;
        up_span key;
        up_entry entry;
        if (!up_entries_next(&entries, &key, &entry))
            return entries.record.fault;
        sightings_of(finder, &entries)[up_keys_find(&finder->keys, key)] =
            (up_sighting){entry, finder->serial};
    }
}
