#include "codec/png.h"

#include <stdlib.h>

#include "base/bytes.h"

enum { SIGNATURE_BYTES = 8, HEADER_END = 33, CHUNK_FRAME_BYTES = 12 };
enum { DEPTH_AT = 24, PALETTE = 3 };
enum { NONE, SUB, UP, AVERAGE, PAETH };

/* The filters work on one pixel at a time, in a vector that may reach this far past its row. */
enum { SLACK_BYTES = 8 };
#define EACH_BYTE UINT64_C(0x0101010101010101)
typedef uint8_t narrow __attribute__((vector_size(8)));
typedef int16_t wide __attribute__((vector_size(16)));

/* So that each filter gets a loop without branches, in each build for a CPU. */
#define INLINED __attribute__((always_inline)) static inline

static uint32_t load_big32(const uint8_t *data) { return __builtin_bswap32(up_load32(data)); }

bool up_png_measure(up_span data, up_picture *picture) {
    static const uint8_t channels[] = {[0] = 1, [2] = 3, [PALETTE] = 1, [4] = 2, [6] = 4};
    const uint8_t *at = data.data;
    if (data.size < HEADER_END || memcmp(at, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16))
        return false;
    uint64_t width = load_big32(at + 16), height = load_big32(at + 20);
    unsigned depth = at[DEPTH_AT], colour = at[25];
    bool is_known = colour == PALETTE ? depth && 8 % depth == 0 : depth == 8 || depth == 16;
    if (!is_known || colour >= sizeof channels || !channels[colour] || at[26] || at[27] || at[28] ||
        !width || !height || width * height > UP_MOST_PNG_PIXELS)
        return false;
    *picture = (up_picture){colour == PALETTE ? UP_PICTURE_INDEXED_PNG : UP_PICTURE_PNG,
                            (int64_t)height, (int64_t)width, channels[colour], (depth + 7) / 8};
    return width * height * channels[colour] * depth / 8 / UP_MOST_DEFLATE_RATIO <= data.size;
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

INLINED wide load(const uint8_t *at) {
    narrow bytes;
    memcpy(&bytes, at, sizeof bytes);
    return __builtin_convertvector(bytes, wide);
}

INLINED wide magnitude(wide value) { return (value ^ value >> 15) - (value >> 15); }

INLINED wide choose(wide mask, wide yes, wide no) { return (mask & yes) | (~mask & no); }

INLINED wide paeth(wide left, wide above, wide corner) {
    wide to_left = magnitude(above - corner), to_above = magnitude(left - corner);
    wide to_corner = magnitude(above - corner + left - corner);
    return choose((to_left > to_above) | (to_left > to_corner),
                  choose(to_above > to_corner, corner, above), left);
}

typedef struct {
    const uint8_t *filtered;
    const uint8_t *previous;
    uint8_t *pixels;
    size_t size, step; /* the bytes of the row, and of one pixel */
} row;

/* Each store spills into the place of the next pixel, which then overwrites that. */
INLINED void predict(row row, int filter) {
    wide left = {0}, corner = {0};
    for (size_t at = 0; at < row.size; at += row.step) {
        wide above = load(row.previous + at);
        wide guess = filter == SUB       ? left
                     : filter == AVERAGE ? (left + above) >> 1
                                         : paeth(left, above, corner);
        left = (load(row.filtered + at) + guess) & 255;
        corner = above;
        narrow pixel = __builtin_convertvector(left, narrow);
        memcpy(row.pixels + at, &pixel, sizeof pixel);
    }
}

/* For one byte a pixel. Where the corner equals the byte above, the guess is the byte to the left.
 * So in a mask's even areas each byte repeats the last, and eight are done at a time. */
INLINED void predict_bytes(row row, int filter) {
    int left = 0, corner = 0;
    for (size_t at = 0; at < row.size;) {
        uint64_t even = filter == SUB ? 0 : up_load64(row.previous + at) ^ corner * EACH_BYTE;
        if (!(even | up_load64(row.filtered + at))) {
            memset(row.pixels + at, left, 8);
            at += 8;
            continue;
        }
        for (size_t stop = up_min(at + 8, row.size); at < stop; at++) {
            int above = row.previous[at], to_left = abs(above - corner), guess = left;
            int to_above = abs(left - corner), to_corner = abs(above + left - 2 * corner);
            if (filter == PAETH && (to_left > to_above || to_left > to_corner))
                guess = to_above > to_corner ? corner : above;
            left = row.pixels[at] = (uint8_t)(row.filtered[at] + guess);
            corner = above;
        }
    }
}

INLINED bool unfilter(row row, int filter) {
    if (filter == NONE)
        memcpy(row.pixels, row.filtered, row.size);
    else if (row.step == 1 && filter == SUB)
        predict_bytes(row, SUB);
    else if (row.step == 1 && filter == PAETH)
        predict_bytes(row, PAETH);
    else if (filter == SUB)
        predict(row, SUB);
    else if (filter == UP)
        for (size_t at = 0; at < row.size; at++)
            row.pixels[at] = row.filtered[at] + row.previous[at];
    else if (filter == AVERAGE)
        predict(row, AVERAGE);
    else if (filter == PAETH)
        predict(row, PAETH);
    return filter <= PAETH;
}

/* `out` is the row's place in the first plane. */
INLINED void lay_out(const uint8_t *restrict pixels, uint8_t *restrict out, size_t width,
                     size_t planes, size_t plane_bytes, bool deep) {
    if (!deep && planes == 1) {
        memcpy(out, pixels, width);
    } else if (!deep && planes == 3) {
        for (size_t x = 0; x < width; x++) {
            out[x] = pixels[3 * x];
            out[plane_bytes + x] = pixels[3 * x + 1];
            out[2 * plane_bytes + x] = pixels[3 * x + 2];
        }
    } else {
        for (size_t plane = 0; plane < planes; plane++, out += plane_bytes) {
            for (size_t x = 0; !deep && x < width; x++)
                out[x] = pixels[planes * x + plane];
            for (size_t x = 0; deep && x < width; x++) {
                out[2 * x] = pixels[2 * (planes * x + plane) + 1];
                out[2 * x + 1] = pixels[2 * (planes * x + plane)];
            }
        }
    }
}

/* Each filtered row follows a byte that names its filter. `spare` holds two rows of zeros. */
INLINED bool restore(const up_picture *picture, bool planar, const uint8_t *filtered,
                     uint8_t *spare, uint8_t *out) {
    size_t height = (size_t)picture->height, sample_bytes = (size_t)picture->sample_bytes;
    size_t step = (size_t)picture->channels * sample_bytes, size = (size_t)picture->width * step;
    size_t planes = planar ? (size_t)picture->channels : 1, out_stride = size / planes;
    uint8_t *turns[] = {spare, spare + size + SLACK_BYTES};
    for (size_t y = 0; y < height; y++, filtered += size + 1, out += out_stride) {
        row row = {filtered + 1, turns[(y + 1) % 2], turns[y % 2], size, step};
        if (!unfilter(row, *filtered))
            return false;
        lay_out(row.pixels, out, out_stride / sample_bytes, planes, height * out_stride,
                sample_bytes == 2);
    }
    return true;
}

#ifdef __x86_64__
/* The same code, for which the compiler may use byte shuffles to part the channels. */
__attribute__((target("avx2"))) static bool restore_avx2(const up_picture *picture, bool planar,
                                                         const uint8_t *filtered, uint8_t *spare,
                                                         uint8_t *out) {
    return restore(picture, planar, filtered, spare, out);
}
#endif

/* As `restore`, for a palette's numbers of fewer than 8 bits. A row has `size` bytes. */
static bool restore_narrow(const up_picture *picture, unsigned depth, size_t size,
                           const uint8_t *filtered, uint8_t *spare, uint8_t *out) {
    uint8_t *turns[] = {spare, spare + size + SLACK_BYTES};
    for (size_t y = 0; y < (size_t)picture->height; y++, filtered += size + 1) {
        row row = {filtered + 1, turns[(y + 1) % 2], turns[y % 2], size, 1};
        if (!unfilter(row, *filtered))
            return false;
        for (size_t bit = 0; bit < (size_t)picture->width * depth; bit += depth)
            *out++ = row.pixels[bit / 8] >> (8 - depth - bit % 8) & ((1 << depth) - 1);
    }
    return true;
}

bool up_png_decode(up_span data, const up_picture *picture, bool planar, uint8_t *out,
                   up_inflater *inflater, up_array *scratch, up_pool *pool) {
    unsigned depth = data.data[DEPTH_AT];
    size_t row_bytes = ((size_t)(picture->width * picture->channels) * depth + 7) / 8;
    size_t size = (size_t)picture->height * (row_bytes + 1);
    size_t spare_bytes = 2 * (row_bytes + SLACK_BYTES);
    scratch->size = 0;
    uint8_t *filtered = up_array_extend(scratch, pool, size + spare_bytes);
    if (!filtered || !inflate_rows(data, inflater, filtered, size))
        return false;
    uint8_t *spare = memset(filtered + size, 0, spare_bytes);
    if (depth < 8)
        return restore_narrow(picture, depth, row_bytes, filtered, spare, out);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return restore_avx2(picture, planar, filtered, spare, out);
#endif
    return restore(picture, planar, filtered, spare, out);
}
