/* Randomness from keys: `hashed` and `uniform` of plan/keys.py. Saved states refer to both. */
#ifndef UP_HASH_H
#define UP_HASH_H

#include <stdint.h>

static inline uint64_t up_scramble(uint64_t word) {
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9u;
    word = (word ^ word >> 27) * 0x94D049BB133111EBu;
    return word ^ word >> 31;
}

static inline uint64_t up_hash_in(uint64_t state, uint64_t word) {
    return up_scramble(word + state + 0x9E3779B97F4A7C15u);
}

/* A number in [0, 1). */
static inline double up_uniform(uint64_t word) { return (double)(word >> 11) / 9007199254740992.0; }

#endif
