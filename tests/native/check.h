/* What the C tests and the fuzz targets share. */
#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "uringpipe.h"

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition);                \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PICK(state, ...)                                                                           \
    ((uint64_t[]){__VA_ARGS__})[below(state, COUNT(((uint64_t[]){__VA_ARGS__})))]

static inline uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state ^ *state >> 29;
}

static inline size_t below(uint64_t *state, size_t bound) {
    return (size_t)(next_random(state) >> 16) % bound;
}

/* `out` has room for ten bytes a value. Returns the bytes written. */
static inline size_t up_varints_encode(const int64_t *values, size_t count, uint8_t *out) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t value = (uint64_t)values[i];
        for (; value >= 0x80; value >>= 7)
            out[size++] = (uint8_t)(value | 0x80);
        out[size++] = (uint8_t)value;
    }
    return size;
}

static inline void write_header(uint8_t *out, uint64_t size) {
    memcpy(out, &size, 8);
    uint32_t crc = up_crc32c_masked(out, 8);
    memcpy(out + 8, &crc, 4);
}

/* Frames the payload that is already at `out + 12`, and returns the frame's size. */
static inline size_t write_frame(uint8_t *out, size_t size) {
    write_header(out, size);
    uint32_t crc = up_crc32c_masked(out + 12, size);
    memcpy(out + 12 + size, &crc, 4);
    return size + 16;
}

#endif
