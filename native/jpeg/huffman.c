#include "jpeg/huffman.h"

#include "base/bytes.h"
#include "base/variant.h"

#define INLINE static inline __attribute__((always_inline))

enum { LOOKUP_BITS = UP_HUFFMAN_LOOKUP_BITS, LONGEST_CODE = UP_HUFFMAN_LONGEST_CODE };

/* A load gives at least 56 bits, and serves three symbols that the lookup knows. */
enum { LONGEST_KNOWN_SYMBOL = 18 };

/* A symbol is a code and then the bits of a value. An entry of the lookup holds its length in bits
 * in the lowest byte, how far it advances in the block in the next, and in the upper half what must
 * be added to the symbol's bits to give its value. That depends on the value's sign, so the lookup
 * covers the code and the value's first bit. */
enum { LAST_PLACE = 63, END_OF_BLOCK = 96, UNKNOWN = 192 };

static uint32_t describe(const up_code_list *list, unsigned rank, uint32_t code, unsigned code_bits,
                         bool is_positive) {
    unsigned meaning = list->meanings[rank], value_bits = meaning & 15;
    unsigned advance = list->is_dc                        ? 1
                       : value_bits || meaning >> 4 == 15 ? (meaning >> 4) + 1
                                                          : END_OF_BLOCK;
    /* A value that starts with a zero bit is negative, and stored inverted. */
    uint32_t addend = (is_positive ? 0 : 1 - (1u << value_bits)) - (code << value_bits);
    return addend << 16 | advance << 8 | (code_bits + value_bits);
}

static void fill(uint32_t *entries, size_t count, uint32_t entry) {
    for (size_t i = 0; i < count; i++)
        entries[i] = entry;
}

static void add_to_lookup(up_code_table *table, unsigned rank, uint32_t code, unsigned length) {
    unsigned value_bits = table->list.meanings[rank] & 15, signs = value_bits ? 2 : 1;
    if (length + signs - 1 > LOOKUP_BITS || length + value_bits > LONGEST_KNOWN_SYMBOL)
        return;
    size_t count = ((size_t)1 << (LOOKUP_BITS - length)) / signs;
    for (unsigned sign = 0; sign < signs; sign++)
        fill(table->lookup + (code * signs + sign) * count, count,
             describe(&table->list, rank, code, length, sign));
}

bool up_code_table_build(up_code_table *table, const up_code_list *list) {
    table->list = *list;
    fill(table->lookup, 1 << LOOKUP_BITS, UNKNOWN << 8);
    uint32_t code = 0, rank = 0;
    for (unsigned length = 1; length <= LONGEST_CODE; length++, code *= 2) {
        table->rank_offset[length] = (int32_t)rank - (int32_t)code;
        for (unsigned i = 0; i < list->counts[length - 1]; i++, code++, rank++) {
            if (rank > 255 || code >> length || (list->is_dc && list->meanings[rank] > 15))
                return false;
            add_to_lookup(table, rank, code, length);
        }
        table->limit[length] = code << (LONGEST_CODE - length);
    }
    return true;
}

/* The entry that the lookup would have if it were wide enough; 0 if the bits are no code. */
__attribute__((noinline)) static uint32_t search(const up_code_table *table, uint64_t bits) {
    uint32_t padded = (uint32_t)(bits >> (64 - LONGEST_CODE));
    unsigned length = 1;
    for (unsigned i = 1; i <= LONGEST_CODE; i++)
        length += padded >= table->limit[i];
    if (length > LONGEST_CODE)
        return 0;
    uint32_t code = padded >> (LONGEST_CODE - length);
    unsigned rank = (unsigned)((int32_t)code + table->rank_offset[length]);
    return describe(&table->list, rank, code, length, bits << length >> 63);
}

/* The part of a stream that changes with each symbol, and should stay in registers.
 *
 * Where a guard against speculation is on, as on many virtual machines, a load waits until every
 * earlier store knows its address. So each symbol is looked up a turn ahead, and coefficients are
 * stored in the order that they come in. Otherwise the streams would wait for each other. */
typedef struct {
    uint64_t bits;  /* the lowest one is a marker, whose place tells how many have been used */
    uint32_t entry; /* for the symbol at the top of those */
    uintptr_t last; /* the address of the last coefficient */
} cursor;

/* The rest, which is read for each symbol but seldom changes. */
typedef struct {
    const uint8_t *byte;
    const uint32_t *ac_lookup;
    uintptr_t block_last; /* the address of this block's last coefficient */
    uintptr_t end;
    const up_block_tables *tables;
} setting;

INLINE uint64_t load(const uint8_t *byte, unsigned bit) {
    return (__builtin_bswap64(up_load64(byte)) | 1) << bit;
}

INLINE void reload(setting *in, cursor *at) {
    unsigned used = (unsigned)__builtin_ctzll(at->bits);
    at->bits = load(in->byte += used / 8, used % 8);
}

INLINE void look_up(cursor *at, const uint32_t *lookup) {
    at->entry = lookup[at->bits >> (64 - LOOKUP_BITS)];
}

/* On x86 a rotation leaves its source as it is, and so needs no copy where a shift would. */
INLINE uint32_t rotated(uint32_t word, unsigned bits) { return word >> bits | word << (32 - bits); }

/* Takes the entry's bits, and returns its value. */
INLINE int16_t take(cursor *at) {
    uint32_t entry = at->entry, addend = rotated(entry, 16), advance = rotated(entry, 8);
    uint64_t bits = at->bits;
    at->bits = bits << (entry & 63);
    /* These stop the compiler from making shifts of the rotations, and from moving this one up. */
    __asm__("" : "+r"(addend), "+r"(advance), "+r"(at->bits), "+r"(entry));
    at->last += sizeof(int16_t) * (uint8_t)advance;
    return (int16_t)((uint32_t)(bits >> (-entry & 63)) + addend);
}

INLINE intptr_t place_of(const setting *in, const cursor *at) {
    return LAST_PLACE + ((intptr_t)(at->last - in->block_last) >> 1);
}

/* No run of zeros reaches as far as the symbol that ends a block does. */
INLINE bool is_after_end_of_block(const setting *in, const cursor *at) {
    return at->last - in->block_last - (END_OF_BLOCK - LAST_PLACE) * sizeof(int16_t) <
           sizeof(up_block);
}

typedef enum { GOES_ON, HAS_ENDED, HAS_FAILED } progress;

INLINE progress step(setting *in, cursor *at, bool reloads) {
    int16_t value = take(at);
    if (reloads)
        reload(in, at);
    if (__builtin_expect(at->last < in->block_last, 1)) {
        look_up(at, in->ac_lookup);
        *(int16_t *)at->last = value;
        return GOES_ON;
    }
    if (__builtin_expect(!is_after_end_of_block(in, at), 0)) {
        if (place_of(in, at) >= UNKNOWN - 1) {
            at->last -= UNKNOWN * sizeof(int16_t);
            reload(in, at);
            at->entry = search(place_of(in, at) < 0 ? in->tables->dc : in->tables->ac, at->bits);
            if (!at->entry)
                return HAS_FAILED;
            value = take(at);
            reload(in, at);
        }
        if (at->last <= in->block_last)
            *(int16_t *)at->last = value;
        else if (!is_after_end_of_block(in, at))
            return HAS_FAILED;
        if (at->last < in->block_last) {
            look_up(at, in->ac_lookup);
            return GOES_ON;
        }
    }
    const up_block_tables *tables = in->tables = in->tables->next;
    look_up(at, tables->dc->lookup);
    in->ac_lookup = tables->ac->lookup;
    at->last = in->block_last;
    in->block_last += sizeof(up_block);
    return in->block_last > in->end ? HAS_ENDED : GOES_ON;
}

INLINE void pick_up(const up_huffman_stream *stream, setting *in, cursor *at) {
    uintptr_t block = (uintptr_t)stream->block;
    *in = (setting){stream->byte, stream->tables->ac->lookup, block + LAST_PLACE * sizeof(int16_t),
                    (uintptr_t)stream->end, stream->tables};
    at->bits = load(stream->byte, stream->bit);
    at->last = block + (uintptr_t)stream->place * sizeof(int16_t);
    look_up(at, stream->place < 0 ? stream->tables->dc->lookup : in->ac_lookup);
}

INLINE void put_down(up_huffman_stream *stream, const setting *in, const cursor *at) {
    unsigned used = (unsigned)__builtin_ctzll(at->bits);
    stream->byte = in->byte + used / 8;
    stream->bit = used % 8;
    stream->place = (int)place_of(in, at);
    stream->block = (up_block *)(in->block_last - LAST_PLACE * sizeof(int16_t));
    stream->tables = in->tables;
}

/* Takes a symbol from each stream. False if one has stopped. */
INLINE bool turn(up_huffman_stream *const *streams, const size_t count, setting *in, cursor *at,
                 bool reloads) {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        progress made = step(&in[i], &at[i], reloads);
        __asm__ volatile("" : : : "memory");
        if (made != GOES_ON) {
            streams[i]->failed = made == HAS_FAILED;
            return false;
        }
    }
    return true;
}

/* `count` is a constant wherever this is used, so its loops unroll and `at` becomes registers. */
INLINE void interleave(up_huffman_stream *const *streams, const size_t count) {
    setting in[UP_HUFFMAN_STREAMS];
    cursor at[UP_HUFFMAN_STREAMS];
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++)
        pick_up(streams[i], &in[i], &at[i]);
    /* With this and its like in each turn, the settings stay in memory and leave registers free. */
    __asm__ volatile("" : : "r"(in) : "memory");
    while (turn(streams, count, in, at, false) && turn(streams, count, in, at, false) &&
           turn(streams, count, in, at, true))
        continue;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++)
        put_down(streams[i], &in[i], &at[i]);
}

INLINE void decode_any(up_huffman_stream *const *streams, size_t count) {
    if (count == UP_HUFFMAN_STREAMS)
        interleave(streams, UP_HUFFMAN_STREAMS);
    else if (count == 2)
        interleave(streams, 2);
    else
        interleave(streams, 1);
}

static void decode_portable(up_huffman_stream *const *streams, size_t count) {
    decode_any(streams, count);
}

#ifdef __x86_64__
static bool has_bmi(void) {
    return __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
}

/* Without these, each shift by a variable needs the same register. */
__attribute__((target("bmi,bmi2"))) static void decode_bmi(up_huffman_stream *const *streams,
                                                           size_t count) {
    decode_any(streams, count);
}
#endif

static const struct variant {
    up_variant variant;
    void (*decode)(up_huffman_stream *const *streams, size_t count);
} variants[] =
    {
#ifdef __x86_64__
        {{"bmi2", has_bmi}, decode_bmi},
#endif
        {{"portable", NULL}, decode_portable},
    },
  *chosen;

bool up_huffman_select(const char *name) {
    const struct variant *variant = UP_PICK_VARIANT(variants, name);
    chosen = variant ? variant : chosen;
    return variant != NULL;
}

const char *up_huffman_name(void) { return chosen->variant.name; }

__attribute__((constructor)) static void prepare_huffman(void) { up_huffman_select(NULL); }

void up_huffman_decode(up_huffman_stream *const *streams, size_t count) {
    chosen->decode(streams, count);
}
