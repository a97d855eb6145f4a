/* Huffman decoding, which is most of a JPEG's time, for several images in one loop.
 *
 * Each symbol's place in a stream depends on the symbol before it, so one stream leaves most of a
 * core idle. The loop takes a symbol from each of its streams in turn, and the core overlaps them.
 */
#ifndef UP_HUFFMAN_H
#define UP_HUFFMAN_H

#include "uringpipe.h"

enum { UP_HUFFMAN_STREAMS = 3, UP_HUFFMAN_LOOKUP_BITS = 11, UP_HUFFMAN_LONGEST_CODE = 16 };

/* A block has 64 symbols at most, each of a code and 15 more bits at most. */
enum { UP_BLOCK_MOST_BYTES = 64 * 4 };

typedef int16_t up_block[64];

/* A table as a file defines it. */
typedef struct {
    uint8_t counts[UP_HUFFMAN_LONGEST_CODE]; /* of the codes of each length */
    uint8_t meanings[256];                   /* in the order of their codes, and then zeros */
    bool is_dc;
} up_code_list;

typedef struct {
    uint32_t lookup[1 << UP_HUFFMAN_LOOKUP_BITS];
    uint32_t
        limit[UP_HUFFMAN_LONGEST_CODE + 1]; /* the first code, padded to 16 bits, that is longer */
    int32_t rank_offset[UP_HUFFMAN_LONGEST_CODE + 1];
    up_code_list list;
} up_code_table;

/* False if the list has more codes than fit their lengths. */
bool up_code_table_build(up_code_table *table, const up_code_list *list);

/* The blocks of a unit form a ring of these. */
typedef struct up_block_tables {
    const up_code_table *dc;
    const up_code_table *ac;
    const struct up_block_tables *next;
} up_block_tables;

/* A stream fills the zeroed blocks from `block` up to `end`, in zigzag order. Each block's first
 * coefficient is its difference from the last block's of that component. Nothing checks for the end
 * of the data, so UP_BLOCK_MOST_BYTES for each block, and 16 more, must be readable. */
typedef struct {
    const uint8_t *byte; /* the next bit is this byte's bit number `bit`, from the top */
    unsigned bit;
    int place; /* of the block's last coefficient; -1 before its first */
    up_block *block;
    up_block *end;
    const up_block_tables *tables;
    bool failed; /* it met what no sound file holds */
} up_huffman_stream;

/* Goes on until one of the streams has reached its end, or has failed. */
void up_huffman_decode(up_huffman_stream *const *streams, size_t count);

#endif
