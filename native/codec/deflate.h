/* Raw deflate decoding and its checksums, by ISA-L or zlib. */
#ifndef UP_DEFLATE_H
#define UP_DEFLATE_H

#include "base/variant.h"
#include "uringpipe.h"

typedef enum { UP_DEFLATE_MORE, UP_DEFLATE_DONE, UP_DEFLATE_BAD, UP_DEFLATE_NO_MEMORY } up_deflate;

typedef struct {
    up_span input; /* advanced past what was taken; at most 4 GiB, as is `room` */
    uint8_t *out;
    size_t room;
    size_t produced;
    uint8_t unused[8]; /* once done: bytes that were taken from beyond the deflate data */
    size_t unused_count;
} up_deflate_call;

typedef struct {
    up_variant variant;
    void *(*create)(void);
    void (*reset)(void *state);
    up_deflate (*run)(void *state, up_deflate_call *call);
    void (*destroy)(void *state);
    uint32_t (*crc32)(uint32_t crc, const uint8_t *data, size_t size);
    uint32_t (*adler32)(uint32_t sum, const uint8_t *data, size_t size);
} up_deflate_library;

const up_deflate_library *up_deflate_chosen(void);

#endif
