#include "image/filter.h"

#include <math.h>

#include "base/buffer.h"

typedef struct {
    int64_t length; /* of the source */
    double scale;   /* source pixels for a result pixel */
    double inverse;
    up_interpolation interpolation;
} mapping;

/* Sets the weights of result pixel `at`, in any unit, and the source pixel of the first, which may
 * lie outside the source. Returns how many there are. */
typedef size_t weigher(const mapping *map, int64_t at, int64_t *first, double *weights);

static int64_t floor_of(double value) { return (int64_t)value - (value < (double)(int64_t)value); }

static double cubic(double distance, double sharpness) {
    double x = fabs(distance), a = -sharpness;
    return x < 1   ? ((a + 2) * x - (a + 3)) * x * x + 1
           : x < 2 ? (((x - 5) * x + 8) * x - 4) * a
                   : 0;
}

static double sinc(double x) { return x ? sin(x * M_PI) / (x * M_PI) : 1; }

static double lanczos(double x, double lobes) {
    return fabs(x) < lobes ? sinc(x) * sinc(x / lobes) : 0;
}

static size_t weigh_nearest(const mapping *map, int64_t at, int64_t *first, double *weights) {
    *first = (int64_t)((double)at * map->scale);
    weights[0] = 1;
    return 1;
}

static size_t weigh_neighbours(const mapping *map, int64_t at, int64_t *first, double *weights) {
    double place = ((double)at + 0.5) * map->scale - 0.5;
    *first = floor_of(place);
    double past = place - (double)*first;
    if (map->interpolation == UP_INTERPOLATION_LINEAR) {
        weights[0] = 1 - past;
        weights[1] = past;
        return 2;
    }
    int before = map->interpolation == UP_INTERPOLATION_LANCZOS ? 3 : 1, count = 2 * before + 2;
    *first -= before;
    for (int i = 0; i < count; i++)
        weights[i] = before == 1 ? cubic(past + 1 - i, 0.75) : lanczos(past + 3 - i, 4);
    return (size_t)count;
}

/* Each source pixel counts by how much of it the result pixel covers. */
static size_t weigh_area(const mapping *map, int64_t at, int64_t *first, double *weights) {
    double start = (double)at * map->scale, end = start + map->scale;
    size_t count = 0;
    for (int64_t pixel = *first = (int64_t)start; (double)pixel < end; pixel++)
        weights[count++] = fmin(end, (double)pixel + 1) - fmax(start, (double)pixel);
    return count;
}

/* Where an image grows along either axis, OpenCV's "area" blends only two pixels along both. */
static size_t weigh_two_areas(const mapping *map, int64_t at, int64_t *first, double *weights) {
    *first = (int64_t)((double)at * map->scale);
    float beyond = (float)((double)(at + 1) - (double)(*first + 1) * map->inverse);
    weights[1] = beyond <= 0 ? 0 : beyond - (float)(int64_t)beyond;
    weights[0] = 1 - weights[1];
    return 2;
}

static double reach_of(up_interpolation interpolation) {
    static const double reaches[] = {
        [UP_INTERPOLATION_NEAREST] = 0.5, [UP_INTERPOLATION_LINEAR] = 1,
        [UP_INTERPOLATION_CUBIC] = 2,     [UP_INTERPOLATION_AREA] = 0.5,
        [UP_INTERPOLATION_LANCZOS] = 3,   [UP_INTERPOLATION_HAMMING] = 1};
    return reaches[interpolation];
}

double up_filter_reach(const up_filtering *how, double scale) {
    return 2 + reach_of(how->interpolation) * (how->antialias ? fmax(scale, 1) : 1);
}

static double pillow_weight(up_interpolation interpolation, double x) {
    switch (interpolation) {
    case UP_INTERPOLATION_CUBIC:
        return cubic(x, 0.5);
    case UP_INTERPOLATION_AREA:
        return x > -0.5 && x <= 0.5;
    case UP_INTERPOLATION_LANCZOS:
        return lanczos(x, 3);
    case UP_INTERPOLATION_HAMMING:
        return fabs(x) < 1 ? sinc(x) * (0.54 + 0.46 * cos(x * M_PI)) : 0;
    default:
        return fabs(x) < 1 ? 1 - fabs(x) : 0;
    }
}

/* The filter is widened by as much as the image shrinks, and is cut off at the source's edges. */
static size_t weigh_widened(const mapping *map, int64_t at, int64_t *first, double *weights) {
    double widening = map->scale > 1 ? map->scale : 1, narrowing = 1 / widening;
    double centre = ((double)at + 0.5) * map->scale,
           reach = reach_of(map->interpolation) * widening;
    int64_t begin = (int64_t)(centre - reach + 0.5), end = (int64_t)(centre + reach + 0.5);
    *first = begin > 0 ? begin : 0;
    size_t count = 0;
    for (int64_t pixel = *first; pixel < end && pixel < map->length; pixel++) {
        double x = ((double)pixel - centre + 0.5) * narrowing;
        weights[count++] = pillow_weight(map->interpolation, x);
    }
    return count;
}

static int64_t clamped(int64_t pixel, int64_t length) {
    return pixel < 0 ? 0 : pixel < length ? pixel : length - 1;
}

/* Pixels outside the source are its edge's. Rounding the running sum keeps the total exact. Returns
 * how many weights are written. */
static size_t fix_weights(const double *weights, size_t count, int64_t first, int64_t length,
                          int16_t *fixed) {
    double total = 0, sum = 0;
    for (size_t i = 0; i < count; i++)
        total += weights[i];
    if (total <= 0) {
        fixed[0] = 1 << UP_WEIGHT_BITS;
        return 1;
    }
    double unit = (1 << UP_WEIGHT_BITS) / total;
    int64_t given = 0, base = clamped(first, length), last = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t due = floor_of((sum += weights[i]) * unit + 0.5);
        int64_t tap = clamped(first + (int64_t)i, length) - base;
        fixed[tap] = (int16_t)(fixed[tap] + due - given);
        last = due == given ? last : tap;
        given = due;
    }
    return (size_t)last + 1;
}

/* Pillow rounds each of a box's equal weights alike, which decides the halves that it often gives.
 * With more taps than this their sum would be off by a noticeable part of a level. */
enum { MOST_EVEN_TAPS = 16 };

static void make_even(int16_t *weights, size_t taps) {
    size_t first = !weights[0], count = taps - first;
    for (size_t i = first; count <= MOST_EVEN_TAPS && i < taps; i++)
        weights[i] = (int16_t)(((1 << UP_WEIGHT_BITS) + count / 2) / count);
}

/* Pillow steps from pixel to pixel by adding, and a tie is decided by what that has lost. */
static void step_to_nearest(up_filter *filter, const up_image_axis *axis, double scale) {
    double place = scale / 2;
    for (int64_t at = -axis->skipped; at < axis->kept; at++, place += scale)
        if (at >= 0)
            filter->firsts[at] = (uint32_t)(axis->start + clamped((int64_t)place, axis->length));
    filter->begin = filter->firsts[0];
    filter->end = filter->firsts[filter->count - 1] + 1;
}

/* Moves back the taps that would run past the end, by putting zeros in front of them. */
static void keep_inside(up_filter *filter) {
    uint32_t last_first = filter->end - (uint32_t)up_min(filter->taps, filter->end - filter->begin);
    for (size_t at = 0; at < filter->count; at++) {
        if (filter->firsts[at] <= last_first)
            continue;
        uint32_t move = filter->firsts[at] - last_first;
        int16_t *weights = filter->weights + at * filter->stride;
        memmove(weights + move, weights, (filter->taps - move) * sizeof *weights);
        memset(weights, 0, move * sizeof *weights);
        filter->firsts[at] = last_first;
    }
}

static weigher *weigher_for(const up_filtering *how, bool enlarges) {
    if (how->interpolation == UP_INTERPOLATION_NEAREST)
        return weigh_nearest;
    if (how->antialias)
        return weigh_widened;
    if (how->interpolation == UP_INTERPOLATION_AREA)
        return enlarges ? weigh_two_areas : weigh_area;
    return weigh_neighbours;
}

bool up_filter_build(up_filter *filter, const up_filtering *how, const up_image_axis *axis,
                     bool enlarges) {
    double length = (double)axis->length, inverse = (double)axis->scaled / length;
    double scale = how->antialias ? length / (double)axis->scaled : 1 / inverse;
    mapping map = {axis->length, scale, inverse, how->interpolation};
    weigher *weigh = weigher_for(how, enlarges);
    bool is_wide = weigh == weigh_widened || weigh == weigh_area;
    size_t count = (size_t)axis->kept;
    size_t stride = (how->interpolation == UP_INTERPOLATION_LANCZOS ? 8 : 4) +
                    (is_wide ? 2 * (size_t)ceil(reach_of(how->interpolation) * scale) : 0);
    size_t fixed_bytes = count * stride * sizeof(int16_t);
    double *weights = up_scratch_fit(&filter->memory, stride * sizeof(double) +
                                                          count * sizeof(uint32_t) + fixed_bytes);
    if (!weights)
        return false;
    uint32_t *firsts = (uint32_t *)(weights + stride);
    *filter =
        (up_filter){(uint32_t)count, 2, UINT32_MAX, 0, firsts, (int16_t *)(firsts + count), stride,
                    filter->memory};
    memset(filter->weights, 0, fixed_bytes);
    for (size_t at = 0; at < count; at++) {
        int64_t first;
        size_t taps = weigh(&map, axis->skipped + (int64_t)at, &first, weights);
        taps = fix_weights(weights, taps, first, axis->length, filter->weights + at * stride);
        if (how->antialias && how->interpolation == UP_INTERPOLATION_AREA)
            make_even(filter->weights + at * stride, taps);
        firsts[at] = (uint32_t)(axis->start + clamped(first, axis->length));
        filter->taps = (uint32_t)up_max(filter->taps, taps + taps % 2);
        filter->begin = (uint32_t)up_min(filter->begin, firsts[at]);
        filter->end = (uint32_t)up_max(filter->end, firsts[at] + taps);
    }
    if (how->antialias && weigh == weigh_nearest)
        step_to_nearest(filter, axis, scale);
    keep_inside(filter);
    return true;
}
