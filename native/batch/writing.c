/* Encodes Examples as protobuf does, each in its TFRecord frame.
 *
 * It goes column by column, and not record by record, so one cursor is enough and the kind of a
 * value is predictable. `places` keeps how far each record's two maps have come. */
#include <math.h>
#include <string.h>

#include "example/wire.h"

enum { FRAME_HEAD_BYTES = 12, FRAME_TAIL_BYTES = 4 };
enum { KIND_MASK = (1 << UP_HEAD_KIND_BITS) - 1 };

static inline uint64_t varint_bytes(uint64_t value) {
    return (uint64_t)(70 - __builtin_clzll(value | 1)) / 7;
}

static inline uint64_t field_bytes(uint64_t size) { return 1 + varint_bytes(size) + size; }

static inline uint8_t *put_varint(uint8_t *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out = (uint8_t)value;
    return out + 1;
}

static inline uint8_t *begin_field(uint8_t *out, unsigned number, uint64_t size) {
    *out = (uint8_t)UP_TAG(number, UP_WIRE_BYTES);
    return put_varint(out + 1, size);
}

static inline uint8_t *put_bytes(uint8_t *out, const uint8_t *data, uint64_t size) {
    out = begin_field(out, 1, size);
    return (uint8_t *)memcpy(out, data, size) + size;
}

/* The sizes of one Feature and of its parts. */
typedef struct {
    up_kind kind;
    uint64_t count;
    uint64_t run, list, feature;
} feature_sizes;

/* Moves past the next list. */
static inline feature_sizes measure_feature(up_value_lists *lists) {
    uint64_t head = *lists->heads++;
    feature_sizes sizes = {.kind = head & KIND_MASK, .count = head >> UP_HEAD_KIND_BITS};
    if (sizes.kind == UP_KIND_BYTES) {
        for (uint64_t i = 0; i < sizes.count; i++) {
            lists->text += *lists->text_sizes;
            sizes.list += field_bytes(*lists->text_sizes++);
        }
    } else if (sizes.kind == UP_KIND_FLOAT) {
        sizes.run = 4 * sizes.count;
        lists->floats += sizes.count;
    } else {
        for (uint64_t i = 0; i < sizes.count; i++)
            sizes.run += varint_bytes((uint64_t)*lists->integers++);
    }
    if (sizes.run)
        sizes.list = field_bytes(sizes.run);
    sizes.feature = sizes.kind == UP_KIND_NONE ? 0 : field_bytes(sizes.list);
    return sizes;
}

/* Writes the next list as field `number`. */
static inline uint8_t *put_feature(uint8_t *out, unsigned number, up_value_lists *lists) {
    up_value_lists from = *lists;
    feature_sizes sizes = measure_feature(lists);
    out = begin_field(out, number, sizes.feature);
    if (sizes.kind != UP_KIND_NONE)
        out = begin_field(out, sizes.kind, sizes.list);
    if (sizes.run)
        out = begin_field(out, 1, sizes.run);
    for (uint64_t i = 0; i < sizes.count; i++) {
        if (sizes.kind == UP_KIND_BYTES) {
            out = put_bytes(out, from.text, from.text_sizes[i]);
            from.text += from.text_sizes[i];
        } else if (sizes.kind == UP_KIND_FLOAT) {
            float value = (float)from.floats[i];
            out = (uint8_t *)memcpy(out, &value, sizeof value) + sizeof value;
        } else {
            out = put_varint(out, (uint64_t)from.integers[i]);
        }
    }
    return out;
}

/* Moves past the next key's Feature or FeatureList, and returns its size. */
static inline uint64_t measure_value(up_value_lists *lists) {
    if (!lists->has_steps)
        return measure_feature(lists).feature;
    uint64_t size = 0;
    for (uint64_t steps = *lists->heads++; steps; steps--)
        size += field_bytes(measure_feature(lists).feature);
    return size;
}

static inline uint64_t entry_bytes(uint64_t key_size, uint64_t value_size) {
    return field_bytes(key_size) + field_bytes(value_size);
}

static inline uint8_t *put_entry(uint8_t *out, up_span key, up_value_lists *lists) {
    up_value_lists ahead = *lists;
    uint64_t value_size = measure_value(&ahead);
    out = begin_field(out, 1, entry_bytes(key.size, value_size));
    out = put_bytes(out, key.data, key.size);
    if (!lists->has_steps)
        return put_feature(out, 2, lists);
    out = begin_field(out, 2, value_size);
    for (uint64_t steps = *lists->heads++; steps; steps--)
        out = put_feature(out, 1, lists);
    return out;
}

static bool overflow(const double *first, const double *end) {
    for (; first < end; first++)
        if (isinf((float)*first) && !isinf(*first))
            return true;
    return false;
}

static bool has_feature_lists(const up_examples *examples) {
    return examples->column_count && examples->columns[examples->column_count - 1].has_steps;
}

/* While `places` holds the sizes of the maps. */
static uint64_t payload_bytes(const up_examples *examples, uint64_t row) {
    const uint64_t *maps = examples->places + 2 * row;
    return field_bytes(maps[0]) + (has_feature_lists(examples) ? field_bytes(maps[1]) : 0);
}

int64_t up_examples_measure(const up_examples *examples) {
    memset(examples->places, 0, 2 * examples->rows * sizeof *examples->places);
    int64_t keys_before = 0;
    for (uint64_t column = 0; column < examples->column_count; column++) {
        up_value_lists lists = examples->columns[column];
        for (uint64_t row = 0; row < examples->rows; row++) {
            for (uint64_t key = 0; key < lists.key_count; key++) {
                const double *floats = lists.floats;
                uint64_t entry = entry_bytes(lists.key_sizes[key], measure_value(&lists));
                examples->places[2 * row + lists.has_steps] += field_bytes(entry);
                if (overflow(floats, lists.floats))
                    return -1 - (keys_before + (int64_t)key);
            }
        }
        keys_before += (int64_t)lists.key_count;
    }
    uint64_t total = 0;
    for (uint64_t row = 0; row < examples->rows; row++)
        total += FRAME_HEAD_BYTES + payload_bytes(examples, row) + FRAME_TAIL_BYTES;
    return (int64_t)total;
}

/* Writes the starts of the maps, and turns their sizes into the places of their first entries. */
static void begin_records(const up_examples *examples, uint8_t *out) {
    uint8_t *at = out;
    for (uint64_t row = 0; row < examples->rows; row++) {
        at += FRAME_HEAD_BYTES;
        for (unsigned map = 0; map < (has_feature_lists(examples) ? 2 : 1); map++) {
            uint64_t size = examples->places[2 * row + map];
            at = begin_field(at, map + 1, size);
            examples->places[2 * row + map] = (uint64_t)(at - out);
            at += size;
        }
        at += FRAME_TAIL_BYTES;
    }
}

void up_examples_write(const up_examples *examples, uint8_t *out) {
    begin_records(examples, out);
    for (uint64_t column = 0; column < examples->column_count; column++) {
        up_value_lists lists = examples->columns[column];
        for (uint64_t row = 0; row < examples->rows; row++) {
            uint64_t *place = &examples->places[2 * row + lists.has_steps];
            uint8_t *at = out + *place;
            const uint8_t *key = lists.keys;
            for (uint64_t i = 0; i < lists.key_count; key += lists.key_sizes[i++])
                at = put_entry(at, (up_span){key, lists.key_sizes[i]}, &lists);
            *place = (uint64_t)(at - out);
        }
    }
    uint64_t start = 0;
    for (uint64_t row = 0; row < examples->rows; row++) {
        uint64_t end = examples->places[2 * row + has_feature_lists(examples)] + FRAME_TAIL_BYTES;
        up_frame_seal(out + start, end - start);
        start = end;
    }
}

void up_frame_seal(uint8_t *frame, uint64_t frame_bytes) {
    uint64_t size = frame_bytes - FRAME_HEAD_BYTES - FRAME_TAIL_BYTES;
    memcpy(frame, &size, sizeof size);
    uint32_t size_crc = up_crc32c_masked(frame, sizeof size);
    uint32_t payload_crc = up_crc32c_masked(frame + FRAME_HEAD_BYTES, size);
    memcpy(frame + sizeof size, &size_crc, sizeof size_crc);
    memcpy(frame + FRAME_HEAD_BYTES + size, &payload_crc, sizeof payload_crc);
}
