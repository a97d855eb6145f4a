/* Decodes part of a JPEG, perhaps at a reduced scale, with libjpeg-turbo. */
#include <stdio.h>

#include "uringpipe.h"

static bool refuse(up_jpeg_job *job, const char *cause) {
    snprintf(job->error, sizeof job->error, "%s", cause);
    return false;
}

#ifdef UP_HAVE_LIBJPEG
#include "image/huffman.h"

#include <jerror.h>

/* Each scan of a progressive file passes over the whole image; real ones have about ten. */
enum { MOST_SCANS = 200 };

typedef struct {
    struct jpeg_decompress_struct info; /* first, so that callbacks convert it back */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape; /* libjpeg's only way to report an error is not to return */
    up_jpeg_job *job;
    bool own_huffman;
} decoder;

static void on_error(j_common_ptr info) {
    decoder *self = (decoder *)info;
    char message[JMSG_LENGTH_MAX];
    info->err->format_message(info, message);
    refuse(self->job, message);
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
    decoder *self = (decoder *)info;
    if (self->info.input_scan_number > MOST_SCANS) {
        refuse(self->job, "it has more than 200 scans");
        longjmp(self->escape, 1);
    }
}

static void convert_inks(const decoder *self, const uint8_t *inks, uint8_t *out) {
    /* Adobe's files, which are nearly all of them, store how much ink is absent. */
    uint8_t invert = self->info.saw_Adobe_marker ? 0 : 255;
    for (JDIMENSION x = 0; x < self->info.output_width; x++, inks += 4) {
        unsigned rgb[3];
        for (int i = 0; i < 3; i++)
            rgb[i] = ((unsigned)(inks[i] ^ invert) * (inks[3] ^ invert) + 127) / 255;
        if (self->job->channels == 1)
            *out++ = (uint8_t)((299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000);
        else
            for (int i = 0; i < 3; i++)
                *out++ = (uint8_t)rgb[i];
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

static void read_region(decoder *self, uint8_t *canvas) {
    struct jpeg_decompress_struct *info = &self->info;
    const up_jpeg_job *job = self->job;
    /* Upsampled chroma is wrong at a cut, so the cut keeps its distance. */
    JDIMENSION margin = 2 * (JDIMENSION)info->max_h_samp_factor;
    JDIMENSION left = job->left > margin ? job->left - margin : 0;
    JDIMENSION width = (job->right + margin < job->width ? job->right + margin : job->width) - left;
    if (width < job->width)
        crop_columns(info, &left, &width);
    if (job->top)
        jpeg_skip_scanlines(info, job->top);

    JSAMPARRAY inks = NULL;
    if (info->out_color_space == JCS_CMYK)
        inks = info->mem->alloc_sarray((j_common_ptr)info, JPOOL_IMAGE, 4 * job->width, 1);
    while (info->output_scanline < job->bottom) {
        JSAMPROW row = canvas + ((size_t)info->output_scanline * job->width + left) * job->channels;
        jpeg_read_scanlines(info, inks ? inks : &row, 1);
        if (inks)
            convert_inks(self, inks[0], row);
    }
}

static bool decode(decoder *self, const uint8_t *data, size_t size, uint8_t *canvas) {
    struct jpeg_decompress_struct *info = &self->info;
    up_jpeg_job *job = self->job;
    if (setjmp(self->escape))
        return false;
    jpeg_create_decompress(info);
    info->progress = &self->progress;
    jpeg_mem_src(info, data, size);
    jpeg_read_header(info, TRUE);
    bool inked = info->jpeg_color_space == JCS_CMYK || info->jpeg_color_space == JCS_YCCK;
    info->out_color_space = inked ? JCS_CMYK : job->channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    info->scale_denom = job->shrink;
    info->scale_num = 1;
    /* Block smoothing looks at neighbours that a cropped decode lacks. */
    info->do_block_smoothing = FALSE;
    jpeg_calc_output_dimensions(info);
    if (info->output_width != job->width || info->output_height != job->height)
        return refuse(job, "its headers disagree about its size");
    jpeg_start_decompress(info);
    if (self->own_huffman)
        up_huffman_take_over(info, &self->escape);
    read_region(self, canvas);
    return true;
}

static bool attempt(const uint8_t *data, size_t size, up_jpeg_job *job, uint8_t *canvas,
                    bool own_huffman) {
    decoder self = {
        .job = job, .own_huffman = own_huffman, .progress.progress_monitor = on_progress};
    self.info.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = on_error;
    self.errors.emit_message = on_message;
    bool decoded = decode(&self, data, size, canvas);
    jpeg_destroy_decompress(&self.info);
    return decoded;
}

bool up_jpeg_available(void) { return true; }

bool up_jpeg_decode(const uint8_t *data, size_t size, up_jpeg_job *job, uint8_t *canvas) {
    if (job->left >= job->right || job->right > job->width || job->top >= job->bottom ||
        job->bottom > job->height || (job->channels != 1 && job->channels != 3))
        return refuse(job, "the region lies outside it");
    job->error[0] = 0;
    return (!job->plain_huffman && attempt(data, size, job, canvas, true)) ||
           (!job->error[0] && attempt(data, size, job, canvas, false));
}
#else
bool up_jpeg_available(void) { return false; }

bool up_jpeg_decode(const uint8_t *data, size_t size, up_jpeg_job *job, uint8_t *canvas) {
    (void)data;
    (void)size;
    (void)canvas;
    return refuse(job, "this build has no libjpeg");
}
#endif
