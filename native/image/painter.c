#include "image/painter.h"

#include <stdio.h>

#include "base/buffer.h"
#include "image/augmenter.h"
#include "image/raster.h"
#include "jpeg/points.h"

/* A thread takes no further image while those in hand need this many pixels decoded. */
enum { MOST_PIXELS_IN_HAND = 8 << 20 };

/* Nor while one of them has seen this many others added, which bounds how long it waits. */
enum { MOST_OVERTAKINGS = 12 };

/* One image in hand. It has no outcome exactly while its scan is being walked. */
typedef struct {
    up_scan scan;
    bool is_used;
    uint32_t overtakings;
    up_image_task task;
    up_image_outcome outcome;
    up_jpeg_request request;
    bool needs_luma;
    up_raster format;
    up_painter *painter;
    up_decoder *decoder;
    up_resampler resampler;
    up_scratch entry;
} easel;

struct up_painter {
    easel easels[UP_HUFFMAN_STREAMS];
    up_tables tables;
    up_augmenter augmenter;
    up_rasters rasters;
};

static atomic_uint_fast64_t counts[UP_IMAGE_NO_MEMORY + 1];

uint64_t up_image_count(up_image_outcome outcome) { return atomic_load(&counts[outcome]); }

up_painter *up_painter_new(void) {
    up_painter *self = aligned_alloc(_Alignof(up_painter), sizeof *self);
    return self ? memset(self, 0, sizeof *self) : NULL;
}

void up_painter_free(up_painter *self) {
    if (!self)
        return;
    for (easel *each = self->easels; each < self->easels + UP_HUFFMAN_STREAMS; each++) {
        up_decoder_free(each->decoder);
        up_scan_free(&each->scan);
        up_resampler_free(&each->resampler);
        up_scratch_free(&each->entry);
    }
    up_tables_free(&self->tables);
    up_augmenter_free(&self->augmenter);
    up_rasters_free(&self->rasters);
    free(self);
}

size_t up_painter_load(const up_painter *self) {
    size_t count = 0;
    for (size_t i = 0; i < UP_HUFFMAN_STREAMS; i++)
        count += self->easels[i].is_used;
    return count;
}

bool up_painter_has_room(const up_painter *self) {
    uint64_t pixels = 0;
    for (size_t i = 0; i < UP_HUFFMAN_STREAMS; i++) {
        const up_box *box = &self->easels[i].request.region;
        if (self->easels[i].is_used && self->easels[i].overtakings >= MOST_OVERTAKINGS)
            return false;
        if (self->easels[i].is_used)
            pixels += (uint64_t)(box->bottom - box->top) * (box->right - box->left);
    }
    return up_painter_load(self) < UP_HUFFMAN_STREAMS && pixels < MOST_PIXELS_IN_HAND;
}

/* The most that a JPEG may be reduced while its crop stays as large as the result. */
static uint32_t largest_shrink(const up_image_spec *spec, const up_geometry *geometry) {
    if (spec->antialias || spec->interpolation == UP_INTERPOLATION_NEAREST)
        return 1;
    uint64_t most = up_min((uint64_t)(geometry->rows.length / geometry->rows.scaled),
                           (uint64_t)(geometry->columns.length / geometry->columns.scaled));
    return most >= 8 ? 8 : most >= 4 ? 4 : most >= 2 ? 2 : 1;
}

static void shrink_axis(up_image_axis *axis, int64_t shrink) {
    int64_t end = (axis->start + axis->length + shrink / 2) / shrink;
    axis->start = (axis->start + shrink / 2) / shrink;
    axis->length = end - axis->start;
}

static bool is_too_large(up_image_result *result, int64_t height, int64_t width) {
    result->height = height;
    result->width = width;
    return height * width > UP_IMAGE_MOST_PIXELS;
}

static up_augmenting view_of(const easel *self, size_t which) {
    const up_image_task *task = &self->task;
    const up_image_view *view = &task->views[which];
    const up_recipe *recipe = view->recipe;
    size_t size = (size_t)recipe->height * recipe->width * recipe->channels * recipe->sample_bytes;
    return (up_augmenting){recipe, view->keys[task->number], self->format,
                           view->pixels ? view->pixels + task->number * size : NULL,
                           task->result + which};
}

static up_image_outcome plan_views(easel *self) {
    up_image_outcome outcome = UP_IMAGE_PENDING;
    self->request.region = (up_box){UINT32_MAX, UINT32_MAX, 0, 0};
    self->request.pixel_bytes = 4;
    self->request.shrink = 1;
    for (size_t i = 0; i < self->task.view_count && !outcome; i++) {
        up_augmenting view = view_of(self, i);
        outcome = up_augmenter_plan(&self->painter->augmenter, &view, &self->request.region);
    }
    return outcome;
}

static up_image_outcome paint_views(easel *self, const up_canvas *canvas,
                                    up_image_outcome success) {
    up_image_outcome outcome = UP_IMAGE_PENDING;
    for (size_t i = 0; i < self->task.view_count && !outcome; i++) {
        up_augmenting view = view_of(self, i);
        outcome = up_augmenter_run(&self->painter->augmenter, &view, canvas);
    }
    return outcome ? outcome : success;
}

static up_image_outcome paint_raster(easel *self) {
    up_rasters *rasters = &self->painter->rasters;
    bool is_mask = !self->task.views->recipe->channels;
    if (self->task.raster)
        self->format = *self->task.raster;
    else if (!up_rasters_decode_png(rasters, self->task.file, is_mask, &self->format))
        return UP_IMAGE_FOREIGN;
    up_image_outcome outcome = plan_views(self);
    if (outcome)
        return outcome;
    up_canvas canvas;
    if (!up_rasters_widen(rasters, &self->format, self->request.region, &canvas))
        return UP_IMAGE_NO_MEMORY;
    return paint_views(self, &canvas, UP_IMAGE_FROM_RASTER);
}

static up_image_outcome plan_spec(easel *self) {
    const up_image_spec *spec = self->task.spec;
    up_image_result *result = self->task.result;
    up_jpeg_request *request = &self->request;
    const up_jpeg_header *header = &request->header;
    up_geometry geometry;
    up_image_geometry(spec, header->height, header->width, self->task.draws, &geometry);
    if (is_too_large(result, geometry.rows.scaled, geometry.columns.scaled))
        return UP_IMAGE_TOO_LARGE;
    result->height = geometry.rows.size;
    result->width = geometry.columns.size;
    result->channels = spec->channels ? (int32_t)spec->channels : (int32_t)self->format.channels;
    /* Pillow makes gray from the colours, which differs from the stored gray where they clip. */
    self->needs_luma = result->channels == 1 && spec->antialias && header->components == 3;
    request->pixel_bytes = result->channels == 1 && !self->needs_luma ? 1 : 4;
    request->shrink = largest_shrink(spec, &geometry);
    shrink_axis(&geometry.rows, request->shrink);
    shrink_axis(&geometry.columns, request->shrink);
    if (!up_resampler_plan(&self->resampler, spec, &geometry))
        return UP_IMAGE_NO_MEMORY;
    request->region = self->resampler.region;
    return UP_IMAGE_PENDING;
}

/* Works out what to decode. Returns the outcome, if that is known already. */
static up_image_outcome plan(easel *self) {
    const up_jpeg_header *header = &self->request.header;
    self->request = (up_jpeg_request){.file = self->task.file};
    if (self->task.raster || !up_jpeg_read_header(self->task.file, &self->request.header))
        return self->task.views ? paint_raster(self) : UP_IMAGE_FOREIGN;
    if (is_too_large(self->task.result, header->height, header->width))
        return UP_IMAGE_TOO_LARGE;
    /* A crop may never reach the place where the data stops. */
    if (!header->complete)
        return UP_IMAGE_TRUNCATED;
    if (!header->common || !up_jpeg_available())
        return UP_IMAGE_FOREIGN;
    if (!self->decoder && !(self->decoder = up_decoder_new()))
        return UP_IMAGE_NO_MEMORY;
    self->format = (up_raster){.height = header->height,
                               .width = header->width,
                               .channels = header->components == 1 ? 1 : 3,
                               .sample_bytes = 1};
    return self->task.views ? plan_views(self) : plan_spec(self);
}

static void write_luma(const up_canvas *canvas, const up_box *region) {
    for (size_t y = region->top - canvas->top; y < region->bottom - canvas->top; y++) {
        uint8_t *row = canvas->data + y * canvas->row_bytes;
        for (uint8_t *at = row; at < row + canvas->row_bytes; at += 4)
            at[0] = (uint8_t)((19595u * at[0] + 38470u * at[1] + 7471u * at[2] + 0x8000) >> 16);
    }
}

static up_image_outcome resample(easel *self, up_image_outcome success) {
    up_image_result *result = self->task.result;
    const up_canvas *canvas = up_decoder_canvas(self->decoder);
    if (self->task.views)
        return paint_views(self, canvas, success);
    uint8_t *pixels = self->task.pixels;
    if (!pixels) {
        size_t size = (size_t)(result->height * result->width * result->channels);
        if (!(result->pixels = malloc(size)))
            return UP_IMAGE_NO_MEMORY;
        pixels = result->pixels;
    }
    if (self->needs_luma)
        write_luma(canvas, &self->request.region);
    bool is_done = up_resampler_run(&self->resampler, canvas, (uint32_t)result->channels,
                                    self->task.spec->planar, pixels);
    return is_done ? success : UP_IMAGE_NO_MEMORY;
}

static up_image_outcome decode_plainly(easel *self) {
    if (up_decoder_decode(self->decoder, &self->request))
        return resample(self, UP_IMAGE_BY_LIBJPEG);
    if (self->task.error)
        snprintf(self->task.error, UP_IMAGE_ERROR_BYTES, "%s", up_decoder_error(self->decoder));
    return UP_IMAGE_UNDECODABLE;
}

static up_entry_points find_points(easel *self) {
    const up_image_task *task = &self->task;
    const up_box *wanted = &self->scan.wanted;
    if (!wanted->top && !wanted->left && wanted->right == self->scan.layout.across)
        return (up_entry_points){0};
    if (task->point_file)
        return up_points_look_up(task->point_file, task->file, &self->entry);
    return task->entry.size ? up_points_in(task->entry, task->file) : (up_entry_points){0};
}

static up_image_outcome begin(easel *self, up_tables *tables) {
    up_image_outcome outcome = plan(self);
    if (outcome)
        return outcome;
    if (self->task.plainly || !up_decoder_start(self->decoder, &self->request, &self->scan))
        return decode_plainly(self);
    self->scan.points = find_points(self);
    bool is_begun = up_scan_open(&self->scan, tables) && up_scan_begin_strip(&self->scan);
    return is_begun ? UP_IMAGE_PENDING : decode_plainly(self);
}

static up_image_outcome end_strip(easel *self) {
    up_scan *scan = &self->scan;
    if (!up_scan_end_strip(scan) || (scan->is_wanted && !up_decoder_feed(self->decoder, scan)))
        return decode_plainly(self);
    if (up_decoder_is_finished(self->decoder))
        return resample(self,
                        scan->points.count ? UP_IMAGE_BY_ENTRY_POINTS : UP_IMAGE_BY_OWN_DECODER);
    bool goes_on = !up_scan_is_finished(scan) && up_scan_begin_strip(scan);
    return goes_on ? UP_IMAGE_PENDING : decode_plainly(self);
}

void up_painter_add(up_painter *self, const up_image_task *task) {
    easel *vacant = self->easels;
    while (vacant->is_used)
        vacant++;
    for (size_t i = 0; i < UP_HUFFMAN_STREAMS; i++)
        self->easels[i].overtakings++;
    vacant->overtakings = 0;
    vacant->is_used = true;
    vacant->task = *task;
    vacant->painter = self;
    vacant->outcome = begin(vacant, &self->tables);
    up_rasters_trim(&self->rasters);
}

static void *hand_over(easel *self, up_tables *tables) {
    up_scan_close(&self->scan, tables);
    if (self->decoder)
        up_decoder_close(self->decoder);
    self->is_used = false;
    for (size_t i = 0; i < up_max(self->task.view_count, 1); i++)
        self->task.result[i].outcome = self->outcome;
    atomic_fetch_add_explicit(&counts[self->outcome], 1, memory_order_relaxed);
    return self->task.owner;
}

void *up_painter_finish_one(up_painter *self) {
    for (;;) {
        up_huffman_stream *streams[UP_HUFFMAN_STREAMS];
        size_t count = 0;
        for (easel *each = self->easels; each < self->easels + UP_HUFFMAN_STREAMS; each++) {
            if (!each->is_used)
                continue;
            if (!each->outcome && up_scan_strip_has_stopped(&each->scan))
                each->outcome = end_strip(each);
            if (each->outcome)
                return hand_over(each, &self->tables);
            streams[count++] = &each->scan.stream;
        }
        up_huffman_decode(streams, count);
    }
}

uint64_t up_painter_take_augment_ns(up_painter *self) {
    uint64_t taken = self->augmenter.cpu_ns;
    self->augmenter.cpu_ns = 0;
    return taken;
}

static void paint_alone(const up_image_task *task) {
    for (size_t i = 0; i < up_max(task->view_count, 1); i++)
        task->result[i] = (up_image_result){.outcome = UP_IMAGE_NO_MEMORY};
    up_painter *painter = up_painter_new();
    if (painter) {
        up_painter_add(painter, task);
        up_painter_finish_one(painter);
    }
    up_painter_free(painter);
}

void up_pixels_free(uint8_t *pixels) { free(pixels); }

void up_image_render(const up_image_spec *spec, const uint8_t *data, size_t size,
                     const double *draws, up_image_result *result, char *error) {
    up_image_task task = {.spec = spec, .file = {data, size}, .result = result, .error = error};
    memcpy(task.draws, draws, sizeof task.draws);
    paint_alone(&task);
}

void up_recipe_render(const up_image_view *views, size_t count, const uint8_t *data, size_t size,
                      const up_raster *raster, up_image_result *results, char *error) {
    paint_alone(&(up_image_task){.file = {data, size},
                                 .result = results,
                                 .error = error,
                                 .views = views,
                                 .view_count = count,
                                 .raster = raster});
}
