/* The inner loops of a recipe's kernels, in a variant for each kind of CPU. All give the same
 * bytes. */
#ifndef UP_LOOPS_H
#define UP_LOOPS_H

#include "base/variant.h"
#include "recipes.h"

enum {
    /* A warp's places have this many bits below the point, of which the first choose a phase. */
    UP_PLACE_BITS = 32,
    UP_PHASE_BITS = 8,
    UP_PHASES = 1 << UP_PHASE_BITS,
    /* The weights of a phase add up to 1 << UP_TAP_BITS. */
    UP_TAP_BITS = 14,
    /* `weigh` takes a multiple of this many values. */
    UP_WEIGHED_GROUP = 64
};

/* A straight walk through an image, all of whose taps lie inside. */
typedef struct {
    const uint32_t *pixels;
    int64_t width;
    int64_t x, y, step_x, step_y; /* the place of the first tap, and how it moves */
    const int16_t (*weights)[4];  /* by phase */
    int taps;                     /* 2 or 4 */
    bool rounds;
} up_walk;

typedef struct {
    up_variant variant;
    /* The compiler vectorises these four from one text. `blend` ignores `by_mean`. */
    void (*blend)(uint32_t *pixels, size_t count, const up_blend_action *how);
    uint64_t (*sum_gray)(const uint32_t *pixels, size_t count, const up_blend_action *how);
    void (*turn_hue)(uint32_t *pixels, size_t count, const up_hue_action *how);
    /* Reads a pixel beyond each end, in the rows above and below too. */
    void (*sharpen)(const uint8_t *row, size_t row_bytes, size_t count, float factor, uint8_t *out);
    /* Adds up (before[i] + after[i]) * weights[i] / 2^15, each rounded. */
    void (*weigh)(const int16_t *const *before, const int16_t *const *after, const int16_t *weights,
                  size_t pairs, size_t count, int16_t *out);
    void (*widen)(const uint8_t *levels, size_t count, int16_t *out);
    void (*narrow)(const int16_t *values, size_t count, uint8_t *out);
    void (*interpolate)(const up_walk *walk, size_t count, uint32_t *out);
    /* Looks up every fourth byte. The result is not read again soon. */
    void (*expand)(const uint8_t *levels, size_t count, const uint32_t *table, uint32_t *out);
} up_loops;

const up_loops *up_chosen_loops(void);

#endif
