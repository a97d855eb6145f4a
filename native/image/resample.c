#include "image/resample.h"

#include "base/buffer.h"
#include "image/kernels.h"

/* Between the two filters a value keeps this many bits below the point. Pillow keeps none. */
enum { FRACTION_BITS = 6 };

typedef struct {
    uint8_t *data;
    size_t row_bytes, plane_bytes, count;
    uint32_t channels;
    bool is_packed;
} target;

bool up_resampler_plan(up_resampler *self, const up_filtering *how, const up_geometry *geometry) {
    const up_image_axis *rows = &geometry->rows, *columns = &geometry->columns;
    self->geometry = *geometry;
    self->antialias = how->antialias;
    self->only_copies =
        rows->length == rows->scaled && columns->length == columns->scaled && !geometry->flip;
    if (self->only_copies) {
        uint32_t top = (uint32_t)(rows->start + rows->skipped);
        uint32_t left = (uint32_t)(columns->start + columns->skipped);
        self->region =
            (up_box){top, left, top + (uint32_t)rows->kept, left + (uint32_t)columns->kept};
        return true;
    }
    int64_t rows_lost = rows->length - rows->scaled;
    self->goes_down_first =
        how->antialias && rows_lost > 0 && rows_lost > 2 * (columns->length - columns->scaled);
    bool enlarges = rows->scaled > rows->length || columns->scaled > columns->length;
    if (!up_filter_build(&self->rows, how, rows, enlarges) ||
        !up_filter_build(&self->columns, how, columns, enlarges))
        return false;
    self->region =
        (up_box){self->rows.begin, self->columns.begin, self->rows.end, self->columns.end};
    return true;
}

static void store_row(const target *to, size_t row, const uint8_t *pixels, uint32_t pixel_bytes) {
    uint8_t *out = to->data + row * to->row_bytes;
    if (pixel_bytes == 1 || to->channels == 4)
        memcpy(out, pixels, to->count * pixel_bytes);
    else if (to->is_packed)
        up_chosen_kernels()->pack(pixels, to->count, out);
    else
        up_chosen_kernels()->split(pixels, to->count, out, to->channels, to->plane_bytes);
}

/* The part of a source row that is in the region. */
static const uint8_t *row_of(const up_resampler *self, const up_canvas *canvas, uint32_t row) {
    return canvas->data + (row - canvas->top) * canvas->row_bytes +
           (size_t)(self->region.left - canvas->left) * canvas->pixel_bytes;
}

static void copy(const up_resampler *self, const up_canvas *canvas, const target *to) {
    for (uint32_t row = self->region.top; row < self->region.bottom; row++)
        store_row(to, row - self->region.top, row_of(self, canvas, row), canvas->pixel_bytes);
}

/* The working memory of the filters. */
typedef struct {
    up_across plan;
    size_t source_bytes; /* in a row of the region */
    size_t row_values;   /* in a row of the ring */
    int16_t *ring;       /* the last few source rows, ready to be weighed */
    uint32_t *held;      /* which row each of those is */
    const int16_t **rows;
    int16_t *filtered; /* where rows are weighed first: the one that is then filtered */
    uint8_t *pixels;
} workspace;

/* Arranges the filter of the columns as the kernels take it. A flip just reverses their order. */
static void arrange(const up_resampler *self, const up_across *plan, uint32_t *offsets,
                    int16_t *weights) {
    const up_filter *filter = &self->columns;
    for (size_t x = 0; x < plan->count; x++) {
        size_t column = up_min(x, filter->count - 1);
        column = self->geometry.flip ? filter->count - 1 - column : column;
        offsets[x] = (filter->firsts[column] - filter->begin) * plan->pixel_bytes;
        const int16_t *pair = filter->weights + column * filter->stride;
        int16_t *out = weights + x / 4 * plan->pairs * 32 + x % 4 * 8;
        for (size_t i = 0; i < plan->pairs; i++, pair += 2, out += 32)
            for (size_t repeat = 0; repeat < 8; repeat += 2)
                memcpy(out + repeat, pair, 2 * sizeof *pair);
    }
}

static void *carve(uint8_t **memory, size_t size) { return (*memory += size) - size; }

static bool prepare(up_resampler *self, const up_canvas *canvas, workspace *work) {
    size_t count = up_round_up(self->columns.count, UP_PIXEL_GROUP), pairs = self->columns.taps / 2;
    work->source_bytes = (size_t)(self->region.right - self->region.left) * canvas->pixel_bytes;
    work->row_values =
        self->goes_down_first ? up_round_up(work->source_bytes, 4 * UP_PIXEL_GROUP) : 4 * count;
    size_t taps = self->rows.taps, total = 32;
    size_t pixel_bytes = up_max(work->row_values, 4 * count) + UP_CANVAS_SLACK_BYTES;
    /* In falling order of alignment. */
    size_t sizes[] = {16 * pairs * count,
                      2 * work->row_values * taps,
                      8 * count,
                      pixel_bytes,
                      4 * count,
                      8 * taps,
                      4 * taps};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        total += sizes[i];
    uint8_t *memory = up_scratch_fit(&self->memory, total);
    if (!memory)
        return false;
    memory += -(uintptr_t)memory % 32;
    int16_t *weights = carve(&memory, sizes[0]);
    work->ring = carve(&memory, sizes[1]);
    work->filtered = carve(&memory, sizes[2]);
    work->pixels = carve(&memory, sizes[3]);
    uint32_t *offsets = carve(&memory, sizes[4]);
    work->rows = carve(&memory, sizes[5]);
    work->held = memset(carve(&memory, sizes[6]), 0xff, sizes[6]);
    work->plan = (up_across){count,
                             pairs,
                             canvas->pixel_bytes,
                             offsets,
                             weights,
                             UP_WEIGHT_BITS - (self->antialias ? 0 : FRACTION_BITS),
                             self->antialias ? 0 : INT16_MIN,
                             self->antialias ? 255 : INT16_MAX,
                             self->goes_down_first ? 0 : 2 * canvas->row_bytes};
    arrange(self, &work->plan, offsets, weights);
    return true;
}

static void widen(const uint8_t *restrict bytes, const workspace *work, int16_t *restrict out) {
    size_t count = work->source_bytes;
    for (size_t i = 0; i < count; i++)
        out[i] = bytes[i];
    memset(out + count, 0, (work->row_values - count) * sizeof *out);
}

/* Points `rows` at those that make row `y` of the result. */
static void gather_rows(const up_resampler *self, const up_canvas *canvas, workspace *work,
                        size_t y) {
    for (uint32_t tap = 0; tap < self->rows.taps; tap++) {
        uint32_t row = (uint32_t)up_min(self->rows.firsts[y] + tap, self->rows.end - 1);
        uint32_t slot = row % self->rows.taps;
        int16_t *values = work->ring + slot * work->row_values;
        if (work->held[slot] != row && self->goes_down_first)
            widen(row_of(self, canvas, row), work, values);
        else if (work->held[slot] != row)
            up_chosen_kernels()->across(&work->plan, row_of(self, canvas, row), values);
        work->held[slot] = row;
        work->rows[tap] = values;
    }
}

static bool filter(up_resampler *self, const up_canvas *canvas, const target *to) {
    const up_kernels *kernels = up_chosen_kernels();
    workspace work;
    if (!prepare(self, canvas, &work))
        return false;
    for (size_t y = 0; y < self->rows.count; y++) {
        gather_rows(self, canvas, &work, y);
        kernels->down(work.rows, self->rows.weights + y * self->rows.stride, self->rows.taps,
                      2 * UP_WEIGHT_BITS - work.plan.shift, work.row_values / 4, work.pixels);
        if (self->goes_down_first) {
            kernels->across(&work.plan, work.pixels, work.filtered);
            /* Weighing one row alone makes bytes of its values. */
            kernels->down((const int16_t *[]){work.filtered, work.filtered}, (int16_t[]){2, 0}, 2,
                          1, work.plan.count, work.pixels);
        }
        store_row(to, y, work.pixels, 4);
    }
    up_scratch_trim(&self->memory);
    return true;
}

bool up_resampler_run(up_resampler *self, const up_canvas *canvas, uint32_t channels, bool planar,
                      uint8_t *out) {
    size_t height = (size_t)self->geometry.rows.kept, width = (size_t)self->geometry.columns.kept;
    size_t pixel_bytes = planar ? 1 : channels;
    target to = {out, width * pixel_bytes, height * width, width, channels, pixel_bytes > 1};
    if (!self->only_copies)
        return filter(self, canvas, &to);
    copy(self, canvas, &to);
    return true;
}

void up_resampler_free(up_resampler *self) {
    up_scratch_free(&self->rows.memory);
    up_scratch_free(&self->columns.memory);
    up_scratch_free(&self->memory);
}
