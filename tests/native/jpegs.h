/* Makes JPEGs of many kinds, and holds our decoding of one against libjpeg's own. */
#ifndef JPEGS_H
#define JPEGS_H

#include "check.h"

#include <jpeglib.h>
#include <setjmp.h>

#include "image/painter.h"
#include "jpeg/decoder.h"

enum { LARGEST_SIDE = 72 };

/* Smooth or noisy pixels, with random sampling, quality, tables and restart markers. */
static size_t make_jpeg(uint64_t *random, uint8_t **file) {
    struct jpeg_compress_struct info;
    struct jpeg_error_mgr errors;
    unsigned long length = 0;
    info.err = jpeg_std_error(&errors);
    jpeg_create_compress(&info);
    *file = NULL;
    jpeg_mem_dest(&info, file, &length);
    info.image_width = 1 + (JDIMENSION)below(random, LARGEST_SIDE);
    info.image_height = 1 + (JDIMENSION)below(random, LARGEST_SIDE);
    info.input_components = below(random, 4) ? 3 : 1;
    info.in_color_space = info.input_components == 3 ? JCS_RGB : JCS_GRAYSCALE;
    jpeg_set_defaults(&info);
    jpeg_set_quality(&info, (int)PICK(random, 5, 50, 85, 96, 100), TRUE);
    info.optimize_coding = (boolean)below(random, 2);
    info.restart_interval = (unsigned)PICK(random, 0, 0, 0, 1, 2, 7);
    info.comp_info->h_samp_factor = (int)PICK(random, 1, 1, 2, 2, 2, 3, 4);
    info.comp_info->v_samp_factor = (int)PICK(random, 1, 2);
    jpeg_start_compress(&info, TRUE);
    size_t noise = PICK(random, 1, 8, 60, 256), slope = below(random, 9);
    for (size_t y = 0; y < info.image_height; y++) {
        uint8_t row[3 * LARGEST_SIDE];
        for (size_t x = 0; x < sizeof row; x++)
            row[x] = (uint8_t)((x / 3 + y * (x % 3)) * slope + below(random, noise));
        jpeg_write_scanlines(&info, &(JSAMPROW){row}, 1);
    }
    jpeg_finish_compress(&info);
    jpeg_destroy_compress(&info);
    /* In memory of its exact size, so that a sanitizer sees a read past the end. */
    uint8_t *exact = memcpy(malloc(length), *file, length);
    free(*file);
    *file = exact;
    return length;
}

typedef struct {
    struct jpeg_decompress_struct info;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    jvirt_barray_ptr *planes;
} reference;

static void escape(j_common_ptr info) { longjmp(((reference *)info)->escape, 1); }

static void keep_quiet(j_common_ptr info, int level) { (void)info, (void)level; }

/* False if libjpeg refuses the file. */
static bool read_coefficients(reference *self, up_span file) {
    self->info.err = jpeg_std_error(&self->errors);
    self->errors.error_exit = escape;
    self->errors.emit_message = keep_quiet;
    if (setjmp(self->escape))
        return false;
    jpeg_create_decompress(&self->info);
    jpeg_mem_src(&self->info, file.data, file.size);
    jpeg_read_header(&self->info, TRUE);
    self->planes = jpeg_read_coefficients(&self->info);
    return true;
}

/* Follows the zigzag: up and to the right on even diagonals, and back down on odd ones. */
static void trace_zigzag(uint8_t *places) {
    for (int k = 0, row = 0, column = 0; k < 64; k++) {
        places[k] = (uint8_t)(8 * row + column);
        int *rising = (row + column) % 2 ? &row : &column,
            *falling = rising == &row ? &column : &row;
        if (*rising == 7) {
            ++*falling;
        } else {
            ++*rising;
            *falling -= *falling > 0;
        }
    }
}

static void compare_strip(reference *theirs, const up_scan *scan) {
    uint8_t places[64];
    trace_zigzag(places);
    const up_block *block = scan->blocks;
    for (uint32_t unit = scan->unit - scan->strip_units; unit < scan->unit; unit++) {
        for (int i = 0; i < theirs->info.num_components; i++) {
            const jpeg_component_info *component = &theirs->info.comp_info[i];
            bool is_alone = theirs->info.num_components == 1;
            uint32_t across = is_alone ? 1 : (uint32_t)component->h_samp_factor;
            uint32_t down = is_alone ? 1 : (uint32_t)component->v_samp_factor;
            for (uint32_t at = 0; at < across * down; at++, block++) {
                JBLOCKARRAY row = theirs->info.mem->access_virt_barray(
                    (j_common_ptr)theirs, theirs->planes[i],
                    unit / scan->layout.across * down + at / across, 1, FALSE);
                const JCOEF *expected = row[0][unit % scan->layout.across * across + at % across];
                for (size_t k = 0; k < 64; k++)
                    CHECK((*block)[k] == expected[places[k]]);
            }
        }
    }
}

/* Whatever our decoder yields before it gives up must be what libjpeg yields. Returns whether it
 * got to the end. */
static bool compare_coefficients(up_span file) {
    static up_scan scan;
    up_tables tables = {0};
    reference theirs = {0};
    up_jpeg_request request = {.file = file, .shrink = 1, .pixel_bytes = 4};
    up_decoder *decoder = up_decoder_new();
    bool goes_on = up_jpeg_read_header(file, &request.header);
    request.region = (up_box){0, 0, request.header.height, request.header.width};
    goes_on = goes_on && up_decoder_start(decoder, &request, &scan) &&
              read_coefficients(&theirs, file) && theirs.info.input_scan_number == 1 &&
              up_scan_open(&scan, &tables);
    while (goes_on && !up_scan_is_finished(&scan) && (goes_on = up_scan_begin_strip(&scan))) {
        up_huffman_decode(&(up_huffman_stream *){&scan.stream}, 1);
        if ((goes_on = up_scan_end_strip(&scan)))
            compare_strip(&theirs, &scan);
    }
    jpeg_destroy_decompress(&theirs.info);
    up_scan_close(&scan, &tables);
    up_scan_free(&scan);
    up_tables_free(&tables);
    up_decoder_free(decoder);
    return goes_on;
}

/* An image with one view: a crop that may pad, and perhaps a resize and a mirroring. */
typedef struct {
    up_image image;
    up_image_view view;
    up_image_output output;
    up_action actions[3];
} request;

static void random_request(uint64_t *random, up_span file, request *out) {
    up_jpeg_header header = {0};
    up_jpeg_read_header(file, &header);
    size_t top = below(random, header.height + 1), left = below(random, header.width + 1);
    size_t height = 1 + below(random, header.height - top + 1);
    size_t width = 1 + below(random, header.width - left + 1);
    up_colours colours = (up_colours)below(random, 3);
    *out = (request){
        .image = {.data = file.data,
                  .size = file.size,
                  .colours = (uint8_t)colours,
                  .is_rough = below(random, 2),
                  .view_count = 1},
        .view = {.actions = out->actions,
                 .action_count = (uint32_t)below(random, 4),
                 .output = &out->output},
        .output = {(uint32_t[]){3, 1, 0}[colours], 1, below(random, 2), NULL},
    };
    out->actions[0].crop = (up_crop_action){
        .height = (double)height, .width = (double)width, .top = (double)top, .left = (double)left};
    out->actions[1].kernel = UP_KERNEL_RESIZE;
    for (size_t side = 0; side < 2; side++)
        out->actions[1].arguments[side] = (double)(1 + below(random, PICK(random, 4, 40)));
    out->actions[1].resize.interpolation = (double)below(random, 4);
    out->actions[1].resize.antialias = (double)below(random, 2);
    out->actions[2].kernel = UP_KERNEL_MIRROR;
}

static bool is_done(const up_image_result *result) { return result->pixels != NULL; }

static bool have_same_pixels(const up_image_result *a, const up_image_result *b) {
    return is_done(a) && is_done(b) && a->height == b->height && a->width == b->width &&
           !memcmp(a->pixels, b->pixels, (size_t)(a->height * a->width * a->channels));
}

/* Gives an entry wrong points under a right checksum. */
static void forge(uint64_t *random, uint8_t *entry, size_t size) {
    for (size_t i = 0; i < 3; i++)
        entry[16 + below(random, size - 16)] = (uint8_t)below(random, PICK(random, 3, 256));
    uint32_t crc = up_crc32c(entry + 4, size - 4);
    memcpy(entry, &crc, sizeof crc);
}

/* Renders it by libjpeg alone, by our decoder, with entry points, and with forged ones. The
 * painter has several of those in hand at a time. Returns the outcome with entry points. */
static up_image_outcome compare_pixels(up_painter *painter, up_span file, uint64_t *random) {
    enum { PLAIN, OWN, POINTS, FORGED, WAYS };
    uint8_t entry[400], forged[sizeof entry];
    size_t size = up_entry_points_make(file.data, file.size, entry, below(random, sizeof entry));
    if (size)
        forge(random, memcpy(forged, entry, size), size);
    request wanted;
    random_request(random, file, &wanted);
    up_image_result results[WAYS] = {0};
    up_image_task task = {.image = &wanted.image, .views = &wanted.view};
    for (int way = 0; way < WAYS; way++) {
        while (!up_painter_has_room(painter))
            up_painter_finish_one(painter);
        task.plainly = way == PLAIN;
        task.entry = (up_span){way == FORGED ? forged : entry, way >= POINTS ? size : 0};
        task.results = &results[way];
        up_painter_add(painter, &task);
    }
    while (up_painter_load(painter))
        up_painter_finish_one(painter);
    /* libjpeg reads a little more than the crop needs, so it may meet damage that we don't. */
    CHECK(!is_done(&results[PLAIN]) || have_same_pixels(&results[PLAIN], &results[OWN]));
    CHECK(is_done(&results[OWN]) ? have_same_pixels(&results[OWN], &results[POINTS])
                                 : results[OWN].outcome == results[POINTS].outcome);
    for (int way = 0; way < WAYS; way++)
        up_pixels_free(results[way].pixels);
    return (up_image_outcome)results[POINTS].outcome;
}

/* Damage to its size could make an image too large for a quick test. */
static bool is_small(up_span file) {
    up_jpeg_header header;
    return !up_jpeg_read_header(file, &header) ||
           (header.width <= 4 * LARGEST_SIDE && header.height <= 4 * LARGEST_SIDE);
}

#endif
