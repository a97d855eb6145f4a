/* CRC32C: by tables, by the CPU's CRC instruction on three streams, or by carry-less folding.
 * Polynomials are bit-reflected: the top bit is x^0. */
#include "base/bytes.h"
#include "base/variant.h"
#include "uringpipe.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define INSTRUCTION_NAME "sse4.2"
#define INSTRUCTION_TARGET __attribute__((target("sse4.2")))
#define crc_word(crc, word) ((uint32_t)_mm_crc32_u64(crc, word))
#define crc_byte _mm_crc32_u8
static bool has_instruction(void) { return __builtin_cpu_supports("sse4.2"); }
#elif defined(__aarch64__)
#include <sys/auxv.h>
#define INSTRUCTION_NAME "armv8"
#ifdef __clang__
#define INSTRUCTION_TARGET __attribute__((target("crc")))
#define crc_word __builtin_arm_crc32cd
#define crc_byte __builtin_arm_crc32cb
#else
#define INSTRUCTION_TARGET __attribute__((target("+crc")))
#define crc_word __builtin_aarch64_crc32cx
#define crc_byte __builtin_aarch64_crc32cb
#endif
static bool has_instruction(void) { return getauxval(AT_HWCAP) & HWCAP_CRC32; }
#endif

static uint32_t times_x(uint32_t a) { return (a >> 1) ^ (a & 1 ? 0x82f63b78u : 0); }

static uint32_t multiply(uint32_t a, uint32_t b) {
    uint32_t product = 0;
    for (uint32_t bit = 1u << 31; bit; bit >>= 1, b = times_x(b))
        product ^= a & bit ? b : 0;
    return product;
}

static uint32_t x_to_the(unsigned exponent) {
    uint32_t power = 1u << 31;
    for (uint32_t square = 1u << 30; exponent; exponent >>= 1, square = multiply(square, square))
        power = exponent & 1 ? multiply(power, square) : power;
    return power;
}

/* Moves a CRC register past a fixed number of zero bytes. */
typedef struct {
    uint32_t by_byte[4][256];
} advance_table;

static void fill_advance(advance_table *table, unsigned zero_bytes) {
    uint32_t factor = x_to_the(8 * zero_bytes);
    for (unsigned place = 0; place < 4; place++)
        for (uint32_t byte = 0; byte < 256; byte++)
            table->by_byte[place][byte] = multiply(byte << (8 * place), factor);
}

static inline uint32_t advance(const advance_table *table, uint32_t crc) {
    return table->by_byte[0][crc & 255] ^ table->by_byte[1][crc >> 8 & 255] ^
           table->by_byte[2][crc >> 16 & 255] ^ table->by_byte[3][crc >> 24];
}

static advance_table past_4, past_8;

static uint32_t update_portable(uint32_t crc, const uint8_t *data, size_t size) {
    for (; size >= 8; data += 8, size -= 8)
        crc = advance(&past_8, crc ^ up_load32(data)) ^ advance(&past_4, up_load32(data + 4));
    for (; size; data++, size--)
        crc = (crc >> 8) ^ past_4.by_byte[3][(crc ^ *data) & 255];
    return crc;
}

#ifdef INSTRUCTION_NAME
enum { LONG_STRIDE = 2048, SHORT_STRIDE = 128 };
static advance_table past_long, past_short;

INSTRUCTION_TARGET static inline uint32_t one_stream(uint32_t crc, const uint8_t *data,
                                                     size_t size) {
    for (; size >= 8; data += 8, size -= 8)
        crc = crc_word(crc, up_load64(data));
    for (; size; data++, size--)
        crc = crc_byte(crc, *data);
    return crc;
}

/* The instruction takes three cycles and can start every cycle, so three chains fill it. */
INSTRUCTION_TARGET static inline uint32_t three_streams(uint32_t a, const uint8_t *data,
                                                        size_t stride, const advance_table *past) {
    uint32_t b = 0, c = 0;
    for (size_t i = 0; i < stride; i += 8) {
        a = crc_word(a, up_load64(data + i));
        b = crc_word(b, up_load64(data + stride + i));
        c = crc_word(c, up_load64(data + 2 * stride + i));
    }
    return advance(past, advance(past, a) ^ b) ^ c;
}

INSTRUCTION_TARGET static uint32_t update_instruction(uint32_t crc, const uint8_t *data,
                                                      size_t size) {
    for (; size >= 3 * LONG_STRIDE; data += 3 * LONG_STRIDE, size -= 3 * LONG_STRIDE)
        crc = three_streams(crc, data, LONG_STRIDE, &past_long);
    for (; size >= 3 * SHORT_STRIDE; data += 3 * SHORT_STRIDE, size -= 3 * SHORT_STRIDE)
        crc = three_streams(crc, data, SHORT_STRIDE, &past_short);
    return one_stream(crc, data, size);
}
#endif

#ifdef __x86_64__
#define FOLD_TARGET __attribute__((target("sse4.2,pclmul,avx512f,vpclmulqdq")))

/* Multipliers that move the two halves of a 128-bit lane 256, 64 or 16 bytes onward. */
static uint64_t fold_256[2], fold_64[2], fold_16[2];

static void fill_fold(uint64_t factors[2], unsigned distance_bytes) {
    factors[0] = x_to_the(8 * distance_bytes + 31);
    factors[1] = x_to_the(8 * distance_bytes - 33);
}

static bool has_folding(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq");
}

FOLD_TARGET static inline __m512i fold(__m512i lanes, const uint64_t factors[2], __m512i onto) {
    __m512i by = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)factors));
    return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(lanes, by, 0x00),
                                     _mm512_clmulepi64_epi128(lanes, by, 0x11), onto, 0x96);
}

FOLD_TARGET static inline __m128i fold_lane(__m128i lane, __m128i onto) {
    __m128i by = _mm_loadu_si128((const __m128i *)fold_16);
    return _mm_clmulepi64_si128(lane, by, 0x00) ^ _mm_clmulepi64_si128(lane, by, 0x11) ^ onto;
}

FOLD_TARGET static uint32_t update_folding(uint32_t crc, const uint8_t *data, size_t size) {
    if (size < 256)
        return one_stream(crc, data, size);
    __m512i a = _mm512_loadu_si512(data) ^ _mm512_maskz_set1_epi32(1, (int)crc);
    __m512i b = _mm512_loadu_si512(data + 64);
    __m512i c = _mm512_loadu_si512(data + 128);
    __m512i d = _mm512_loadu_si512(data + 192);
    for (data += 256, size -= 256; size >= 256; data += 256, size -= 256) {
        a = fold(a, fold_256, _mm512_loadu_si512(data));
        b = fold(b, fold_256, _mm512_loadu_si512(data + 64));
        c = fold(c, fold_256, _mm512_loadu_si512(data + 128));
        d = fold(d, fold_256, _mm512_loadu_si512(data + 192));
    }
    a = fold(fold(fold(a, fold_64, b), fold_64, c), fold_64, d);
    for (; size >= 64; data += 64, size -= 64)
        a = fold(a, fold_64, _mm512_loadu_si512(data));
    __m128i lane = fold_lane(_mm512_castsi512_si128(a), _mm512_extracti32x4_epi32(a, 1));
    lane = fold_lane(lane, _mm512_extracti32x4_epi32(a, 2));
    lane = fold_lane(lane, _mm512_extracti32x4_epi32(a, 3));
    crc = crc_word(0, (uint64_t)_mm_cvtsi128_si64(lane));
    crc = crc_word(crc, (uint64_t)_mm_extract_epi64(lane, 1));
    return one_stream(crc, data, size);
}
#endif

static const struct variant {
    up_variant variant;
    uint32_t (*update)(uint32_t crc, const uint8_t *data, size_t size);
} variants[] =
    {
#ifdef __x86_64__
        {{"vpclmulqdq", has_folding}, update_folding},
#endif
#ifdef INSTRUCTION_NAME
        {{INSTRUCTION_NAME, has_instruction}, update_instruction},
#endif
        {{"portable", NULL}, update_portable},
    },
  *chosen;

bool up_crc32c_select(const char *name) {
    const struct variant *variant = UP_PICK_VARIANT(variants, name);
    chosen = variant ? variant : chosen;
    return variant != NULL;
}

const char *up_crc32c_name(void) { return chosen->variant.name; }

__attribute__((constructor)) static void prepare_crc32c(void) {
    fill_advance(&past_4, 4);
    fill_advance(&past_8, 8);
#ifdef INSTRUCTION_NAME
    fill_advance(&past_long, LONG_STRIDE);
    fill_advance(&past_short, SHORT_STRIDE);
#endif
#ifdef __x86_64__
    fill_fold(fold_256, 256);
    fill_fold(fold_64, 64);
    fill_fold(fold_16, 16);
#endif
    up_crc32c_select(NULL);
}

uint32_t up_crc32c(const uint8_t *data, size_t size) { return ~chosen->update(~0u, data, size); }

uint32_t up_crc32c_masked(const uint8_t *data, size_t size) {
    uint32_t crc = up_crc32c(data, size);
    return (crc >> 15 | crc << 17) + 0xa282ead8u;
}
