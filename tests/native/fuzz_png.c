/* Decodes the input as the chunks of a PNG, and again as the filtered rows inside a sound one. The
 * second must agree with the filters done a byte at a time. */
#include <zlib.h>

#include "check.h"
#include "codec/png.h"

enum { HEAD_BYTES = 3, HEADER_END = 33 };

static uint8_t *put_chunk(uint8_t *at, const char *type, const uint8_t *body, size_t size) {
    memcpy(at, &(uint32_t){__builtin_bswap32((uint32_t)size)}, 4);
    memcpy(at + 4, type, 4);
    memcpy(at + 8, body, size);
    memset(at + 8 + size, 0, 4);
    return at + 12 + size;
}

/* NULL if it is refused. The copy and the result are exactly as large as they need to be. */
static uint8_t *decode(const uint8_t *file, size_t size, bool planar) {
    uint8_t *copy = memcpy(malloc(size), file, size), *out = NULL;
    up_bytes_column column = {copy, &(int64_t){0}, &(int64_t){(int64_t)size}};
    up_picture p;
    up_pictures_measure(&column, 1, &p);
    if (p.format == UP_PICTURE_PNG || p.format == UP_PICTURE_INDEXED_PNG) {
        up_pool *pool = up_pool_new(0);
        out = malloc((size_t)(p.height * p.width * p.channels * p.sample_bytes));
        if (!up_pictures_decode(&column, 0, 1, planar, &out, pool)) {
            free(out);
            out = NULL;
        }
        up_pool_release(pool);
    }
    free(copy);
    return out;
}

static int guess(int filter, int left, int above, int corner) {
    int sum = left + above - corner, nearest = left;
    nearest = abs(sum - above) < abs(sum - nearest) ? above : nearest;
    nearest = abs(sum - corner) < abs(sum - nearest) ? corner : nearest;
    return (int[]){0, left, above, (left + above) / 2, nearest}[filter];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < HEAD_BYTES)
        return 0;
    size_t channels = 1 + data[0] % 4, depth = 1 + data[0] / 4 % 2, step = channels * depth;
    size_t width = 1 + data[1] % 40, stride = 1 + width * step, left = size - HEAD_BYTES;
    size_t height = up_min(up_max(left / stride, 1), 255);
    bool planar = data[0] & 8;
    uint8_t header[13] = {[3] = (uint8_t)width,
                          [7] = (uint8_t)height,
                          (uint8_t)(8 * depth),
                          (uint8_t[]){0, 4, 2, 6}[channels - 1]};
    uLongf deflated_size = compressBound(left);
    uint8_t *file = malloc(HEADER_END + deflated_size + 3 * 12), *deflated = malloc(deflated_size);
    uint8_t *rows = memcpy(malloc(left + 1), data + HEAD_BYTES, left);
    memcpy(file, "\x89PNG\r\n\x1a\n", 8);
    uint8_t *body = put_chunk(file + 8, "IHDR", header, sizeof header);
    memcpy(body, rows, left);
    free(decode(file, HEADER_END + left, planar));
    free(decode(data, size, planar));

    for (size_t at = 0; at < left; at += stride)
        rows[at] %= 5;
    CHECK(compress(deflated, &deflated_size, rows, up_min(left, height * stride)) == Z_OK);
    size_t first = data[2] % deflated_size;
    body = put_chunk(put_chunk(body, "IDAT", deflated, first), "IDAT", deflated + first,
                     deflated_size - first);
    uint8_t *out = decode(file, (size_t)(put_chunk(body, "IEND", header, 0) - file), planar);
    CHECK(!out == (left < stride));
    for (size_t y = 0; out && y < height; y++) {
        for (size_t i = 0; i < stride - 1; i++) {
            uint8_t *at = rows + y * stride + 1 + i;
            *at += guess(rows[y * stride], i < step ? 0 : *(at - step), y ? *(at - stride) : 0,
                         y && i >= step ? *(at - stride - step) : 0);
            size_t pixel = y * width + i / step, channel = i % step / depth;
            size_t sample = planar ? channel * height * width + pixel : pixel * channels + channel;
            CHECK(out[(sample + 1) * depth - 1 - i % depth] == *at);
        }
    }
    free(out);
    free(rows);
    free(deflated);
    free(file);
    return 0;
}
