/* One thread's work on images: the header, the actions, decoding, and each view.
 *
 * A painter has a few images in hand, whose entropy streams it decodes in one loop. Whenever one of
 * them has a strip ready it feeds that to its libjpeg, and when one is whole its views are made. No
 * result depends on which images were in hand together. */
#ifndef UP_PAINTER_H
#define UP_PAINTER_H

#include "uringpipe.h"

typedef struct {
    const up_image *image;
    const up_image_view *views; /* the image's own, as are the results */
    up_image_result *results;
    up_span entry; /* optional, in place of looking in a file */
    bool plainly;  /* for tests: leave all the decoding to libjpeg */
    char *error;   /* optional, of UP_IMAGE_ERROR_BYTES */
    void *owner;
} up_image_task;

size_t up_painter_load(const up_painter *painter);
bool up_painter_has_room(const up_painter *painter);

/* There must be room. */
void up_painter_add(up_painter *painter, const up_image_task *task);

/* Works until an image in hand has its outcome, and returns that task's owner. */
void *up_painter_finish_one(up_painter *painter);

/* The CPU time that actions after a view's first pass have taken since the last call. */
uint64_t up_painter_take_augment_ns(up_painter *painter);

#endif
