/* Images that come whole: PNGs, and what was decoded elsewhere. */
#ifndef UP_RASTER_H
#define UP_RASTER_H

#include "codec/png.h"
#include "jpeg/decoder.h"

/* Start with zeros. It keeps its memory from image to image until it is freed. */
typedef struct {
    up_scratch decoded, widened;
    up_array filtered;
    up_inflater *inflater;
    up_pool *pool;
} up_rasters;

/* False unless it is a PNG that needs no conversion for these colours. `format` gets its size and
 * its samples. */
bool up_rasters_measure_png(up_span file, up_colours colours, up_image *format);

/* Decodes a measured PNG into `out`, or if that is NULL into this memory, and sets the format's
 * `data` and `planar`. False if it is unsound, or memory is short. */
bool up_rasters_decode_png(up_rasters *rasters, up_span file, uint8_t *out, bool planar,
                           up_image *format);

/* A region with four bytes for each pixel, where a single byte is repeated. False when memory is
 * short. */
bool up_rasters_widen(up_rasters *rasters, const up_image *raster, up_box region,
                      up_canvas *canvas);

void up_rasters_trim(up_rasters *rasters);
void up_rasters_free(up_rasters *rasters);

#endif
