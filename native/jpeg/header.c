#include "jpeg/header.h"

#include "base/buffer.h"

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

static void read_frame(up_span file, size_t at, up_jpeg_header *header) {
    const uint8_t *frame = file.data + at;
    header->common = frame[4] == 8 && (frame[1] & 7) <= 2;
    header->sequential = header->common && frame[1] <= 0xc1;
    header->size_offset = at + 5;
    header->height = big_endian16(frame + 5);
    header->width = big_endian16(frame + 7);
    header->components = frame[9];
    header->unit_width = header->unit_height = 8;
    /* A single component is coded a block at a time, whatever its sampling factors. */
    for (size_t i = 0; frame[9] > 1 && i < frame[9] && at + 12 + 3 * i <= file.size; i++) {
        uint8_t factors = frame[11 + 3 * i];
        header->unit_width = (uint32_t)up_max(header->unit_width, 8u * (factors >> 4));
        header->unit_height = (uint32_t)up_max(header->unit_height, 8u * (factors & 15));
    }
}

bool up_jpeg_read_header(up_span file, up_jpeg_header *header) {
    const uint8_t *data = file.data;
    *header = (up_jpeg_header){0};
    if (file.size < 4 || data[0] != 0xff || data[1] != START_OF_IMAGE)
        return false;
    for (size_t at = 2; at + 4 <= file.size;) {
        uint8_t marker = data[at + 1];
        if (data[at] != 0xff || has_no_length(marker)) {
            at++;
            continue;
        }
        if (marker == START_OF_SCAN) {
            header->complete = has_end_marker(data + at, file.size - at);
            return header->width && header->height;
        }
        if (starts_frame(marker) && !header->components && at + 10 <= file.size)
            read_frame(file, at, header);
        at += 2 + big_endian16(data + at + 2);
    }
    return false;
}
