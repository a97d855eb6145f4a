/* Reference-counted buffers, the pool that recycles them, and arrays that grow inside them. */
#ifndef UP_BUFFER_H
#define UP_BUFFER_H

#include <stdatomic.h>
#include <string.h>

#include "uringpipe.h"

enum { UP_DIRECT_ALIGNMENT = 4096 };

struct up_buffer {
    uint8_t *data;
    size_t capacity;
    atomic_size_t references;
    up_pool *pool; /* NULL for a small buffer, which malloc recycles well enough */
    size_t mapped_bytes;
    up_buffer *next;
};

void up_pool_retain(up_pool *pool);
up_buffer *up_buffer_new_aligned(up_pool *pool, size_t size, size_t alignment);

static inline void up_buffer_retain(up_buffer *buffer) {
    atomic_fetch_add_explicit(&buffer->references, 1, memory_order_relaxed);
}

bool up_array_grow(up_array *array, up_pool *pool, size_t extra);
void up_array_free(up_array *array);

/* Adds `extra` uninitialised bytes and returns them; NULL when memory is short. */
static inline void *up_array_extend(up_array *array, up_pool *pool, size_t extra) {
    if ((!array->data || extra > array->capacity - array->size) &&
        !up_array_grow(array, pool, extra))
        return NULL;
    array->size += extra;
    return array->data + array->size - extra;
}

static inline bool up_array_append(up_array *array, up_pool *pool, const void *data, size_t size) {
    void *end = up_array_extend(array, pool, size);
    if (end && size)
        memcpy(end, data, size);
    return end != NULL;
}

static inline uint64_t up_min(uint64_t a, uint64_t b) { return a < b ? a : b; }

static inline uint64_t up_max(uint64_t a, uint64_t b) { return a > b ? a : b; }

static inline uint64_t up_round_up(uint64_t value, uint64_t step) {
    return (value + step - 1) / step * step;
}

#endif
