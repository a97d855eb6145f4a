/* Carries out a recipe on one image, while that is in the cache.
 *
 * Crops, a resize and mirrorings that follow one another are one pass of the resampler. Those that
 * a recipe starts with also say which part of the image needs decoding. */
#ifndef UP_AUGMENTER_H
#define UP_AUGMENTER_H

#include "image/resample.h"
#include "recipe/program.h"

/* Start with zeros. It keeps its memory from image to image until it is freed. */
typedef struct {
    up_actions list;
    up_resampler resampler;
    up_scratch sheets[2], blurring;
    uint64_t cpu_ns; /* so far, for all that came after the first pass of the resampler */
} up_augmenter;

/* One view of one image. */
typedef struct {
    const up_recipe *recipe;
    uint64_t key;
    up_raster format; /* of the image as it is stored. Its `data` isn't used */
    uint8_t *pixels;  /* NULL to have them allocated */
    up_image_result *result;
} up_augmenting;

/* Both return UP_IMAGE_PENDING if all is well. The first widens `region` to the pixels that the
 * second reads from its canvas, which must have four bytes for each. */
up_image_outcome up_augmenter_plan(up_augmenter *augmenter, const up_augmenting *view,
                                   up_box *region);
up_image_outcome up_augmenter_run(up_augmenter *augmenter, const up_augmenting *view,
                                  const up_canvas *canvas);

void up_augmenter_free(up_augmenter *augmenter);

#endif
