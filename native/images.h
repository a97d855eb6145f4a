/* The part of uringpipe.h that decodes and renders images. Include that header, not this one. */
#ifndef UP_IMAGES_H
#define UP_IMAGES_H

#include "recipes.h"

typedef enum { UP_CROP_NONE, UP_CROP_CENTER, UP_CROP_RANDOM, UP_CROP_RANDOM_RESIZED } up_crop;

typedef enum {
    UP_INTERPOLATION_NEAREST,
    UP_INTERPOLATION_LINEAR,
    UP_INTERPOLATION_CUBIC,
    UP_INTERPOLATION_AREA,
    UP_INTERPOLATION_LANCZOS,
    UP_INTERPOLATION_HAMMING /* only with `antialias` */
} up_interpolation;

/* An ImageFeature. Zero stands for a size that isn't given. */
typedef struct {
    uint32_t height;
    uint32_t width;
    uint32_t resize;
    up_crop crop;
    double scale[2];
    double ratio[2];
    bool flip;
    up_interpolation interpolation;
    bool antialias;
    uint32_t channels; /* 1 for gray, 3 for RGB, 0 for whichever the file has */
    bool planar;
} up_image_spec;

/* The numbers in [0, 1) that one image uses: flip, top, left, and an area and a ratio for each of
 * ten tries. */
enum { UP_IMAGE_DRAWS = 23 };

enum { UP_IMAGE_MOST_PIXELS = 134217728 };

/* How a record's key becomes those numbers. Saved states refer to both ways. */
typedef enum {
    UP_DRAWS_HASHED, /* by `hashed` and `uniform` of plan/keys.py */
    UP_DRAWS_NUMPY   /* as numpy.random.default_rng(key).random() gives them */
} up_draws;

void up_image_draws(up_draws way, uint64_t key, double *draws);

/* Along one axis, `length` pixels from `start` are resized to `scaled`. Of those, `kept` from
 * `skipped` on are centred in `size`, between zeros. */
typedef struct {
    int64_t start;
    int64_t length;
    int64_t scaled;
    int64_t skipped;
    int64_t kept;
    int64_t size;
} up_image_axis;

typedef struct {
    up_image_axis rows;
    up_image_axis columns;
    bool flip;
} up_geometry;

/* For an image of 1 to UP_IMAGE_MOST_PIXELS pixels. */
void up_image_geometry(const up_image_spec *spec, uint32_t height, uint32_t width,
                       const double *draws, up_geometry *geometry);

typedef enum {
    UP_IMAGE_PENDING,
    /* These four are done. */
    UP_IMAGE_FROM_RASTER,     /* a recipe's PNG, or pixels that it was given */
    UP_IMAGE_BY_ENTRY_POINTS, /* by our entropy decoder, which passed over what it didn't need */
    UP_IMAGE_BY_OWN_DECODER,
    UP_IMAGE_BY_LIBJPEG,
    UP_IMAGE_FOREIGN, /* no JPEG that this build decodes */
    UP_IMAGE_TRUNCATED,
    UP_IMAGE_TOO_LARGE, /* at the result's height and width */
    UP_IMAGE_UNDECODABLE,
    UP_IMAGE_REFUSED, /* by a recipe, at the result's height and width */
    UP_IMAGE_NO_MEMORY
} up_image_outcome;

typedef struct {
    uint8_t *pixels; /* if no place was given for them. Whoever sets it to NULL must free it */
    int64_t height;
    int64_t width;
    int32_t channels;
    int32_t sample_bytes; /* set only by a recipe, as is the next */
    int32_t refusal;      /* the number of the reason, or 0 if a size or an argument is absurd */
    int32_t outcome;
} up_image_result;

void up_pixels_free(uint8_t *pixels);

enum { UP_IMAGE_ERROR_BYTES = 200 };

/* Renders one image on this thread. `error` gets libjpeg's words. */
void up_image_render(const up_image_spec *spec, const uint8_t *data, size_t size,
                     const double *draws, up_image_result *result, char *error);

/* Gives each record the key for its recipe, which is its first draw times 2^53. */
void up_recipe_keys(up_draws way, size_t count, const uint64_t *record_keys, uint64_t *keys);

/* Renders views of one image on this thread, with their first keys. It takes the `raster` if there
 * is one. */
void up_recipe_render(const up_image_view *views, size_t count, const uint8_t *data, size_t size,
                      const up_raster *raster, up_image_result *results, char *error);

/* Some images, such as one column of a batch. What it points at must outlive its job. */
typedef struct {
    up_image_spec spec;
    size_t count;
    const uint8_t *data; /* image i is its bytes from starts[i] up to ends[i] */
    const int64_t *starts;
    const int64_t *ends;
    const uint64_t *keys;
    up_draws draws;
    uint8_t *pixels; /* NULL, or where they are stacked, if the spec fixes their shape */
    const char *const *point_files; /* NULL, or files of entry points, of which any may be NULL */
    const int64_t *point_file_of;   /* each image's index into those */
    /* If there are any, they replace `spec`, `keys`, `draws` and `pixels`. Each image is decoded
     * once and has a result for each view, all with one outcome. Masks and images don't mix. */
    const up_image_view *views;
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

/* The threads' time on a finished job. A recipe's first crop and resize count as decoding. */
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
