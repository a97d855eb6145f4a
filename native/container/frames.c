#include "container/frames.h"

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

/* Starts the search for the next sound frame, unless one is under way. */
static void lose_track(up_framer *framer, up_fault_code fault, uint64_t size, up_records *out) {
    if (!framer->searching)
        up_framer_begin_uncounted(framer, fault, framer->next.offset, size, out);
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
        up_framer_begin_damage(framer, UP_FAULT_LENGTH_CRC, framer->next.offset, length, out);
        framer->discard = length + UP_FRAME_OVERHEAD_BYTES - UP_HEADER_BYTES;
        return UP_HEADER_BYTES;
    }
    lose_track(framer, UP_FAULT_LENGTH_CRC, 0, out);
    return find_header(data, size);
}

static size_t pass_bad_payload(up_framer *framer, uint64_t length, bool followed, up_records *out) {
    uint64_t frame = length + UP_FRAME_OVERHEAD_BYTES;
    if (followed) {
        up_framer_begin_damage(framer, UP_FAULT_PAYLOAD_CRC, framer->next.offset, length, out);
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
            up_framer_begin_damage(framer, UP_FAULT_TOO_LONG, framer->next.offset, length, out);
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
    up_framer_emit(framer, framer->next.offset, buffer, (up_span){payload, length}, out);
    return frame;
}

size_t up_frames_split(up_framer *framer, up_buffer *buffer, up_span bytes, up_records *out) {
    size_t at = 0;
    bool sound = false;
    while (at < bytes.size && !framer->discard) {
        size_t passed = step(framer, buffer, bytes.data + at, bytes.size - at, &sound, out);
        if (!passed)
            break;
        at += up_framer_pass(framer, passed);
    }
    return at;
}

bool up_frames_hop(up_framer *framer, const uint8_t *data, size_t size, up_records *out) {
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
        up_framer_emit(framer, framer->next.offset, NULL, (up_span){NULL, length}, out);
        at += length + UP_FRAME_OVERHEAD_BYTES;
        framer->next.offset += length + UP_FRAME_OVERHEAD_BYTES;
    }
    return false;
}
