/* Encodes Examples as protobuf does, each in its TFRecord frame. */
#include <math.h>
#include <string.h>

#include "base/buffer.h"
#include "example/wire.h"

#define INLINE static inline __attribute__((always_inline))

enum { FRAME_HEAD_BYTES = 12, FRAME_TAIL_BYTES = 4 };
enum { ROWS_AT_A_TIME = 32 };
enum { ONE_VALUE = 1 << UP_HEAD_KIND_BITS, KIND_MASK = ONE_VALUE - 1 };

static inline uint64_t varint_bytes(uint64_t value) {
    return (9 * (uint64_t)(63 - __builtin_clzll(value | 1)) + 73) / 64;
}

static inline uint64_t field_bytes(uint64_t size) {
    return size + (__builtin_expect(size < 0x80, 1) ? 2 : 1 + varint_bytes(size));
}

static inline uint8_t *put_varint(uint8_t *out, uint64_t value) {
    for (; __builtin_expect(value >= 0x80, 0); value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out = (uint8_t)value;
    return out + 1;
}

/* With no branch on its length. It may write three bytes more, which the frame's CRC has room for.
 */
static inline uint8_t *put_integer(uint8_t *out, uint64_t value) {
    if (value >> 28)
        return put_varint(out, value);
    uint64_t size = varint_bytes(value);
    uint32_t word = (uint32_t)((value & 0x7f) | (value << 1 & 0x7f00) | (value << 2 & 0x7f0000) |
                               (value << 3 & 0x7f000000) | 0x808080u >> 8 * (4 - size));
    memcpy(out, &word, sizeof word);
    return out + size;
}

static inline uint8_t *begin_field(uint8_t *out, unsigned number, uint64_t size) {
    *out = (uint8_t)UP_TAG(number, UP_WIRE_BYTES);
    return put_varint(out + 1, size);
}

/* Keys and ids are short, and for those two moves that overlap are quicker than a call. */
INLINE uint8_t *put_bytes(uint8_t *out, const uint8_t *data, uint64_t size) {
    out = begin_field(out, 1, size);
    if (size >= 8 && size <= 16) {
        memcpy(out, data, 8);
        memcpy(out + size - 8, data + size - 8, 8);
    } else if (size > 16 && size <= 32) {
        memcpy(out, data, 16);
        memcpy(out + size - 16, data + size - 16, 16);
    } else {
        memcpy(out, data, size);
    }
    return out + size;
}

/* The next head, and the next value of each kind. */
typedef struct {
    const uint64_t *head;
    const int64_t *integer;
    const double *real;
    const uint64_t *text_size;
} cursor;

static inline cursor start_of(const up_value_lists *lists) {
    return (cursor){lists->heads, lists->integers, lists->floats, lists->text_sizes};
}

/* The sizes of one Feature and of its parts. */
typedef struct {
    up_kind kind;
    uint64_t count;
    uint64_t run, list, feature;
} feature_sizes;

/* Moves past the next list. */
INLINE feature_sizes measure_feature(cursor *at) {
    uint64_t head = *at->head++;
    feature_sizes sizes = {.kind = head & KIND_MASK, .count = head >> UP_HEAD_KIND_BITS};
    if (sizes.kind == UP_KIND_BYTES) {
        for (uint64_t i = 0; i < sizes.count; i++)
            sizes.list += field_bytes(*at->text_size++);
    } else if (sizes.kind == UP_KIND_FLOAT) {
        sizes.run = 4 * sizes.count;
        at->real += sizes.count;
    } else {
        for (uint64_t i = 0; i < sizes.count; i++)
            sizes.run += varint_bytes((uint64_t)*at->integer++);
    }
    if (sizes.run)
        sizes.list = field_bytes(sizes.run);
    sizes.feature = sizes.kind == UP_KIND_NONE ? 0 : field_bytes(sizes.list);
    return sizes;
}

static uint64_t measure_steps(cursor *at) {
    uint64_t size = 0;
    for (uint64_t steps = *at->head++; steps; steps--)
        size += field_bytes(measure_feature(at).feature);
    return size;
}

static inline uint64_t entry_bytes(uint64_t key_size, uint64_t value_size) {
    return field_bytes(key_size) + field_bytes(value_size);
}

static inline bool overflow(const double *first, const double *end) {
    for (; first < end; first++)
        if (isinf((float)*first) && !isinf(*first))
            return true;
    return false;
}

static bool has_feature_lists(const up_examples *examples) {
    return examples->column_count && examples->columns[examples->column_count - 1].has_steps;
}

static uint64_t frame_bytes_of(const up_examples *examples, uint64_t row) {
    const uint64_t *maps = examples->map_bytes + 2 * row;
    uint64_t lists = has_feature_lists(examples) ? field_bytes(maps[1]) : 0;
    return FRAME_HEAD_BYTES + field_bytes(maps[0]) + lists + FRAME_TAIL_BYTES;
}

int64_t up_examples_measure(const up_examples *examples) {
    const uint64_t rows = examples->rows;
    memset(examples->map_bytes, 0, 2 * rows * sizeof *examples->map_bytes);
    uint64_t keys_before = 0;
    for (uint64_t column = 0; column < examples->column_count; column++) {
        const up_value_lists lists = examples->columns[column];
        cursor at = start_of(&lists);
        for (uint64_t row = 0; row < rows; row++) {
            for (uint64_t key = 0; key < lists.key_count; key++) {
                const double *floats = at.real;
                uint64_t size = lists.has_steps ? measure_steps(&at) : measure_feature(&at).feature;
                examples->map_bytes[2 * row + lists.has_steps] +=
                    field_bytes(entry_bytes(lists.key_sizes[key], size));
                if (overflow(floats, at.real))
                    return -1 - (int64_t)(keys_before + key);
            }
        }
        keys_before += lists.key_count;
    }
    uint64_t total = 0;
    for (uint64_t row = 0; row < rows; row++)
        total += frame_bytes_of(examples, row);
    return (int64_t)total;
}

/* Writes the next list as field `number`, and uses it up. */
INLINE uint8_t *put_feature(uint8_t *out, unsigned number, feature_sizes sizes,
                            up_value_lists *lists) {
    lists->heads++;
    out = begin_field(out, number, sizes.feature);
    if (sizes.kind == UP_KIND_NONE)
        return out;
    out = begin_field(out, sizes.kind, sizes.list);
    if (sizes.run)
        out = begin_field(out, 1, sizes.run);
    if (sizes.kind == UP_KIND_BYTES) {
        for (uint64_t i = 0; i < sizes.count; i++) {
            uint64_t size = *lists->text_sizes++;
            const uint8_t *text = lists->text;
            lists->text += size;
            out = put_bytes(out, text, size);
        }
    } else if (sizes.kind == UP_KIND_FLOAT) {
        const double *floats = lists->floats;
        lists->floats += sizes.count;
        for (uint64_t i = 0; i < sizes.count; i++, out += 4)
            memcpy(out, &(float){(float)floats[i]}, 4);
    } else {
        const int64_t *integers = lists->integers;
        lists->integers += sizes.count;
        for (uint64_t i = 0; i < sizes.count; i++)
            out = put_integer(out, (uint64_t)integers[i]);
    }
    return out;
}

INLINE feature_sizes next_sizes(uint64_t head, const up_value_lists *lists) {
    cursor ahead = start_of(lists);
    ahead.head = &head;
    return measure_feature(&ahead);
}

INLINE uint8_t *begin_entry(uint8_t *out, up_span key, uint64_t value_size) {
    return put_bytes(begin_field(out, 1, entry_bytes(key.size, value_size)), key.data, key.size);
}

INLINE uint8_t *put_steps(uint8_t *out, up_span key, up_value_lists *lists) {
    cursor ahead = start_of(lists);
    uint64_t size = measure_steps(&ahead);
    out = begin_field(begin_entry(out, key, size), 2, size);
    for (uint64_t steps = *lists->heads++; steps; steps--)
        out = put_feature(out, 1, next_sizes(*lists->heads, lists), lists);
    return out;
}

INLINE uint8_t *put_entry(uint8_t *out, up_span key, uint64_t head, up_value_lists *lists) {
    feature_sizes sizes = next_sizes(head, lists);
    return put_feature(begin_entry(out, key, sizes.feature), 2, sizes, lists);
}

/* The entries of the next record. */
INLINE uint8_t *put_entries(uint8_t *out, up_value_lists *lists) {
    up_span key = {lists->keys, 0};
    for (uint64_t i = 0; i < lists->key_count; i++) {
        key = (up_span){key.data + key.size, lists->key_sizes[i]};
        /* For the commonest heads the compiler works out most of the sizes, and drops the loops. */
        uint64_t head = *lists->heads;
        if (lists->has_steps)
            out = put_steps(out, key, lists);
        else if (head == ONE_VALUE + UP_KIND_FLOAT)
            out = put_entry(out, key, ONE_VALUE + UP_KIND_FLOAT, lists);
        else if (head == ONE_VALUE + UP_KIND_INT64)
            out = put_entry(out, key, ONE_VALUE + UP_KIND_INT64, lists);
        else if (head == ONE_VALUE + UP_KIND_BYTES)
            out = put_entry(out, key, ONE_VALUE + UP_KIND_BYTES, lists);
        else
            out = put_entry(out, key, head, lists);
    }
    return out;
}

/* Column after column, for a few rows. One row at a time would visit every column's memory for one
 * value, and all the rows at once would visit every record's. */
static uint8_t *put_rows(const up_examples *examples, uint64_t first, uint64_t count,
                         uint8_t *out) {
    const uint64_t *maps = examples->map_bytes + 2 * first;
    uint8_t *starts[ROWS_AT_A_TIME + 1] = {out};
    uint8_t *places[ROWS_AT_A_TIME];
    for (uint64_t row = 0; row < count; row++) {
        places[row] = begin_field(starts[row] + FRAME_HEAD_BYTES, 1, maps[2 * row]);
        starts[row + 1] = starts[row] + frame_bytes_of(examples, first + row);
    }
    for (uint64_t column = 0; column < examples->column_count; column++) {
        up_value_lists lists = examples->columns[column];
        for (uint64_t row = 0; row < count; row++) {
            if (lists.has_steps)
                places[row] = begin_field(places[row], 2, maps[2 * row + 1]);
            places[row] = put_entries(places[row], &lists);
        }
        examples->columns[column] = lists;
    }
    for (uint64_t row = 0; row < count; row++)
        up_frame_seal(starts[row], (uint64_t)(starts[row + 1] - starts[row]));
    return starts[count];
}

uint64_t up_examples_write(const up_examples *examples, uint64_t first, uint64_t count,
                           uint8_t *out) {
    uint8_t *at = out;
    for (uint64_t done = 0; done < count; done += ROWS_AT_A_TIME)
        at = put_rows(examples, first + done, up_min(count - done, ROWS_AT_A_TIME), at);
    return (uint64_t)(at - out);
}

void up_frame_seal(uint8_t *frame, uint64_t frame_bytes) {
    uint64_t size = frame_bytes - FRAME_HEAD_BYTES - FRAME_TAIL_BYTES;
    memcpy(frame, &size, sizeof size);
    uint32_t size_crc = up_crc32c_masked(frame, sizeof size);
    uint32_t payload_crc = up_crc32c_masked(frame + FRAME_HEAD_BYTES, size);
    memcpy(frame + sizeof size, &size_crc, sizeof size_crc);
    memcpy(frame + FRAME_HEAD_BYTES + size, &payload_crc, sizeof payload_crc);
}
