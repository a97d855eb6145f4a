/* The part of uringpipe.h that decodes and renders images. Include that header, not this one. */
#ifndef UP_IMAGES_H
#define UP_IMAGES_H

#include "recipes.h"

enum { UP_IMAGE_MOST_PIXELS = 134217728 };

/* What an image's first action is given. */
typedef enum {
    UP_COLOURS_RGB,
    UP_COLOURS_GRAY,
    UP_COLOURS_STORED, /* its own channels, which must be one or three bytes and no palette's */
    UP_COLOURS_LABELS  /* any pixels of up to four bytes, for actions that blend none */
} up_colours;

/* An encoded file, or with a `height` the pixels themselves. It has a run of its order's views. */
typedef struct {
    const uint8_t *data;
    uint64_t size;
    uint32_t height;
    uint32_t width;
    uint32_t channels;
    uint32_t sample_bytes;
    uint8_t kind; /* of a sample, by NumPy's letters: 'u', 'i' or 'f' */
    bool planar;  /* only for samples of one byte */
    uint8_t colours;
    /* A JPEG with one view may then be decoded at a reduced scale, and gives its stored gray. */
    bool is_rough;
    const char *point_file; /* NULL, or a file of entry points */
    uint32_t first_view;
    uint32_t view_count;
} up_image;

/* How the levels that the actions leave are written. */
typedef struct {
    uint32_t channels; /* 1 or 3; or 0 to write the pixels as they were stored */
    uint32_t sample_bytes;
    bool planar;
    /* NULL for the levels themselves. It starts with what each of the 256 gives, by channel. */
    const uint8_t *samples;
} up_image_output;

/* One of the results that are made of an image, which is decoded once for all. */
typedef struct {
    const up_program *program; /* lists the actions, from `key`; or NULL if they are given */
    uint64_t key;
    const up_action *actions;
    uint32_t action_count;
    uint32_t table_count;
    const uint8_t *tables;
    const up_image_output *output;
    uint8_t *pixels; /* NULL to have them allocated, or room for a result of this size: */
    uint32_t height;
    uint32_t width;
} up_image_view;

typedef enum {
    UP_IMAGE_PENDING,
    /* These four are done. */
    UP_IMAGE_FROM_RASTER,     /* a PNG, or pixels that were given */
    UP_IMAGE_BY_ENTRY_POINTS, /* by our entropy decoder, which passed over what it didn't need */
    UP_IMAGE_BY_OWN_DECODER,
    UP_IMAGE_BY_LIBJPEG,
    UP_IMAGE_FOREIGN, /* nothing that this build decodes, in these colours */
    UP_IMAGE_TRUNCATED,
    UP_IMAGE_TOO_LARGE, /* at the result's height and width */
    UP_IMAGE_UNDECODABLE,
    UP_IMAGE_REFUSED, /* by a program, at the result's height and width */
    UP_IMAGE_NO_MEMORY
} up_image_outcome;

typedef struct {
    uint8_t *pixels; /* if no place was given for them. Whoever sets it to NULL must free it */
    int64_t height;
    int64_t width;
    int32_t channels;
    int32_t sample_bytes;
    int32_t refusal; /* the number of the reason, or 0 if a size or an argument is absurd */
    int32_t outcome;
} up_image_result;

void up_pixels_free(uint8_t *pixels);

/* Lists the actions for an image of this size in `actions`, which has room for the program's most.
 * Returns how many there are. `result` gets their size, and is still pending if all is well. */
uint32_t up_program_list(const up_program *program, uint64_t key, uint32_t height, uint32_t width,
                         up_action *actions, up_image_result *result);

/* What one thread needs to render images. NULL when memory is short. */
typedef struct up_painter up_painter;
up_painter *up_painter_new(void);
void up_painter_free(up_painter *painter);

enum { UP_IMAGE_ERROR_BYTES = 200 };

/* Renders one image on this thread. `views` and `results` start with its own, which all get one
 * outcome. `error` gets libjpeg's words. */
void up_painter_render(up_painter *painter, const up_image *image, const up_image_view *views,
                       up_image_result *results, char *error);

/* Some images, such as one column of a batch. What it points at must outlive its job. */
typedef struct {
    const up_image *images;
    size_t count;
    const up_image_view *views; /* a job has a result for each */
    size_t view_count;
} up_image_order;

/* A renderer's threads take the images of its jobs, oldest job first. */
typedef struct up_renderer up_renderer;
typedef struct up_image_job up_image_job;

/* NULL when memory is short. Threads start when there is work for them. A renderer lives until it
 * is released and its jobs are freed. In a forked child it is stopped. */
up_renderer *up_renderer_new(uint32_t threads);
void up_renderer_release(up_renderer *renderer);

/* Ends its threads, and leaves its jobs unfinished. Any thread may call it, any number of times. */
void up_renderer_stop(up_renderer *renderer);

/* NULL when memory is short, or no thread could be started. */
up_image_job *up_renderer_submit(up_renderer *renderer, const up_image_order *order);

/* UP_NEXT_BATCH once every image has its outcome; else UP_NEXT_WAITING or UP_NEXT_STOPPED. */
up_next up_image_job_wait(up_image_job *job);
up_image_result *up_image_job_results(up_image_job *job);

/* The threads' time on a finished job. A view's first crop and resize count as decoding. */
typedef struct {
    uint64_t decode_ns;
    uint64_t augment_ns;
} up_image_times;

up_image_times up_image_job_times(const up_image_job *job);

/* Waits for those of its images that have been begun. */
void up_image_job_free(up_image_job *job);

/* Writes a JPEG's entry for a file of entry points, in at most `capacity` bytes, and returns its
 * size. That is 0 if the image is too small, or if our entropy decoder doesn't serve all of it. */
size_t up_entry_points_make(const uint8_t *data, size_t size, uint8_t *entry, size_t capacity);

/* How many images have had this outcome in this process. */
uint64_t up_image_count(up_image_outcome outcome);

bool up_jpeg_available(void);
/* False in a build without libjpeg's internal header, where libjpeg does all the decoding. */
bool up_jpeg_can_interleave(void);

const char *up_resampler_name(void);
bool up_resampler_select(const char *name);
const char *up_huffman_name(void);
bool up_huffman_select(const char *name);
bool up_zigzag_select(const char *name);

#endif
