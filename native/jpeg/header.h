/* What a JPEG's markers say about it, without decoding anything. Works in every build. */
#ifndef UP_JPEG_HEADER_H
#define UP_JPEG_HEADER_H

#include "uringpipe.h"

typedef struct {
    uint32_t width;
    uint32_t height;
    uint32_t components;
    uint32_t unit_width; /* in pixels, of the blocks that a scan of all components codes together */
    uint32_t unit_height;
    size_t size_offset; /* where the four bytes of the height and the width are in the file */
    bool common;        /* 8 bits and Huffman or arithmetic DCT, which every libjpeg decodes */
    bool sequential;    /* and Huffman coded, so our own entropy decoder may serve it */
    bool complete;      /* an end-of-image marker follows the first scan */
} up_jpeg_header;

/* False if no frame header and scan are found. */
bool up_jpeg_read_header(up_span file, up_jpeg_header *header);

#endif
