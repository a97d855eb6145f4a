/* Working memory that one thread uses again and again. */
#ifndef UP_SCRATCH_H
#define UP_SCRATCH_H

#include <stdlib.h>

/* Start with zeros. */
typedef struct {
    void *data;
    size_t capacity;
} up_scratch;

enum { UP_SCRATCH_KEPT_BYTES = 8 << 20 };

static inline void up_scratch_free(up_scratch *scratch) {
    free(scratch->data);
    *scratch = (up_scratch){0};
}

/* At least `size` bytes, whose earlier contents may be lost; NULL when memory is short. */
static inline void *up_scratch_fit(up_scratch *scratch, size_t size) {
#ifdef UP_EXACT_BUFFERS
    up_scratch_free(scratch); /* so that a sanitizer knows where it ends */
#endif
    if (size > scratch->capacity || !scratch->data) {
        up_scratch_free(scratch);
        scratch->data = malloc(size + !size);
        scratch->capacity = scratch->data ? size : 0;
    }
    return scratch->data;
}

/* One unusually large need should not hold memory for ever. */
static inline void up_scratch_trim(up_scratch *scratch) {
    if (scratch->capacity > UP_SCRATCH_KEPT_BYTES)
        up_scratch_free(scratch);
}

#endif
