#include "jpeg/decoder.h"

#ifdef UP_HAVE_LIBJPEG
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>
#ifdef UP_HAVE_JPEGINT
#include <jpegint.h>
#endif

#include "base/buffer.h"
#include "jpeg/idct.h"
#include "jpeg/zigzag.h"

/* Each scan of a progressive file passes over the whole image; real ones have about ten. */
enum { MOST_SCANS = 200 };

enum { ROWS_FOR_A_CALL = 16 };

struct up_decoder {
    struct jpeg_decompress_struct info; /* first, so that callbacks convert it back */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    struct jpeg_source_mgr source;
    jmp_buf escape; /* libjpeg's only way to report an error is not to return */
    bool is_open;
    char error[UP_IMAGE_ERROR_BYTES];

    up_canvas canvas;
    up_scratch pixels;
    uint32_t first_scanline, end_scanline; /* the canvas's rows, as libjpeg numbers them */

    /* The fed way's. libjpeg reads the file in three parts, of which the second is `size`. */
    up_span parts[3];
    unsigned next_part;
    uint8_t size[4];
    const up_block *next_block, *end_block;
    uint32_t next_column; /* in units, where our own inverse DCT is used */
};

static bool refuse(up_decoder *self, const char *cause) {
    snprintf(self->error, sizeof self->error, "%s", cause);
    return false;
}

static void on_error(j_common_ptr info) {
    up_decoder *self = (up_decoder *)info;
    char message[JMSG_LENGTH_MAX];
    info->err->format_message(info, message);
    refuse(self, message);
    longjmp(self->escape, 1);
}

/* libjpeg only warns of missing or damaged data, and paints gray in its place. */
static void on_message(j_common_ptr info, int level) {
    int code = info->err->msg_code;
    bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                    code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless)
        on_error(info);
}

static void on_progress(j_common_ptr info) {
    up_decoder *self = (up_decoder *)info;
    if (self->info.input_scan_number > MOST_SCANS) {
        refuse(self, "it has more than 200 scans");
        longjmp(self->escape, 1);
    }
}

bool up_jpeg_available(void) { return true; }

up_decoder *up_decoder_new(void) { return calloc(1, sizeof(up_decoder)); }

static void close_libjpeg(up_decoder *self) {
    if (self->is_open)
        jpeg_destroy_decompress(&self->info);
    self->is_open = false;
}

void up_decoder_close(up_decoder *self) {
    close_libjpeg(self);
    up_scratch_trim(&self->pixels);
}

void up_decoder_free(up_decoder *self) {
    if (!self)
        return;
    close_libjpeg(self);
    up_scratch_free(&self->pixels);
    free(self);
}

const up_canvas *up_decoder_canvas(const up_decoder *self) { return &self->canvas; }

const char *up_decoder_error(const up_decoder *self) { return self->error; }

/* Each file gets a new object, as libjpeg would lend it the tables of the one before. */
static void open_libjpeg(up_decoder *self) {
    close_libjpeg(self);
    self->info.err = jpeg_std_error(&self->errors);
    self->errors.error_exit = on_error;
    self->errors.emit_message = on_message;
    self->is_open = true;
    jpeg_create_decompress(&self->info);
    self->progress.progress_monitor = on_progress;
    self->info.progress = &self->progress;
}

static uint32_t divide_up(uint64_t a, uint32_t b) { return (uint32_t)((a + b - 1) / b); }

/* Reads the headers, of which `width` and `height` are what is expected. */
static bool read_headers(up_decoder *self, const up_jpeg_request *request, uint32_t width,
                         uint32_t height) {
    struct jpeg_decompress_struct *info = &self->info;
    jpeg_read_header(info, TRUE);
    bool inked = info->jpeg_color_space == JCS_CMYK || info->jpeg_color_space == JCS_YCCK;
    info->out_color_space = inked                       ? JCS_CMYK
                            : request->pixel_bytes == 1 ? JCS_GRAYSCALE
                                                        : JCS_EXT_RGBX;
    info->scale_denom = request->shrink;
    info->scale_num = 1;
    /* Block smoothing looks at neighbours that a cropped decode lacks. */
    info->do_block_smoothing = FALSE;
    jpeg_calc_output_dimensions(info);
    return (info->output_width == divide_up(width, request->shrink) &&
            info->output_height == divide_up(height, request->shrink)) ||
           refuse(self, "its headers disagree about its size");
}

/* For the scanlines up to `end_scanline`, of which the next is the image's row `top`. */
static bool make_canvas(up_decoder *self, uint32_t top, uint32_t left, uint32_t end_scanline) {
    uint32_t pixel_bytes = (uint32_t)self->info.output_components;
    size_t row_bytes = (size_t)self->info.output_width * pixel_bytes;
    self->first_scanline = self->info.output_scanline;
    self->end_scanline = end_scanline;
    size_t size = row_bytes * (end_scanline - self->first_scanline) + UP_CANVAS_SLACK_BYTES;
    self->canvas =
        (up_canvas){up_scratch_fit(&self->pixels, size), row_bytes, top, left, pixel_bytes};
    return self->canvas.data || refuse(self, "there is no memory for it");
}

bool up_decoder_is_finished(const up_decoder *self) {
    return self->info.output_scanline >= self->end_scanline;
}

/* Until the canvas is full, or libjpeg suspends. */
static void read_rows(up_decoder *self) {
    for (JDIMENSION got = 1; got && !up_decoder_is_finished(self);) {
        JSAMPROW rows[ROWS_FOR_A_CALL];
        size_t first = self->info.output_scanline - self->first_scanline;
        size_t count = up_min(ROWS_FOR_A_CALL, self->end_scanline - self->info.output_scanline);
        for (size_t i = 0; i < count; i++)
            rows[i] = self->canvas.data + (first + i) * self->canvas.row_bytes;
        got = jpeg_read_scanlines(&self->info, rows, (JDIMENSION)count);
    }
}

static uint32_t less(uint32_t value, uint32_t margin) {
    return value > margin ? value - margin : 0;
}

/* ---- The plain way ---- */

static void convert_inks(up_decoder *self, bool to_gray) {
    /* Adobe's files, which are nearly all of them, store how much ink is absent. */
    uint8_t invert = self->info.saw_Adobe_marker ? 0 : 255, *inks = self->canvas.data;
    uint8_t *end = inks + self->canvas.row_bytes * (self->end_scanline - self->first_scanline);
    for (; inks < end; inks += 4) {
        for (int i = 0; i < 3; i++)
            inks[i] = (uint8_t)(((unsigned)(inks[i] ^ invert) * (inks[3] ^ invert) + 127) / 255);
        if (to_gray)
            inks[0] = (uint8_t)((299u * inks[0] + 587u * inks[1] + 114u * inks[2] + 500) / 1000);
    }
}

#if JPEG_LIB_VERSION >= 70
#define BLOCK_WIDTH(component) ((component)->DCT_h_scaled_size)
#define LEAST_BLOCK_WIDTH(info) ((info)->min_DCT_h_scaled_size)
#else
#define BLOCK_WIDTH(component) ((component)->DCT_scaled_size)
#define LEAST_BLOCK_WIDTH(info) ((info)->min_DCT_scaled_size)
#endif

/* At a reduced scale, a subsampled component may be decoded into larger blocks than the others.
 * Before 3.0, libjpeg-turbo forgets that when it crops, and then upsamples only part of each row.
 * These are the widths that later versions work out themselves. */
static void crop_columns(j_decompress_ptr info, JDIMENSION *left, JDIMENSION *width) {
    jpeg_crop_scanline(info, left, width);
    JDIMENSION unit_pixels = (JDIMENSION)(info->max_h_samp_factor * LEAST_BLOCK_WIDTH(info));
    for (int i = 0; i < info->num_components; i++) {
        jpeg_component_info *component = &info->comp_info[i];
        JDIMENSION unit_samples = (JDIMENSION)(component->h_samp_factor * BLOCK_WIDTH(component));
        component->downsampled_width = (*width * unit_samples + unit_pixels - 1) / unit_pixels;
    }
}

static bool decode_region(up_decoder *self, const up_jpeg_request *request) {
    struct jpeg_decompress_struct *info = &self->info;
    const up_box *region = &request->region;
    open_libjpeg(self);
    jpeg_mem_src(info, request->file.data, request->file.size);
    if (!read_headers(self, request, request->header.width, request->header.height))
        return false;
    jpeg_start_decompress(info);
    uint32_t margin = 2 * (uint32_t)info->max_h_samp_factor;
    JDIMENSION left = less(region->left, margin);
    JDIMENSION width = (JDIMENSION)up_min(region->right + margin, info->output_width) - left;
    if (width < info->output_width)
        crop_columns(info, &left, &width);
    if (region->top)
        jpeg_skip_scanlines(info, region->top);
    if (!make_canvas(self, region->top, left, region->bottom))
        return false;
    read_rows(self);
    if (info->out_color_space == JCS_CMYK)
        convert_inks(self, request->pixel_bytes == 1);
    return up_decoder_is_finished(self) || refuse(self, "its rows end early");
}

bool up_decoder_decode(up_decoder *self, const up_jpeg_request *request) {
    if (setjmp(self->escape))
        return false;
    return decode_region(self, request);
}

/* ---- The fed way ---- */

#ifdef UP_HAVE_JPEGINT
/* Upsampled chroma is wrong at a cut, so cuts keep this far from the region, in shrunk pixels. */
static uint32_t margin_for(uint32_t sampling_factor) {
    return sampling_factor > 1 ? 2 * sampling_factor : 0;
}

bool up_jpeg_can_interleave(void) { return true; }

static void do_nothing(j_decompress_ptr info) { (void)info; }

static boolean read_next_part(j_decompress_ptr info) {
    up_decoder *self = (up_decoder *)info;
    if (self->next_part == 3)
        longjmp(self->escape, 1);
    self->source.next_input_byte = self->parts[self->next_part].data;
    self->source.bytes_in_buffer = self->parts[self->next_part++].size;
    return TRUE;
}

static void skip_bytes(j_decompress_ptr info, long count) {
    /* To skip from one part into the next would be to skip the frame header that we found. */
    if (count < 0 || (size_t)count > info->src->bytes_in_buffer)
        longjmp(((up_decoder *)info)->escape, 1);
    info->src->next_input_byte += count;
    info->src->bytes_in_buffer -= (size_t)count;
}

/* Shows libjpeg the file with another size in its frame header. */
static void show_resized(up_decoder *self, const up_jpeg_request *request, uint32_t width,
                         uint32_t height) {
    size_t at = request->header.size_offset;
    uint32_t big_endian = __builtin_bswap32(height << 16 | width);
    memcpy(self->size, &big_endian, sizeof self->size);
    self->parts[0] = (up_span){request->file.data, at};
    self->parts[1] = (up_span){self->size, sizeof self->size};
    self->parts[2] = (up_span){request->file.data + at + 4, request->file.size - at - 4};
    self->next_part = 0;
    self->source = (struct jpeg_source_mgr){.init_source = do_nothing,
                                            .fill_input_buffer = read_next_part,
                                            .skip_input_data = skip_bytes,
                                            .resync_to_restart = jpeg_resync_to_restart,
                                            .term_source = do_nothing};
    self->info.src = &self->source;
}

static boolean give_unit(j_decompress_ptr info, JBLOCKROW *blocks) {
    up_decoder *self = (up_decoder *)info;
    if (self->next_block == self->end_block)
        return FALSE;
    up_unzigzag(self->next_block, (size_t)info->blocks_in_MCU, (up_block *const *)blocks);
    self->next_block += info->blocks_in_MCU;
    return TRUE;
}

/* One component of some units. Its blocks beyond the image's edges have no place in `rows`. */
static bool transform_units(const up_decoder *self, const jpeg_component_info *component,
                            const up_block *blocks, size_t units, JSAMPARRAY rows) {
    const struct jpeg_decompress_struct *info = &self->info;
    size_t wide = (size_t)component->MCU_width, first = self->next_column * wide;
    size_t unit_blocks = (size_t)info->blocks_in_MCU;
    bool is_last = info->input_iMCU_row + 1 == info->total_iMCU_rows, is_sound = true;
    for (int y = 0; y < (is_last ? component->last_row_height : component->MCU_height); y++)
        is_sound &= up_idct(
            &(up_block_row){.first = blocks + (size_t)y * wide,
                            .to_second = wide == 2 ? 1 : unit_blocks,
                            .to_next_pair = wide == 2 ? unit_blocks : 2 * unit_blocks,
                            .count = up_min(units * wide, component->width_in_blocks - first),
                            .steps = component->quant_table->quantval,
                            .rows = rows + 8 * y,
                            .column = 8 * first});
    return is_sound;
}

/* In place of libjpeg's loop over a row of units, which asks `give_unit` for each. */
static int give_samples(j_decompress_ptr info, JSAMPIMAGE planes) {
    up_decoder *self = (up_decoder *)info;
    const up_block *blocks = self->next_block;
    size_t units = (size_t)(self->end_block - blocks) / (size_t)info->blocks_in_MCU;
    for (int i = 0; units && i < info->comps_in_scan; i++) {
        const jpeg_component_info *component = info->cur_comp_info[i];
        if (component->component_needed &&
            !transform_units(self, component, blocks, units, planes[component->component_index]))
            longjmp(self->escape, 1);
        blocks += component->MCU_blocks;
    }
    self->next_block = self->end_block;
    if ((self->next_column += (uint32_t)units) < info->MCUs_per_row)
        return JPEG_SUSPENDED;
    self->next_column = 0;
    info->output_iMCU_row++;
    return ++info->input_iMCU_row < info->total_iMCU_rows ? JPEG_ROW_COMPLETED
                                                          : JPEG_SCAN_COMPLETED;
}

static bool suits_own_idct(const struct jpeg_decompress_struct *info) {
    bool suits = up_idct_available() && info->scale_denom == 1;
    for (int i = 0; i < info->comps_in_scan; i++) {
        const jpeg_component_info *component = info->cur_comp_info[i];
        suits &= component->MCU_width <= 2 && component->MCU_height == component->v_samp_factor;
    }
    return suits;
}

static void list_codes(up_code_list *list, const JHUFF_TBL *table, bool is_dc) {
    size_t count = 0;
    *list = (up_code_list){.is_dc = is_dc};
    for (size_t i = 0; i < UP_HUFFMAN_LONGEST_CODE; i++)
        count += list->counts[i] = table->bits[i + 1];
    memcpy(list->meanings, table->huffval, up_min(count, sizeof list->meanings));
}

/* libjpeg has started, and so has checked that the tables exist and that a unit is not too large.
 */
static void describe_scan(const up_decoder *self, up_scan_layout *layout) {
    const struct jpeg_decompress_struct *info = &self->info;
    layout->restart_interval = info->restart_interval;
    layout->components = (uint32_t)info->comps_in_scan;
    layout->unit_blocks = (uint32_t)info->blocks_in_MCU;
    for (int i = 0; i < info->blocks_in_MCU && i < UP_UNIT_MOST_BLOCKS; i++)
        layout->component_of[i] = (uint8_t)info->MCU_membership[i];
    for (int i = 0; i < info->comps_in_scan; i++) {
        const jpeg_component_info *component = info->cur_comp_info[i];
        list_codes(&layout->dc[i], info->dc_huff_tbl_ptrs[component->dc_tbl_no], true);
        list_codes(&layout->ac[i], info->ac_huff_tbl_ptrs[component->ac_tbl_no], false);
    }
    layout->data = (up_span){info->src->next_input_byte, info->src->bytes_in_buffer};
}

static void choose_units(const up_jpeg_request *request, up_scan *scan) {
    const up_jpeg_header *header = &request->header;
    const up_box *region = &request->region;
    uint32_t width = header->unit_width / request->shrink;
    uint32_t height = header->unit_height / request->shrink;
    uint32_t beside = margin_for(header->unit_width / 8), above = header->unit_height > 8;
    uint32_t across = scan->layout.across = divide_up(header->width, header->unit_width);
    uint32_t down = scan->layout.down = divide_up(header->height, header->unit_height);
    scan->wanted = (up_box){less(region->top, above) / height, less(region->left, beside) / width,
                            (uint32_t)up_min(divide_up(region->bottom + above, height), down),
                            (uint32_t)up_min(divide_up(region->right + beside, width), across)};
}

static bool start_feeding(up_decoder *self, const up_jpeg_request *request, up_scan *scan) {
    struct jpeg_decompress_struct *info = &self->info;
    const up_jpeg_header *header = &request->header;
    choose_units(request, scan);
    const up_box *units = &scan->wanted;
    uint32_t top = units->top * header->unit_height, left = units->left * header->unit_width;
    uint32_t height = (uint32_t)up_min(units->bottom * header->unit_height, header->height) - top;
    uint32_t width = (uint32_t)up_min(units->right * header->unit_width, header->width) - left;
    open_libjpeg(self);
    show_resized(self, request, width, height);
    if (!read_headers(self, request, width, height) || self->next_part != 3 ||
        info->progressive_mode || info->arith_code || info->data_precision != 8 ||
        info->num_components > UP_MOST_COMPONENTS || jpeg_has_multiple_scans(info))
        return false;
    jpeg_start_decompress(info);
    if (info->MCUs_per_row != units->right - units->left ||
        info->MCU_rows_in_scan != units->bottom - units->top)
        return false;
    describe_scan(self, &scan->layout);
    info->entropy->decode_mcu = give_unit;
    self->next_column = 0;
    if (suits_own_idct(info))
        info->coef->decompress_data = give_samples;
    top /= request->shrink;
    return make_canvas(self, top, left / request->shrink, request->region.bottom - top);
}

bool up_decoder_start(up_decoder *self, const up_jpeg_request *request, up_scan *scan) {
    const up_jpeg_header *header = &request->header;
    /* libjpeg never sees the real size, so its limit is applied here. */
    if (!header->sequential || up_max(header->width, header->height) > JPEG_MAX_DIMENSION)
        return false;
    if (setjmp(self->escape))
        return false;
    return start_feeding(self, request, scan);
}

bool up_decoder_feed(up_decoder *self, const up_scan *scan) {
    self->next_block = scan->blocks;
    self->end_block = scan->stream.end;
    if (setjmp(self->escape))
        return false;
    read_rows(self);
    return self->next_block == self->end_block || up_decoder_is_finished(self);
}
#endif

#else
bool up_jpeg_available(void) { return false; }

up_decoder *up_decoder_new(void) { return NULL; }

void up_decoder_free(up_decoder *self) { (void)self; }

void up_decoder_close(up_decoder *self) { (void)self; }

bool up_decoder_decode(up_decoder *self, const up_jpeg_request *request) {
    (void)self, (void)request;
    return false;
}

bool up_decoder_is_finished(const up_decoder *self) {
    (void)self;
    return false;
}

const up_canvas *up_decoder_canvas(const up_decoder *self) {
    (void)self;
    return NULL;
}

const char *up_decoder_error(const up_decoder *self) {
    (void)self;
    return "this build has no libjpeg";
}
#endif

#ifndef UP_HAVE_JPEGINT
bool up_jpeg_can_interleave(void) { return false; }

bool up_decoder_start(up_decoder *self, const up_jpeg_request *request, up_scan *scan) {
    (void)self, (void)request, (void)scan;
    return false;
}

bool up_decoder_feed(up_decoder *self, const up_scan *scan) {
    (void)self, (void)scan;
    return false;
}
#endif
