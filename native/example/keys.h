/* Finds a wanted key's number in a few cycles, in whatever order a record has its keys. */
#ifndef UP_KEYS_H
#define UP_KEYS_H

#include <stdlib.h>

#include "base/bytes.h"
#include "uringpipe.h"

/* A key's size and its two ends, which are all of a key of up to sixteen bytes. */
typedef struct {
    uint64_t head, tail, size;
} up_key_print;

typedef struct {
    up_key_print print;
    const uint8_t *key; /* NULL in a free bucket */
    uint32_t number;
} up_key_bucket;

typedef struct {
    up_key_bucket *buckets;
    unsigned bits;
    uint32_t count;
} up_keys;

static inline up_key_print up_key_print_of(up_span key) {
    const uint8_t *at = key.data;
    uint64_t size = key.size;
    if (size >= 8)
        return (up_key_print){up_load64(at), up_load64(at + size - 8), size};
    if (size >= 4)
        return (up_key_print){up_load32(at), up_load32(at + size - 4), size};
    if (size == 0)
        return (up_key_print){0};
    return (up_key_print){at[0] | (uint64_t)at[size / 2] << 8, at[size - 1], size};
}

/* The key's bucket, or the free one where it belongs. */
static inline up_key_bucket *up_keys_find(const up_keys *keys, up_span key) {
    up_key_print print = up_key_print_of(key);
    uint64_t mixed = print.head * 0x9e3779b97f4a7c15u + print.size;
    uint64_t mask = ((uint64_t)1 << keys->bits) - 1;
    for (uint64_t at = (mixed ^ print.tail) * 0xbf58476d1ce4e5b9u >> (64 - keys->bits);; at++) {
        up_key_bucket *bucket = &keys->buckets[at & mask];
        if (!bucket->key || (bucket->print.head == print.head && bucket->print.tail == print.tail &&
                             bucket->print.size == key.size &&
                             (key.size <= 16 || !memcmp(bucket->key, key.data, key.size))))
            return bucket;
    }
}

static inline bool up_keys_init(up_keys *keys, uint32_t most) {
    *keys = (up_keys){.bits = 2};
    while ((uint64_t)1 << keys->bits < 4 * (uint64_t)most)
        keys->bits++;
    return (keys->buckets = calloc((size_t)1 << keys->bits, sizeof *keys->buckets)) != NULL;
}

/* Returns the key's number, which is new unless it was added before. */
static inline uint32_t up_keys_add(up_keys *keys, up_span key) {
    up_key_bucket *bucket = up_keys_find(keys, key);
    if (!bucket->key)
        *bucket = (up_key_bucket){up_key_print_of(key), key.data, keys->count++};
    return bucket->number;
}

#endif
