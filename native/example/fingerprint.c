#include "example/fingerprint.h"

#include "base/bytes.h"

#define PRIME_0 0xc3a5c85c97cb3127u
#define PRIME_1 0xb492b66fbe98f273u
#define PRIME_2 0x9ae16a3b2f90404fu

enum { BLOCK_BYTES = 64 };

typedef struct {
    uint64_t low, high;
} pair;

static uint64_t rotate_right(uint64_t word, unsigned bits) {
    return word >> bits | word << (64 - bits);
}

static uint64_t fold(uint64_t word) { return word ^ word >> 47; }

static uint64_t merge(pair words, uint64_t factor) {
    uint64_t mixed = fold((words.low ^ words.high) * factor);
    return fold((words.high ^ mixed) * factor) * factor;
}

static uint64_t hash_up_to_16(const uint8_t *text, uint64_t size, uint64_t factor) {
    if (size >= 8) {
        uint64_t head = up_load64(text) + PRIME_2;
        uint64_t tail = up_load64(text + size - 8);
        return merge((pair){rotate_right(tail, 37) * factor + head,
                            (rotate_right(head, 25) + tail) * factor},
                     factor);
    }
    if (size >= 4)
        return merge((pair){size + 8 * (uint64_t)up_load32(text), up_load32(text + size - 4)},
                     factor);
    if (size == 0)
        return PRIME_2;
    uint64_t front = text[0] + 256u * text[size / 2];
    uint64_t back = size + 4u * text[size - 1];
    return fold(front * PRIME_2 ^ back * PRIME_0) * PRIME_2;
}

static pair mix_four(const uint64_t words[4], uint64_t salt) {
    return (pair){rotate_right(words[0] + words[1], 43) + rotate_right(words[2], 30) + words[3],
                  words[0] + rotate_right(words[1] + salt, 18) + words[2]};
}

/* The outer sixteen bytes at each end, and above 32 bytes also the sixteen inside those. */
static uint64_t hash_up_to_64(const uint8_t *text, uint64_t size, uint64_t factor) {
    const uint8_t *end = text + size;
    uint64_t outer[] = {up_load64(text) * (size <= 32 ? PRIME_1 : PRIME_2), up_load64(text + 8),
                        up_load64(end - 8) * factor, up_load64(end - 16) * PRIME_2};
    pair mixed = mix_four(outer, PRIME_2);
    uint64_t hash = merge(mixed, factor);
    if (size <= 32)
        return hash;
    uint64_t inner[] = {up_load64(text + 16) * factor, up_load64(text + 24),
                        (mixed.low + up_load64(end - 32)) * factor,
                        (hash + up_load64(end - 24)) * factor};
    return merge(mix_four(inner, outer[0]), factor);
}

/* What longer texts carry from block to block: three words, and a pair for each half of a block. */
typedef struct {
    uint64_t words[3];
    pair front, back;
} state;

static pair absorb_half(const uint8_t *half, pair seed) {
    uint64_t first = seed.low + up_load64(half);
    uint64_t sum = first + up_load64(half + 8) + up_load64(half + 16);
    uint64_t last = up_load64(half + 24);
    return (pair){sum + last,
                  rotate_right(seed.high + first + last, 21) + rotate_right(sum, 44) + first};
}

static state absorb(state old, const uint8_t *block, uint64_t factor, uint64_t weight) {
    uint64_t first = old.words[0] + old.words[1] + old.front.low + up_load64(block + 8);
    first = rotate_right(first, 37) * factor ^ old.back.high * weight;
    uint64_t second = old.words[1] + old.front.high + up_load64(block + 48);
    second = rotate_right(second, 42) * factor + old.front.low * weight + up_load64(block + 40);
    uint64_t third = rotate_right(old.words[2] + old.back.low, 33) * factor;
    return (state){
        .words = {third, second, first},
        .front = absorb_half(block, (pair){old.front.high * factor, first + old.back.low}),
        .back =
            absorb_half(block + 32, (pair){third + old.back.high, second + up_load64(block + 16)})};
}

/* The last block is the text's last 64 bytes, which may overlap the block before. */
static uint64_t hash_blocks(const uint8_t *text, uint64_t size) {
    const uint64_t seed = 81;
    state now = {.words = {seed * PRIME_2 + up_load64(text), seed * PRIME_1 + 113}};
    now.words[2] = fold(now.words[1] * PRIME_2 + 113) * PRIME_2;
    for (uint64_t at = 0; at + BLOCK_BYTES < size; at += BLOCK_BYTES)
        now = absorb(now, text + at, PRIME_1, 1);
    uint64_t factor = PRIME_1 + 2 * (now.words[2] & 0xff);
    now.back.low += (size - 1) % BLOCK_BYTES;
    now.front.low += now.back.low;
    now.back.low += now.front.low;
    now = absorb(now, text + size - BLOCK_BYTES, factor, 9);
    uint64_t lows = merge((pair){now.front.low, now.back.low}, factor);
    uint64_t highs = merge((pair){now.front.high, now.back.high}, factor);
    return merge((pair){lows + fold(now.words[1]) * PRIME_0 + now.words[2], highs + now.words[0]},
                 factor);
}

uint64_t up_fingerprint(up_span text) {
    uint64_t factor = PRIME_2 + 2 * text.size;
    if (text.size <= 16)
        return hash_up_to_16(text.data, text.size, factor);
    if (text.size <= BLOCK_BYTES)
        return hash_up_to_64(text.data, text.size, factor);
    return hash_blocks(text.data, text.size);
}
