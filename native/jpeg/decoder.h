/* Decodes part of a JPEG, perhaps at a reduced scale, with libjpeg-turbo.
 *
 * There are two ways. In the plain one libjpeg does everything, in one call. In the fed one it is
 * shown a smaller image, which has only the units that the region needs, and is fed their
 * coefficients a strip at a time from an up_scan. It suspends whenever a strip runs out, so several
 * decoders can take turns on one thread. Where idct.h serves, it is fed samples in place of
 * coefficients, and only upsamples them and converts their colours. All give the same pixels.
 *
 * Entropy decoding is most of the time, and one image leaves a core mostly idle in it, so huffman.h
 * decodes the strips of three images in one loop. Progressive, CMYK and multi-scan files take the
 * plain way, and so does any file in which the scan meets something unsound. */
#ifndef UP_DECODER_H
#define UP_DECODER_H

#include "jpeg/header.h"
#include "jpeg/scan.h"

/* What is wanted. */
typedef struct {
    up_span file;
    up_jpeg_header header;
    uint32_t shrink;      /* 1, 2, 4 or 8; sizes are divided by it, rounding up */
    uint32_t pixel_bytes; /* 1 for gray; 4 for red, green, blue and an unused byte */
    up_box region;        /* in shrunk pixels, and not empty */
} up_jpeg_request;

/* Decoded pixels, which cover at least the region. */
typedef struct {
    uint8_t *data; /* the pixel at (top, left) */
    size_t row_bytes;
    uint32_t top, left;
    uint32_t pixel_bytes;
} up_canvas;

/* This many bytes after a canvas may be read, so that vector loads needn't stop short. */
enum { UP_CANVAS_SLACK_BYTES = 64 };

typedef struct up_decoder up_decoder;

/* NULL when memory is short, or in a build without libjpeg. */
up_decoder *up_decoder_new(void);
void up_decoder_free(up_decoder *decoder);

/* The plain way. If false, up_decoder_error says why. */
bool up_decoder_decode(up_decoder *decoder, const up_jpeg_request *request);

/* The fed way. Starting sets the scan's `layout` and `wanted`. Then feed it each wanted strip. Both
 * are false if the plain way must be taken. */
bool up_decoder_start(up_decoder *decoder, const up_jpeg_request *request, up_scan *scan);
bool up_decoder_feed(up_decoder *decoder, const up_scan *scan);
bool up_decoder_is_finished(const up_decoder *decoder);

/* These last until the decoder is used again, or closed. */
const up_canvas *up_decoder_canvas(const up_decoder *decoder);
const char *up_decoder_error(const up_decoder *decoder);
void up_decoder_close(up_decoder *decoder);

#endif
