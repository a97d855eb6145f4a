/* Stores decoded values in a column's type. */
#ifndef UP_CONVERT_H
#define UP_CONVERT_H

#include "example/feature.h"

/* The bytes that one stored value takes in the column. */
size_t up_column_value_bytes(const up_column *column);

bool up_column_accepts(const up_column *column, up_kind kind);

/* How many of the first bytes are UTF-8, by the strict rules that Python decodes by. */
size_t up_text_prefix(up_span text);

/* The values are of an accepted kind, and raw ones of the right size. On UP_FAULT_RANGE, `found`
 * is the value that doesn't fit, and on UP_FAULT_FLOAT_RANGE its bits. */
up_fault_code up_convert(const up_column *column, const up_values *values, uint8_t *out,
                         int64_t *found);

#endif
