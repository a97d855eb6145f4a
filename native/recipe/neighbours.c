#include "recipe/neighbours.h"

#include <math.h>

#include "base/buffer.h"
#include "recipe/loops.h"

void up_sharpen(const up_sheet *sheet, const up_sharpen_action *how, const up_sheet *out) {
    size_t width = (size_t)sheet->width;
    memcpy(out->pixels, sheet->pixels, 4 * up_sheet_count(sheet));
    for (size_t y = 1; width > 2 && y + 1 < (size_t)sheet->height; y++)
        up_chosen_loops()->sharpen((const uint8_t *)(sheet->pixels + y * width + 1), 4 * width,
                                   4 * (width - 2), (float)how->factor,
                                   (uint8_t *)(out->pixels + y * width + 1));
}

static double weight_at(size_t distance, double radius, double sigma) {
    double x = (double)distance;
    return sigma ? exp(-x * x / (2 * sigma * sigma)) : fmin(1, radius + 1 - x);
}

/* Beyond four sigmas, all taps together weigh less than a fiftieth of a level. */
static size_t reach_of(double radius, double sigma) {
    return (size_t)fmax(0, sigma ? fmin(radius, floor(4 * sigma + 0.5)) : ceil(radius));
}

/* The weights by distance. The centre's is halved, as it is taken for a pair. Rounding the running
 * sum keeps the total exact. */
static void fix_weights(double radius, double sigma, int16_t *weights) {
    size_t reach = reach_of(radius, sigma);
    double total = 0.5, sum = 0, given = 0;
    for (size_t i = 1; i <= reach; i++)
        total += weight_at(i, radius, sigma);
    for (size_t i = 0; i <= reach; i++) {
        double due = nearbyint((sum += i ? weight_at(i, radius, sigma) : 0.5) / total * (1 << 14));
        weights[i] = (int16_t)(due - given);
        given = due;
    }
}

typedef struct {
    const up_sheet *sheet;
    up_border border;
    size_t reach_x, reach_y;
    size_t values;    /* in a row, padded */
    size_t ring_rows; /* enough for any row's taps */
    const int16_t **before, **after;
    int16_t *weights_x, *weights_y;
    int16_t *line; /* one row, with room for its border on either side */
    int16_t *ring; /* the last few rows, filtered along their length */
} blurring;

static bool prepare(blurring *self, up_scratch *memory) {
    size_t pairs = up_max(self->reach_x, self->reach_y) + 1;
    size_t margin = up_round_up(4 * self->reach_x, 16), line = self->values + 2 * margin;
    size_t values = line + self->ring_rows * self->values + 2 * pairs;
    self->before = up_scratch_fit(memory, 2 * pairs * sizeof(void *) + 2 * values + 32);
    if (!self->before)
        return false;
    self->after = self->before + pairs;
    uint8_t *rest = (uint8_t *)(self->after + pairs);
    self->line = (int16_t *)memset(rest + -(uintptr_t)rest % 32, 0, 2 * line) + margin;
    self->ring = self->line + self->values + margin;
    self->weights_x = self->ring + self->ring_rows * self->values;
    self->weights_y = self->weights_x + pairs;
    return true;
}

static int16_t *ring_row(const blurring *self, int64_t y) {
    return self->ring + (uint32_t)y % (uint32_t)self->ring_rows * self->values;
}

static void filter_across(const blurring *self, int64_t y) {
    const up_loops *loops = up_chosen_loops();
    int64_t width = self->sheet->width, last = width - 1;
    int16_t *line = self->line;
    loops->widen((const uint8_t *)(self->sheet->pixels + y * width), 4 * (size_t)width, line);
    self->before[0] = self->after[0] = line;
    for (int64_t i = 1; i <= (int64_t)self->reach_x; i++) {
        memcpy(line - 4 * i, line + 4 * up_fold(-i, width, self->border), 8);
        memcpy(line + 4 * (last + i), line + 4 * up_fold(last + i, width, self->border), 8);
        self->before[i] = line - 4 * i;
        self->after[i] = line + 4 * i;
    }
    loops->weigh(self->before, self->after, self->weights_x, self->reach_x + 1, self->values,
                 ring_row(self, y));
}

static void filter_down(const blurring *self, int64_t y, uint32_t *out) {
    const up_loops *loops = up_chosen_loops();
    for (int64_t i = 0; i <= (int64_t)self->reach_y; i++) {
        self->before[i] = ring_row(self, up_fold(y - i, self->sheet->height, self->border));
        self->after[i] = ring_row(self, up_fold(y + i, self->sheet->height, self->border));
    }
    loops->weigh(self->before, self->after, self->weights_y, self->reach_y + 1, self->values,
                 self->line);
    loops->narrow(self->line, 4 * (size_t)self->sheet->width, (uint8_t *)out);
}

bool up_blur(const up_sheet *sheet, const up_blur_action *how, up_scratch *memory,
             const up_sheet *out) {
    blurring self = {.sheet = sheet,
                     .border = (up_border)how->border,
                     .reach_x = reach_of(how->radius_x, how->sigma),
                     .reach_y = reach_of(how->radius_y, how->sigma),
                     .values = up_round_up(4 * (size_t)sheet->width, UP_WEIGHED_GROUP)};
    self.ring_rows = up_min(2 * self.reach_y + 1, (size_t)sheet->height);
    if (!prepare(&self, memory))
        return false;
    fix_weights(how->radius_x, how->sigma, self.weights_x);
    fix_weights(how->radius_y, how->sigma, self.weights_y);
    for (int64_t y = 0, ready = 0; y < sheet->height; y++) {
        while (ready < sheet->height && ready <= y + (int64_t)self.reach_y)
            filter_across(&self, ready++);
        filter_down(&self, y, out->pixels + y * out->width);
    }
    return true;
}
