#include "image/raster.h"

bool up_rasters_measure_png(up_span file, up_colours colours, up_image *format) {
    up_picture picture;
    if (!up_png_measure(file, &picture))
        return false;
    *format = (up_image){.height = (uint32_t)picture.height,
                         .width = (uint32_t)picture.width,
                         .channels = (uint32_t)picture.channels,
                         .sample_bytes = (uint32_t)picture.sample_bytes,
                         .kind = 'u'};
    return colours == UP_COLOURS_LABELS ||
           (picture.format == UP_PICTURE_PNG && picture.sample_bytes == 1 && picture.channels % 2);
}

bool up_rasters_decode_png(up_rasters *self, up_span file, uint8_t *out, bool planar,
                           up_image *format) {
    up_picture picture;
    up_png_measure(file, &picture);
    self->inflater = self->inflater ? self->inflater : up_inflater_new(UP_CODEC_ZLIB);
    self->pool = self->pool ? self->pool : up_pool_new(0);
    int64_t size = picture.height * picture.width * picture.channels * picture.sample_bytes;
    out = out ? out : up_scratch_fit(&self->decoded, (size_t)size);
    format->data = out;
    format->planar = planar;
    return out && self->inflater && self->pool &&
           up_png_decode(file, &picture, planar, out, self->inflater, &self->filtered, self->pool);
}

static void join_planes(const uint8_t *restrict from, size_t plane_bytes, size_t channels,
                        size_t count, uint32_t *restrict to) {
    memset(to, 0, 4 * count);
    for (size_t channel = 0; channel < channels; channel++, from += plane_bytes)
        for (size_t x = 0; x < count; x++)
            to[x] |= (uint32_t)from[x] << 8 * channel;
}

static void widen_row(const uint8_t *restrict from, size_t pixel_bytes, size_t count,
                      uint32_t *restrict to) {
    if (pixel_bytes == 1)
        for (size_t x = 0; x < count; x++)
            to[x] = from[x] * 0x01010101u;
    else if (pixel_bytes == 2)
        for (size_t x = 0; x < count; x++)
            to[x] = from[2 * x] | (uint32_t)from[2 * x + 1] << 8;
    else if (pixel_bytes == 3)
        for (size_t x = 0; x < count; x++)
            to[x] = from[3 * x] | (uint32_t)from[3 * x + 1] << 8 | (uint32_t)from[3 * x + 2] << 16;
    else
        memcpy(to, from, 4 * count);
}

bool up_rasters_widen(up_rasters *self, const up_image *raster, up_box region, up_canvas *canvas) {
    size_t width = region.right - region.left, height = region.bottom - region.top;
    size_t pixel_bytes = raster->channels * raster->sample_bytes;
    uint32_t *pixels = up_scratch_fit(&self->widened, 4 * width * height + UP_CANVAS_SLACK_BYTES);
    for (size_t y = 0; pixels && y < height; y++) {
        size_t first = (region.top + y) * raster->width + region.left;
        if (raster->planar && pixel_bytes > 1)
            join_planes(raster->data + first, (size_t)raster->height * raster->width, pixel_bytes,
                        width, pixels + y * width);
        else
            widen_row(raster->data + first * pixel_bytes, pixel_bytes, width, pixels + y * width);
    }
    *canvas = (up_canvas){(uint8_t *)pixels, 4 * width, region.top, region.left, 4};
    return pixels != NULL;
}

void up_rasters_trim(up_rasters *self) {
    up_scratch_trim(&self->decoded);
    up_scratch_trim(&self->widened);
    if (self->filtered.capacity > UP_SCRATCH_KEPT_BYTES)
        up_array_free(&self->filtered);
}

void up_rasters_free(up_rasters *self) {
    up_scratch_free(&self->decoded);
    up_scratch_free(&self->widened);
    up_array_free(&self->filtered);
    if (self->inflater)
        up_inflater_free(self->inflater);
    if (self->pool)
        up_pool_release(self->pool);
}
