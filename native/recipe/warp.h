/* The affine warp, which also pads, flips and transposes. */
#ifndef UP_WARP_H
#define UP_WARP_H

#include "recipe/sheet.h"

/* `out` has the action's size, and `fill` is the action's as a pixel. */
void up_warp(const up_sheet *sheet, const up_warp_action *how, uint32_t fill, const up_sheet *out);

#endif
