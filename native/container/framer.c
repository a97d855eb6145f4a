#include "container/framer.h"

static up_record new_fault(up_framer *framer, up_fault_code fault, uint64_t offset, uint64_t size,
                           up_records *out) {
    up_framer_end_damage(framer, offset, out);
    up_record record = framer->next;
    record.fault = framer->last_fault = (uint16_t)fault;
    record.offset = offset;
    record.size = size;
    return record;
}

void up_framer_report(up_framer *framer, up_fault_code fault, uint64_t size, up_records *out) {
    up_framer_add(framer, new_fault(framer, fault, framer->next.offset, size, out), out);
}

void up_framer_begin_damage(up_framer *framer, up_fault_code fault, uint64_t offset, uint64_t size,
                            up_records *out) {
    up_record record = new_fault(framer, fault, offset, size, out);
    if (framer->measures_damage && !up_fault_is_fatal(fault))
        framer->damage = record;
    else
        up_framer_add(framer, record, out);
}

void up_framer_begin_uncounted(up_framer *framer, up_fault_code fault, uint64_t offset,
                               uint64_t size, up_records *out) {
    /* A record cut by a broken compressed stream is one fault, and the stream is its cause. */
    if (framer->end_fault && fault >= UP_FAULT_CUT_HEADER && fault <= UP_FAULT_CUT_ARCHIVE) {
        fault = framer->end_fault;
        framer->end_fault = UP_FAULT_NONE;
    }
    up_framer_end_damage(framer, offset, out);
    if (framer->numbered && !up_framer_is_in_gap(framer, offset, out) && framer->remaining)
        fault = UP_FAULT_UNCOUNTED;
    up_framer_begin_damage(framer, fault, offset, size, out);
}
