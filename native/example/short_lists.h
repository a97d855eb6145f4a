/* Reads the short lists that tables are made of, where they are exactly as protobuf writes them:
 * the kind's tag and a size, a tag and a size again, and the values. Each function is false for
 * anything else, which feature.c then decodes or refuses. */
#ifndef UP_SHORT_LISTS_H
#define UP_SHORT_LISTS_H

#include "base/bytes.h"
#include "example/example.h"

enum { UP_SHORT_HEAD_BYTES = 4, UP_SHORT_MOST_BYTES = 127 };

/* Longer runs of integers are quicker to decode by up_varints_decode. */
enum { UP_SHORT_MOST_VARINT_BYTES = 32 };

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

static inline bool up_short_integer(const up_entry *entry, uint64_t *value) {
    up_span run;
    if (!up_short_run(entry, UP_KIND_INT64, &run))
        return false;
    const uint8_t *end = run.data + run.size;
    if (run.size == 0 || run.size > 4)
        return up_wire_varint(run.data, end, value) == end;
    /* The last four bytes lie within the feature, whatever the value's length. */
    uint64_t unused_bits = 8 * (4 - run.size);
    uint32_t word = up_load32(end - 4) >> unused_bits;
    *value =
        (word & 0x7f) | (word >> 1 & 0x3f80) | (word >> 2 & 0x1fc000) | (word >> 3 & 0xfe00000);
    return (word & 0x80808080u) == 0x808080u >> unused_bits;
}

/* Eight bytes can be read from anywhere in the run, and `out` has room for a value a byte. */
static inline bool up_short_integers(up_span run, int64_t *out, size_t *count) {
    const uint8_t *at = run.data;
    const uint8_t *end = at + run.size;
    size_t done = 0;
    while (at < end) {
        uint64_t word = up_load64(at);
        uint64_t last_bytes = ~word & UP_VARINT_HIGH_BITS;
        if (!last_bytes)
            return false;
        out[done++] = (int64_t)up_varint_squeeze(word);
        at += __builtin_ctzll(last_bytes) / 8 + 1;
    }
    *count = done;
    return at == end;
}

#endif
