/* From decoded pixels to the result: resizing, cropping, flipping and the layout, in one
 * pass. Each source row that is needed is filtered along its length once, and the last few of those
 * are weighed to give a row of the result. Where Pillow weighs the rows first, so does `antialias`,
 * since the rounding between the two steps shows. */
#ifndef UP_RESAMPLE_H
#define UP_RESAMPLE_H

#include "image/filter.h"
#include "jpeg/decoder.h"

typedef struct {
    up_image_axis rows;
    up_image_axis columns;
    bool flip;
} up_geometry;

/* Start with zeros. It may be planned again, and keeps its memory until it is freed. */
typedef struct {
    up_geometry geometry;
    bool antialias;
    bool only_copies;
    bool goes_down_first;
    up_filter rows, columns;
    up_box region; /* the source pixels that it reads */
    up_scratch memory;
} up_resampler;

/* Both are false when memory is short. */
bool up_resampler_plan(up_resampler *resampler, const up_filtering *how,
                       const up_geometry *geometry);
/* With one channel, a canvas of wide pixels gives its first. Four are never planar. */
bool up_resampler_run(up_resampler *resampler, const up_canvas *canvas, uint32_t channels,
                      bool planar, uint8_t *out);

void up_resampler_free(up_resampler *resampler);

#endif
