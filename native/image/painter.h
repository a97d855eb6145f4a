/* One thread's work on images: the header, the geometry, decoding, and resampling or recipes.
 *
 * A painter has a few images in hand, whose entropy streams it decodes in one loop. Whenever one of
 * them has a strip ready it feeds that to its libjpeg, and when one is whole it is resampled. No
 * result depends on which images were in hand together. */
#ifndef UP_PAINTER_H
#define UP_PAINTER_H

#include "uringpipe.h"

typedef struct {
    const up_image_spec *spec;
    up_span file;
    double draws[UP_IMAGE_DRAWS];
    const char *point_file; /* optional */
    up_span entry;          /* optional, in place of looking in a file */
    bool plainly;           /* for tests: leave all the decoding to libjpeg */
    uint8_t *pixels;        /* NULL to have them allocated */
    up_image_result *result;
    char *error; /* optional, of UP_IMAGE_ERROR_BYTES */
    void *owner;
    /* If there are views, they replace `spec`, `draws` and `pixels`, and each has a result. */
    const up_image_view *views;
    size_t view_count;
    size_t number;           /* of this image in the views */
    const up_raster *raster; /* optional, in place of `file` */
} up_image_task;

typedef struct up_painter up_painter;

/* NULL when memory is short. Freeing it abandons what is in hand. */
up_painter *up_painter_new(void);
void up_painter_free(up_painter *painter);

size_t up_painter_load(const up_painter *painter);
bool up_painter_has_room(const up_painter *painter);

/* There must be room. */
void up_painter_add(up_painter *painter, const up_image_task *task);

/* Works until an image in hand has its outcome, and returns that task's owner. */
void *up_painter_finish_one(up_painter *painter);

/* The CPU time that recipes have taken since the last call. */
uint64_t up_painter_take_augment_ns(up_painter *painter);

#endif
