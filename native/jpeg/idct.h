/* The inverse DCT at full scale, straight from the zigzag order, for two blocks at a time. It gives
 * the samples that libjpeg-turbo's does, and spares that a cleared copy and a call for each block.
 */
#ifndef UP_IDCT_H
#define UP_IDCT_H

#include "jpeg/huffman.h"

/* Blocks that lie side by side in one component of an image. */
typedef struct {
    const up_block *first;
    size_t to_second, to_next_pair; /* in blocks */
    size_t count;
    const uint16_t *steps; /* of quantisation, in rows */
    uint8_t *const *rows;  /* eight of them */
    size_t column;
} up_block_row;

/* Where it is false, libjpeg must do this work. */
bool up_idct_available(void);

/* False if a coefficient is larger than any image gives, for which libjpeg has its own ways. */
bool up_idct(const up_block_row *row);

/* For tests: "portable" leaves it to libjpeg. */
bool up_idct_select(const char *name);

#endif
