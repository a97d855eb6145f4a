#include "image/augmenter.h"

#include <math.h>

#include "base/buffer.h"
#include "base/thread.h"
#include "image/kernels.h"
#include "recipe/colour.h"
#include "recipe/loops.h"
#include "recipe/neighbours.h"
#include "recipe/samples.h"
#include "recipe/warp.h"

/* What one run of the resampler does. */
typedef struct {
    up_filtering filtering;
    up_geometry geometry;
    bool resizes;
} pass;

static bool join_crop(pass *self, const up_crop_action *crop) {
    up_image_axis *rows = &self->geometry.rows, *columns = &self->geometry.columns;
    int64_t height = (int64_t)crop->height, width = (int64_t)crop->width;
    int64_t top = (int64_t)crop->top, left = (int64_t)crop->left;
    if (top < 0 || left < 0 || top + height > rows->kept || left + width > columns->kept)
        return false;
    rows->skipped += top;
    columns->skipped += self->geometry.flip ? columns->kept - width - left : left;
    rows->kept = height;
    columns->kept = width;
    return true;
}

static up_image_axis resized(const up_image_axis *axis, int64_t size) {
    return (up_image_axis){axis->start + axis->skipped, axis->kept, size, 0, size};
}

static bool join_resize(pass *self, const up_resize_action *resize) {
    up_geometry *geometry = &self->geometry;
    int64_t height = (int64_t)resize->height, width = (int64_t)resize->width;
    up_interpolation how = (up_interpolation)resize->interpolation;
    if (height == geometry->rows.kept && width == geometry->columns.kept)
        return true;
    /* The resampler mirrors last, which is the same only under a symmetric filter. */
    bool is_lopsided = how == UP_INTERPOLATION_NEAREST || how == UP_INTERPOLATION_AREA;
    if (self->resizes || (geometry->flip && is_lopsided))
        return false;
    self->resizes = true;
    self->filtering = (up_filtering){.interpolation = how, .antialias = resize->antialias};
    geometry->rows = resized(&geometry->rows, height);
    geometry->columns = resized(&geometry->columns, width);
    return true;
}

/* Takes as many actions as one pass can do, which may be none. */
static pass take_pass(const up_action **next, const up_action *end, int64_t height, int64_t width) {
    pass self = {.geometry = {{0, height, height, 0, height}, {0, width, width, 0, width}}};
    for (; *next < end; ++*next) {
        const up_action *action = *next;
        if (action->kernel == UP_KERNEL_MIRROR)
            self.geometry.flip = !self.geometry.flip;
        else if (!(action->kernel == UP_KERNEL_CROP && join_crop(&self, &action->crop)) &&
                 !(action->kernel == UP_KERNEL_RESIZE && join_resize(&self, &action->resize)))
            break;
    }
    return self;
}

static void cover(const pass *first, const up_image_axis *axis, uint32_t *begin, uint32_t *end) {
    double scale = (double)axis->length / (double)axis->scaled;
    double reach = first->resizes ? up_filter_reach(&first->filtering, scale) : 0;
    double low = fmax(0, floor((double)axis->skipped * scale - reach));
    double high = ceil((double)(axis->skipped + axis->kept) * scale + reach);
    *begin = (uint32_t)up_min(*begin, (uint64_t)axis->start + (uint64_t)low);
    *end = (uint32_t)up_max(*end, (uint64_t)axis->start + up_min((uint64_t)high, axis->length));
}

/* The most that a JPEG may be reduced while its crop stays as large as the result. */
static uint32_t largest_shrink(const pass *first) {
    const up_image_axis *rows = &first->geometry.rows, *columns = &first->geometry.columns;
    if (first->filtering.antialias || first->filtering.interpolation == UP_INTERPOLATION_NEAREST)
        return 1;
    uint64_t most = up_min((uint64_t)(rows->length / rows->scaled),
                           (uint64_t)(columns->length / columns->scaled));
    return most >= 8 ? 8 : most >= 4 ? 4 : most >= 2 ? 2 : 1;
}

static void shrink_axis(up_image_axis *axis, int64_t shrink) {
    int64_t end = (axis->start + axis->length + shrink / 2) / shrink;
    axis->start = (axis->start + shrink / 2) / shrink;
    axis->length = end - axis->start;
}

static void shrink_pass(pass *first, uint32_t shrink) {
    shrink_axis(&first->geometry.rows, shrink);
    shrink_axis(&first->geometry.columns, shrink);
}

static up_image_outcome list_actions(up_augmenter *self, const up_augmenting *each) {
    const up_image_view *view = each->view;
    const up_image_output *output = view->output;
    up_image_result *result = each->result;
    up_image_outcome outcome =
        up_actions_list(&self->list, view, each->format->height, each->format->width, result);
    result->channels = (int32_t)(output->channels ? output->channels : each->format->channels);
    result->sample_bytes =
        (int32_t)(output->channels ? output->sample_bytes : each->format->sample_bytes);
    bool fits = !view->pixels || (result->height == view->height && result->width == view->width);
    return outcome || fits ? outcome : UP_IMAGE_REFUSED;
}

/* Whether the result is the levels of one channel or of three. */
static bool writes_levels(const up_augmenting *each) {
    const up_image_result *result = each->result;
    return !each->view->output->samples && result->sample_bytes == 1 && result->channels % 2;
}

static bool is_whole(const up_image_axis *axis, int64_t length) {
    return axis->length == length && axis->scaled == length && axis->kept == length;
}

up_image_outcome up_augmenter_plan(up_augmenter *self, const up_augmenting *view, up_needs *needs) {
    up_image_outcome outcome = list_actions(self, view);
    if (outcome)
        return outcome;
    const up_action *next = self->list.actions;
    uint32_t height = view->format->height, width = view->format->width;
    pass first = take_pass(&next, self->list.end, height, width);
    const up_geometry *geometry = &first.geometry;
    bool is_one_pass = next == self->list.end;
    needs->is_direct &= is_one_pass && writes_levels(view);
    needs->is_unchanged &= is_one_pass && !view->view->output->samples && !geometry->flip &&
                           is_whole(&geometry->rows, height) && is_whole(&geometry->columns, width);
    needs->shrink = (uint32_t)up_min(needs->shrink, largest_shrink(&first));
    shrink_pass(&first, needs->shrink);
    cover(&first, &geometry->rows, &needs->region.top, &needs->region.bottom);
    cover(&first, &geometry->columns, &needs->region.left, &needs->region.right);
    return UP_IMAGE_PENDING;
}

uint8_t *up_augmenting_place(const up_augmenting *each) {
    up_image_result *result = each->result;
    if (!each->view->pixels)
        result->pixels = malloc(
            (size_t)(result->height * result->width * result->channels * result->sample_bytes));
    return each->view->pixels ? each->view->pixels : result->pixels;
}

/* An image on its way. The kernels that can't work in place go from one sheet to the other. */
typedef struct {
    up_augmenter *augmenter;
    const up_augmenting *view;
    up_sheet sheet, before;
    size_t turn;
} drawing;

static bool turn_sheet(drawing *self, int64_t height, int64_t width) {
    up_scratch *memory = &self->augmenter->sheets[self->turn++ % 2];
    uint8_t *data =
        up_scratch_fit(memory, (size_t)(4 * height * width) + UP_CANVAS_SLACK_BYTES + 32);
    self->before = self->sheet;
    self->sheet =
        (up_sheet){data ? (uint32_t *)(data + -(uintptr_t)data % 32) : NULL, height, width};
    return data != NULL;
}

static bool resample(drawing *self, const pass *how, const up_canvas *canvas) {
    up_resampler *resampler = &self->augmenter->resampler;
    return turn_sheet(self, how->geometry.rows.kept, how->geometry.columns.kept) &&
           up_resampler_plan(resampler, &how->filtering, &how->geometry) &&
           up_resampler_run(resampler, canvas, 4, false, (uint8_t *)self->sheet.pixels);
}

/* A fill that a sample can't hold becomes the nearest that it can, as in OpenCV. */
static uint32_t pixel_of(const drawing *self, const double *fill) {
    const up_image *format = self->view->format;
    uint32_t pixel = 0, bits = 8 * format->sample_bytes;
    if (format->kind == 'f') {
        memcpy(&pixel, &(float){(float)fill[0]}, sizeof pixel);
        return pixel;
    }
    double count = (double)(1ull << bits), lowest = format->kind == 'i' ? -count / 2 : 0;
    for (uint32_t i = 0; i < 32 / bits; i++) {
        int64_t sample = (int64_t)fmax(lowest, fmin(fill[i % 3], lowest + count - 1));
        pixel |= (uint32_t)((uint64_t)sample & ((1ull << bits) - 1)) << i * bits;
    }
    return pixel;
}

static bool warp(drawing *self, const up_warp_action *how) {
    if (!turn_sheet(self, (int64_t)how->height, (int64_t)how->width))
        return false;
    up_warp(&self->before, how, pixel_of(self, how->fill), &self->sheet);
    return true;
}

static bool pad(drawing *self, const up_crop_action *crop) {
    up_warp_action shift = {.height = crop->height,
                            .width = crop->width,
                            .matrix = {1, 0, crop->left, 0, 1, crop->top},
                            .taps = 1,
                            .border = crop->border};
    memcpy(shift.fill, crop->fill, sizeof shift.fill);
    return warp(self, &shift);
}

/* An action that is no part of a pass. False when memory is short. */
static bool act(drawing *self, const up_action *action) {
    const up_sheet *sheet = &self->sheet;
    switch (action->kernel) {
    case UP_KERNEL_CROP:
        return pad(self, &action->crop);
    case UP_KERNEL_WARP:
        return warp(self, &action->warp);
    case UP_KERNEL_BLUR:
        return turn_sheet(self, sheet->height, sheet->width) &&
               up_blur(&self->before, &action->blur, &self->augmenter->blurring, sheet);
    case UP_KERNEL_SHARPEN:
        if (!turn_sheet(self, sheet->height, sheet->width))
            return false;
        up_sharpen(&self->before, &action->sharpen, sheet);
        break;
    case UP_KERNEL_BLEND:
        up_blend(sheet, &action->blend);
        break;
    case UP_KERNEL_HUE:
        up_chosen_loops()->turn_hue(sheet->pixels, up_sheet_count(sheet), &action->hue);
        break;
    case UP_KERNEL_CURVE:
        up_curve(sheet, &action->curve);
        break;
    case UP_KERNEL_AUTOCONTRAST:
        up_autocontrast(sheet);
        break;
    case UP_KERNEL_EQUALIZE:
        up_equalize(sheet);
        break;
    case UP_KERNEL_TABLE:
        up_table(sheet, &action->table, self->view->view->tables);
        break;
    case UP_KERNEL_FILL:
        up_fill(sheet, &action->fill, pixel_of(self, action->fill.fill));
        break;
    default: /* a patch waits for the samples */
        break;
    }
    return true;
}

/* A crop that pads, and then one within it, are one crop. The padded image may be far larger. */
static bool is_cut_again(const up_action *action, const up_action *end) {
    if (action + 1 == end || action->kernel != UP_KERNEL_CROP || action[1].kernel != UP_KERNEL_CROP)
        return false;
    const up_crop_action *outer = &action->crop, *inner = &action[1].crop;
    return inner->top >= 0 && inner->left >= 0 && inner->top + inner->height <= outer->height &&
           inner->left + inner->width <= outer->width;
}

static bool pad_and_cut(drawing *self, const up_action *pair) {
    up_crop_action crop = pair->crop;
    crop.top += pair[1].crop.top;
    crop.left += pair[1].crop.left;
    crop.height = pair[1].crop.height;
    crop.width = pair[1].crop.width;
    return pad(self, &crop);
}

static bool act_from(drawing *self, const up_action *next, const up_action *end) {
    for (bool is_done = true; is_done;) {
        if (next == end)
            return true;
        const up_action *first = next;
        pass how = take_pass(&next, end, self->sheet.height, self->sheet.width);
        up_canvas canvas = {(uint8_t *)self->sheet.pixels, 4 * (size_t)self->sheet.width, 0, 0, 4};
        if (next > first) {
            is_done = resample(self, &how, &canvas);
        } else if (is_cut_again(next, end)) {
            is_done = pad_and_cut(self, next);
            next += 2;
        } else {
            is_done = act(self, next++);
        }
    }
    return false;
}

static void deliver(const drawing *self, const up_actions *list, uint8_t *place) {
    const up_image_result *result = self->view->result;
    const up_image_output *output = self->view->view->output;
    const up_sheet *sheet = &self->sheet;
    up_samples out = {place, (uint32_t)result->channels, (uint32_t)result->sample_bytes,
                      output->planar};
    size_t count = up_sheet_count(sheet);
    if (!writes_levels(self->view))
        up_samples_write(sheet, output->samples, &out);
    else if (out.planar || out.channels == 1)
        up_chosen_kernels()->split((uint8_t *)sheet->pixels, count, out.data, out.channels, count);
    else
        up_chosen_kernels()->pack((uint8_t *)sheet->pixels, count, out.data);
    for (const up_action *action = list->actions; action < list->end; action++)
        if (action->kernel == UP_KERNEL_PATCH)
            up_patch(sheet, &action->patch, output->samples, &out);
}

up_image_outcome up_augmenter_run(up_augmenter *self, const up_augmenting *view,
                                  const up_canvas *canvas, uint32_t shrink) {
    up_image_outcome outcome = list_actions(self, view);
    if (outcome)
        return outcome;
    uint8_t *place = up_augmenting_place(view);
    if (!place)
        return UP_IMAGE_NO_MEMORY;
    const up_action *next = self->list.actions, *end = self->list.end;
    pass first = take_pass(&next, end, view->format->height, view->format->width);
    shrink_pass(&first, shrink);
    if (next == end && writes_levels(view)) {
        bool is_written =
            up_resampler_plan(&self->resampler, &first.filtering, &first.geometry) &&
            up_resampler_run(&self->resampler, canvas, (uint32_t)view->result->channels,
                             view->view->output->planar, place);
        return is_written ? UP_IMAGE_PENDING : UP_IMAGE_NO_MEMORY;
    }
    drawing image = {.augmenter = self, .view = view};
    bool is_done = resample(&image, &first, canvas);
    uint64_t start_ns = up_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    is_done = is_done && act_from(&image, next, end);
    if (is_done)
        deliver(&image, &self->list, place);
    self->cpu_ns += up_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    up_scratch_trim(&self->sheets[0]);
    up_scratch_trim(&self->sheets[1]);
    up_scratch_trim(&self->blurring);
    return is_done ? UP_IMAGE_PENDING : UP_IMAGE_NO_MEMORY;
}

void up_augmenter_free(up_augmenter *self) {
    up_scratch_free(&self->list.memory);
    up_resampler_free(&self->resampler);
    up_scratch_free(&self->sheets[0]);
    up_scratch_free(&self->sheets[1]);
    up_scratch_free(&self->blurring);
}
