/* Which source pixels make each pixel of the result along one axis, and with what weights. They
 * are OpenCV's, or with `antialias` Pillow's. */
#ifndef UP_FILTER_H
#define UP_FILTER_H

#include "base/scratch.h"
#include "uringpipe.h"

/* The weights of one result pixel add up to 1 << UP_WEIGHT_BITS. */
enum { UP_WEIGHT_BITS = 14 };

typedef struct {
    up_interpolation interpolation;
    bool antialias;
} up_filtering;

/* Along one axis, `length` pixels from `start` are resized to `scaled`. Of those, `kept` from
 * `skipped` on are the result. */
typedef struct {
    int64_t start;
    int64_t length;
    int64_t scaled;
    int64_t skipped;
    int64_t kept;
} up_image_axis;

/* Start with zeros. It may be built again, and keeps its memory until that is freed. */
typedef struct {
    uint32_t count;      /* of result pixels */
    uint32_t taps;       /* source pixels for each, an even number */
    uint32_t begin, end; /* the source pixels that have weight. A last tap may lie at `end` */
    uint32_t *firsts;    /* each result pixel's first tap */
    int16_t *weights;    /* `taps` for each result pixel, at intervals of `stride` */
    size_t stride;
    up_scratch memory;
} up_filter;

/* `enlarges` says whether either axis of the image grows. False when memory is short. */
bool up_filter_build(up_filter *filter, const up_filtering *how, const up_image_axis *axis,
                     bool enlarges);

/* No source pixel has weight that is further than this from those that a result pixel covers. */
double up_filter_reach(const up_filtering *how, double scale);

#endif
