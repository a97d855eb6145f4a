#include "example/ids.h"

#include "example/fingerprint.h"

/* A slot holds the upper half of a word's hash, over one more than its place. */
#define PLACE_BITS 0xffffffffu

enum { MOST_DECIMAL_BYTES = 20 };

static up_span word_at(const up_vocabulary *vocabulary, uint64_t place) {
    const int64_t *bounds = vocabulary->offsets + place;
    return (up_span){vocabulary->text + bounds[0], (uint64_t)(bounds[1] - bounds[0])};
}

/* The word's slot, or the empty one where it belongs. */
static uint64_t *find_slot(const up_vocabulary *vocabulary, up_span text, uint64_t hash) {
    for (uint64_t at = hash;; at++) {
        uint64_t *slot = &vocabulary->slots[at & (vocabulary->slot_count - 1)];
        if (!*slot)
            return slot;
        if ((*slot ^ hash) > PLACE_BITS)
            continue;
        up_span word = word_at(vocabulary, (*slot & PLACE_BITS) - 1);
        if (word.size == text.size && !memcmp(word.data, text.data, text.size))
            return slot;
    }
}

void up_vocabulary_fill_slots(const up_vocabulary *vocabulary) {
    for (uint64_t place = 0; place < vocabulary->count; place++) {
        up_span word = word_at(vocabulary, place);
        uint64_t hash = up_fingerprint(word);
        *find_slot(vocabulary, word, hash) = (hash & ~(uint64_t)PLACE_BITS) | (place + 1);
    }
}

int64_t up_id_of(const up_vocabulary *vocabulary, uint64_t buckets, up_span text) {
    uint64_t hash = up_fingerprint(text);
    uint64_t slot = vocabulary->count ? *find_slot(vocabulary, text, hash) : 0;
    if (slot)
        return (int64_t)(slot & PLACE_BITS) - 1;
    return buckets ? (int64_t)(vocabulary->count + hash % buckets) : -1;
}

/* Writes backwards from `end`. */
static up_span decimal_text(int64_t value, uint8_t *end) {
    uint8_t *at = end;
    uint64_t magnitude = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do {
        *--at = (uint8_t)('0' + magnitude % 10);
        magnitude /= 10;
    } while (magnitude);
    if (value < 0)
        *--at = '-';
    return (up_span){at, (uint64_t)(end - at)};
}

up_fault_code up_ids_convert(const up_vocabulary *vocabulary, uint64_t buckets,
                             const up_values *values, int64_t *out, int64_t *found) {
    const up_span *texts = (const void *)values->data;
    const int64_t *integers = (const void *)values->data;
    uint8_t digits[MOST_DECIMAL_BYTES];
    for (size_t i = 0; i < values->count; i++) {
        up_span text = values->kind == UP_KIND_BYTES
                           ? texts[i]
                           : decimal_text(integers[i], digits + sizeof digits);
        out[i] = up_id_of(vocabulary, buckets, text);
        if (out[i] < 0) {
            *found = (int64_t)i;
            return UP_FAULT_UNKNOWN_ID;
        }
    }
    return UP_FAULT_NONE;
}
