/* Splits a stream of bytes into records: TFRecord frames, or the samples of a tar archive.
 *
 * What is found depends on the bytes alone, never on how they were cut into buffers. */
#ifndef UP_FRAMING_H
#define UP_FRAMING_H

#include "container/frames.h"
#include "container/samples.h"

/* The offset of the next byte that it is to be given. */
static inline uint64_t up_framer_given(const up_framer *framer) {
    return framer->next.offset + (framer->carry_end - framer->carry_start);
}

/* Adds the records that these bytes, which lie in `buffer`, complete. */
void up_framer_push(up_framer *framer, up_buffer *buffer, const uint8_t *data, size_t size,
                    up_records *out);

/* Ends the stream; `fault` says why if that is early. */
void up_framer_finish(up_framer *framer, up_fault_code fault, up_records *out);

/* For a scan of a plain file, in place of those two: adds the places of records from their headers
 * alone. The bytes start at up_framer_given. Returns false at the end, or at a frame's fault. */
bool up_framer_hop(up_framer *framer, up_buffer *buffer, up_span bytes, up_records *out);

/* Frees the bytes that it holds. `samples` is the caller's. */
void up_framer_free(up_framer *framer);

#endif
