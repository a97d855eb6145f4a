/* A row of the result is a straight walk through the source. Its middle has every tap inside, and
 * goes to the fast loop. Around that are pixels that need the border, and then those of the fill.
 */
#include "recipe/warp.h"

#include <math.h>

#include "recipe/loops.h"

static const int64_t ONE = (int64_t)1 << UP_PLACE_BITS;

enum { LINEAR, CUBIC, PILLOW_CUBIC };
static int16_t phases[3][UP_PHASES][4];

__attribute__((constructor)) static void prepare_phases(void) {
    for (int phase = 0; phase < UP_PHASES; phase++) {
        double t = (double)phase / UP_PHASES, u = 1 - t, unit = 1 << UP_TAP_BITS;
        phases[LINEAR][phase][0] = (int16_t)(u * unit);
        phases[LINEAR][phase][1] = (int16_t)(t * unit);
        for (int kind = CUBIC; kind <= PILLOW_CUBIC; kind++) {
            double a = kind == CUBIC ? -0.75 : -1;
            int16_t *weights = phases[kind][phase];
            weights[0] = (int16_t)lrint(a * t * u * u * unit);
            weights[1] = (int16_t)lrint((((a + 2) * t - (a + 3)) * t * t + 1) * unit);
            weights[3] = (int16_t)lrint(a * u * t * t * unit);
            weights[2] = (int16_t)(unit - weights[0] - weights[1] - weights[3]);
        }
    }
}

typedef struct {
    const up_sheet *sheet;
    up_border border;
    uint32_t fill;
    int64_t ties_to_even; /* 1 or 0 */
} source;

typedef struct {
    int64_t begin, end;
} span;

static int64_t divide_up(int64_t a, int64_t b) { return a / b + (a % b > 0); }

/* Keeps those steps of the span at which start + step * i is from `low` up to `high`. */
static void keep_between(span *steps, int64_t start, int64_t step, int64_t low, int64_t high) {
    span fits = {0, start >= low && start < high ? INT64_MAX : 0};
    if (step > 0)
        fits = (span){divide_up(low - start, step), divide_up(high - start, step)};
    else if (step < 0)
        fits = (span){divide_up(start - high + 1, -step), divide_up(start - low + 1, -step)};
    steps->begin = fits.begin < steps->begin ? steps->begin
                   : fits.begin < steps->end ? fits.begin
                                             : steps->end;
    steps->end = fits.end > steps->end     ? steps->end
                 : fits.end > steps->begin ? fits.end
                                           : steps->begin;
}

/* Where the first tap's place is from `low` up to the image's side plus `beyond`. */
static span part_of(span steps, const up_walk *walk, const up_sheet *sheet, int64_t low,
                    int64_t beyond) {
    keep_between(&steps, walk->x, walk->step_x, low, sheet->width * ONE + beyond);
    keep_between(&steps, walk->y, walk->step_y, low, sheet->height * ONE + beyond);
    return steps;
}

static up_walk after(up_walk walk, int64_t steps) {
    walk.x += steps * walk.step_x;
    walk.y += steps * walk.step_y;
    return walk;
}

static inline int64_t nearest(int64_t place, int64_t ties_to_even) {
    return (place - (place >> UP_PLACE_BITS & ties_to_even)) >> UP_PLACE_BITS;
}

static void copy_nearest(up_walk walk, int64_t ties_to_even, size_t count, uint32_t *out) {
    if (walk.step_x == ONE && !walk.step_y && (uint32_t)walk.x) {
        const uint32_t *row = walk.pixels + nearest(walk.y, ties_to_even) * walk.width;
        memcpy(out, row + nearest(walk.x, 0), 4 * count);
        return;
    }
    for (size_t i = 0; i < count; i++, walk = after(walk, 1))
        out[i] =
            walk.pixels[nearest(walk.y, ties_to_even) * walk.width + nearest(walk.x, ties_to_even)];
}

static uint32_t faded(uint32_t pixel, uint32_t coverage, uint32_t fill) {
    uint32_t result = 0, part = coverage & 255;
    for (int shift = 0; shift < 24; shift += 8)
        result |= ((pixel >> shift & 255) * part + (fill >> shift & 255) * (255 - part) + 127) / 255
                  << shift;
    return result;
}

static uint32_t at_border(const source *from, up_walk walk) {
    const up_sheet *sheet = from->sheet;
    bool fades = from->border == UP_BORDER_FADE && walk.taps > 1;
    uint32_t taps[16], covered[16], pixel, coverage;
    int64_t rows[4], columns[4];
    for (int i = 0; i < walk.taps; i++) {
        rows[i] = up_fold(nearest(walk.y, from->ties_to_even) + i, sheet->height, from->border);
        columns[i] = up_fold(nearest(walk.x, from->ties_to_even) + i, sheet->width, from->border);
    }
    for (int y = 0; y < walk.taps; y++) {
        for (int x = 0; x < walk.taps; x++) {
            bool is_inside = rows[y] >= 0 && columns[x] >= 0;
            covered[4 * y + x] = is_inside ? 255 : 0;
            taps[4 * y + x] = is_inside ? sheet->pixels[rows[y] * sheet->width + columns[x]]
                              : fades   ? 0
                                        : from->fill;
        }
    }
    if (walk.taps == 1)
        return taps[0];
    walk.pixels = taps;
    walk.width = 4;
    walk.x = (uint32_t)walk.x;
    walk.y = (uint32_t)walk.y;
    up_chosen_loops()->interpolate(&walk, 1, &pixel);
    if (!fades)
        return pixel;
    walk.pixels = covered;
    up_chosen_loops()->interpolate(&walk, 1, &coverage);
    return faded(pixel, coverage, from->fill);
}

static void warp_row(const source *from, const up_walk *walk, int64_t count, uint32_t *out) {
    int64_t others = (walk->taps - 1) * ONE;
    span seen = {0, count};
    if (from->border == UP_BORDER_CUT)
        seen = part_of(seen, walk, from->sheet, -others / 2, -others / 2);
    else if (from->border == UP_BORDER_FILL || from->border == UP_BORDER_FADE)
        seen = part_of(seen, walk, from->sheet, -others, from->ties_to_even);
    span inside = part_of(seen, walk, from->sheet, 0, -others);
    for (int64_t x = 0; x < seen.begin; x++)
        out[x] = from->fill;
    for (int64_t x = seen.begin; x < inside.begin; x++)
        out[x] = at_border(from, after(*walk, x));
    up_walk middle = after(*walk, inside.begin);
    size_t length = (size_t)(inside.end - inside.begin);
    if (length && walk->taps == 1)
        copy_nearest(middle, from->ties_to_even, length, out + inside.begin);
    else if (length)
        up_chosen_loops()->interpolate(&middle, length, out + inside.begin);
    for (int64_t x = inside.end; x < seen.end; x++)
        out[x] = at_border(from, after(*walk, x));
    for (int64_t x = seen.end; x < count; x++)
        out[x] = from->fill;
}

static int64_t fixed(double value) { return llrint(value * (double)ONE); }

void up_warp(const up_sheet *sheet, const up_warp_action *how, uint32_t fill, const up_sheet *out) {
    const double *matrix = how->matrix;
    int taps = (int)how->taps;
    source from = {sheet, (up_border)how->border, fill, taps == 1 && how->ties_to_even};
    /* From a pixel's place to its first tap's, such that truncating gives the nearest phase. */
    int64_t lead = taps == 1 ? ONE / 2 : ONE / UP_PHASES / 2 - (taps / 2 - 1) * ONE;
    up_walk walk = {.pixels = sheet->pixels,
                    .width = sheet->width,
                    .step_x = fixed(matrix[0]),
                    .step_y = fixed(matrix[3]),
                    .weights = phases[taps < 4         ? LINEAR
                                      : how->as_pillow ? PILLOW_CUBIC
                                                       : CUBIC],
                    .taps = taps,
                    .rounds = !how->as_pillow};
    for (int64_t y = 0; y < out->height; y++) {
        walk.x = fixed(matrix[1] * (double)y + matrix[2]) + lead;
        walk.y = fixed(matrix[4] * (double)y + matrix[5]) + lead;
        warp_row(&from, &walk, out->width, out->pixels + y * out->width);
    }
}
