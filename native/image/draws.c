/* An image's random numbers, from its record's key. Saved states refer to these. */
#include "base/hash.h"
#include "uringpipe.h"

static uint32_t stir(uint32_t value, uint32_t *factor, uint32_t growth) {
    value ^= *factor;
    value *= *factor *= growth;
    return value ^ value >> 16;
}

/* The four words that NumPy's SeedSequence makes of a seed. NumPy promises not to change them. */
static void spread_seed(uint64_t seed, uint64_t *words) {
    uint32_t pool[4] = {(uint32_t)seed, (uint32_t)(seed >> 32)}, factor = 0x43b0d7e5;
    for (int i = 0; i < 4; i++)
        pool[i] = stir(pool[i], &factor, 0x931e8875);
    for (int from = 0; from < 4; from++) {
        for (int to = 0; to < 4; to++) {
            if (from == to)
                continue;
            pool[to] = 0xca01f9dd * pool[to] - 0x4973f715 * stir(pool[from], &factor, 0x931e8875);
            pool[to] ^= pool[to] >> 16;
        }
    }
    factor = 0x8b51f9dd;
    for (int i = 0; i < 4; i++) {
        words[i] = stir(pool[2 * i % 4], &factor, 0x58f38ded);
        words[i] |= (uint64_t)stir(pool[(2 * i + 1) % 4], &factor, 0x58f38ded) << 32;
    }
}

static __uint128_t wide(uint64_t high, uint64_t low) { return (__uint128_t)high << 64 | low; }

/* PCG64, which is NumPy's default generator. */
static void draw_as_numpy(uint64_t seed, double *draws) {
    uint64_t words[4];
    spread_seed(seed, words);
    __uint128_t multiplier = wide(0x2360ED051FC65DA4u, 0x4385DF649FCCF645u);
    __uint128_t increment = wide(words[2], words[3]) << 1 | 1;
    __uint128_t state = (increment + wide(words[0], words[1])) * multiplier + increment;
    for (int i = 0; i < UP_IMAGE_DRAWS; i++) {
        state = state * multiplier + increment;
        uint64_t folded = (uint64_t)(state >> 64) ^ (uint64_t)state;
        unsigned turn = (unsigned)(state >> 122);
        draws[i] = up_uniform(folded >> turn | folded << (-turn & 63));
    }
}

void up_image_draws(up_draws way, uint64_t key, double *draws) {
    if (way == UP_DRAWS_NUMPY)
        draw_as_numpy(key, draws);
    else
        for (uint64_t i = 0; i < UP_IMAGE_DRAWS; i++)
            draws[i] = up_uniform(up_hash_in(up_hash_in(0, key), i));
}

void up_recipe_keys(up_draws way, size_t count, const uint64_t *record_keys, uint64_t *keys) {
    for (size_t i = 0; i < count; i++) {
        double draws[UP_IMAGE_DRAWS];
        up_image_draws(way, record_keys[i], draws);
        keys[i] = (uint64_t)(draws[0] * 0x1p53);
    }
}
