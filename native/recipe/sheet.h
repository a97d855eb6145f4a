/* The image that a recipe's kernels work on. */
#ifndef UP_SHEET_H
#define UP_SHEET_H

#include "recipes.h"

/* Rows have no gaps. A pixel's bytes are red, green, blue and junk, and a gray image has the first
 * three alike. A mask's pixel is its stored bytes. */
typedef struct {
    uint32_t *pixels;
    int64_t height, width;
} up_sheet;

static inline size_t up_sheet_count(const up_sheet *sheet) {
    return (size_t)(sheet->height * sheet->width);
}

/* The place in a row of `length` that stands for `at`, or -1 for the fill. */
static inline int64_t up_fold(int64_t at, int64_t length, up_border border) {
    if (at >= 0 && at < length)
        return at;
    if (border == UP_BORDER_FILL || border == UP_BORDER_FADE)
        return -1;
    if (border == UP_BORDER_EDGE || border == UP_BORDER_CUT || length == 1)
        return at < 0 ? 0 : length - 1;
    int64_t repeats_edge = border == UP_BORDER_SYMMETRIC;
    int64_t period = border == UP_BORDER_WRAP ? length : 2 * (length - 1 + repeats_edge);
    at = at < -period || at >= period ? at % period : at;
    at += at < 0 ? period : 0;
    return at < length ? at : period - repeats_edge - at;
}

#endif
