#include "image/kernels.h"

#include "base/bytes.h"

static int32_t rounded(int32_t sum, int shift, int32_t lowest, int32_t highest) {
    int32_t value = (sum + (1 << (shift - 1))) >> shift;
    return value < lowest ? lowest : value > highest ? highest : value;
}

static void across_portable(const up_across *plan, const uint8_t *source, int16_t *out) {
    size_t step = plan->pixel_bytes;
    for (size_t x = 0; x < plan->count; x++, out += 4) {
        const int16_t *weights = plan->weights + x / 4 * plan->pairs * 32 + x % 4 * 8;
        const uint8_t *at = source + plan->offsets[x];
        int32_t sums[4] = {0};
        for (size_t pair = 0; pair < plan->pairs; pair++, weights += 32, at += 2 * step)
            for (size_t i = 0; i < 4; i++)
                sums[i] += weights[0] * at[i] + weights[1] * at[step + i];
        for (size_t i = 0; i < 4; i++)
            out[i] = (int16_t)rounded(sums[i], plan->shift, plan->lowest, plan->highest);
    }
}

static void down_portable(const int16_t *const *rows, const int16_t *weights, size_t taps,
                          int shift, size_t count, uint8_t *out) {
    for (size_t at = 0; at < 4 * count; at += 16) {
        int32_t sums[16] = {0};
        for (size_t tap = 0; tap < taps; tap++)
            for (size_t i = 0; i < 16; i++)
                sums[i] += weights[tap] * rows[tap][at + i];
        for (size_t i = 0; i < 16; i++)
            out[at + i] = (uint8_t)rounded(sums[i], shift, 0, 255);
    }
}

static void split_portable(const uint8_t *pixels, size_t count, uint8_t *out, size_t planes,
                           size_t plane_bytes) {
    for (size_t plane = 0; plane < planes; plane++)
        for (size_t x = 0; x < count; x++)
            out[plane * plane_bytes + x] = pixels[4 * x + plane];
}

static void pack_portable(const uint8_t *pixels, size_t count, uint8_t *out) {
    for (size_t x = 0; x < count; x++)
        memcpy(out + 3 * x, pixels + 4 * x, 3);
}

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))

static bool has_avx2(void) { return __builtin_cpu_supports("avx2"); }

AVX2 static inline __m256i load32(const void *data) { return _mm256_loadu_si256(data); }

AVX2 static inline __m256i spread8(const uint8_t *data) {
    return _mm256_set1_epi64x((long long)up_load64(data));
}

/* `pairs` is a constant where it is small, so that its loop is unrolled. */
AVX2 __attribute__((always_inline)) static inline void across_pairs(const up_across *plan,
                                                                    const uint8_t *source,
                                                                    int16_t *out, const size_t step,
                                                                    const size_t pairs) {
    const size_t count = plan->count;
    /* Puts each channel of two neighbours side by side, in 16 bits each. */
    __m256i beside = _mm256_broadcastsi128_si256(
        _mm_add_epi32(_mm_setr_epi16(-256, -256, -255, -255, -254, -254, -253, -253),
                      _mm_set1_epi32((int)step << 16)));
    __m256i later = _mm256_add_epi16(beside, _mm256_set1_epi16(8));
    __m256i half = _mm256_set1_epi32(1 << (plan->shift - 1)),
            shift = _mm256_set1_epi32(plan->shift);
    __m256i lowest = _mm256_set1_epi16(plan->lowest), highest = _mm256_set1_epi16(plan->highest);
    const int16_t *weights = plan->weights;
    const uint32_t *offsets = plan->offsets;
    const uintptr_t ahead = (uintptr_t)source + plan->ahead;
    for (size_t x = 0; x < count; x += 4) {
        __m256i sums[2] = {half, half};
        const uint8_t *at = source;
        size_t pair = 0;
        __builtin_prefetch((const void *)(ahead + offsets[x]));
        /* One load gives two pairs of wide pixels. */
        for (; step == 4 && pair + 2 <= pairs; pair += 2, at += 16, weights += 64) {
            for (size_t i = 0; i < 2; i++) {
                __m256i four = _mm256_loadu2_m128i((const void *)(at + offsets[x + 2 * i + 1]),
                                                   (const void *)(at + offsets[x + 2 * i]));
                __m256i near = _mm256_shuffle_epi8(four, beside),
                        far = _mm256_shuffle_epi8(four, later);
                near = _mm256_madd_epi16(near, load32(weights + 16 * i));
                far = _mm256_madd_epi16(far, load32(weights + 32 + 16 * i));
                sums[i] = _mm256_add_epi32(sums[i], _mm256_add_epi32(near, far));
            }
        }
        for (; pair < pairs; pair++, at += 2 * step) {
            for (size_t i = 0; i < 2; i++, weights += 16) {
                __m256i two = _mm256_blend_epi32(spread8(at + offsets[x + 2 * i]),
                                                 spread8(at + offsets[x + 2 * i + 1]), 0xf0);
                two = _mm256_madd_epi16(_mm256_shuffle_epi8(two, beside), load32(weights));
                sums[i] = _mm256_add_epi32(sums[i], two);
            }
        }
        __m256i four = _mm256_packs_epi32(_mm256_srav_epi32(sums[0], shift),
                                          _mm256_srav_epi32(sums[1], shift));
        four = _mm256_min_epi16(_mm256_max_epi16(four, lowest), highest);
        _mm256_storeu_si256((__m256i *)(out + 4 * x), _mm256_permute4x64_epi64(four, 0xd8));
    }
}

AVX2 static void across_avx2(const up_across *plan, const uint8_t *source, int16_t *out) {
    if (plan->pixel_bytes == 1 && plan->pairs == 1)
        across_pairs(plan, source, out, 1, 1);
    else if (plan->pixel_bytes == 1)
        across_pairs(plan, source, out, 1, plan->pairs);
    else if (plan->pairs == 1)
        across_pairs(plan, source, out, 4, 1);
    else if (plan->pairs == 2)
        across_pairs(plan, source, out, 4, 2);
    else if (plan->pairs == 3)
        across_pairs(plan, source, out, 4, 3);
    else if (plan->pairs == 4)
        across_pairs(plan, source, out, 4, 4);
    else
        across_pairs(plan, source, out, 4, plan->pairs);
}

AVX2 __attribute__((always_inline)) static inline void
down_taps(const int16_t *const *restrict rows, const int16_t *restrict weights, const size_t taps,
          int bits, size_t count, uint8_t *restrict out) {
    __m256i half = _mm256_set1_epi32(1 << (bits - 1)), shift = _mm256_set1_epi32(bits);
    for (size_t at = 0; at < 4 * count; at += 32) {
        __m256i words[2];
        for (size_t i = 0; i < 2; i++) {
            __m256i low = half, high = half;
            for (size_t tap = 0; tap < taps; tap += 2) {
                __m256i pair = _mm256_set1_epi32((int)up_load32((const uint8_t *)(weights + tap)));
                __m256i a = load32(rows[tap] + at + 16 * i),
                        b = load32(rows[tap + 1] + at + 16 * i);
                low = _mm256_add_epi32(low, _mm256_madd_epi16(_mm256_unpacklo_epi16(a, b), pair));
                high = _mm256_add_epi32(high, _mm256_madd_epi16(_mm256_unpackhi_epi16(a, b), pair));
            }
            words[i] =
                _mm256_packs_epi32(_mm256_srav_epi32(low, shift), _mm256_srav_epi32(high, shift));
        }
        __m256i bytes = _mm256_packus_epi16(words[0], words[1]);
        _mm256_storeu_si256((__m256i *)(out + at), _mm256_permute4x64_epi64(bytes, 0xd8));
    }
}

AVX2 static void down_avx2(const int16_t *const *rows, const int16_t *weights, size_t taps,
                           int shift, size_t count, uint8_t *out) {
    if (taps == 2)
        down_taps(rows, weights, 2, shift, count, out);
    else if (taps == 4)
        down_taps(rows, weights, 4, shift, count, out);
    else if (taps == 6)
        down_taps(rows, weights, 6, shift, count, out);
    else
        down_taps(rows, weights, taps, shift, count, out);
}

/* Eight pixels, as eight bytes of each channel in turn. */
AVX2 static inline __m256i by_channel(const uint8_t *pixels) {
    __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m256i fours = _mm256_shuffle_epi8(load32(pixels), _mm256_broadcastsi128_si256(order));
    return _mm256_permutevar8x32_epi32(fours, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

AVX2 static void split_avx2(const uint8_t *pixels, size_t count, uint8_t *out, size_t planes,
                            size_t plane_bytes) {
    size_t x = 0;
    for (; x + 16 <= count; x += 16) {
        __m256i a = by_channel(pixels + 4 * x), b = by_channel(pixels + 4 * x + 32);
        __m256i red_blue = _mm256_unpacklo_epi64(a, b), green = _mm256_unpackhi_epi64(a, b);
        _mm_storeu_si128((__m128i *)(out + x), _mm256_castsi256_si128(red_blue));
        if (planes == 1)
            continue;
        _mm_storeu_si128((__m128i *)(out + plane_bytes + x), _mm256_castsi256_si128(green));
        _mm_storeu_si128((__m128i *)(out + 2 * plane_bytes + x),
                         _mm256_extracti128_si256(red_blue, 1));
    }
    split_portable(pixels + 4 * x, count - x, out + x, planes, plane_bytes);
}

AVX2 static void pack_avx2(const uint8_t *pixels, size_t count, uint8_t *out) {
    __m128i order = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1);
    size_t x = 0;
    /* Each store has four bytes too many, which the next overwrites. */
    for (; x + 6 <= count; x += 4)
        _mm_storeu_si128((__m128i *)(out + 3 * x),
                         _mm_shuffle_epi8(_mm_loadu_si128((const void *)(pixels + 4 * x)), order));
    pack_portable(pixels + 4 * x, count - x, out + 3 * x);
}
#endif

#ifdef __aarch64__
#include <arm_neon.h>

static void across_neon(const up_across *plan, const uint8_t *source, int16_t *out) {
    const size_t step = plan->pixel_bytes, pairs = plan->pairs, count = plan->count;
    /* Puts the second of two neighbours at the fifth byte, where it is already if pixels are wide.
     */
    uint8x8_t apart = vcreate_u8(step == 4 ? 0x0706050403020100u : 0x0403020103020100u);
    int32x4_t shift = vdupq_n_s32(-plan->shift);
    int16x8_t lowest = vdupq_n_s16(plan->lowest), highest = vdupq_n_s16(plan->highest);
    const int16_t *weights = plan->weights;
    const uint32_t *offsets = plan->offsets;
    for (size_t x = 0; x < count; x += 4) {
        int32x4_t sums[4] = {vdupq_n_s32(0), vdupq_n_s32(0), vdupq_n_s32(0), vdupq_n_s32(0)};
        const uint8_t *at = source;
        for (size_t pair = 0; pair < pairs; pair++, at += 2 * step) {
            for (size_t i = 0; i < 4; i++, weights += 8) {
                uint8x8_t bytes = vtbl1_u8(vld1_u8(at + offsets[x + i]), apart);
                int16x8_t two = vreinterpretq_s16_u16(vmovl_u8(bytes));
                int16x4_t both = vld1_s16(weights);
                sums[i] = vmlal_lane_s16(sums[i], vget_low_s16(two), both, 0);
                sums[i] = vmlal_high_lane_s16(sums[i], two, both, 1);
            }
        }
        for (size_t i = 0; i < 4; i += 2) {
            int16x8_t two = vcombine_s16(vqmovn_s32(vrshlq_s32(sums[i], shift)),
                                         vqmovn_s32(vrshlq_s32(sums[i + 1], shift)));
            vst1q_s16(out + 4 * (x + i), vminq_s16(vmaxq_s16(two, lowest), highest));
        }
    }
}

static void down_neon(const int16_t *const *rows, const int16_t *weights, size_t taps, int bits,
                      size_t count, uint8_t *out) {
    int32x4_t shift = vdupq_n_s32(-bits);
    for (size_t at = 0; at < 4 * count; at += 16) {
        int32x4_t sums[4] = {vdupq_n_s32(0), vdupq_n_s32(0), vdupq_n_s32(0), vdupq_n_s32(0)};
        for (size_t tap = 0; tap < taps; tap++) {
            for (size_t i = 0; i < 4; i += 2) {
                int16x8_t values = vld1q_s16(rows[tap] + at + 4 * i);
                sums[i] = vmlal_n_s16(sums[i], vget_low_s16(values), weights[tap]);
                sums[i + 1] = vmlal_high_n_s16(sums[i + 1], values, weights[tap]);
            }
        }
        for (size_t i = 0; i < 4; i += 2)
            vst1_u8(out + at + 4 * i,
                    vqmovun_s16(vcombine_s16(vqmovn_s32(vrshlq_s32(sums[i], shift)),
                                             vqmovn_s32(vrshlq_s32(sums[i + 1], shift)))));
    }
}

static void split_neon(const uint8_t *pixels, size_t count, uint8_t *out, size_t planes,
                       size_t plane_bytes) {
    size_t x = 0;
    for (; x + 16 <= count; x += 16) {
        uint8x16x4_t channels = vld4q_u8(pixels + 4 * x);
        vst1q_u8(out + x, channels.val[0]);
        if (planes == 1)
            continue;
        vst1q_u8(out + plane_bytes + x, channels.val[1]);
        vst1q_u8(out + 2 * plane_bytes + x, channels.val[2]);
    }
    split_portable(pixels + 4 * x, count - x, out + x, planes, plane_bytes);
}

static void pack_neon(const uint8_t *pixels, size_t count, uint8_t *out) {
    size_t x = 0;
    for (; x + 16 <= count; x += 16) {
        uint8x16x4_t channels = vld4q_u8(pixels + 4 * x);
        vst3q_u8(out + 3 * x,
                 ((uint8x16x3_t){{channels.val[0], channels.val[1], channels.val[2]}}));
    }
    pack_portable(pixels + 4 * x, count - x, out + 3 * x);
}
#endif

static const up_kernels variants[] =
    {
#ifdef __x86_64__
        {{"avx2", has_avx2}, across_avx2, down_avx2, split_avx2, pack_avx2},
#endif
#ifdef __aarch64__
        {{"neon", NULL}, across_neon, down_neon, split_neon, pack_neon},
#endif
        {{"portable", NULL}, across_portable, down_portable, split_portable, pack_portable},
    },
                        *chosen;

bool up_resampler_select(const char *name) {
    const up_kernels *variant = UP_PICK_VARIANT(variants, name);
    chosen = variant ? variant : chosen;
    return variant != NULL;
}

const char *up_resampler_name(void) { return chosen->variant.name; }

__attribute__((constructor)) static void prepare_kernels(void) { up_resampler_select(NULL); }

const up_kernels *up_chosen_kernels(void) { return chosen; }
