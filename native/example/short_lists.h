/* Reads the short lists that tables are made of, where they are exactly as protobuf writes them:
 * the kind's tag and a size, a tag and a size again, and the values. Each function is false for
 * anything else, which feature.c then decodes or refuses. */
#ifndef UP_SHORT_LISTS_H
#define UP_SHORT_LISTS_H

#include "base/bytes.h"
#include "example/example.h"

enum { UP_SHORT_HEAD_BYTES = 4, UP_SHORT_MOST_BYTES = 127 };

/* A run of varints is copied this many bytes at a time. */
enum { UP_SHORT_STEP_BYTES = 16 };

/* Gives the packed run of a list of numbers, or the only value of a list of bytes. */
static inline bool up_short_run(const up_entry *entry, up_kind kind, up_span *run) {
    uint64_t size = entry->body.size;
    if (!entry->plain || size < UP_SHORT_HEAD_BYTES || size > UP_SHORT_MOST_BYTES)
        return false;
    *run = (up_span){entry->body.data + UP_SHORT_HEAD_BYTES, size - UP_SHORT_HEAD_BYTES};
    uint32_t tags = UP_TAG(kind, UP_WIRE_BYTES) | UP_TAG(1, UP_WIRE_BYTES) << 16;
    return up_load32(entry->body.data) == (tags | (size - 2) << 8 | run->size << 24);
}

static inline bool up_short_float(const up_entry *entry, uint32_t *bits) {
    up_span run;
    if (entry->body.size != UP_SHORT_HEAD_BYTES + 4 || !up_short_run(entry, UP_KIND_FLOAT, &run))
        return false;
    *bits = up_load32(run.data);
    return true;
}

/* A plain entry's body follows at least four bytes of its record, so the eight that end with it can
 * be read. For a value of up to four bytes, one mask then shows both the head and the value's
 * length. */
static inline bool up_short_integer(const up_entry *entry, uint64_t *value) {
    static const uint64_t masks[] = {0x80ffffffff000000, 0x8080ffffffff0000, 0x808080ffffffff00,
                                     0x80808080ffffffff};
    static const uint64_t expected[] = {0x00010a031a000000, 0x0080020a041a0000, 0x008080030a051a00,
                                        0x00808080040a061a};
    uint64_t extra_bytes = entry->body.size - (UP_SHORT_HEAD_BYTES + 1);
    const uint8_t *end = entry->body.data + entry->body.size;
    if (__builtin_expect(extra_bytes > 3 || !entry->plain, 0)) {
        up_span run;
        return up_short_run(entry, UP_KIND_INT64, &run) &&
               up_wire_varint(run.data, end, value) == end;
    }
    uint64_t word = up_load64(end - 8);
    uint32_t bits = (uint32_t)(word >> (56 - 8 * extra_bytes));
    bits = (bits & 0x007f007f) | (bits >> 1 & 0x3f803f80);
    *value = (bits & 0x3fff) | (bits >> 2 & 0x0fffc000);
    return (word & masks[extra_bytes]) == expected[extra_bytes];
}

/* Copies a run of varints, and counts them. It reads and writes up to a step beyond the run. */
static inline uint64_t up_short_copy_varints(up_span run, uint8_t *out) {
    /* The bytes from some place in the first half on show which of a step's are in the run. */
    static const uint64_t marks[] = {UP_VARINT_HIGH_BITS, UP_VARINT_HIGH_BITS, 0, 0};
    uint64_t counts = 0; /* one in each byte */
    uint64_t at = 0;
    do {
        uint64_t inside = up_min(run.size - at, UP_SHORT_STEP_BYTES);
        const uint8_t *mark = (const uint8_t *)marks + UP_SHORT_STEP_BYTES - inside;
        counts += (~up_load64(run.data + at) & up_load64(mark)) >> 7;
        counts += (~up_load64(run.data + at + 8) & up_load64(mark + 8)) >> 7;
        memcpy(out + at, run.data + at, UP_SHORT_STEP_BYTES);
        at += UP_SHORT_STEP_BYTES;
    } while (at < run.size);
    return counts * 0x0101010101010101u >> 56;
}

#endif
