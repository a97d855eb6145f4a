/* The kernels that make a pixel of those around it. `out` is another sheet of the same size. */
#ifndef UP_NEIGHBOURS_H
#define UP_NEIGHBOURS_H

#include "base/scratch.h"
#include "recipe/sheet.h"

void up_sharpen(const up_sheet *sheet, const up_sharpen_action *how, const up_sheet *out);

/* False when memory is short. */
bool up_blur(const up_sheet *sheet, const up_blur_action *how, up_scratch *memory,
             const up_sheet *out);

#endif
