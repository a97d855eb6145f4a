/* Finds a wanted key's number in a few cycles, in whatever order a record has its keys. */
#ifndef UP_KEYS_H
#define UP_KEYS_H

#include <stdlib.h>

#include "base/bytes.h"
#include "uringpipe.h"

/* A key with its first and last eight bytes, which are all of a key of up to sixteen. */
typedef struct {
    uint64_t head;
    uint64_t tail;
    up_span text;
} up_key;

/* Keys are numbered from 1, and 0 stands for any other. */
typedef struct {
    up_key *wanted;    /* by number */
    uint32_t *numbers; /* by hash, and so sparse that a search seldom takes a second step */
    uint64_t mask;
    uint32_t count;
} up_keys;

/* For a key from whose start eight bytes can be read, however short it is. It has no branch. */
static inline up_key up_key_padded(up_span text) {
    uint64_t head_bytes = text.size < 8 ? text.size : 8;
    uint64_t mask = ~(~0ull << 4 * head_bytes << 4 * head_bytes);
    uint64_t tail = up_load64(text.data + text.size - head_bytes);
    return (up_key){up_load64(text.data) & mask, tail & mask, text};
}

static inline up_key up_key_of(up_span text) {
    if (text.size >= 8)
        return up_key_padded(text);
    uint64_t word = 0;
    for (uint64_t i = 0; i < text.size; i++)
        word |= (uint64_t)text.data[i] << 8 * i;
    return (up_key){word, word, text};
}

static inline uint64_t up_key_hash(up_key key) {
    uint64_t hash = key.head * 0x9e3779b97f4a7c15u;
    for (uint64_t at = 8; at + 8 < key.text.size; at += 8)
        hash = (hash ^ hash >> 32 ^ up_load64(key.text.data + at)) * 0x9e3779b97f4a7c15u;
    __uint128_t product = (__uint128_t)(hash ^ key.tail) * 0xbf58476d1ce4e5b9u;
    return (uint64_t)(product >> 64) ^ (uint64_t)product >> 32;
}

/* Not 0 if they differ. */
static inline uint64_t up_key_difference(const up_key *wanted, up_key key) {
    uint64_t differs =
        (wanted->head ^ key.head) | (wanted->tail ^ key.tail) | (wanted->text.size ^ key.text.size);
    for (uint64_t at = 8; at + 8 < key.text.size && !differs; at += 8)
        differs = up_load64(wanted->text.data + at) ^ up_load64(key.text.data + at);
    return differs;
}

/* The place that holds the key's number, or the empty one where it belongs. */
static inline uint32_t *up_keys_find(const up_keys *keys, up_key key) {
    for (uint64_t at = up_key_hash(key);; at++) {
        uint32_t *number = &keys->numbers[at & keys->mask];
        /* One branch for both ends of a search, as which of them comes can't be predicted. */
        uint64_t is_taken = -(uint64_t)(*number != 0);
        if (__builtin_expect(!(up_key_difference(&keys->wanted[*number], key) & is_taken), 1))
            return number;
    }
}

/* False when memory is short; free them either way. */
static inline bool up_keys_init(up_keys *keys, size_t most) {
    size_t places = 256;
    while (places < 16 * most)
        places *= 2;
    *keys = (up_keys){.wanted = calloc(most + 1, sizeof *keys->wanted),
                      .numbers = calloc(places, sizeof *keys->numbers),
                      .mask = places - 1};
    return keys->wanted && keys->numbers;
}

static inline void up_keys_free(up_keys *keys) {
    free(keys->wanted);
    free(keys->numbers);
}

/* Returns the key's number, which is new unless it was added before. */
static inline uint32_t up_keys_add(up_keys *keys, up_span text) {
    up_key key = up_key_of(text);
    uint32_t *number = up_keys_find(keys, key);
    if (!*number) {
        *number = ++keys->count;
        keys->wanted[*number] = key;
    }
    return *number;
}

#endif
