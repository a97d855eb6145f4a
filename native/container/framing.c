#include "container/framing.h"

#include "base/bytes.h"

/* Frames that fail their CRC are searched for frames inside them only while the bytes checked in
 * vain stay within this multiple of the bytes passed, which keeps the time linear. */
enum { SEARCH_EFFORT = 4 };

static inline bool header_is_sound(const uint8_t *data) {
    return up_crc32c_masked(data, 8) == up_load32(data + 8);
}

static bool repair_header(const uint8_t *data, uint64_t *length) {
    uint8_t header[UP_HEADER_BYTES];
    for (unsigned bit = 0; bit < 8 * sizeof header; bit++) {
        memcpy(header, data, sizeof header);
        header[bit / 8] ^= (uint8_t)(1u << bit % 8);
        if (header_is_sound(header)) {
            *length = up_load64(header);
            return true;
        }
    }
    return false;
}

bool up_header_is_plausible(const uint8_t *data) {
    uint64_t length;
    return header_is_sound(data) || repair_header(data, &length);
}

bool up_payload_is_sound(const uint8_t *payload, uint64_t size) {
    return up_crc32c_masked(payload, size) == up_load32(payload + size);
}

static bool frame_fits(uint64_t length, uint64_t room) {
    return room >= UP_FRAME_OVERHEAD_BYTES && length <= room - UP_FRAME_OVERHEAD_BYTES;
}

static up_fault_code cut_fault(uint64_t length, uint64_t room) {
    return length <= room - UP_HEADER_BYTES ? UP_FAULT_CUT_CRC : UP_FAULT_CUT_PAYLOAD;
}

/* Adds the record as often as it is picked. */
static void emit_picked(up_framer *framer, const up_record *record, up_records *out) {
    for (; framer->remaining && up_load64(framer->picks) <= record->number; framer->remaining--) {
        framer->picks += sizeof(uint64_t);
        framer->delivered_fault |= record->fault != UP_FAULT_NONE;
        framer->out_of_memory |= !up_records_add(out, framer->pool, record);
    }
}

static inline void deliver(up_framer *framer, up_record record, up_records *out) {
    record.number = framer->next.number++;
    if (!up_fault_is_fatal(record.fault)) {
        if (framer->picks && framer->remaining) {
            emit_picked(framer, &record, out);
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
static void pass_gaps(up_framer *framer, up_records *out) {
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
            deliver(framer, lost, out);
        }
        framer->gap_end = gap.end;
    }
}

static inline bool is_in_gap(up_framer *framer, uint64_t offset, up_records *out) {
    if (!framer->gaps)
        return false;
    pass_gaps(framer, out);
    return offset < framer->gap_end;
}

static inline void emit(up_framer *framer, up_record record, up_records *out) {
    if (up_fault_is_fatal(record.fault) || !is_in_gap(framer, record.offset, out))
        deliver(framer, record, out);
}

/* Whatever is found next starts where the damage before it ends. */
static inline void end_damage(up_framer *framer, up_records *out) {
    if (!framer->damage.fault)
        return;
    framer->damage.lost_bytes = framer->next.offset - framer->damage.offset;
    emit(framer, framer->damage, out);
    framer->damage.fault = UP_FAULT_NONE;
}

static inline void emit_record(up_framer *framer, up_buffer *buffer, const uint8_t *payload,
                               uint64_t size, up_records *out) {
    end_damage(framer, out);
    if (framer->stop && framer->next.offset >= framer->stop)
        return;
    up_record record = framer->next;
    record.size = size;
    if (!framer->places_only) {
        record.data = payload;
        record.buffer = buffer;
    }
    emit(framer, record, out);
}

static up_record new_fault(up_framer *framer, up_fault_code fault, uint64_t size, up_records *out) {
    end_damage(framer, out);
    up_record record = framer->next;
    record.fault = framer->last_fault = (uint16_t)fault;
    record.size = size;
    return record;
}

void up_framer_report(up_framer *framer, up_fault_code fault, uint64_t size, up_records *out) {
    emit(framer, new_fault(framer, fault, size, out), out);
}

/* Damage that starts at the current place, and goes on for bytes that are still to be passed. */
static void begin_damage(up_framer *framer, up_fault_code fault, uint64_t size, up_records *out) {
    if (framer->measures_damage && !up_fault_is_fatal(fault))
        framer->damage = new_fault(framer, fault, size, out);
    else
        up_framer_report(framer, fault, size, out);
}

/* Starts the search for the next sound frame, unless one is under way. */
static void lose_track(up_framer *framer, up_fault_code fault, uint64_t size, up_records *out) {
    if (framer->searching)
        return;
    /* A frame cut by a broken compressed stream is one fault, and the stream is its cause. */
    if (framer->end_fault && fault >= UP_FAULT_CUT_HEADER && fault <= UP_FAULT_CUT_CRC) {
        fault = framer->end_fault;
        framer->end_fault = UP_FAULT_NONE;
    }
    end_damage(framer, out);
    if (framer->numbered && !is_in_gap(framer, framer->next.offset, out) && framer->remaining)
        fault = UP_FAULT_UNCOUNTED;
    begin_damage(framer, fault, size, out);
    framer->searching = true;
}

/* The distance to the next sound header, or to the last place where one could still start. */
static size_t find_header(const uint8_t *data, size_t size) {
    size_t at = 1;
    for (; at + UP_HEADER_BYTES <= size; at++) {
        uint64_t length = up_load64(data + at);
        bool possible = length >> 48 == 0 && (length || up_load32(data + at + 8));
        if (possible && header_is_sound(data + at))
            break;
    }
    return at;
}

static size_t pass_bad_header(up_framer *framer, const uint8_t *data, size_t size, uint64_t room,
                              up_records *out) {
    uint64_t length;
    /* Knowing the true length keeps frames nested in the payload from passing as records. */
    if (!framer->searching && repair_header(data, &length) && frame_fits(length, room)) {
        begin_damage(framer, UP_FAULT_LENGTH_CRC, length, out);
        framer->discard = length + UP_FRAME_OVERHEAD_BYTES - UP_HEADER_BYTES;
        return UP_HEADER_BYTES;
    }
    lose_track(framer, UP_FAULT_LENGTH_CRC, 0, out);
    return find_header(data, size);
}

static size_t pass_bad_payload(up_framer *framer, uint64_t length, bool followed, up_records *out) {
    uint64_t frame = length + UP_FRAME_OVERHEAD_BYTES;
    if (followed) {
        begin_damage(framer, UP_FAULT_PAYLOAD_CRC, length, out);
        framer->searching = false;
        return frame;
    }
    lose_track(framer, UP_FAULT_PAYLOAD_CRC, length, out);
    framer->wasted_bytes += frame;
    bool affordable = framer->wasted_bytes <= SEARCH_EFFORT * (framer->passed_bytes + frame);
    return affordable ? UP_HEADER_BYTES : frame;
}

static size_t wait_for(up_framer *framer, size_t need) {
    framer->need = need;
    return 0;
}

/* Takes one step and returns the bytes passed, or 0 with `need` set. `*sound` carries over that the
 * header at `data` is already checked. */
static inline size_t step(up_framer *framer, up_buffer *buffer, const uint8_t *data, size_t size,
                          bool *sound, up_records *out) {
    uint64_t room = framer->end - framer->next.offset;
    bool checked = *sound;
    *sound = false;
    if (framer->discard) {
        size_t passed = up_min(framer->discard, size);
        framer->discard -= passed;
        return passed;
    }
    if (room < UP_HEADER_BYTES) {
        lose_track(framer, UP_FAULT_CUT_HEADER, 0, out);
        return size;
    }
    if (size < UP_HEADER_BYTES)
        return wait_for(framer, UP_HEADER_BYTES);
    if (!checked && !header_is_sound(data))
        return pass_bad_header(framer, data, size, room, out);

    uint64_t length = up_load64(data);
    if (!frame_fits(length, room)) {
        lose_track(framer, cut_fault(length, room), length, out);
        return UP_HEADER_BYTES;
    }
    uint64_t frame = length + UP_FRAME_OVERHEAD_BYTES;
    if (length > framer->max_record_bytes) {
        if (!framer->searching) {
            begin_damage(framer, UP_FAULT_TOO_LONG, length, out);
            framer->discard = frame - UP_HEADER_BYTES;
        }
        return UP_HEADER_BYTES;
    }

    /* A length is trusted only if it leads to the next header, so look that far. */
    uint64_t wanted = frame + up_min(UP_HEADER_BYTES, room - frame);
    if (size < wanted)
        return wait_for(framer, wanted);
    *sound = wanted == frame + UP_HEADER_BYTES && header_is_sound(data + frame);
    bool followed = *sound || room == frame;
    const uint8_t *payload = data + UP_HEADER_BYTES;
    if ((framer->searching || !followed) && !up_payload_is_sound(payload, length))
        return pass_bad_payload(framer, length, followed, out);
    framer->searching = false;
    emit_record(framer, buffer, payload, length, out);
    return frame;
}

static size_t split(up_framer *framer, up_buffer *buffer, const uint8_t *data, size_t size,
                    up_records *out) {
    size_t at = 0;
    bool sound = false;
    while (at < size) {
        size_t passed = step(framer, buffer, data + at, size - at, &sound, out);
        if (!passed)
            break;
        at += passed;
        framer->next.offset += passed;
        framer->passed_bytes += passed;
    }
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
        up_buffer *carry = up_buffer_new(framer->pool, up_min(framer->need, limit));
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
    framer->end = framer->next.offset + (framer->carry_end - framer->carry_start);
    framer->end_fault = (uint16_t)fault;
    if (framer->carry)
        split_carry(framer, out);
    up_framer_free(framer);
    end_damage(framer, out);
    pass_gaps(framer, out);
    if (framer->end_fault)
        up_framer_report(framer, framer->end_fault, 0, out);
}

bool up_framer_hop(up_framer *framer, const uint8_t *data, size_t size, up_records *out) {
    for (uint64_t at = 0; framer->next.offset < framer->end;) {
        uint64_t room = framer->end - framer->next.offset;
        if (room >= UP_HEADER_BYTES && at + UP_HEADER_BYTES > size)
            return true;
        if (room < UP_HEADER_BYTES || !header_is_sound(data + at) ||
            !frame_fits(up_load64(data + at), room)) {
            up_framer_report(framer, UP_FAULT_LENGTH_CRC, 0, out);
            break;
        }
        uint64_t length = up_load64(data + at);
        emit_record(framer, NULL, NULL, length, out);
        at += length + UP_FRAME_OVERHEAD_BYTES;
        framer->next.offset += length + UP_FRAME_OVERHEAD_BYTES;
    }
    return false;
}
