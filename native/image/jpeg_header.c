/* What a JPEG's markers say about it, without decoding anything. */
#include <string.h>

#include "uringpipe.h"

enum { START_OF_IMAGE = 0xd8, END_OF_IMAGE = 0xd9, START_OF_SCAN = 0xda };

static uint32_t big_endian16(const uint8_t *data) { return (uint32_t)data[0] << 8 | data[1]; }

static bool starts_frame(uint8_t marker) {
    return marker >> 4 == 0xc && marker != 0xc4 && marker != 0xc8 && marker != 0xcc;
}

static bool has_no_length(uint8_t marker) {
    return marker <= 1 || marker == 0xff || (marker >= 0xd0 && marker <= END_OF_IMAGE);
}

/* Entropy-coded data never holds this pair, and the search usually ends at once. */
static bool has_end_marker(const uint8_t *data, size_t size) {
    for (const uint8_t *at; (at = memrchr(data, END_OF_IMAGE, size)) && at > data;) {
        if (at[-1] == 0xff)
            return true;
        size = (size_t)(at - data);
    }
    return false;
}

bool up_jpeg_read_header(const uint8_t *data, size_t size, up_jpeg_header *header) {
    *header = (up_jpeg_header){0};
    if (size < 4 || data[0] != 0xff || data[1] != START_OF_IMAGE)
        return false;
    for (size_t at = 2; at + 4 <= size;) {
        uint8_t marker = data[at + 1];
        if (data[at] != 0xff || has_no_length(marker)) {
            at++;
            continue;
        }
        if (marker == START_OF_SCAN) {
            header->complete = has_end_marker(data + at, size - at);
            return header->width && header->height;
        }
        if (starts_frame(marker) && !header->components && at + 10 <= size) {
            header->common = data[at + 4] == 8 && (marker & 7) <= 2;
            header->height = big_endian16(data + at + 5);
            header->width = big_endian16(data + at + 7);
            header->components = data[at + 9];
        }
        at += 2 + big_endian16(data + at + 2);
    }
    return false;
}
