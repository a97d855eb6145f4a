#include "example/finder.h"

#include <stddef.h>

bool up_finder_init(up_finder *finder, uint32_t most_keys) {
    finder->sightings = calloc(2 * (size_t)most_keys + 1, sizeof *finder->sightings);
    return finder->sightings && up_keys_init(&finder->keys, most_keys);
}

void up_finder_free(up_finder *finder) {
    free(finder->keys.buckets);
    free(finder->sightings);
}

const up_sighting *up_finder_want(up_finder *finder, up_span key) {
    return &finder->sightings[2 * up_keys_add(&finder->keys, key)];
}

static void expect_again(up_expectation *next, up_span key, up_sighting *target) {
    uint8_t bytes[sizeof next->bytes] = {UP_TAG(1, UP_WIRE_BYTES), (uint8_t)key.size};
    uint8_t mask[sizeof bytes] = {0};
    *next =
        (up_expectation){.size = key.size + 3 <= sizeof bytes ? key.size + 3 : 0, .target = target};
    if (next->size) {
        memcpy(bytes + 2, key.data, key.size);
        bytes[key.size + 2] = UP_TAG(2, UP_WIRE_BYTES);
        memcpy(next->bytes, bytes, sizeof bytes);
        memcpy(next->mask, memset(mask, 0xff, next->size), sizeof mask);
    }
}

/* Passes the short entries that have the keys which the last record had in these places. */
static inline up_expectation *take_expected(up_expectation *next, up_wire *map, uint64_t serial) {
    const uint8_t *at = map->at;
    for (; next->size && map->end - at > 2 + (ptrdiff_t)sizeof next->bytes; next++) {
        size_t size = at[1], value_size = at[2 + next->size];
        uint64_t differs = ((up_load64(at + 2) & next->mask[0]) ^ next->bytes[0]) |
                           ((up_load64(at + 10) & next->mask[1]) ^ next->bytes[1]) |
                           (at[0] ^ UP_TAG(1, UP_WIRE_BYTES)) | (size & 0x80) |
                           (size ^ (next->size + 1 + value_size));
        if (differs || size + 2 > (size_t)(map->end - at))
            break;
        *next->target = (up_sighting){{{at + 3 + next->size, value_size}, true}, serial};
        at += 2 + size;
    }
    map->at = at;
    return next;
}

up_fault_code up_finder_search(up_finder *finder, up_span record) {
    up_entries entries = up_entries_over(record, finder->want_lists);
    up_span key;
    up_entry entry;
    uint64_t serial = ++finder->serial;
    up_expectation *next = finder->expected;
    while (up_entries_next(&entries, &key, &entry)) {
        const up_key_bucket *bucket = up_keys_find(&finder->keys, key);
        up_sighting *target = bucket->key
                                  ? &finder->sightings[2 * bucket->number + entries.in_lists]
                                  : &finder->unwanted;
        *target = (up_sighting){entry, serial};
        if (entries.in_lists || next == finder->expected + UP_EXPECTED_ENTRIES)
            continue;
        if (next->target != target || (!bucket->key && entry.body.size < 0x80))
            expect_again(next, key, target);
        next = take_expected(next + 1, &entries.map, serial);
    }
    return entries.record.fault;
}
