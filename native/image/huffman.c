#if defined(UP_HAVE_LIBJPEG) && __has_include(<jpegint.h>)
#include "image/huffman.h"

#include <jpegint.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/bytes.h"

enum { LOOKUP_BITS = 10, LONGEST_CODE = 16, LONGEST_VALUE = 11, END_OF_BLOCK = 128 };

/* More than the longest unit of blocks, so that the end is checked once for each unit. */
enum { PADDING_BYTES = D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * 4 + 16 };

typedef struct {
    uint8_t total_bits; /* of the code and its value; 0 if the code is too long for the lookup */
    uint8_t code_bits;
    uint8_t value_shift;
    uint8_t advance; /* from the last coefficient to this one */
} symbol;

typedef struct {
    symbol lookup[1 << LOOKUP_BITS];
    symbol by_rank[256];
    uint32_t limit[LONGEST_CODE + 1]; /* the first code, padded to 16 bits, that is longer */
    int32_t rank_offset[LONGEST_CODE + 1];
} code_table;

typedef struct {
    const uint8_t *next;
    uint64_t bits; /* from the top */
    unsigned count;
} bit_reader;

typedef struct {
    bit_reader reader;
    const uint8_t *end;
    jmp_buf *give_up;
    const code_table *dc[D_MAX_BLOCKS_IN_MCU], *ac[D_MAX_BLOCKS_IN_MCU];
    uint32_t last_dc[MAX_COMPS_IN_SCAN];
    uint8_t natural_order[DCTSIZE2];
} scan;

static symbol describe(unsigned meaning, unsigned code_bits, bool is_dc) {
    unsigned value_bits = is_dc ? meaning : meaning & 15, zeros = is_dc ? 0 : meaning >> 4;
    if (value_bits > LONGEST_VALUE)
        return (symbol){0};
    return (symbol){(uint8_t)(code_bits + value_bits), (uint8_t)code_bits,
                    (uint8_t)(63 - value_bits),
                    value_bits || zeros == 15 ? (uint8_t)(zeros + 1) : END_OF_BLOCK};
}

/* libjpeg has checked that there are at most 256 codes, and that they fit their lengths. */
static const code_table *build_table(j_decompress_ptr info, const JHUFF_TBL *source, bool is_dc) {
    code_table *table = info->mem->alloc_small((j_common_ptr)info, JPOOL_IMAGE, sizeof *table);
    memset(table->lookup, 0, sizeof table->lookup);
    uint32_t code = 0, rank = 0;
    for (unsigned length = 1; length <= LONGEST_CODE; length++, code *= 2) {
        table->rank_offset[length] = (int32_t)rank - (int32_t)code;
        for (unsigned i = 0; i < source->bits[length]; i++, code++, rank++) {
            symbol found = table->by_rank[rank] = describe(source->huffval[rank], length, is_dc);
            for (uint32_t rest = 0; length <= LOOKUP_BITS && rest < 1u << (LOOKUP_BITS - length);
                 rest++)
                table->lookup[code << (LOOKUP_BITS - length) | rest] = found;
        }
        table->limit[length] = code << (LONGEST_CODE - length);
    }
    return table;
}

__attribute__((noinline)) static symbol search(const scan *self, const code_table *table,
                                               uint64_t bits) {
    uint32_t code = (uint32_t)(bits >> (64 - LONGEST_CODE));
    unsigned length = 1;
    for (unsigned i = 1; i <= LONGEST_CODE; i++)
        length += code >= table->limit[i];
    symbol found = {0};
    if (length <= LONGEST_CODE)
        found =
            table->by_rank[(int32_t)(code >> (LONGEST_CODE - length)) + table->rank_offset[length]];
    if (!found.total_bits)
        longjmp(*self->give_up, 1);
    return found;
}

static inline void refill(bit_reader *reader) {
    reader->bits |= __builtin_bswap64(up_load64(reader->next)) >> reader->count;
    reader->next += (63 - reader->count) / 8;
    reader->count |= 56;
}

/* A symbol takes at most 27 of 56 bits, so the lookup needn't wait for the refill. */
static inline int decode(const scan *self, const code_table *table, bit_reader *reader,
                         unsigned *place) {
    symbol found = table->lookup[reader->bits >> (64 - LOOKUP_BITS)];
    refill(reader);
    if (__builtin_expect(!found.total_bits, 0))
        found = search(self, table, reader->bits);
    uint64_t value = reader->bits << found.code_bits;
    reader->bits <<= found.total_bits;
    reader->count -= found.total_bits;
    *place += found.advance;
    /* A value that starts with a zero bit is negative, and stored inverted. */
    uint64_t negative = (value >> 63) - 1;
    return (int)((((value ^ negative) >> 1 >> found.value_shift) ^ negative) - negative);
}

static boolean decode_unit(j_decompress_ptr info, JBLOCKROW *blocks) {
    scan *self = info->client_data;
    bit_reader reader = self->reader;
    JBLOCK unwanted;
    for (int i = 0; i < info->blocks_in_MCU; i++) {
        JCOEF *block = blocks ? *blocks[i] : unwanted;
        const code_table *ac = self->ac[i];
        unsigned place = 0;
        uint32_t *dc = &self->last_dc[info->MCU_membership[i]];
        block[0] = (JCOEF)(*dc += (uint32_t)decode(self, self->dc[i], &reader, &place));
        for (place = 0; place < DCTSIZE2 - 1;) {
            int value = decode(self, ac, &reader, &place);
            if (place >= DCTSIZE2)
                break;
            block[self->natural_order[place]] = (JCOEF)value;
        }
        if (place >= DCTSIZE2 && place < END_OF_BLOCK)
            longjmp(*self->give_up, 1);
    }
    if (8 * (reader.next - self->end) > (ptrdiff_t)reader.count)
        longjmp(*self->give_up, 1);
    self->reader = reader;
    return TRUE;
}

/* Copies the scan up to its marker without the zero that follows each 0xff. Returns the end. */
static uint8_t *unstuff(const uint8_t *at, const uint8_t *end, uint8_t *out) {
    for (const uint8_t *marker; (marker = memchr(at, 0xff, (size_t)(end - at))); at = marker + 2) {
        out = mempcpy(out, at, (size_t)(marker - at));
        if (end - marker < 2 || marker[1])
            break;
        *out++ = 0xff;
    }
    return out;
}

static void fill_natural_order(uint8_t *order) {
    for (int diagonal = 0; diagonal < 2 * DCTSIZE - 1; diagonal++) {
        for (int step = 0; step <= diagonal; step++) {
            int row = diagonal % 2 ? step : diagonal - step, column = diagonal - row;
            if (row < DCTSIZE && column < DCTSIZE)
                *order++ = (uint8_t)(row * DCTSIZE + column);
        }
    }
}

void up_huffman_take_over(j_decompress_ptr info, jmp_buf *give_up) {
    if (info->progressive_mode || info->arith_code || info->restart_interval ||
        info->data_precision != 8 || jpeg_has_multiple_scans(info))
        return;
    size_t size = info->src->bytes_in_buffer;
    scan *self = info->mem->alloc_large((j_common_ptr)info, JPOOL_IMAGE,
                                        sizeof *self + size + PADDING_BYTES);
    uint8_t *data = (uint8_t *)(self + 1);
    uint8_t *end = unstuff(info->src->next_input_byte, info->src->next_input_byte + size, data);
    memset(end, 0, PADDING_BYTES);
    *self = (scan){.reader.next = data, .end = end, .give_up = give_up};
    refill(&self->reader);
    fill_natural_order(self->natural_order);

    const code_table *dc[NUM_HUFF_TBLS] = {0}, *ac[NUM_HUFF_TBLS] = {0};
    for (int i = 0; i < info->blocks_in_MCU; i++) {
        const jpeg_component_info *component = info->cur_comp_info[info->MCU_membership[i]];
        int d = component->dc_tbl_no, a = component->ac_tbl_no;
        self->dc[i] = dc[d] = dc[d] ? dc[d] : build_table(info, info->dc_huff_tbl_ptrs[d], true);
        self->ac[i] = ac[a] = ac[a] ? ac[a] : build_table(info, info->ac_huff_tbl_ptrs[a], false);
    }
    info->client_data = self;
    info->entropy->decode_mcu = decode_unit;
}
#elif defined(UP_HAVE_LIBJPEG)
#include "image/huffman.h"

void up_huffman_take_over(j_decompress_ptr info, jmp_buf *give_up) {
    (void)info;
    (void)give_up;
}
#endif
