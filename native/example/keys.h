/* Finds a wanted key's number in a few cycles, in whatever order a record has its keys.
 *
 * Keys are hashed and compared as prints. A print is a key's size in one byte, the key, and zeros,
 * in as many words as the longest wanted key needs. So no branch depends on a key's length. */
#ifndef UP_KEYS_H
#define UP_KEYS_H

#include "base/bytes.h"
#include "uringpipe.h"

/* A longer key is cut in its print, and is also compared as it is. */
enum { UP_MOST_PRINT_WORDS = 16 };

/* Keys are numbered from 1, and 0 stands for any other. */
typedef struct {
    uint32_t *numbers; /* by hash, and so sparse that a search seldom takes a second step */
    uint64_t *prints;  /* by number, as the texts are */
    up_span *texts;
    unsigned shift; /* which turns a hash into a place among the numbers */
    unsigned print_words;
    uint32_t count;
} up_keys;

/* False when memory is short; free them either way. */
bool up_keys_init(up_keys *keys, size_t most, size_t longest);
void up_keys_free(up_keys *keys);

/* Returns the key's number, which is new unless it was added before. */
uint32_t up_keys_add(up_keys *keys, up_span text);

uint32_t up_keys_find(const up_keys *keys, up_span text);

static inline uint64_t up_print_hash(const uint64_t *print, unsigned words) {
    uint64_t hash = print[0] * 0x9e3779b97f4a7c15u;
    for (unsigned i = 1; i < words; i++)
        hash = ((hash >> 32 | hash << 32) ^ print[i]) * 0x9e3779b97f4a7c15u;
    return hash;
}

/* The functions below are for a key that follows its size in a record. That size is below 128, and
 * `words` words can be read from it on. `words` is `print_words`, as a constant if possible. */
#define UP_KEYS_INLINE static inline __attribute__((always_inline))

UP_KEYS_INLINE void up_print_in_place(const uint8_t *sized_key, unsigned words, uint64_t *print) {
    /* The bytes from some place in the first half on are a print's mask. */
    static const uint64_t masks[2 * UP_MOST_PRINT_WORDS] = {
        ~0ull, ~0ull, ~0ull, ~0ull, ~0ull, ~0ull, ~0ull, ~0ull,
        ~0ull, ~0ull, ~0ull, ~0ull, ~0ull, ~0ull, ~0ull, ~0ull};
    const uint8_t *mask = (const uint8_t *)masks + (8 * UP_MOST_PRINT_WORDS - 1) - sized_key[0];
    print[0] = up_load64(sized_key) & up_load64(mask);
    for (unsigned i = 1; i < words; i++)
        print[i] = up_load64(sized_key + 8 * i) & up_load64(mask + 8 * i);
}

/* 0 if it is the key with this number. */
UP_KEYS_INLINE uint64_t up_keys_difference(const up_keys *keys, uint64_t number,
                                           const uint8_t *sized_key, unsigned words) {
    uint64_t print[UP_MOST_PRINT_WORDS];
    up_print_in_place(sized_key, words, print);
    uint64_t differs = 0;
    for (unsigned i = 0; i < words; i++)
        differs |= keys->prints[number * words + i] ^ print[i];
    return differs;
}

UP_KEYS_INLINE uint32_t up_keys_find_in_place(const up_keys *keys, const uint8_t *sized_key,
                                              unsigned words) {
    uint64_t print[UP_MOST_PRINT_WORDS];
    up_print_in_place(sized_key, words, print);
    uint64_t number = keys->numbers[up_print_hash(print, words) >> keys->shift];
    uint64_t differs = up_keys_difference(keys, number, sized_key, words);
    /* One branch for both a hit and an empty place, as which of them comes can't be predicted. */
    if (__builtin_expect((differs < number ? differs : number) == 0, 1))
        return (uint32_t)number;
    return up_keys_find(keys, (up_span){sized_key + 1, sized_key[0]});
}

#endif
