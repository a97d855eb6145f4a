#include "jpeg/zigzag.h"

#include "base/variant.h"

/* The zigzag runs along the diagonals, up the even ones and down the odd ones. */
uint8_t up_zigzag_source(size_t byte) {
    size_t row = byte / 16, column = byte / 2 % 8, diagonal = row + column;
    if (diagonal > 7) /* the second half is the first, turned round */
        return (uint8_t)(126 - up_zigzag_source(126 - byte / 2 * 2) + byte % 2);
    size_t place = diagonal * (diagonal + 1) / 2 + (diagonal % 2 ? row : column);
    return (uint8_t)(2 * place + byte % 2);
}

static uint8_t sources[sizeof(up_block)];

static void unzigzag_portable(const up_block *blocks, size_t count, up_block *const *out) {
    for (size_t block = 0; block < count; block++)
        for (size_t i = 0; i < 64; i++)
            (*out[block])[i] = blocks[block][sources[2 * i] / 2];
}

#ifdef __x86_64__
#include <immintrin.h>

/* What each two rows take from each eighth of the zigzag, as a shuffle. */
static _Alignas(32) uint8_t shuffles[4][8][32];

static bool has_avx2(void) { return __builtin_cpu_supports("avx2"); }

__attribute__((target("avx2"))) static void unzigzag_avx2(const up_block *blocks, size_t count,
                                                          up_block *const *out) {
    /* The eighths that each two rows take anything from, as bits. */
    static const uint8_t needs[4] = {0x2f, 0x7f, 0xfe, 0xf4};
    for (size_t block = 0; block < count; block++) {
        __m256i rows[4] = {0}, *target = (__m256i *)out[block];
#pragma GCC unroll 8
        for (size_t eighth = 0; eighth < 8; eighth++) {
            __m256i values = _mm256_broadcastsi128_si256(
                _mm_loadu_si128((const __m128i *)blocks[block] + eighth));
#pragma GCC unroll 4
            for (size_t i = 0; i < 4; i++)
                if (needs[i] >> eighth & 1)
                    rows[i] |= _mm256_shuffle_epi8(
                        values, _mm256_load_si256((const __m256i *)shuffles[i][eighth]));
        }
        for (size_t i = 0; i < 4; i++)
            _mm256_storeu_si256(target + i, rows[i]);
    }
}
#endif

#ifdef __aarch64__
#include <arm_neon.h>

static void unzigzag_neon(const up_block *blocks, size_t count, up_block *const *out) {
    for (size_t block = 0; block < count; block++) {
        const uint8_t *bytes = (const uint8_t *)blocks[block];
        uint8x16x4_t first = vld1q_u8_x4(bytes), second = vld1q_u8_x4(bytes + 64);
        uint8_t *target = (uint8_t *)out[block];
        for (size_t at = 0; at < sizeof(up_block); at += 16) {
            uint8x16_t places = vld1q_u8(sources + at);
            vst1q_u8(target + at, vqtbx4q_u8(vqtbl4q_u8(first, places), second,
                                             vsubq_u8(places, vdupq_n_u8(64))));
        }
    }
}
#endif

static const struct variant {
    up_variant variant;
    void (*unzigzag)(const up_block *blocks, size_t count, up_block *const *out);
} variants[] =
    {
#ifdef __x86_64__
        {{"avx2", has_avx2}, unzigzag_avx2},
#endif
#ifdef __aarch64__
        {{"neon", NULL}, unzigzag_neon},
#endif
        {{"portable", NULL}, unzigzag_portable},
    },
  *chosen;

bool up_zigzag_select(const char *name) {
    const struct variant *variant = UP_PICK_VARIANT(variants, name);
    chosen = variant ? variant : chosen;
    return variant != NULL;
}

__attribute__((constructor)) static void prepare_zigzag(void) {
    for (size_t at = 0; at < sizeof sources; at++)
        sources[at] = up_zigzag_source(at);
#ifdef __x86_64__
    memset(shuffles, 0x80, sizeof shuffles);
    for (size_t at = 0; at < sizeof sources; at++)
        shuffles[at / 32][sources[at] / 16][at % 32] = sources[at] % 16;
#endif
    up_zigzag_select(NULL);
}

void up_unzigzag(const up_block *blocks, size_t count, up_block *const *out) {
    chosen->unzigzag(blocks, count, out);
}
