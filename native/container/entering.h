/* Finds entry points into a compressed file while it is scanned.
 *
 * An entry point needs two places: the start of a deflate block, where an inflater can begin, and
 * soon after it the end of a sound record, where a framer can.
 *
 * zlib can stop between two deflate blocks. ISA-L, which is faster, can't, so it is told that its
 * current block is the last, and is started again there. */
#ifndef UP_ENTERING_H
#define UP_ENTERING_H

#include "codec/inflate.h"
#include "container/framing.h"

typedef struct {
    uint64_t interval_bytes; /* 0 to find none */
    uint64_t last_inflated;  /* of the last entry point */
    bool searching;
} up_entry_finder;

/* Call before a step of inflating. Returns how long it should be, which is at most `step_bytes`. */
size_t up_entry_finder_prepare(up_entry_finder *finder, up_inflater *inflater,
                               const up_framer *framer, size_t step_bytes);

/* Call once the step is framed into `out`, to which it may add an UP_CONTAINER_ENTRY. */
void up_entry_finder_collect(up_entry_finder *finder, const up_inflater *inflater,
                             up_framer *framer, up_records *out);

/* The end of the last record of `out`, if a new framer that starts there will find what this one
 * does; otherwise 0. */
uint64_t up_framer_entry_offset(const up_framer *framer, const up_records *out);

/* Puts a new framer where the scan's was, to be given the bytes from the entry point's block on. */
void up_framer_enter(up_framer *framer, const up_inflate_entry *entry);

#endif
