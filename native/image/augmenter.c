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
    up_image_spec spec;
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
    rows->kept = rows->size = height;
    columns->kept = columns->size = width;
    return true;
}

static up_image_axis resized(const up_image_axis *axis, int64_t size) {
    return (up_image_axis){axis->start + axis->skipped, axis->kept, size, 0, size, size};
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
    self->spec = (up_image_spec){.interpolation = how, .antialias = resize->antialias};
    geometry->rows = resized(&geometry->rows, height);
    geometry->columns = resized(&geometry->columns, width);
    return true;
}

/* Takes as many actions as one pass can do, which may be none. */
static pass take_pass(const up_action **next, const up_action *end, int64_t height, int64_t width) {
    pass self = {
        .geometry = {{0, height, height, 0, height, height}, {0, width, width, 0, width, width}}};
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
    double reach = first->resizes ? up_filter_reach(&first->spec, scale) : 0;
    double low = fmax(0, floor((double)axis->skipped * scale - reach));
    double high = ceil((double)(axis->skipped + axis->kept) * scale + reach);
    *begin = (uint32_t)up_min(*begin, (uint64_t)axis->start + (uint64_t)low);
    *end = (uint32_t)up_max(*end, (uint64_t)axis->start + up_min((uint64_t)high, axis->length));
}

static up_image_outcome list_actions(up_augmenter *self, const up_augmenting *view) {
    return up_actions_list(&self->list, view->recipe, view->key, view->format.height,
                           view->format.width, view->result);
}

up_image_outcome up_augmenter_plan(up_augmenter *self, const up_augmenting *view, up_box *region) {
    up_image_outcome outcome = list_actions(self, view);
    if (outcome)
        return outcome;
    const up_action *next = self->list.actions;
    pass first = take_pass(&next, self->list.end, view->format.height, view->format.width);
    cover(&first, &first.geometry.rows, &region->top, &region->bottom);
    cover(&first, &first.geometry.columns, &region->left, &region->right);
    return UP_IMAGE_PENDING;
}

/* An image on its way. The kernels that can't work in place go from one sheet to the other. */
typedef struct {
    up_augmenter *augmenter;
    const up_augmenting *view;
    up_sheet sheet, before;
    size_t turn;
} easel;

static bool turn_sheet(easel *self, int64_t height, int64_t width) {
    up_scratch *memory = &self->augmenter->sheets[self->turn++ % 2];
    uint8_t *data =
        up_scratch_fit(memory, (size_t)(4 * height * width) + UP_CANVAS_SLACK_BYTES + 32);
    self->before = self->sheet;
    self->sheet =
        (up_sheet){data ? (uint32_t *)(data + -(uintptr_t)data % 32) : NULL, height, width};
    return data != NULL;
}

static bool resample(easel *self, const pass *how, const up_canvas *canvas) {
    up_resampler *resampler = &self->augmenter->resampler;
    return turn_sheet(self, how->geometry.rows.size, how->geometry.columns.size) &&
           up_resampler_plan(resampler, &how->spec, &how->geometry) &&
           up_resampler_run(resampler, canvas, 4, false, (uint8_t *)self->sheet.pixels);
}

static uint32_t pixel_of(const easel *self, const double *fill) {
    const up_raster *format = &self->view->format;
    uint32_t pixel = 0, bits = self->view->recipe->channels ? 8 : 8 * format->sample_bytes;
    if (format->is_float) {
        memcpy(&pixel, &(float){(float)fill[0]}, sizeof pixel);
        return pixel;
    }
    for (uint32_t i = 0; i < 32 / bits; i++)
        pixel |= (uint32_t)((uint64_t)(int64_t)fill[i % 3] & ((1ull << bits) - 1)) << i * bits;
    return pixel;
}

static bool warp(easel *self, const up_warp_action *how) {
    if (!turn_sheet(self, (int64_t)how->height, (int64_t)how->width))
        return false;
    up_warp(&self->before, how, pixel_of(self, how->fill), &self->sheet);
    return true;
}

static bool pad(easel *self, const up_crop_action *crop) {
    up_warp_action shift = {.height = crop->height,
                            .width = crop->width,
                            .matrix = {1, 0, crop->left, 0, 1, crop->top},
                            .taps = 1,
                            .border = crop->border};
    memcpy(shift.fill, crop->fill, sizeof shift.fill);
    return warp(self, &shift);
}

/* An action that is no part of a pass. False when memory is short. */
static bool act(easel *self, const up_action *action) {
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
    case UP_KERNEL_FILL:
        up_fill(sheet, &action->fill, pixel_of(self, action->fill.fill));
        break;
    default: /* a patch waits for the samples */
        break;
    }
    return true;
}

static bool act_from(easel *self, const up_action *next, const up_action *end) {
    for (bool is_done = true; is_done;) {
        if (next == end)
            return true;
        const up_action *first = next;
        pass how = take_pass(&next, end, self->sheet.height, self->sheet.width);
        up_canvas canvas = {(uint8_t *)self->sheet.pixels, 4 * (size_t)self->sheet.width, 0, 0, 4};
        is_done = next > first ? resample(self, &how, &canvas) : act(self, next++);
    }
    return false;
}

static bool deliver(const easel *self, const up_actions *list) {
    const up_augmenting *view = self->view;
    const up_recipe *recipe = view->recipe;
    const up_sheet *sheet = &self->sheet;
    up_samples out = {view->pixels, recipe->channels ? recipe->channels : view->format.channels,
                      recipe->channels ? recipe->sample_bytes : view->format.sample_bytes,
                      recipe->planar};
    size_t count = up_sheet_count(sheet);
    view->result->channels = (int32_t)out.channels;
    view->result->sample_bytes = (int32_t)out.sample_bytes;
    if (!out.data)
        out.data = view->result->pixels = malloc(count * out.channels * out.sample_bytes);
    if (!out.data)
        return false;
    bool copies_bytes = !recipe->samples && out.sample_bytes == 1 && out.channels % 2;
    if (copies_bytes && (out.planar || out.channels == 1))
        up_chosen_kernels()->split((uint8_t *)sheet->pixels, count, out.data, out.channels, count);
    else if (copies_bytes)
        up_chosen_kernels()->pack((uint8_t *)sheet->pixels, count, out.data);
    else
        up_samples_write(sheet, recipe->samples, &out);
    for (const up_action *action = list->actions; action < list->end; action++)
        if (action->kernel == UP_KERNEL_PATCH)
            up_patch(sheet, &action->patch, recipe->samples, &out);
    return true;
}

up_image_outcome up_augmenter_run(up_augmenter *self, const up_augmenting *view,
                                  const up_canvas *canvas) {
    up_image_outcome outcome = list_actions(self, view);
    if (outcome)
        return outcome;
    const up_action *next = self->list.actions, *end = self->list.end;
    pass first = take_pass(&next, end, view->format.height, view->format.width);
    easel image = {.augmenter = self, .view = view};
    bool is_done = resample(&image, &first, canvas);
    uint64_t start_ns = up_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    is_done = is_done && act_from(&image, next, end);
    if (is_done && view->pixels &&
        (image.sheet.height != view->recipe->height || image.sheet.width != view->recipe->width))
        return UP_IMAGE_UNDECODABLE; /* it would overrun its place in the batch */
    is_done = is_done && deliver(&image, &self->list);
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
