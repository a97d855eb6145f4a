/* The kernels that change each pixel by itself, in place. */
#ifndef UP_COLOUR_H
#define UP_COLOUR_H

#include "recipe/sheet.h"

void up_blend(const up_sheet *sheet, const up_blend_action *how);
void up_curve(const up_sheet *sheet, const up_curve_action *how);
void up_table(const up_sheet *sheet, const up_table_action *how, const uint8_t *given);

/* Both treat each channel by itself, as Pillow's ImageOps does. */
void up_autocontrast(const up_sheet *sheet);
void up_equalize(const up_sheet *sheet);

#endif
