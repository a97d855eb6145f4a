/* Decodes plain PNG images: 8 or 16 bits a sample or a palette's numbers, with no interlacing. */
#ifndef UP_PNG_H
#define UP_PNG_H

#include "base/buffer.h"
#include "codec/inflate.h"

/* False for anything but a plain PNG whose data could be enough for its size. */
bool up_png_measure(up_span data, up_picture *picture);

/* Fills `out` with one plane for each channel, or else with whole pixels. Samples come out
 * little-endian. False if the image is unsound or memory is short. */
bool up_png_decode(up_span data, const up_picture *picture, bool planar, uint8_t *out,
                   up_inflater *inflater, up_array *scratch, up_pool *pool);

#endif
