/* Images that a recipe gets whole: PNGs, and what was decoded elsewhere. */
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

/* False unless it is a sound PNG that needs no conversion for an image, or for a mask. */
bool up_rasters_decode_png(up_rasters *rasters, up_span file, bool is_mask, up_raster *raster);

/* A region with four bytes for each pixel, where a single byte is repeated. False when memory is
 * short. */
bool up_rasters_widen(up_rasters *rasters, const up_raster *raster, up_box region,
                      up_canvas *canvas);

void up_rasters_trim(up_rasters *rasters);
void up_rasters_free(up_rasters *rasters);

#endif
