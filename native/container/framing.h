/* Splits a stream of bytes into TFRecord frames, and finds its way back after damage.
 *
 * Damaged bytes between two sound records count as one record, so that a scan and a pass number
 * records alike, unless a gap says how many they stand for. What is found depends on the bytes
 * alone, never on how they were cut into buffers.
 */
#ifndef UP_FRAMING_H
#define UP_FRAMING_H

#include "container/records.h"

enum { UP_HEADER_BYTES = 12, UP_FRAME_OVERHEAD_BYTES = 16 };

typedef struct {
    /* Set these, and zero the rest. */
    up_pool *pool;
    up_record next; /* the file, format, number and offset of the next record */
    uint64_t end;   /* the offset where the stream ends; UINT64_MAX while unknown */
    uint64_t max_record_bytes;
    uint64_t skip;        /* records still to pass over */
    uint64_t remaining;   /* records still to deliver; UINT64_MAX for all */
    const uint8_t *picks; /* NULL, or the numbers of those records, as in up_extent */
    uint64_t stop;        /* if not 0, sound records from this offset on are another extent's */
    const uint8_t *gaps;  /* NULL, or as in up_extent, and so unaligned */
    uint32_t gaps_left;
    bool numbered;
    bool places_only;
    bool measures_damage; /* report damage only once its end is found, with `lost_bytes` */

    bool surplus; /* a record, or the first damage, came after `remaining` ran out */
    bool delivered_fault;
    bool out_of_memory;
    uint16_t last_fault; /* UP_FAULT_NONE until damage is met */
    uint16_t end_fault;  /* why the stream ends early, until that is reported */
    bool searching;
    up_record damage; /* while `fault` is set, it is still to be reported */
    uint64_t gap_end; /* of the last gap that was come to */
    uint64_t discard;
    uint64_t passed_bytes;
    uint64_t wasted_bytes;
    size_t need; /* contiguous bytes that the next step needs */

    up_buffer *carry; /* bytes that wait for the next buffer */
    size_t carry_start;
    size_t carry_end;
} up_framer;

/* Whether twelve bytes are a header, or would be one but for a single flipped bit. */
bool up_header_is_plausible(const uint8_t *data);

bool up_payload_is_sound(const uint8_t *payload, uint64_t size);

/* Adds the frames that these bytes, which lie in `buffer`, complete. Payload CRCs are left to the
 * caller, except next to damage. */
void up_framer_push(up_framer *framer, up_buffer *buffer, const uint8_t *data, size_t size,
                    up_records *out);

/* Ends the stream; `fault` says why if that is early. */
void up_framer_finish(up_framer *framer, up_fault_code fault, up_records *out);

/* Adds the places of frames from their headers alone, given bytes that start at `next.offset`.
 * Returns false at the end, or after adding the first fault. */
bool up_framer_hop(up_framer *framer, const uint8_t *data, size_t size, up_records *out);

/* Adds a fault at the current place. */
void up_framer_report(up_framer *framer, up_fault_code fault, uint64_t size, up_records *out);

void up_framer_free(up_framer *framer);

#endif
