/* Where an image is cut and how it is scaled: arithmetic on its size, before it is decoded. Saved
 * states refer to these crops, so even the order of the operations is fixed. */
#include <math.h>

#include "uringpipe.h"

enum { FLIP, TOP, LEFT, FIRST_TRY };

/* Halves go to the even neighbour, as in Python. */
static int64_t rounded(double value) { return (int64_t)nearbyint(fmin(value, 1e18)); }

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static int64_t drawn(double draw, int64_t spare) { return (int64_t)(draw * (double)(spare + 1)); }

static up_image_axis stretched(int64_t start, int64_t length, int64_t size) {
    return (up_image_axis){start, length, size, 0, size, size};
}

static void crop_and_stretch(const up_image_spec *spec, int64_t height, int64_t width,
                             const double *draws, up_geometry *geometry) {
    const double *scale = spec->scale, *ratio = spec->ratio;
    for (int at = FIRST_TRY; at < UP_IMAGE_DRAWS; at += 2) {
        double area = (double)(height * width) * (scale[0] + draws[at] * (scale[1] - scale[0]));
        double shape = ratio[0] * pow(ratio[1] / ratio[0], draws[at + 1]);
        int64_t rows = rounded(sqrt(area / shape)), columns = rounded(sqrt(area * shape));
        if (0 < rows && rows <= height && 0 < columns && columns <= width) {
            geometry->rows = stretched(drawn(draws[TOP], height - rows), rows, spec->height);
            geometry->columns =
                stretched(drawn(draws[LEFT], width - columns), columns, spec->width);
            return;
        }
    }
    int64_t rows = least(height, rounded(fmax(1, (double)width / ratio[0])));
    int64_t columns = least(width, rounded(fmax(1, (double)height * ratio[1])));
    geometry->rows = stretched((height - rows) / 2, rows, spec->height);
    geometry->columns = stretched((width - columns) / 2, columns, spec->width);
}

/* With `antialias` the rounding is torchvision's, which truncates the longer side, and rounds a
 * centre's offset. */
static up_image_axis scale_and_crop(const up_image_spec *spec, int64_t length, int64_t shorter,
                                    int64_t size, double draw) {
    int64_t scaled = !spec->resize     ? length
                     : spec->antialias ? spec->resize * length / shorter
                                       : rounded((double)length * (spec->resize / (double)shorter));
    size = size ? size : scaled;
    int64_t kept = least(size, scaled), spare = scaled - kept;
    int64_t skipped = spec->crop == UP_CROP_RANDOM ? drawn(draw, spare)
                      : spec->antialias            ? rounded((double)spare / 2)
                                                   : spare / 2;
    return (up_image_axis){0, length, scaled, skipped, kept, size};
}

void up_image_geometry(const up_image_spec *spec, uint32_t height, uint32_t width,
                       const double *draws, up_geometry *geometry) {
    geometry->flip = spec->flip && draws[FLIP] < 0.5;
    if (spec->crop == UP_CROP_RANDOM_RESIZED) {
        crop_and_stretch(spec, height, width, draws, geometry);
    } else if (spec->crop == UP_CROP_NONE && spec->height) {
        geometry->rows = stretched(0, height, spec->height);
        geometry->columns = stretched(0, width, spec->width);
    } else {
        int64_t shorter = least(height, width);
        geometry->rows = scale_and_crop(spec, height, shorter, spec->height, draws[TOP]);
        geometry->columns = scale_and_crop(spec, width, shorter, spec->width, draws[LEFT]);
    }
}
