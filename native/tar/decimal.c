#include "tar/decimal.h"

#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

enum { LONGEST_REAL_BYTES = 511 };

/* The process may have a locale whose decimal point is a comma. */
static locale_t plain_locale;

static void make_plain_locale(void) { plain_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0); }

static bool is_space(uint8_t byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

/* A uint64 is given as the int64 with the same bits. */
static bool read_integer(up_span word, up_type type, void *out) {
    bool is_negative = word.data[0] == '-';
    size_t at = is_negative || word.data[0] == '+';
    uint64_t size = 0;
    if (at == word.size)
        return false;
    for (; at < word.size; at++) {
        unsigned digit = word.data[at] - (unsigned)'0';
        if (digit > 9 || __builtin_mul_overflow(size, 10, &size) ||
            __builtin_add_overflow(size, digit, &size))
            return false;
    }
    uint64_t value = is_negative ? -size : size;
    memcpy(out, &value, sizeof value);
    if (type == UP_TYPE_UINT64)
        return !is_negative || !size;
    return size <= (uint64_t)INT64_MAX + is_negative;
}

static bool read_real(up_span word, up_kind kind, void *out) {
    char text[LONGEST_REAL_BYTES + 1], *end;
    if (word.size > LONGEST_REAL_BYTES)
        return false;
    memcpy(text, word.data, word.size);
    text[word.size] = 0;
    double value = strtod_l(text, &end, plain_locale);
    float single = (float)value;
    if (kind == UP_KIND_DOUBLE)
        memcpy(out, &value, sizeof value);
    else
        memcpy(out, &single, sizeof single);
    bool overflows = isinf(kind == UP_KIND_DOUBLE ? value : single) && !strpbrk(text, "iI");
    bool is_hexadecimal = strpbrk(text, "xX");
    return end == text + word.size && !overflows && !is_hexadecimal;
}

up_fault_code up_decimal_read(up_span text, up_type type, up_values *values, int64_t *found) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    bool is_real = type >= UP_TYPE_FLOAT16;
    if (is_real && (pthread_once(&once, make_plain_locale) || !plain_locale))
        return UP_FAULT_MEMORY;
    values->kind = type == UP_TYPE_FLOAT64 ? UP_KIND_DOUBLE
                   : is_real               ? UP_KIND_FLOAT
                                           : UP_KIND_INT64;
    bool has_byte_order_mark = text.size >= 3 && !memcmp(text.data, "\xef\xbb\xbf", 3);
    for (size_t at = has_byte_order_mark ? 3 : 0; at < text.size; at++) {
        if (is_space(text.data[at]))
            continue;
        size_t start = at;
        while (at < text.size && !is_space(text.data[at]))
            at++;
        up_span word = {text.data + start, at - start};
        void *room = up_array_extend(&values->scratch, values->pool, up_kind_bytes(values->kind));
        if (!room)
            return UP_FAULT_MEMORY;
        if (!(is_real ? read_real(word, values->kind, room) : read_integer(word, type, room))) {
            *found = (int64_t)start;
            return UP_FAULT_NOT_NUMBER;
        }
        values->count++;
    }
    values->data = values->scratch.data;
    return UP_FAULT_NONE;
}
