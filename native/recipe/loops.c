#include "recipe/loops.h"

#include "base/bytes.h"
#include "recipe/levels.h"

enum { FIRST_SHIFT = UP_TAP_BITS - UP_LEVEL_BITS, LAST_SHIFT = UP_TAP_BITS + UP_LEVEL_BITS };

/* These six are vectorised for the CPU that the build is for, which on Arm has NEON. */
static void blend(uint32_t *pixels, size_t count, const up_blend_action *how) {
    up_blend_levels(pixels, count, how);
}

static uint64_t sum_gray(const uint32_t *pixels, size_t count, const up_blend_action *how) {
    return up_sum_grays(pixels, count, how);
}

static void turn_hue(uint32_t *pixels, size_t count, const up_hue_action *how) {
    up_turn_hues(pixels, count, how);
}

static void sharpen(const uint8_t *row, size_t row_bytes, size_t count, float factor,
                    uint8_t *out) {
    up_sharpen_levels(row, row_bytes, count, factor, out);
}

static void widen(const uint8_t *levels, size_t count, int16_t *out) {
    up_widen_levels(levels, count, out);
}

static void narrow(const int16_t *values, size_t count, uint8_t *out) {
    up_narrow_levels(values, count, out);
}

static void weigh_portable(const int16_t *const *before, const int16_t *const *after,
                           const int16_t *weights, size_t pairs, size_t count, int16_t *out) {
    memset(out, 0, count * sizeof *out);
    for (size_t pair = 0; pair < pairs; pair++)
        for (size_t i = 0; i < count; i++)
            out[i] += (int16_t)(((before[pair][i] + after[pair][i]) * weights[pair] + 16384) >> 15);
}

UP_INLINE const int16_t *weights_at(const up_walk *walk, int64_t place) {
    return walk->weights[(uint32_t)place >> (UP_PLACE_BITS - UP_PHASE_BITS)];
}

UP_INLINE const uint32_t *first_tap(const up_walk *walk) {
    return walk->pixels + (walk->y >> UP_PLACE_BITS) * walk->width + (walk->x >> UP_PLACE_BITS);
}

static void interpolate_portable(const up_walk *start, size_t count, uint32_t *out) {
    up_walk walk = *start;
    for (size_t i = 0; i < count; i++, walk.x += walk.step_x, walk.y += walk.step_y) {
        const int16_t *across = weights_at(&walk, walk.x), *down = weights_at(&walk, walk.y);
        for (int channel = 0; channel < 4; channel++) {
            int32_t total = walk.rounds << (LAST_SHIFT - 1);
            for (int y = 0; y < walk.taps; y++) {
                const uint8_t *row = (const uint8_t *)(first_tap(&walk) + y * walk.width);
                int32_t sum = 0;
                for (int x = 0; x < walk.taps; x++)
                    sum += across[x] * row[4 * x + channel];
                total += down[y] * (sum >> FIRST_SHIFT);
            }
            total >>= LAST_SHIFT;
            ((uint8_t *)(out + i))[channel] = (uint8_t)(total < 0 ? 0 : total > 255 ? 255 : total);
        }
    }
}

static void expand_portable(const uint8_t *levels, size_t count, const uint32_t *table,
                            uint32_t *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = table[levels[4 * i]];
}

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))

static bool has_avx2(void) { return __builtin_cpu_supports("avx2"); }

AVX2 static void blend_avx2(uint32_t *pixels, size_t count, const up_blend_action *how) {
    up_blend_levels(pixels, count, how);
}

AVX2 static uint64_t sum_gray_avx2(const uint32_t *pixels, size_t count,
                                   const up_blend_action *how) {
    return up_sum_grays(pixels, count, how);
}

AVX2 static void turn_hue_avx2(uint32_t *pixels, size_t count, const up_hue_action *how) {
    up_turn_hues(pixels, count, how);
}

AVX2 static void sharpen_avx2(const uint8_t *row, size_t row_bytes, size_t count, float factor,
                              uint8_t *out) {
    up_sharpen_levels(row, row_bytes, count, factor, out);
}

AVX2 static void widen_avx2(const uint8_t *levels, size_t count, int16_t *out) {
    up_widen_levels(levels, count, out);
}

AVX2 static void narrow_avx2(const int16_t *values, size_t count, uint8_t *out) {
    up_narrow_levels(values, count, out);
}

AVX2 static void weigh_avx2(const int16_t *const *before, const int16_t *const *after,
                            const int16_t *weights, size_t pairs, size_t count, int16_t *out) {
    for (size_t at = 0; at < count; at += UP_WEIGHED_GROUP) {
        __m256i sums[4] = {0};
        for (size_t pair = 0; pair < pairs; pair++) {
            __m256i weight = _mm256_set1_epi16(weights[pair]);
            const __m256i *a = (const void *)(before[pair] + at),
                          *b = (const void *)(after[pair] + at);
            for (size_t i = 0; i < 4; i++) {
                __m256i both =
                    _mm256_add_epi16(_mm256_loadu_si256(a + i), _mm256_loadu_si256(b + i));
                sums[i] = _mm256_add_epi16(sums[i], _mm256_mulhrs_epi16(both, weight));
            }
        }
        for (size_t i = 0; i < 4; i++)
            _mm256_storeu_si256((__m256i *)(out + at) + i, sums[i]);
    }
}

/* The low half of each vector below is for one pixel of the result, and the high half for another.
 */
AVX2 UP_INLINE __m256i spread_pairs(const int16_t *const *weights, int tap) {
    return _mm256_blend_epi32(_mm256_set1_epi32((int)up_load32((const void *)(weights[0] + tap))),
                              _mm256_set1_epi32((int)up_load32((const void *)(weights[1] + tap))),
                              0xf0);
}

AVX2 UP_INLINE __m256i filter_rows(const uint32_t *a, const uint32_t *b, const __m256i *across,
                                   const int taps) {
    /* Puts each channel of two neighbours side by side, in 16 bits each. */
    __m256i beside = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -9, 4, -9, 1, -9, 5, -9, 2, -9, 6, -9, 3, -9, 7, -9));
    if (taps == 2) {
        __m256i two =
            _mm256_blend_epi32(_mm256_set1_epi64x((long long)up_load64((const void *)a)),
                               _mm256_set1_epi64x((long long)up_load64((const void *)b)), 0xf0);
        return _mm256_madd_epi16(_mm256_shuffle_epi8(two, beside), across[0]);
    }
    __m256i four = _mm256_loadu2_m128i((const void *)b, (const void *)a);
    __m256i later = _mm256_add_epi8(beside, _mm256_set1_epi8(8));
    return _mm256_add_epi32(_mm256_madd_epi16(_mm256_shuffle_epi8(four, beside), across[0]),
                            _mm256_madd_epi16(_mm256_shuffle_epi8(four, later), across[1]));
}

AVX2 UP_INLINE __m256i interpolate_two(up_walk *walk, __m256i total, const int taps) {
    const uint32_t *at[2];
    const int16_t *across[2], *down[2];
    for (int i = 0; i < 2; i++, walk->x += walk->step_x, walk->y += walk->step_y) {
        at[i] = first_tap(walk);
        across[i] = weights_at(walk, walk->x);
        down[i] = weights_at(walk, walk->y);
    }
    __m256i pairs[] = {spread_pairs(across, 0), spread_pairs(across, taps - 2)};
    for (int y = 0; y < taps; y += 2) {
        int64_t upper = y * walk->width, lower = upper + walk->width;
        __m256i rows = _mm256_blend_epi16(
            _mm256_srai_epi32(filter_rows(at[0] + upper, at[1] + upper, pairs, taps), FIRST_SHIFT),
            _mm256_slli_epi32(filter_rows(at[0] + lower, at[1] + lower, pairs, taps),
                              16 - FIRST_SHIFT),
            0xaa);
        total = _mm256_add_epi32(total, _mm256_madd_epi16(rows, spread_pairs(down, y)));
    }
    return _mm256_srai_epi32(total, LAST_SHIFT);
}

AVX2 UP_INLINE void interpolate_taps(up_walk walk, size_t count, uint32_t *out, const int taps) {
    __m256i half = _mm256_set1_epi32(walk.rounds << (LAST_SHIFT - 1));
    __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 0, 0, 0, 0);
    for (; count >= 4; count -= 4, out += 4) {
        __m256i first = interpolate_two(&walk, half, taps);
        __m256i words = _mm256_packs_epi32(first, interpolate_two(&walk, half, taps));
        __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(words, words), order);
        _mm_storeu_si128((__m128i *)out, _mm256_castsi256_si128(bytes));
    }
    for (; count; count--, walk.x += walk.step_x, walk.y += walk.step_y) {
        up_walk still = walk;
        still.step_x = still.step_y = 0;
        __m128i words = _mm256_castsi256_si128(interpolate_two(&still, half, taps));
        words = _mm_packs_epi32(words, words);
        *out++ = (uint32_t)_mm_cvtsi128_si32(_mm_packus_epi16(words, words));
    }
}

AVX2 static void interpolate_avx2(const up_walk *walk, size_t count, uint32_t *out) {
    if (walk->taps == 2)
        interpolate_taps(*walk, count, out, 2);
    else
        interpolate_taps(*walk, count, out, 4);
}

/* It has no gather, which many of Intel's CPUs do slowly. Its stores go around the cache, which a
 * batch of floats would only empty. */
AVX2 static void expand_avx2(const uint8_t *levels, size_t count, const uint32_t *table,
                             uint32_t *out) {
    size_t i = -(uintptr_t)out % 32 / 4;
    expand_portable(levels, i = i < count ? i : count, table, out);
    for (; i + 8 <= count; i += 8) {
        __m256i each[8];
        for (size_t j = 0; j < 8; j++)
            each[j] = _mm256_set1_epi32((int)table[levels[4 * (i + j)]]);
        for (size_t j = 0; j < 8; j += 2)
            each[j] = _mm256_blend_epi32(each[j], each[j + 1], 0xaa);
        __m256i low = _mm256_blend_epi32(each[0], each[2], 0xcc);
        __m256i high = _mm256_blend_epi32(each[4], each[6], 0xcc);
        _mm256_stream_si256((__m256i *)(out + i), _mm256_blend_epi32(low, high, 0xf0));
    }
    expand_portable(levels + 4 * i, count - i, table, out + i);
    _mm_sfence();
}
#endif

#ifdef __aarch64__
#include <arm_neon.h>

static void weigh_neon(const int16_t *const *before, const int16_t *const *after,
                       const int16_t *weights, size_t pairs, size_t count, int16_t *out) {
    for (size_t at = 0; at < count; at += UP_WEIGHED_GROUP) {
        int16x8_t sums[8] = {0};
        for (size_t pair = 0; pair < pairs; pair++) {
            for (size_t i = 0; i < 8; i++) {
                int16x8_t both = vaddq_s16(vld1q_s16(before[pair] + at + 8 * i),
                                           vld1q_s16(after[pair] + at + 8 * i));
                sums[i] = vaddq_s16(sums[i], vqrdmulhq_n_s16(both, weights[pair]));
            }
        }
        for (size_t i = 0; i < 8; i++)
            vst1q_s16(out + at + 8 * i, sums[i]);
    }
}

UP_INLINE void interpolate_taps(up_walk walk, size_t count, uint32_t *out, const int taps) {
    for (size_t i = 0; i < count; i++, walk.x += walk.step_x, walk.y += walk.step_y) {
        const int16_t *across = weights_at(&walk, walk.x), *down = weights_at(&walk, walk.y);
        int32x4_t total = vdupq_n_s32(walk.rounds << (LAST_SHIFT - 1));
        for (int y = 0; y < taps; y++) {
            const uint8_t *row = (const uint8_t *)(first_tap(&walk) + y * walk.width);
            int32x4_t sum = vdupq_n_s32(0);
            for (int x = 0; x < taps; x += 2) {
                int16x8_t two = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(row + 4 * x)));
                sum = vmlal_n_s16(sum, vget_low_s16(two), across[x]);
                sum = vmlal_high_n_s16(sum, two, across[x + 1]);
            }
            total = vmlal_n_s16(total, vshrn_n_s32(sum, FIRST_SHIFT), down[y]);
        }
        int16x4_t words = vmovn_s32(vshrq_n_s32(total, LAST_SHIFT));
        out[i] = vget_lane_u32(vreinterpret_u32_u8(vqmovun_s16(vcombine_s16(words, words))), 0);
    }
}

static void interpolate_neon(const up_walk *walk, size_t count, uint32_t *out) {
    if (walk->taps == 2)
        interpolate_taps(*walk, count, out, 2);
    else
        interpolate_taps(*walk, count, out, 4);
}
#endif

/* clang-format off */
static const up_loops variants[] = {
#ifdef __x86_64__
    {{"avx2", has_avx2}, blend_avx2, sum_gray_avx2, turn_hue_avx2, sharpen_avx2,
     weigh_avx2, widen_avx2, narrow_avx2, interpolate_avx2, expand_avx2},
#endif
#ifdef __aarch64__
    {{"neon", NULL}, blend, sum_gray, turn_hue, sharpen,
     weigh_neon, widen, narrow, interpolate_neon, expand_portable},
#endif
    {{"portable", NULL}, blend, sum_gray, turn_hue, sharpen,
     weigh_portable, widen, narrow, interpolate_portable, expand_portable},
};
/* clang-format on */

static const up_loops *chosen;

bool up_recipe_loops_select(const char *name) {
    const up_loops *variant = UP_PICK_VARIANT(variants, name);
    chosen = variant ? variant : chosen;
    return variant != NULL;
}

const char *up_recipe_loops_name(void) { return chosen->variant.name; }

__attribute__((constructor)) static void prepare_loops(void) { up_recipe_loops_select(NULL); }

const up_loops *up_chosen_loops(void) { return chosen; }
