/* One extent on its way: chunks of file bytes go in, runs of records come out. */
#ifndef UP_STREAM_H
#define UP_STREAM_H

#include "container/entering.h"

typedef struct up_chunk {
    up_buffer *buffer;
    uint64_t offset; /* in the file, of the buffer's first byte */
    uint64_t size;   /* bytes needed from there */
    up_span unread;  /* the extent's bytes that are not framed yet */
    uint64_t charge;
    bool last;
    bool complete;
    up_fault_code fault;
    uint64_t fault_detail;
    struct up_chunk *next;
} up_chunk;

typedef struct up_run {
    up_records records;
    size_t taken;
    uint64_t charge;
    bool checked;
    bool arranged; /* as its extent is */
    struct up_run *next;
} up_run;

typedef struct up_stream {
    up_extent extent;
    const char *path;

    /* The engine's, and guarded by its lock. */
    uint64_t read_offset; /* where the next read starts */
    uint64_t hop_bytes;
    bool sized;
    bool all_issued;
    bool compressed;
    bool queued; /* in the engine's list of streams to frame */
    bool busy;   /* a thread is framing it */
    bool ended;
    uint32_t reads;
    up_chunk *chunks, *last_chunk;
    up_run *runs, *last_run;
    uint64_t chunk_bytes;
    uint64_t run_bytes;
    uint64_t carry_bytes;
    struct up_stream *next, *next_queued;

    /* The framing thread's, while `busy`. */
    up_framer framer;
    up_inflater *inflater;
    up_entry_finder finder;
    const uint8_t *from_entry, *to_entry; /* NULL, or as in up_extent, and so unaligned */
} up_stream;

/* Inflated bytes made in one step: few enough to be framed and checked while in cache. */
enum { UP_INFLATE_STEP_BYTES = 256 << 10 };

typedef struct {
    bool chunk_used_up;
    bool ended;
    bool out_of_memory;
    uint64_t inflated_bytes;
} up_stream_progress;

/* `fed` is the bytes that came with the extent, which must outlive the stream. */
up_stream *up_stream_new(const up_extent *extent, const char *fed, const up_config *config,
                         up_pool *pool);
void up_stream_free(up_stream *stream);
void up_chunk_free(up_chunk *chunk);
void up_run_free(up_run *run);

/* Settles the codec once the first chunk is in. */
void up_stream_identify(up_stream *stream, const up_chunk *first);

/* Whether a scan reads only this stream's headers. */
static inline bool up_stream_hops(const up_stream *stream, const up_config *config) {
    return config->scan && !stream->extent.thorough && !stream->compressed;
}

/* Frames the chunk, or for a compressed stream the next step of it. */
up_stream_progress up_stream_advance(up_stream *stream, up_chunk *chunk, const up_config *config,
                                     up_records *out);

void up_run_check_payloads(up_run *run);

#endif
