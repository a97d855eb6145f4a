#include "example/finder.h"

bool up_finder_init(up_finder *finder, size_t most_keys) {
    finder->in_context = calloc(most_keys + 1, sizeof *finder->in_context);
    finder->in_lists = calloc(most_keys + 1, sizeof *finder->in_lists);
    return finder->in_context && finder->in_lists && up_keys_init(&finder->keys, most_keys);
}

void up_finder_free(up_finder *finder) {
    up_keys_free(&finder->keys);
    free(finder->in_context);
    free(finder->in_lists);
}

/* Takes the next entries that are as protobuf writes them, with one byte for each length:
 * a tag and the entry's size, a tag and the key's size, the key, a tag and the value's size, and
 * the value. Returns where they end. */
static const uint8_t *take_short_entries(const up_finder *finder, up_sighting *sightings,
                                         const uint8_t *at, const uint8_t *end) {
    const uint32_t tags = UP_TAG(1, UP_WIRE_BYTES) | UP_TAG(1, UP_WIRE_BYTES) << 16;
    const up_keys keys = finder->keys;
    const uint64_t serial = finder->serial;
    while (end - at >= 12 && (up_load32(at) & 0x00ff80ff) == tags) {
        size_t size = at[1];
        size_t key_size = at[3];
        size_t value_size = size - key_size - 4;
        if (size + 2 > (size_t)(end - at) || value_size > size)
            break;
        const uint8_t *value = at + key_size + 6;
        if (up_load16(value - 2) != (UP_TAG(2, UP_WIRE_BYTES) | value_size << 8))
            break;
        uint32_t number = *up_keys_find(&keys, up_key_padded((up_span){at + 4, key_size}));
        sightings[number] = (up_sighting){{{value, value_size}, true}, serial};
        at += size + 2;
    }
    return at;
}

up_fault_code up_finder_search(up_finder *finder, up_span record) {
    up_entries entries = up_entries_over(record, finder->want_lists);
    up_span key;
    up_entry entry;
    finder->serial++;
    while (up_entries_next(&entries, &key, &entry)) {
        up_sighting *sightings = entries.in_lists ? finder->in_lists : finder->in_context;
        uint32_t number = *up_keys_find(&finder->keys, up_key_of(key));
        sightings[number] = (up_sighting){entry, finder->serial};
        entries.map.at = take_short_entries(finder, sightings, entries.map.at, entries.map.end);
    }
    return entries.record.fault;
}
