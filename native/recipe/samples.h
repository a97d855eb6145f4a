/* From a sheet's levels to the samples of the result, and the rectangles that erase either. */
#ifndef UP_SAMPLES_H
#define UP_SAMPLES_H

#include "recipe/sheet.h"

/* How a result is laid out. It has a sheet's size. */
typedef struct {
    uint8_t *data;
    size_t channels, sample_bytes;
    bool planar;
} up_samples;

/* `table` has 256 samples for each channel. Without it, a pixel's bytes are its samples. */
void up_samples_write(const up_sheet *sheet, const uint8_t *table, const up_samples *out);

/* Both keep to the part of the rectangle that is in the image. */
void up_fill(const up_sheet *sheet, const up_fill_action *how, uint32_t fill);
void up_patch(const up_sheet *sheet, const up_patch_action *how, const uint8_t *samples,
              const up_samples *out);

#endif
