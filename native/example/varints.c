/* Packed varints, 64 bytes at a time: a mask of the bytes that end a value says where each starts,
 * so no branch depends on a value's length. */
#include "base/bytes.h"
#include "base/variant.h"
#include "example/wire.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))

enum { BLOCK = 64 };

INLINE uint64_t first_bits(size_t count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }

/* Whether a value that ends within the block takes more than eight bytes, or none ends in it. */
INLINE bool needs_scalar(uint64_t ends) {
    if (!ends)
        return true;
    uint64_t run = ~ends & (~0ull >> __builtin_clzll(ends));
    run &= run >> 1;
    run &= run >> 2;
    return run & run >> 4;
}

/* Decodes about a block's worth; NULL if it is malformed. */
static const uint8_t *decode_scalar(const uint8_t *at, const uint8_t *end, int64_t **out) {
    const uint8_t *stop = end - at > BLOCK ? at + BLOCK : end;
    while (at && at < stop)
        at = up_wire_varint(at, end, (uint64_t *)(*out)++);
    return at;
}

/* The value of the varint that starts at a word's lowest byte. */
INLINE uint64_t squeeze(uint64_t word) {
    uint64_t last = ~word & UP_VARINT_HIGH_BITS;
    word &= last ^ (last - 1);
    word = (word & 0x007f007f007f007fu) | (word & 0x7f007f007f007f00u) >> 1;
    word = (word & 0x00003fff00003fffu) | (word & 0x3fff00003fff0000u) >> 2;
    return (word & 0x000000000fffffffu) | (word & 0x0fffffff00000000u) >> 4;
}

/* Written so that the compiler vectorises the widening and the squeezing for each target. */
INLINE size_t decode_blocks(const uint8_t *at, size_t size, int64_t *first,
                            uint64_t (*find_ends)(const uint8_t *block)) {
    const uint8_t *end = at + size;
    int64_t *out = first;
    while (at && at < end) {
        size_t left = (size_t)(end - at);
        uint8_t padded[BLOCK + 8];
        const uint8_t *block = at;
        if (left < sizeof padded)
            block = memcpy(memset(padded, 0, sizeof padded), at, left);
        uint64_t ends = find_ends(block) & first_bits(left);
        if (ends == ~0ull) {
            int64_t *restrict wide = out;
            for (size_t i = 0; i < BLOCK; i++)
                wide[i] = block[i];
            out += BLOCK;
            at += BLOCK;
        } else if (needs_scalar(ends)) {
            at = decode_scalar(at, end, &out);
        } else {
            size_t count = 0, start = 0;
            for (; ends; ends &= ends - 1) {
                out[count++] = (int64_t)up_load64(block + start);
                start = (size_t)__builtin_ctzll(ends) + 1;
            }
            for (size_t i = 0; i < count; i++)
                out[i] = (int64_t)squeeze((uint64_t)out[i]);
            out += count;
            at += start;
        }
    }
    return at ? (size_t)(out - first) : SIZE_MAX;
}

INLINE uint64_t find_ends_portable(const uint8_t *block) {
    uint64_t ends = 0;
    for (unsigned i = 0; i < BLOCK; i += 8)
        ends |= ((~up_load64(block + i) & UP_VARINT_HIGH_BITS) * 0x0002040810204081u >> 56) << i;
    return ends;
}

static size_t decode_portable(const uint8_t *data, size_t size, int64_t *out) {
    return decode_blocks(data, size, out, find_ends_portable);
}

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,bmi,bmi2")))
#define AVX512 __attribute__((target("avx512f,avx512bw,avx512vbmi,avx512vbmi2,bmi2,popcnt")))

static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
}

AVX2 INLINE uint64_t find_ends_avx2(const uint8_t *block) {
    uint32_t low = (uint32_t)_mm256_movemask_epi8(_mm256_loadu_si256((const __m256i *)block));
    uint32_t high = (uint32_t)_mm256_movemask_epi8(_mm256_loadu_si256((const __m256i *)block + 1));
    return ~((uint64_t)high << 32 | low);
}

AVX2 static size_t decode_avx2(const uint8_t *data, size_t size, int64_t *out) {
    return decode_blocks(data, size, out, find_ends_avx2);
}

static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2");
}

AVX512 INLINE __m512i squeeze_eight(__m512i words) {
    __m512i last = _mm512_andnot_si512(words, _mm512_set1_epi8((char)0x80));
    words &= (last ^ _mm512_sub_epi64(last, _mm512_set1_epi64(1))) & _mm512_set1_epi8(0x7f);
    words = _mm512_maddubs_epi16(_mm512_set1_epi16((short)0x8001), words);
    words = _mm512_madd_epi16(words, _mm512_set1_epi32(0x40000001));
    return _mm512_maskz_mov_epi32(0x5555, words) |
           _mm512_slli_epi64(_mm512_srli_epi64(words, 32), 28);
}

AVX512 static size_t decode_avx512(const uint8_t *at, size_t size, int64_t *first) {
    const uint8_t *end = at + size;
    const long long ones = 0x0101010101010101;
    const __m512i word_of_byte =
        _mm512_set_epi64(7 * ones, 6 * ones, 5 * ones, 4 * ones, 3 * ones, 2 * ones, ones, 0);
    const __m512i byte_in_word = _mm512_set1_epi64(0x0706050403020100);
    const __m512i places = _mm512_slli_epi64(word_of_byte, 3) | byte_in_word;
    int64_t *out = first;
    while (at && at < end) {
        uint64_t present = first_bits((size_t)(end - at));
        __m512i block = _mm512_maskz_loadu_epi8(present, at);
        uint64_t ends = ~(uint64_t)_mm512_movepi8_mask(block) & present;
        if (ends == ~0ull) {
            for (size_t i = 0; i < BLOCK; i += 8)
                _mm512_storeu_si512(out + i, _mm512_cvtepu8_epi64(_mm_loadu_si64(at + i)));
            out += BLOCK;
            at += BLOCK;
        } else if (needs_scalar(ends)) {
            at = decode_scalar(at, end, &out);
        } else {
            size_t count = (size_t)__builtin_popcountll(ends);
            __m512i starts = _mm512_maskz_compress_epi8(ends << 1 | 1, places);
            __m512i value_of_byte = word_of_byte;
            for (size_t i = 0; i < count; i += 8) {
                __m512i from =
                    _mm512_add_epi8(_mm512_permutexvar_epi8(value_of_byte, starts), byte_in_word);
                _mm512_storeu_si512(out + i, squeeze_eight(_mm512_permutexvar_epi8(from, block)));
                value_of_byte = _mm512_add_epi8(value_of_byte, _mm512_set1_epi8(8));
            }
            out += count;
            at += BLOCK - __builtin_clzll(ends);
        }
    }
    return at ? (size_t)(out - first) : SIZE_MAX;
}
#endif

static const struct variant {
    up_variant variant;
    size_t (*decode)(const uint8_t *data, size_t size, int64_t *out);
} variants[] =
    {
#ifdef __x86_64__
        {{"avx512", has_avx512}, decode_avx512},
        {{"avx2", has_avx2}, decode_avx2},
#endif
        {{"portable", NULL}, decode_portable},
    },
  *chosen;

bool up_varints_select(const char *name) {
    const struct variant *variant = UP_PICK_VARIANT(variants, name);
    chosen = variant ? variant : chosen;
    return variant != NULL;
}

const char *up_varints_name(void) { return chosen->variant.name; }

__attribute__((constructor)) static void prepare_varints(void) { up_varints_select(NULL); }

size_t up_varints_decode(const uint8_t *data, size_t size, int64_t *out) {
    return chosen->decode(data, size, out);
}
