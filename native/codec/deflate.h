/* Raw deflate decoding and its checksums, by ISA-L or zlib. */
#ifndef UP_DEFLATE_H
#define UP_DEFLATE_H

#include "base/variant.h"
#include "uringpipe.h"

typedef enum {
    UP_DEFLATE_MORE,
    UP_DEFLATE_PAUSED,
    UP_DEFLATE_DONE,
    UP_DEFLATE_BAD,
    UP_DEFLATE_NO_MEMORY
} up_deflate;

typedef struct {
    up_span input; /* advanced past what was taken; at most 4 GiB, as is `room` */
    uint8_t *out;
    size_t room;
    size_t produced;
    uint8_t unused[8]; /* once done: bytes that were taken from beyond the deflate data */
    size_t unused_count;
    bool pause;         /* stop between two blocks if that can be done; ask until it has been */
    unsigned held_bits; /* once paused: how many that were taken belong to the next block */
} up_deflate_call;

typedef struct {
    up_variant variant;
    void *(*create)(void);
    void (*reset)(void *state);
    up_deflate (*run)(void *state, up_deflate_call *call);
    /* After a reset: what came before the first block, and its bits in a byte that it shares. */
    bool (*set_dictionary)(void *state, up_span dictionary);
    void (*set_bits)(void *state, unsigned bits, unsigned count);
    /* After a pause, with the dictionary there. */
    void (*go_on)(void *state, up_span dictionary);
    void (*destroy)(void *state);
    uint32_t (*crc32)(uint32_t crc, const uint8_t *data, size_t size);
    uint32_t (*adler32)(uint32_t sum, const uint8_t *data, size_t size);
} up_deflate_library;

const up_deflate_library *up_deflate_chosen(void);

#endif
