/* Streams gzip and zlib files. The wrappers are parsed here, and only the deflate data goes to
 * ISA-L or zlib: both then agree on every fault, and headers may be split anywhere. */
#ifndef UP_INFLATE_H
#define UP_INFLATE_H

#include "uringpipe.h"

typedef struct up_inflater up_inflater;

/* Deflate expands no further, so a size that claims more need get no memory. */
enum { UP_MOST_DEFLATE_RATIO = 1032 };

/* GZIP or ZLIB if the first bytes look like one, else NONE. */
up_codec up_inflate_sniff(const uint8_t *data, size_t size);

up_inflater *up_inflater_new(up_codec codec);
void up_inflater_free(up_inflater *inflater);

/* Makes it ready for another file, whatever became of the last. */
void up_inflater_reset(up_inflater *inflater);

/* Advances `input`, and runs until it is empty, `out` is full, or there is a fault. The bytes
 * counted in `produced` are valid in each case. */
up_fault_code up_inflater_run(up_inflater *inflater, up_span *input, uint8_t *out, size_t capacity,
                              size_t *produced);

/* Whether the file may end here. */
up_fault_code up_inflater_finish(const up_inflater *inflater);

#endif
