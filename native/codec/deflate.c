#include "codec/deflate.h"

#include <stdlib.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

static void took(up_deflate_call *call, size_t input_left, size_t room_left) {
    call->input.data += call->input.size - input_left;
    call->input.size = input_left;
    call->produced = call->room - room_left;
}

static void *zlib_create(void) {
    z_stream *stream = calloc(1, sizeof *stream);
    if (stream && inflateInit2(stream, -MAX_WBITS) != Z_OK) {
        free(stream);
        return NULL;
    }
    return stream;
}

static void zlib_reset(void *state) { inflateReset(state); }

static up_deflate zlib_run(void *state, up_deflate_call *call) {
    z_stream *stream = state;
    stream->next_in = call->input.data;
    stream->avail_in = (uInt)call->input.size;
    stream->next_out = call->out;
    stream->avail_out = (uInt)call->room;
    int status = inflate(stream, call->pause ? Z_BLOCK : Z_NO_FLUSH);
    took(call, stream->avail_in, stream->avail_out);
    enum { HELD_BITS = 63, IN_LAST_BLOCK = 64, AFTER_BLOCK = 128 };
    call->held_bits = stream->data_type & HELD_BITS;
    if (call->pause && status == Z_OK &&
        (stream->data_type & (AFTER_BLOCK | IN_LAST_BLOCK)) == AFTER_BLOCK)
        return UP_DEFLATE_PAUSED;
    if (status == Z_OK || status == Z_BUF_ERROR)
        return UP_DEFLATE_MORE;
    if (status == Z_MEM_ERROR)
        return UP_DEFLATE_NO_MEMORY;
    return status == Z_STREAM_END ? UP_DEFLATE_DONE : UP_DEFLATE_BAD;
}

static bool zlib_set_dictionary(void *state, up_span dictionary) {
    return !dictionary.size ||
           inflateSetDictionary(state, dictionary.data, (uInt)dictionary.size) == Z_OK;
}

static void zlib_set_bits(void *state, unsigned bits, unsigned count) {
    inflatePrime(state, (int)count, (int)bits);
}

static void zlib_go_on(void *state, up_span dictionary) { (void)state, (void)dictionary; }

static void zlib_destroy(void *state) {
    inflateEnd(state);
    free(state);
}

static uint32_t zlib_crc32(uint32_t crc, const uint8_t *data, size_t size) {
    return (uint32_t)crc32(crc, data, (uInt)size);
}

static uint32_t zlib_adler32(uint32_t sum, const uint8_t *data, size_t size) {
    return (uint32_t)adler32(sum, data, (uInt)size);
}

#ifdef UP_HAVE_ISAL
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>

typedef struct {
    struct inflate_state stream;
    bool failed;
    bool pausing;
} isal_state;

static void *isal_create(void) {
    isal_state *state = calloc(1, sizeof *state);
    if (state)
        isal_inflate_init(&state->stream);
    return state;
}

static void isal_reset(void *opaque) {
    isal_state *state = opaque;
    isal_inflate_reset(&state->stream);
    state->failed = state->pausing = false;
}

static bool isal_set_dictionary(void *state, up_span dictionary) {
    return !dictionary.size ||
           isal_inflate_set_dict(&((isal_state *)state)->stream, (uint8_t *)dictionary.data,
                                 (uint32_t)dictionary.size) == COMP_OK;
}

static void isal_set_bits(void *state, unsigned bits, unsigned count) {
    struct inflate_state *stream = &((isal_state *)state)->stream;
    stream->read_in = bits;
    stream->read_in_length = (int32_t)count;
}

static void isal_go_on(void *state, up_span dictionary) {
    struct inflate_state *stream = &((isal_state *)state)->stream;
    uint64_t bits = stream->read_in;
    int32_t count = stream->read_in_length;
    isal_reset(state);
    isal_set_dictionary(state, dictionary);
    stream->read_in = count < 64 ? bits & ((UINT64_C(1) << count) - 1) : bits;
    stream->read_in_length = count;
}

/* ISA-L has no call to stop between blocks. It does stop after the last, so it is told that the
 * block which it is in is the last. */
static void isal_pause(isal_state *state) {
    struct inflate_state *stream = &state->stream;
    bool in_block =
        stream->block_state == ISAL_BLOCK_CODED || stream->block_state == ISAL_BLOCK_TYPE0;
    if (in_block && !stream->bfinal)
        stream->bfinal = state->pausing = true;
}

/* ISA-L reports bad data while it may still hold bytes from before it, which had no room. */
static up_deflate isal_drain(struct inflate_state *stream, up_deflate_call *call) {
    size_t held = (size_t)(stream->tmp_out_valid - stream->tmp_out_processed);
    size_t count = held < call->room - call->produced ? held : call->room - call->produced;
    memcpy(call->out + call->produced, stream->tmp_out_buffer + stream->tmp_out_processed, count);
    stream->tmp_out_processed += (int32_t)count;
    call->produced += count;
    return count < held ? UP_DEFLATE_MORE : UP_DEFLATE_BAD;
}

static up_deflate isal_run(void *opaque, up_deflate_call *call) {
    isal_state *state = opaque;
    struct inflate_state *stream = &state->stream;
    if (state->failed)
        return isal_drain(stream, call);
    if (call->pause)
        isal_pause(state);
    stream->next_in = (uint8_t *)call->input.data;
    stream->avail_in = (uint32_t)call->input.size;
    stream->next_out = call->out;
    stream->avail_out = (uint32_t)call->room;
    state->failed = isal_inflate(stream) < 0;
    /* After bad data, its count of the input may have wrapped around. */
    took(call, state->failed ? call->input.size : stream->avail_in, stream->avail_out);
    if (state->failed)
        return isal_drain(stream, call);
    if (stream->block_state != ISAL_BLOCK_FINISH)
        return UP_DEFLATE_MORE;
    /* ISA-L reads ahead into a bit buffer, and doesn't give those bytes back. */
    unsigned bits = stream->read_in_length > 0 ? (unsigned)stream->read_in_length : 0;
    call->held_bits = bits;
    if (state->pausing)
        return UP_DEFLATE_PAUSED;
    uint64_t ahead = stream->read_in >> bits % 8;
    call->unused_count = bits / 8;
    memcpy(call->unused, &ahead, sizeof ahead);
    return UP_DEFLATE_DONE;
}

static uint32_t isal_crc32(uint32_t crc, const uint8_t *data, size_t size) {
    return crc32_gzip_refl(crc, data, size);
}

static uint32_t isal_adler(uint32_t sum, const uint8_t *data, size_t size) {
    return isal_adler32(sum, data, size);
}
#endif

static const up_deflate_library libraries[] =
    {
#ifdef UP_HAVE_ISAL
        {{"isa-l", NULL},
         isal_create,
         isal_reset,
         isal_run,
         isal_set_dictionary,
         isal_set_bits,
         isal_go_on,
         free,
         isal_crc32,
         isal_adler},
#endif
        {{"zlib", NULL},
         zlib_create,
         zlib_reset,
         zlib_run,
         zlib_set_dictionary,
         zlib_set_bits,
         zlib_go_on,
         zlib_destroy,
         zlib_crc32,
         zlib_adler32},
    },
                                *chosen = libraries;

const up_deflate_library *up_deflate_chosen(void) { return chosen; }

const char *up_inflate_name(void) { return chosen->variant.name; }

bool up_inflate_select(const char *name) {
    const up_deflate_library *library = UP_PICK_VARIANT(libraries, name);
    chosen = library ? library : chosen;
    return library != NULL;
}
