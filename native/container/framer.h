/* What every framing shares: it numbers the records that are found, delivers those that are wanted,
 * and counts damage.
 *
 * Damaged bytes between two sound records count as one record, so that a scan and a pass number
 * records alike, unless a gap says how many they stand for. */
#ifndef UP_FRAMER_H
#define UP_FRAMER_H

#include "base/bytes.h"
#include "container/records.h"

typedef struct up_samples up_samples;

typedef struct {
    /* Set these, and zero the rest. */
    up_pool *pool;
    up_record next; /* the next record's file, format and number, and the next byte's offset */
    uint64_t end;   /* the offset where the stream ends; UINT64_MAX while unknown */
    uint64_t max_record_bytes;
    uint64_t skip;        /* records still to pass over */
    uint64_t remaining;   /* records still to deliver; UINT64_MAX for all */
    const uint8_t *picks; /* NULL, or the numbers of those records, as in up_extent */
    uint64_t stop;        /* if not 0, sound records from this offset on are another extent's */
    const uint8_t *gaps;  /* NULL, or as in up_extent, and so unaligned */
    uint32_t gaps_left;
    up_samples *samples; /* for a tar archive; NULL for TFRecord frames */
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

/* Moves on by these bytes, and returns them. */
static inline size_t up_framer_pass(up_framer *framer, size_t bytes) {
    framer->next.offset += bytes;
    framer->passed_bytes += bytes;
    return bytes;
}

/* Adds the record as often as it is picked. */
static inline void up_framer_deliver_picked(up_framer *framer, const up_record *record,
                                            up_records *out) {
    for (; framer->remaining && up_load64(framer->picks) <= record->number; framer->remaining--) {
        framer->picks += sizeof(uint64_t);
        framer->delivered_fault |= record->fault != UP_FAULT_NONE;
        framer->out_of_memory |= !up_records_add(out, framer->pool, record);
    }
}

static inline void up_framer_deliver(up_framer *framer, up_record record, up_records *out) {
    record.number = framer->next.number++;
    if (!up_fault_is_fatal(record.fault)) {
        if (framer->picks && framer->remaining) {
            up_framer_deliver_picked(framer, &record, out);
            return;
        }
        if (framer->skip) {
            framer->skip--;
            return;
        }
        if (!framer->remaining) {
            framer->surplus |= !record.fault || !framer->delivered_fault;
            return;
        }
        framer->delivered_fault |= record.fault != UP_FAULT_NONE;
        framer->remaining -= framer->remaining != UINT64_MAX;
    }
    framer->out_of_memory |= !up_records_add(out, framer->pool, &record);
}

/* Delivers a fault for each record of the gaps that the count has come to. */
static inline void up_framer_pass_gaps(up_framer *framer, up_records *out) {
    for (up_gap gap; framer->gaps_left; framer->gaps_left--, framer->gaps += sizeof gap) {
        memcpy(&gap, framer->gaps, sizeof gap);
        if (framer->next.number < gap.first)
            return;
        up_record lost = framer->next;
        lost.offset = gap.offset;
        lost.size = gap.size;
        lost.fault = (uint16_t)gap.fault;
        while (framer->next.number < gap.stop && framer->remaining) {
            lost.lost_bytes = framer->next.number == gap.first ? gap.lost_bytes : 0;
            up_framer_deliver(framer, lost, out);
        }
        framer->gap_end = gap.end;
    }
}

static inline bool up_framer_is_in_gap(up_framer *framer, uint64_t offset, up_records *out) {
    if (!framer->gaps)
        return false;
    up_framer_pass_gaps(framer, out);
    return offset < framer->gap_end;
}

static inline void up_framer_add(up_framer *framer, up_record record, up_records *out) {
    if (up_fault_is_fatal(record.fault) || !up_framer_is_in_gap(framer, record.offset, out))
        up_framer_deliver(framer, record, out);
}

/* Whatever is found next, at `offset`, starts where the damage before it ends. */
static inline void up_framer_end_damage(up_framer *framer, uint64_t offset, up_records *out) {
    if (!framer->damage.fault)
        return;
    framer->damage.lost_bytes = offset - framer->damage.offset;
    up_framer_add(framer, framer->damage, out);
    framer->damage.fault = UP_FAULT_NONE;
}

/* Adds the sound record that starts at `offset`. Its payload lies in `buffer`. */
static inline void up_framer_emit(up_framer *framer, uint64_t offset, up_buffer *buffer,
                                  up_span payload, up_records *out) {
    up_framer_end_damage(framer, offset, out);
    if (framer->stop && offset >= framer->stop)
        return;
    up_record record = framer->next;
    record.offset = offset;
    record.size = payload.size;
    if (!framer->places_only) {
        record.data = payload.data;
        record.buffer = buffer;
    }
    up_framer_add(framer, record, out);
}

/* Adds a fault at the current place. */
void up_framer_report(up_framer *framer, up_fault_code fault, uint64_t size, up_records *out);

/* Damage to one record, which starts at `offset` and goes on until something else is found. */
void up_framer_begin_damage(up_framer *framer, up_fault_code fault, uint64_t offset, uint64_t size,
                            up_records *out);

/* The same for damage that may hide any number of records. */
void up_framer_begin_uncounted(up_framer *framer, up_fault_code fault, uint64_t offset,
                               uint64_t size, up_records *out);

#endif
