#include "codec/png.h"

#include "base/bytes.h"

enum { SIGNATURE_BYTES = 8, HEADER_END = 33, CHUNK_FRAME_BYTES = 12 };
enum { NONE, SUB, UP, AVERAGE, PAETH };

/* The filters work on one pixel at a time, in a vector that may reach this far past its row. */
enum { SLACK_BYTES = 8 };
typedef uint8_t narrow __attribute__((vector_size(8)));
typedef int16_t wide __attribute__((vector_size(16)));

static uint32_t load_big32(const uint8_t *data) { return __builtin_bswap32(up_load32(data)); }

bool up_png_measure(up_span data, up_picture *picture) {
    static const uint8_t channels[] = {[0] = 1, [2] = 3, [4] = 2, [6] = 4};
    const uint8_t *at = data.data;
    if (data.size < HEADER_END || memcmp(at, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16))
        return false;
    uint64_t width = load_big32(at + 16), height = load_big32(at + 20);
    unsigned depth = at[24], colour = at[25];
    if ((depth != 8 && depth != 16) || colour >= sizeof channels || !channels[colour] || at[26] ||
        at[27] || at[28] || !width || !height || width * height > UP_MOST_PNG_PIXELS)
        return false;
    *picture =
        (up_picture){UP_PICTURE_PNG, (int64_t)height, (int64_t)width, channels[colour], depth / 8};
    return width * height * channels[colour] * (depth / 8) / UP_MOST_DEFLATE_RATIO <= data.size;
}

/* `out` has room for one byte more than `size`, so that a longer stream shows itself. */
static bool inflate_rows(up_span data, up_inflater *inflater, uint8_t *out, size_t size) {
    size_t total = 0;
    up_inflater_reset(inflater);
    for (size_t at = HEADER_END; data.size - at >= CHUNK_FRAME_BYTES;) {
        const uint8_t *type = data.data + at + 4;
        up_span body = {type + 4, load_big32(data.data + at)};
        if (body.size > data.size - at - CHUNK_FRAME_BYTES)
            return false;
        at += CHUNK_FRAME_BYTES + body.size;
        if (!memcmp(type, "IEND", 4))
            return total == size && !up_inflater_finish(inflater);
        size_t produced = 0;
        if (!memcmp(type, "IDAT", 4) &&
            up_inflater_run(inflater, &body, out + total, size + 1 - total, &produced))
            return false;
        if ((total += produced) > size)
            return false;
    }
    return false;
}

static inline wide load(const uint8_t *at) {
    narrow bytes;
    memcpy(&bytes, at, sizeof bytes);
    return __builtin_convertvector(bytes, wide);
}

static inline wide magnitude(wide value) { return (value ^ value >> 15) - (value >> 15); }

static inline wide choose(wide mask, wide yes, wide no) { return (mask & yes) | (~mask & no); }

static inline wide paeth(wide left, wide above, wide corner) {
    wide to_left = magnitude(above - corner), to_above = magnitude(left - corner);
    wide to_corner = magnitude(above - corner + left - corner);
    return choose((to_left > to_above) | (to_left > to_corner),
                  choose(to_above > to_corner, corner, above), left);
}

/* Inlined for each filter and pixel size, so that the loop has no branch and a store of one size.
 */
__attribute__((always_inline)) static inline void predict(uint8_t *row, const uint8_t *previous,
                                                          size_t size, size_t step, int filter) {
    wide left = {0}, corner = {0};
    for (size_t at = 0; at < size; at += step) {
        wide above = load(previous + at);
        wide guess = filter == SUB       ? left
                     : filter == AVERAGE ? (left + above) >> 1
                                         : paeth(left, above, corner);
        left = (load(row + at) + guess) & 255;
        corner = above;
        narrow pixel = __builtin_convertvector(left, narrow);
        memcpy(row + at, &pixel, step);
    }
}

__attribute__((always_inline)) static inline bool
unfilter_row(uint8_t *row, const uint8_t *previous, size_t size, size_t step) {
    switch (row[-1]) {
    case SUB:
        predict(row, previous, size, step, SUB);
        break;
    case UP:
        for (size_t at = 0; at < size; at++)
            row[at] += previous[at];
        break;
    case AVERAGE:
        predict(row, previous, size, step, AVERAGE);
        break;
    case PAETH:
        predict(row, previous, size, step, PAETH);
    }
    return row[-1] <= PAETH;
}

static bool unfilter(uint8_t *row, const uint8_t *previous, size_t size, size_t step) {
    switch (step) {
    case 1:
        return unfilter_row(row, previous, size, 1);
    case 2:
        return unfilter_row(row, previous, size, 2);
    case 3:
        return unfilter_row(row, previous, size, 3);
    case 4:
        return unfilter_row(row, previous, size, 4);
    default:
        return unfilter_row(row, previous, size, step);
    }
}

/* `out` is the row's place in the first plane. */
static void lay_out(const uint8_t *restrict row, uint8_t *restrict out, size_t width, size_t planes,
                    size_t plane_bytes, bool deep) {
    if (!deep && planes == 1) {
        memcpy(out, row, width);
    } else if (!deep && planes == 3) {
        for (size_t x = 0; x < width; x++) {
            out[x] = row[3 * x];
            out[plane_bytes + x] = row[3 * x + 1];
            out[2 * plane_bytes + x] = row[3 * x + 2];
        }
    } else {
        for (size_t plane = 0; plane < planes; plane++, out += plane_bytes) {
            for (size_t x = 0; !deep && x < width; x++)
                out[x] = row[planes * x + plane];
            for (size_t x = 0; deep && x < width; x++) {
                out[2 * x] = row[2 * (planes * x + plane) + 1];
                out[2 * x + 1] = row[2 * (planes * x + plane)];
            }
        }
    }
}

bool up_png_decode(up_span data, const up_picture *picture, bool planar, uint8_t *out,
                   up_inflater *inflater, up_array *scratch, up_pool *pool) {
    size_t height = (size_t)picture->height, sample_bytes = (size_t)picture->sample_bytes;
    size_t step = (size_t)picture->channels * sample_bytes, size = (size_t)picture->width * step;
    /* Each row follows a byte that names its filter, and a row of zeros lies above the first. */
    size_t stride = size + 1;
    scratch->size = 0;
    uint8_t *zeros = up_array_extend(scratch, pool, (height + 1) * stride + SLACK_BYTES);
    if (!zeros || !inflate_rows(data, inflater, zeros + stride, height * stride))
        return false;
    memset(zeros, 0, stride);
    memset(zeros + (height + 1) * stride, 0, SLACK_BYTES);
    size_t planes = planar ? (size_t)picture->channels : 1, out_stride = size / planes;
    for (size_t y = 0; y < height; y++) {
        uint8_t *row = zeros + (y + 1) * stride + 1;
        if (!unfilter(row, row - stride, size, step))
            return false;
        lay_out(row, out + y * out_stride, out_stride / sample_bytes, planes, height * out_stride,
                sample_bytes == 2);
    }
    return true;
}
