#include "container/framing.h"

/* Returns the bytes passed. If those aren't all, `need` is set. */
static size_t split(up_framer *framer, up_buffer *buffer, const uint8_t *data, size_t size,
                    up_records *out) {
    size_t at = 0;
    do {
        size_t discarded = up_min(framer->discard, size - at);
        framer->discard -= discarded;
        at += up_framer_pass(framer, discarded);
        up_span rest = {data + at, size - at};
        if (rest.size && framer->samples)
            at += up_samples_split(framer, buffer, rest, out);
        else
            at += up_frames_split(framer, buffer, rest, out);
    } while (framer->discard && at < size);
    return at;
}

void up_framer_free(up_framer *framer) {
    up_buffer_release(framer->carry);
    framer->carry = NULL;
    framer->carry_start = framer->carry_end = 0;
}

static bool carry_append(up_framer *framer, const uint8_t *data, size_t size) {
    size_t held = framer->carry_end - framer->carry_start;
    if (!framer->carry || size > framer->carry->capacity - framer->carry_end) {
        /* In a stream of unknown length, memory follows the bytes seen, not the header's claim. */
        bool bounded = framer->end != UINT64_MAX;
        size_t limit = bounded ? SIZE_MAX : up_max(4 * (held + size), 1 << 20);
        /* A sample's size shows member by member, and each shouldn't cost a copy of it. */
        size_t spare = framer->samples ? framer->need / 4 + UP_DIRECT_ALIGNMENT : 0;
        up_buffer *carry = up_buffer_new(framer->pool, up_min(framer->need + spare, limit));
        if (!carry) {
            framer->out_of_memory = true;
            return false;
        }
        if (held)
            memcpy(carry->data, framer->carry->data + framer->carry_start, held);
        up_framer_free(framer);
        framer->carry = carry;
        framer->carry_end = held;
    }
    memcpy(framer->carry->data + framer->carry_end, data, size);
    framer->carry_end += size;
    return true;
}

/* Returns the bytes still held. */
static size_t split_carry(up_framer *framer, up_records *out) {
    framer->carry_start += split(framer, framer->carry, framer->carry->data + framer->carry_start,
                                 framer->carry_end - framer->carry_start, out);
    return framer->carry_end - framer->carry_start;
}

void up_framer_push(up_framer *framer, up_buffer *buffer, const uint8_t *data, size_t size,
                    up_records *out) {
    size_t at = 0;
    while (framer->carry && at < size) {
        size_t missing = framer->need - (framer->carry_end - framer->carry_start);
        size_t taken = up_min(missing, size - at);
        if (!carry_append(framer, data + at, taken) || taken < missing)
            return;
        at += taken;
        size_t held = split_carry(framer, out);
        if (held <= at) {
            at -= held;
            up_framer_free(framer);
        }
    }
    at += split(framer, buffer, data + at, size - at, out);
    if (at < size)
        carry_append(framer, data + at, size - at);
}

void up_framer_finish(up_framer *framer, up_fault_code fault, up_records *out) {
    framer->end = up_framer_given(framer);
    framer->end_fault = (uint16_t)fault;
    if (framer->carry)
        split_carry(framer, out);
    else if (framer->samples)
        up_samples_split(framer, NULL, (up_span){0}, out);
    up_framer_free(framer);
    up_framer_end_damage(framer, framer->next.offset, out);
    up_framer_pass_gaps(framer, out);
    if (framer->end_fault)
        up_framer_report(framer, framer->end_fault, 0, out);
}

bool up_framer_hop(up_framer *framer, up_buffer *buffer, up_span bytes, up_records *out) {
    if (!framer->samples)
        return up_frames_hop(framer, bytes.data, bytes.size, out);
    up_framer_push(framer, buffer, bytes.data, bytes.size, out);
    up_samples_hop(framer);
    if (up_framer_given(framer) < framer->end && !framer->out_of_memory)
        return true;
    up_framer_finish(framer, UP_FAULT_NONE, out);
    return false;
}
