#include "example/keys.h"

#include <stdlib.h>

#include "base/buffer.h"

enum { PLACES_FOR_A_KEY = 32, FEWEST_PLACE_BITS = 8 };

bool up_keys_init(up_keys *keys, size_t most, size_t longest) {
    unsigned bits = FEWEST_PLACE_BITS;
    while ((uint64_t)1 << bits < PLACES_FOR_A_KEY * (uint64_t)most)
        bits++;
    unsigned words = (unsigned)up_min(up_round_up(1 + longest, 16) / 8, UP_MOST_PRINT_WORDS);
    *keys = (up_keys){.numbers = calloc((size_t)1 << bits, sizeof *keys->numbers),
                      .prints = calloc((most + 1) * words, sizeof *keys->prints),
                      .texts = calloc(most + 1, sizeof *keys->texts),
                      .shift = 64 - bits,
                      .print_words = words};
    if (!keys->numbers || !keys->prints || !keys->texts)
        return false;
    keys->prints[0] = UINT64_MAX; /* that of no key, not even of the empty one */
    return true;
}

void up_keys_free(up_keys *keys) {
    free(keys->numbers);
    free(keys->prints);
    free(keys->texts);
}

static void make_print(up_span text, unsigned words, uint64_t *print) {
    uint8_t *bytes = memset(print, 0, 8 * words);
    bytes[0] = (uint8_t)text.size;
    memcpy(bytes + 1, text.data, up_min(text.size, 8 * words - 1));
}

/* The place that holds the key's number, or the empty one where it belongs. */
static uint32_t *find_place(const up_keys *keys, up_span text) {
    uint64_t print[UP_MOST_PRINT_WORDS];
    make_print(text, keys->print_words, print);
    for (uint64_t at = up_print_hash(print, keys->print_words) >> keys->shift;; at++) {
        uint32_t *number = &keys->numbers[at & ~0ull >> keys->shift];
        up_span wanted = keys->texts[*number];
        if (!*number || (wanted.size == text.size && !memcmp(wanted.data, text.data, text.size)))
            return number;
    }
}

uint32_t up_keys_add(up_keys *keys, up_span text) {
    uint32_t *number = find_place(keys, text);
    if (!*number) {
        *number = ++keys->count;
        keys->texts[*number] = text;
        make_print(text, keys->print_words, keys->prints + (size_t)*number * keys->print_words);
    }
    return *number;
}

uint32_t up_keys_find(const up_keys *keys, up_span text) { return *find_place(keys, text); }
