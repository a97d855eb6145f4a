/* The values of one tf.train.Feature, by protobuf's rules: runs of one kind join, packed or not,
 * and another kind replaces them. */
#ifndef UP_FEATURE_H
#define UP_FEATURE_H

#include "base/buffer.h"

typedef struct {
    up_pool *pool;
    up_kind kind;
    size_t count;
    const uint8_t *data; /* up_span, int64_t or (perhaps unaligned) float values */
    up_array scratch;
} up_values;

static inline void up_values_clear(up_values *values) {
    values->kind = UP_KIND_NONE;
    values->count = values->scratch.size = 0;
}

static inline size_t up_kind_bytes(up_kind kind) {
    return kind == UP_KIND_BYTES ? sizeof(up_span) : kind == UP_KIND_FLOAT ? 4 : 8;
}

/* Merges an encoded Feature into the values. */
up_fault_code up_values_merge(up_values *values, up_span feature);

#endif
