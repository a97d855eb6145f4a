#include "example/convert.h"

#include <math.h>

#include "base/bytes.h"

static const struct {
    uint8_t bytes;
    up_kind kind;
    int64_t lowest, highest;
} types[] = {
    [UP_TYPE_SPAN] = {sizeof(up_span), UP_KIND_BYTES, 0, 0},
    [UP_TYPE_RAW] = {0, UP_KIND_BYTES, 0, 0},
    [UP_TYPE_BOOL] = {1, UP_KIND_INT64, 0, 1},
    [UP_TYPE_UINT8] = {1, UP_KIND_INT64, 0, UINT8_MAX},
    [UP_TYPE_INT8] = {1, UP_KIND_INT64, INT8_MIN, INT8_MAX},
    [UP_TYPE_UINT16] = {2, UP_KIND_INT64, 0, UINT16_MAX},
    [UP_TYPE_INT16] = {2, UP_KIND_INT64, INT16_MIN, INT16_MAX},
    [UP_TYPE_UINT32] = {4, UP_KIND_INT64, 0, UINT32_MAX},
    [UP_TYPE_INT32] = {4, UP_KIND_INT64, INT32_MIN, INT32_MAX},
    [UP_TYPE_UINT64] = {8, UP_KIND_INT64, INT64_MIN, INT64_MAX},
    [UP_TYPE_INT64] = {8, UP_KIND_INT64, INT64_MIN, INT64_MAX},
    [UP_TYPE_FLOAT16] = {2, UP_KIND_FLOAT, 0, 0},
    [UP_TYPE_BFLOAT16] = {2, UP_KIND_FLOAT, 0, 0},
    [UP_TYPE_FLOAT32] = {4, UP_KIND_FLOAT, 0, 0},
    [UP_TYPE_FLOAT64] = {8, UP_KIND_FLOAT, 0, 0},
};

size_t up_column_value_bytes(const up_column *column) {
    return column->type == UP_TYPE_RAW ? column->raw_bytes : types[column->type].bytes;
}

bool up_column_accepts(const up_column *column, up_kind kind) {
    if (column->buckets)
        return kind != UP_KIND_FLOAT;
    if (kind == UP_KIND_DOUBLE)
        return column->type == UP_TYPE_FLOAT64;
    up_kind own = types[column->type].kind;
    return kind == own || (column->loose && own != UP_KIND_BYTES && kind != UP_KIND_BYTES);
}

/* The length of the character that starts with a byte above 127, or 0 if it is malformed. */
static size_t wide_character(const uint8_t *at, size_t left) {
    static const uint32_t lowest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    size_t length = at[0] >= 0xf0 ? 4 : at[0] >= 0xe0 ? 3 : 2;
    if (at[0] < 0xc0 || at[0] >= 0xf8 || length > left)
        return 0;
    uint32_t point = at[0] & (0x7f >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (at[i] & 0x3f);
    }
    bool surrogate = point >> 11 == 0xd800 >> 11;
    return point >= lowest[length] && point <= 0x10ffff && !surrogate ? length : 0;
}

size_t up_text_prefix(up_span text) {
    size_t at = 0;
    for (size_t length = 1; at < text.size && length; at += length) {
        if (text.size - at >= 8 && !(up_load64(text.data + at) & 0x8080808080808080))
            length = 8;
        else
            length = text.data[at] < 0x80 ? 1 : wide_character(text.data + at, text.size - at);
    }
    return at;
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Drops the low bits, rounding to the nearest, and to even from halfway. */
static uint32_t round_off(uint32_t bits, unsigned count) {
    return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static uint16_t to_bfloat16(float value) {
    return isnan(value) ? 0x7fc0 : (uint16_t)round_off(bits_of(value), 16);
}

static uint16_t to_float16(float value) {
    uint32_t sign = bits_of(value) >> 16 & 0x8000, magnitude = bits_of(value) & 0x7fffffff;
    if (isnan(value))
        return (uint16_t)(sign | 0x7e00);
    /* Floats next to a half are as far apart as subnormal halves, so the addition rounds. */
    if (fabsf(value) < 0x1p-14f)
        return (uint16_t)(sign | (bits_of(fabsf(value) + 0.5f) - bits_of(0.5f)));
    return (uint16_t)(sign | up_min(round_off(magnitude - ((127 - 15) << 23), 13), 0x7c00));
}

/* False if a finite value would become infinite. */
static bool store_real(up_type type, double value, uint8_t *out, size_t i) {
    if (type == UP_TYPE_FLOAT64) {
        ((double *)(void *)out)[i] = value;
        return true;
    }
    if (type == UP_TYPE_FLOAT32) {
        ((float *)(void *)out)[i] = (float)value;
        return true;
    }
    uint16_t bits = type == UP_TYPE_FLOAT16 ? to_float16((float)value) : to_bfloat16((float)value);
    uint16_t infinity = type == UP_TYPE_FLOAT16 ? 0x7c00 : 0x7f80;
    ((uint16_t *)(void *)out)[i] = bits;
    return (bits & 0x7fff) != infinity || isinf(value);
}

static up_fault_code store_integers(up_type type, const int64_t *in, size_t count, uint8_t *out,
                                    int64_t *found) {
    /* Each range is a power of two wide, so a value outside it leaves a bit beyond that width. */
    uint64_t lowest = (uint64_t)types[type].lowest, width = (uint64_t)types[type].highest - lowest;
    uint64_t seen = 0;
    for (size_t i = 0; i < count; i++)
        seen |= (uint64_t)in[i] - lowest;
    for (size_t i = 0; seen > width; i++) {
        *found = in[i];
        if ((uint64_t)in[i] - lowest > width)
            return UP_FAULT_RANGE;
    }
    if (types[type].bytes == 8)
        memcpy(out, in, count * 8);
    else if (types[type].bytes == 4)
        for (size_t i = 0; i < count; i++)
            ((uint32_t *)(void *)out)[i] = (uint32_t)in[i];
    else if (types[type].bytes == 2)
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)(void *)out)[i] = (uint16_t)in[i];
    else
        for (size_t i = 0; i < count; i++)
            out[i] = (uint8_t)in[i];
    return UP_FAULT_NONE;
}

static up_fault_code convert_floats(up_type type, const up_values *values, uint8_t *out,
                                    int64_t *found) {
    for (size_t i = 0; i < values->count; i++) {
        float value;
        memcpy(&value, values->data + 4 * i, sizeof value);
        *found = bits_of(value);
        if (types[type].kind == UP_KIND_FLOAT) {
            if (!store_real(type, value, out, i))
                return UP_FAULT_FLOAT_RANGE;
            continue;
        }
        if (!(fabsf(value) < 0x1p63f))
            return UP_FAULT_FLOAT_RANGE;
        int64_t whole = type == UP_TYPE_BOOL && value != 0 && value != 1 ? 2 : (int64_t)value;
        if (store_integers(type, &whole, 1, out + i * types[type].bytes, &(int64_t){0}))
            return UP_FAULT_FLOAT_RANGE;
    }
    return UP_FAULT_NONE;
}

up_fault_code up_convert(const up_column *column, const up_values *values, uint8_t *out,
                         int64_t *found) {
    up_type type = column->type;
    size_t count = values->count;
    const int64_t *integers = (const void *)values->data;
    if (count == 0)
        return UP_FAULT_NONE;
    if (type == UP_TYPE_RAW) {
        const up_span *spans = (const void *)values->data;
        for (size_t i = 0; i < count; i++)
            memcpy(out + i * column->raw_bytes, spans[i].data, column->raw_bytes);
    } else if ((values->kind == types[type].kind || values->kind == UP_KIND_DOUBLE) &&
               types[type].bytes == up_kind_bytes(values->kind)) {
        memcpy(out, values->data, count * types[type].bytes);
    } else if (values->kind == UP_KIND_FLOAT) {
        return convert_floats(type, values, out, found);
    } else if (types[type].kind == UP_KIND_INT64) {
        return store_integers(type, integers, count, out, found);
    } else {
        for (size_t i = 0; i < count; i++) {
            *found = integers[i];
            if (!store_real(type, (double)integers[i], out, i))
                return UP_FAULT_RANGE;
        }
    }
    return UP_FAULT_NONE;
}
