#ifndef UP_ZIGZAG_H
#define UP_ZIGZAG_H

#include "jpeg/huffman.h"

/* Copies blocks from the zigzag order of a file into rows, which is how libjpeg takes them. */
void up_unzigzag(const up_block *blocks, size_t count, up_block *const *out);

/* For a byte of a block in rows, that byte's place in the zigzag order. */
uint8_t up_zigzag_source(size_t byte);

#endif
