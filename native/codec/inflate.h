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

/* Makes a new inflater start at an entry point, and so take the file's bytes from its `offset`. It
 * still checks the next trailer. False when memory is short. */
bool up_inflater_enter(up_inflater *inflater, const up_inflate_entry *entry,
                       const uint8_t *dictionary);

typedef struct {
    uint64_t offset; /* in the file, of the next byte to take */
    uint64_t inflated;
    uint32_t checksum; /* of the member that gave the last byte, as far as that byte */
} up_inflate_place;

up_inflate_place up_inflater_tell(const up_inflater *inflater);

/* Has the next runs note the start of a deflate block. False when memory is short. */
bool up_inflater_find_block(up_inflater *inflater);

/* If they have, sets the entry's fields up to `checksum`, and its dictionary, which is valid until
 * the next search. */
bool up_inflater_found_block(const up_inflater *inflater, up_inflate_entry *entry,
                             up_span *dictionary);

/* Whether the file may end here. */
up_fault_code up_inflater_finish(const up_inflater *inflater);

#endif
