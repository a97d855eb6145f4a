/* Carries out a view's actions on one image, while that is in the cache.
 *
 * Crops, a resize and mirrorings that follow one another are one pass of the resampler. Those that
 * a view starts with also say which part of the image needs decoding. */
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
    const up_image_view *view;
    const up_image *format; /* the size and the samples of the image as it is stored */
    up_image_result *result;
} up_augmenting;

/* What the views of an image need of it. */
typedef struct {
    up_box region;     /* in shrunk pixels */
    uint32_t shrink;   /* 1, 2, 4 or 8 */
    bool is_direct;    /* each view is one pass of the resampler, which can write its result */
    bool is_unchanged; /* and that pass copies the whole image */
} up_needs;

/* Both return UP_IMAGE_PENDING if all is well. The first adds a view to `needs`, whose `shrink` it
 * may lower. The second reads that region from its canvas, which must have four bytes for a pixel
 * unless the view is direct. */
up_image_outcome up_augmenter_plan(up_augmenter *augmenter, const up_augmenting *view,
                                   up_needs *needs);
up_image_outcome up_augmenter_run(up_augmenter *augmenter, const up_augmenting *view,
                                  const up_canvas *canvas, uint32_t shrink);

/* Where a planned view's result goes. NULL when memory is short. */
uint8_t *up_augmenting_place(const up_augmenting *view);

void up_augmenter_free(up_augmenter *augmenter);

#endif
