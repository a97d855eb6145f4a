/* Measures the images of a column, and decodes those that are plain PNGs, many in one call. */
#include "codec/png.h"
#include "jpeg/header.h"

static up_span value_at(const up_bytes_column *values, size_t number) {
    return (up_span){values->data + values->starts[number],
                     (uint64_t)(values->ends[number] - values->starts[number])};
}

void up_pictures_measure(const up_bytes_column *values, size_t count, up_picture *pictures) {
    for (size_t i = 0; i < count; i++) {
        up_span data = value_at(values, i);
        up_jpeg_header jpeg;
        if (up_png_measure(data, &pictures[i]))
            continue;
        pictures[i] =
            up_jpeg_read_header(data, &jpeg)
                ? (up_picture){UP_PICTURE_JPEG, jpeg.height, jpeg.width, jpeg.components, 1}
                : (up_picture){UP_PICTURE_OTHER, 0, 0, 0, 0};
    }
}

bool up_pictures_decode(const up_bytes_column *values, size_t first, size_t count, bool planar,
                        uint8_t *const *outs, up_pool *pool) {
    up_inflater *inflater = up_inflater_new(UP_CODEC_ZLIB);
    up_array scratch = {0};
    bool sound = inflater != NULL;
    for (size_t i = first; sound && i < first + count; i++) {
        up_span data = value_at(values, i);
        up_picture picture;
        sound = up_png_measure(data, &picture) &&
                up_png_decode(data, &picture, planar, outs[i], inflater, &scratch, pool);
    }
    up_array_free(&scratch);
    up_inflater_free(inflater);
    return sound;
}
