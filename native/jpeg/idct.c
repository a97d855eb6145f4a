#include "jpeg/idct.h"

#include "base/variant.h"
#include "jpeg/zigzag.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))
#define INLINE AVX2 __attribute__((always_inline)) static inline
#define UNROLLED _Pragma("GCC unroll 8")

/* A vector has one row or column of the first block in its low half, and the second's above it. */

/* The factors of Loeffler, Ligtenberg and Moschytz's factorisation, with 13 bits below the point.
 * Between the two passes a value keeps 2. */
enum { ONE = 8192, F0_30 = 2446, F0_39 = 3196, F0_54 = 4433, F0_77 = 6270, F0_90 = 7373 };
enum { F1_18 = 9633, F1_50 = 12299, F1_85 = 15137, F1_96 = 16069, F2_05 = 16819 };
enum { F2_56 = 20995, F3_07 = 25172, FIRST_SHIFT = 13 - 2, LAST_SHIFT = 13 + 2 + 3 };

/* What each row takes from each eighth of the zigzag, as a shuffle. */
static _Alignas(32) uint8_t shuffles[8][8][32];

static bool has_avx2(void) { return __builtin_cpu_supports("avx2"); }

static void prepare_shuffles(void) {
    memset(shuffles, 0x80, sizeof shuffles);
    for (size_t at = 0; at < sizeof(up_block); at++) {
        size_t source = up_zigzag_source(at);
        for (size_t half = 0; half < 32; half += 16)
            shuffles[at / 16][source / 16][half + at % 16] = source % 16;
    }
}

INLINE void load_rows(const up_block *a, const up_block *b, const uint16_t *steps, __m256i *rows) {
    /* The eighths that each row takes anything from, as bits. */
    static const uint8_t needs[8] = {0x0b, 0x2f, 0x2f, 0x6e, 0x76, 0xf4, 0xf4, 0xd0};
    __m256i eighths[8];
    UNROLLED for (int i = 0; i < 8; i++) {
        eighths[i] = _mm256_loadu2_m128i((const __m128i *)b + i, (const __m128i *)a + i);
    }
    UNROLLED for (int y = 0; y < 8; y++) {
        __m256i row = _mm256_setzero_si256();
        UNROLLED for (int i = 0; i < 8; i++) {
            if (needs[y] >> i & 1)
                row |= _mm256_shuffle_epi8(eighths[i], *(const __m256i *)shuffles[y][i]);
        }
        __m128i step = _mm_loadu_si128((const __m128i *)steps + y);
        rows[y] = _mm256_mullo_epi16(row, _mm256_broadcastsi128_si256(step));
    }
}

INLINE __m256i paired(__m256i a, __m256i b, const int half) {
    return half ? _mm256_unpackhi_epi16(a, b) : _mm256_unpacklo_epi16(a, b);
}

INLINE __m256i weighed(__m256i pairs, const int first, const int second) {
    return _mm256_madd_epi16(pairs,
                             _mm256_set1_epi32((int)((uint32_t)second << 16) | (first & 0xffff)));
}

/* Along the eight vectors, for half of the values in each. */
INLINE void transform_half(const __m256i *in, const int half, const int shift, __m256i *out) {
    __m256i rounding = _mm256_set1_epi32(1 << (shift - 1));
    __m256i p04 = paired(_mm256_add_epi16(in[0], in[4]), _mm256_sub_epi16(in[0], in[4]), half);
    __m256i p26 = paired(in[2], in[6], half);
    __m256i sum = _mm256_add_epi32(weighed(p04, ONE, 0), rounding);
    __m256i difference = _mm256_add_epi32(weighed(p04, 0, ONE), rounding);
    __m256i outer = weighed(p26, F0_54 + F0_77, F0_54), inner = weighed(p26, F0_54, F0_54 - F1_85);
    __m256i even[] = {_mm256_add_epi32(sum, outer), _mm256_add_epi32(difference, inner),
                      _mm256_sub_epi32(difference, inner), _mm256_sub_epi32(sum, outer)};
    __m256i sums = paired(_mm256_add_epi16(in[3], in[7]), _mm256_add_epi16(in[1], in[5]), half);
    __m256i z37 = weighed(sums, F1_18 - F1_96, F1_18), z15 = weighed(sums, F1_18, F1_18 - F0_39);
    __m256i p71 = paired(in[7], in[1], half), p53 = paired(in[5], in[3], half);
    __m256i odd[] = {_mm256_add_epi32(weighed(p71, -F0_90, F1_50 - F0_90), z15),
                     _mm256_add_epi32(weighed(p53, -F2_56, F3_07 - F2_56), z37),
                     _mm256_add_epi32(weighed(p53, F2_05 - F2_56, -F2_56), z15),
                     _mm256_add_epi32(weighed(p71, F0_30 - F0_90, -F0_90), z37)};
    UNROLLED for (int i = 0; i < 4; i++) {
        out[i] = _mm256_srai_epi32(_mm256_add_epi32(even[i], odd[i]), shift);
        out[7 - i] = _mm256_srai_epi32(_mm256_sub_epi32(even[i], odd[i]), shift);
    }
}

INLINE void transform(__m256i *values, const int shift) {
    __m256i low[8], high[8];
    transform_half(values, 0, shift, low);
    transform_half(values, 1, shift, high);
    UNROLLED for (int i = 0; i < 8; i++) { values[i] = _mm256_packs_epi32(low[i], high[i]); }
}

INLINE void transpose(__m256i *values) {
    __m256i twos[8], fours[8];
    UNROLLED for (int i = 0; i < 8; i++) { twos[i] = paired(values[i & 6], values[i | 1], i & 1); }
    UNROLLED for (int i = 0; i < 8; i += 2) {
        int from = (i & 4) + (i >> 1 & 1);
        fours[i] = _mm256_unpacklo_epi32(twos[from], twos[from + 2]);
        fours[i + 1] = _mm256_unpackhi_epi32(twos[from], twos[from + 2]);
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        values[2 * i] = _mm256_unpacklo_epi64(fours[i], fours[i + 4]);
        values[2 * i + 1] = _mm256_unpackhi_epi64(fours[i], fours[i + 4]);
    }
}

INLINE void store_columns(const __m256i *columns, uint8_t *const *rows, size_t x, bool both) {
    __m256i bytes[4], twos[4], fours[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        int from = (i & 1) + 2 * (i & 2);
        bytes[i] = _mm256_packs_epi16(columns[from], columns[from + 2]) ^ _mm256_set1_epi8(-128);
    }
    UNROLLED for (int i = 0; i < 4; i += 2) {
        twos[i] = _mm256_unpacklo_epi8(bytes[i], bytes[i + 1]);
        twos[i + 1] = _mm256_unpackhi_epi8(bytes[i], bytes[i + 1]);
        fours[i] = _mm256_unpacklo_epi16(twos[i], twos[i + 1]);
        fours[i + 1] = _mm256_unpackhi_epi16(twos[i], twos[i + 1]);
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        __m256i left = fours[i / 2], right = fours[i / 2 + 2];
        __m256i two =
            i % 2 ? _mm256_unpackhi_epi32(left, right) : _mm256_unpacklo_epi32(left, right);
        two = _mm256_permute4x64_epi64(two, 0xd8);
        __m128i *upper = (__m128i *)(rows[2 * i] + x), *lower = (__m128i *)(rows[2 * i + 1] + x);
        if (both) {
            _mm256_storeu2_m128i(lower, upper, two);
        } else {
            _mm_storel_epi64(upper, _mm256_castsi256_si128(two));
            _mm_storel_epi64(lower, _mm256_extracti128_si256(two, 1));
        }
    }
}

AVX2 static bool idct_avx2(const up_block_row *row) {
    __m256i first_rows = _mm256_setzero_si256();
    for (size_t done = 0; done < row->count; done += 2) {
        const up_block *block = row->first + done / 2 * row->to_next_pair;
        bool both = done + 1 < row->count;
        __m256i values[8];
        load_rows(block, block + both * row->to_second, row->steps, values);
        first_rows |= _mm256_abs_epi16(values[0]);
        transform(values, FIRST_SHIFT);
        transpose(values);
        transform(values, LAST_SHIFT);
        store_columns(values, row->rows, row->column + 8 * done, both);
    }
    /* For a block with only a first row libjpeg takes a short cut, which overflows from here on. */
    return _mm256_testz_si256(first_rows, _mm256_set1_epi16(-ONE));
}
#endif

static const struct variant {
    up_variant variant;
    bool (*idct)(const up_block_row *row);
} variants[] = {
#ifdef __x86_64__
    {{"avx2", has_avx2}, idct_avx2},
#endif
    {{"portable", NULL}, NULL},
};

static const struct variant *chosen;

bool up_idct_select(const char *name) {
    const struct variant *variant = UP_PICK_VARIANT(variants, name);
    chosen = variant ? variant : chosen;
    return variant != NULL;
}

__attribute__((constructor)) static void prepare_idct(void) {
#ifdef __x86_64__
    prepare_shuffles();
#endif
    up_idct_select(NULL);
}

bool up_idct_available(void) { return chosen->idct != NULL; }

bool up_idct(const up_block_row *row) { return chosen->idct(row); }
