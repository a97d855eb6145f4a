/* The inner loops of resampling, in a variant for each kind of CPU. All give the same bytes.
 *
 * Between them a pixel always has four values, of which the last or the last three may be junk. */
#ifndef UP_KERNELS_H
#define UP_KERNELS_H

#include "base/variant.h"
#include "uringpipe.h"

/* Rows between the kernels are padded to a multiple of this many pixels. */
enum { UP_PIXEL_GROUP = 8 };

/* How to filter one row along its length. */
typedef struct {
    size_t count;            /* of result pixels, padded */
    size_t pairs;            /* of taps */
    uint32_t pixel_bytes;    /* in the source: 1 or 4. Up to 16 bytes are read at a pair */
    const uint32_t *offsets; /* of each result pixel's first tap, in bytes */
    /* For each four result pixels, for each pair, for each of those pixels: the pair's two weights,
     * four times. */
    const int16_t *weights;
    int shift; /* sums are rounded to lose this many bits, and are then kept in this range: */
    int16_t lowest, highest;
    size_t
        ahead; /* bytes to a row that comes soon, and that decoding has pushed out of the cache */
} up_across;

typedef struct {
    up_variant variant;
    void (*across)(const up_across *plan, const uint8_t *source, int16_t *out);
    /* Weighs an even number of rows of `count` pixels, which is padded. */
    void (*down)(const int16_t *const *rows, const int16_t *weights, size_t taps, int shift,
                 size_t count, uint8_t *out);
    /* These two touch exactly `count` pixels. The first writes 1 or 3 planes. */
    void (*split)(const uint8_t *pixels, size_t count, uint8_t *out, size_t planes,
                  size_t plane_bytes);
    void (*pack)(const uint8_t *pixels, size_t count, uint8_t *out);
} up_kernels;

const up_kernels *up_chosen_kernels(void);

#endif
