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
    up_image format; /* the size and the samples of the image as it is stored */
    up_painter *painter;
    up_decoder *decoder;
    up_scratch entry;
} slot;

struct up_painter {
    slot slots[UP_HUFFMAN_STREAMS];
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
    for (slot *each = self->slots; each < self->slots + UP_HUFFMAN_STREAMS; each++) {
        up_decoder_free(each->decoder);
        up_scan_free(&each->scan);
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
        count += self->slots[i].is_used;
    return count;
}

bool up_painter_has_room(const up_painter *self) {
    uint64_t pixels = 0;
    for (size_t i = 0; i < UP_HUFFMAN_STREAMS; i++) {
        const up_box *box = &self->slots[i].request.region;
        if (self->slots[i].is_used && self->slots[i].overtakings >= MOST_OVERTAKINGS)
            return false;
        if (self->slots[i].is_used)
            pixels += (uint64_t)(box->bottom - box->top) * (box->right - box->left);
    }
    return up_painter_load(self) < UP_HUFFMAN_STREAMS && pixels < MOST_PIXELS_IN_HAND;
}

static up_span file_of(const slot *self) {
    return (up_span){self->task.image->data, self->task.image->size};
}

static up_augmenting view_of(const slot *self, size_t which) {
    return (up_augmenting){&self->task.views[which], &self->format, &self->task.results[which]};
}

static up_image_outcome plan_views(slot *self, uint32_t most_shrink, up_needs *needs) {
    uint32_t count = self->task.image->view_count;
    *needs = (up_needs){.region = {UINT32_MAX, UINT32_MAX, 0, 0},
                        .shrink = count == 1 ? most_shrink : 1,
                        .is_direct = true,
                        .is_unchanged = count == 1};
    up_image_outcome outcome = UP_IMAGE_PENDING;
    for (size_t i = 0; i < count && !outcome; i++) {
        up_augmenting view = view_of(self, i);
        outcome = up_augmenter_plan(&self->painter->augmenter, &view, needs);
    }
    self->request.region = needs->region;
    self->request.shrink = needs->shrink;
    return outcome;
}

/* As Pillow makes gray, which differs from a JPEG's stored gray where the colours clip. */
static void write_luma(const up_canvas *canvas, const up_box *region) {
    for (size_t y = region->top - canvas->top; y < region->bottom - canvas->top; y++) {
        uint8_t *row = canvas->data + y * canvas->row_bytes;
        for (uint8_t *at = row; at < row + canvas->row_bytes; at += 4)
            memset(at, (int)((19595u * at[0] + 38470u * at[1] + 7471u * at[2] + 0x8000) >> 16), 4);
    }
}

static up_image_outcome paint_views(slot *self, const up_canvas *canvas, up_image_outcome success) {
    const up_image *image = self->task.image;
    if (image->colours == UP_COLOURS_GRAY && self->format.channels > 1 && canvas->pixel_bytes > 1)
        write_luma(canvas, &self->request.region);
    up_image_outcome outcome = UP_IMAGE_PENDING;
    for (size_t i = 0; i < image->view_count && !outcome; i++) {
        up_augmenting view = view_of(self, i);
        outcome = up_augmenter_run(&self->painter->augmenter, &view, canvas, self->request.shrink);
    }
    return outcome ? outcome : success;
}

static up_image_outcome decode_png_in_place(slot *self) {
    up_augmenting view = view_of(self, 0);
    uint8_t *place = up_augmenting_place(&view);
    if (!place)
        return UP_IMAGE_NO_MEMORY;
    bool is_sound = up_rasters_decode_png(&self->painter->rasters, file_of(self), place,
                                          view.view->output->planar, &self->format);
    return is_sound ? UP_IMAGE_FROM_RASTER : UP_IMAGE_FOREIGN;
}

static up_image_outcome paint_raster(slot *self) {
    up_rasters *rasters = &self->painter->rasters;
    const up_image *image = self->task.image;
    up_image *format = &self->format;
    if (image->height)
        *format = *image;
    else if (!up_rasters_measure_png(file_of(self), image->colours, format))
        return UP_IMAGE_FOREIGN;
    up_needs needs;
    up_image_outcome outcome = plan_views(self, 1, &needs);
    if (outcome)
        return outcome;
    bool keeps_channels = self->task.results->channels == (int32_t)format->channels &&
                          (image->colours != UP_COLOURS_GRAY || format->channels == 1);
    if (!image->height && needs.is_unchanged && keeps_channels)
        return decode_png_in_place(self);
    if (format->channels * format->sample_bytes > 4 ||
        (!image->height && !up_rasters_decode_png(rasters, file_of(self), NULL, false, format)))
        return UP_IMAGE_FOREIGN;
    up_canvas canvas;
    if (!up_rasters_widen(rasters, format, needs.region, &canvas))
        return UP_IMAGE_NO_MEMORY;
    return paint_views(self, &canvas, UP_IMAGE_FROM_RASTER);
}

/* Works out what to decode. Returns the outcome, if that is known already. */
static up_image_outcome plan(slot *self) {
    const up_image *image = self->task.image;
    const up_jpeg_header *header = &self->request.header;
    up_image_result *result = self->task.results;
    self->request = (up_jpeg_request){.file = file_of(self)};
    if (image->height || !up_jpeg_read_header(file_of(self), &self->request.header))
        return paint_raster(self);
    result->height = header->height;
    result->width = header->width;
    if (result->height * result->width > UP_IMAGE_MOST_PIXELS)
        return UP_IMAGE_TOO_LARGE;
    /* A crop may never reach the place where the data stops. */
    if (!header->complete)
        return UP_IMAGE_TRUNCATED;
    if (!header->common || !up_jpeg_available())
        return UP_IMAGE_FOREIGN;
    if (!self->decoder && !(self->decoder = up_decoder_new()))
        return UP_IMAGE_NO_MEMORY;
    self->format = (up_image){.height = header->height,
                              .width = header->width,
                              .channels = header->components == 1 ? 1 : 3,
                              .sample_bytes = 1,
                              .kind = 'u'};
    up_needs needs;
    up_image_outcome outcome = plan_views(self, image->is_rough ? 8 : 1, &needs);
    bool is_stored_gray =
        header->components == 1 || (image->colours == UP_COLOURS_GRAY && image->is_rough);
    bool is_one_plane = needs.is_direct && image->view_count == 1 && result->channels == 1;
    self->request.pixel_bytes = is_stored_gray && is_one_plane ? 1 : 4;
    return outcome;
}

static up_image_outcome resample(slot *self, up_image_outcome success) {
    return paint_views(self, up_decoder_canvas(self->decoder), success);
}

static up_image_outcome decode_plainly(slot *self) {
    if (up_decoder_decode(self->decoder, &self->request))
        return resample(self, UP_IMAGE_BY_LIBJPEG);
    if (self->task.error)
        snprintf(self->task.error, UP_IMAGE_ERROR_BYTES, "%s", up_decoder_error(self->decoder));
    return UP_IMAGE_UNDECODABLE;
}

static up_entry_points find_points(slot *self) {
    const up_image_task *task = &self->task;
    const up_box *wanted = &self->scan.wanted;
    if (!wanted->top && !wanted->left && wanted->right == self->scan.layout.across)
        return (up_entry_points){0};
    if (task->image->point_file)
        return up_points_look_up(task->image->point_file, file_of(self), &self->entry);
    return task->entry.size ? up_points_in(task->entry, file_of(self)) : (up_entry_points){0};
}

static up_image_outcome begin(slot *self, up_tables *tables) {
    up_image_outcome outcome = plan(self);
    if (outcome)
        return outcome;
    if (self->task.plainly || !up_decoder_start(self->decoder, &self->request, &self->scan))
        return decode_plainly(self);
    self->scan.points = find_points(self);
    bool is_begun = up_scan_open(&self->scan, tables) && up_scan_begin_strip(&self->scan);
    return is_begun ? UP_IMAGE_PENDING : decode_plainly(self);
}

static up_image_outcome end_strip(slot *self) {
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
    slot *vacant = self->slots;
    while (vacant->is_used)
        vacant++;
    for (size_t i = 0; i < UP_HUFFMAN_STREAMS; i++)
        self->slots[i].overtakings++;
    vacant->overtakings = 0;
    vacant->is_used = true;
    vacant->task = *task;
    vacant->painter = self;
    vacant->outcome = begin(vacant, &self->tables);
    up_rasters_trim(&self->rasters);
}

static void *hand_over(slot *self, up_tables *tables) {
    up_scan_close(&self->scan, tables);
    if (self->decoder)
        up_decoder_close(self->decoder);
    self->is_used = false;
    for (size_t i = 0; i < self->task.image->view_count; i++) {
        up_image_result *result = &self->task.results[i];
        result->outcome = self->outcome;
        if (self->outcome > UP_IMAGE_BY_LIBJPEG) {
            free(result->pixels);
            result->pixels = NULL;
        }
    }
    atomic_fetch_add_explicit(&counts[self->outcome], 1, memory_order_relaxed);
    return self->task.owner;
}

void *up_painter_finish_one(up_painter *self) {
    for (;;) {
        up_huffman_stream *streams[UP_HUFFMAN_STREAMS];
        size_t count = 0;
        for (slot *each = self->slots; each < self->slots + UP_HUFFMAN_STREAMS; each++) {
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

void up_pixels_free(uint8_t *pixels) { free(pixels); }

void up_painter_render(up_painter *self, const up_image *image, const up_image_view *views,
                       up_image_result *results, char *error) {
    memset(results, 0, image->view_count * sizeof *results);
    up_painter_add(
        self, &(up_image_task){.image = image, .views = views, .results = results, .error = error});
    up_painter_finish_one(self);
}
