/* Finds TFRecord frames, and its way back to them after damage. */
#ifndef UP_FRAMES_H
#define UP_FRAMES_H

#include "container/framer.h"

/* Whether twelve bytes are a header, or would be one but for a single flipped bit. */
bool up_header_is_plausible(const uint8_t *data);

bool up_payload_is_sound(const uint8_t *payload, uint64_t size);

/* Goes through bytes that start at `next.offset`, until it has set `need` or `discard`. Returns how
 * many it passed. Payload CRCs are left to the caller, except next to damage. */
size_t up_frames_split(up_framer *framer, up_buffer *buffer, up_span bytes, up_records *out);

/* Adds the places of frames from their headers alone, given bytes that start at `next.offset`.
 * Returns false at the end, or after adding the first fault. */
bool up_frames_hop(up_framer *framer, const uint8_t *data, size_t size, up_records *out);

#endif
