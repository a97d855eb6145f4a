/* The state that an engine's threads share, and the steps that act on it.
 *
 * A record's way: reader.c reads its chunk, runs.c has stream.c frame and check it, order.c puts it
 * in the plan's order, channel.c gathers it into a batch, which batch.c parses. worker.c decides
 * which thread takes which step.
 *
 * Everything here is guarded by `lock`, and every function is called with it held. Those that say
 * so drop it for their long part. */
#ifndef UP_ENGINE_H
#define UP_ENGINE_H

#include "batch.h"
#include "queue.h"
#include "stream.h"
#include "window.h"

/* A fed part of the plan. It lives until its last stream is retired, as they point at its paths. */
typedef struct up_piece {
    struct up_piece *next;
    size_t count;
    size_t admitted;
    const char *paths, *end;
    up_extent extents[];
} up_piece;

typedef struct {
    uint64_t name;
    int fd;    /* -1 unless open */
    int flags; /* what it is open with */
    bool named;
    bool opening;
    uint32_t users;
    uint64_t last_use;
    uint64_t size;
    int64_t mtime_ns;
} up_file;

/* The requests for one chunk: close an evicted file, open this one, read until it is full. */
typedef struct {
    up_request request; /* first, so that a request converts back */
    up_stream *stream;
    up_chunk *chunk; /* NULL if only the file's size is wanted */
    up_file *file;
    uint64_t done;
    uint64_t size; /* these two are the file's, just after the last request */
    int64_t mtime_ns;
} up_read;

typedef struct up_worker {
    up_engine *engine;
    pthread_t thread;
    pthread_cond_t wake;
    bool asleep;
    bool wants_queue;
    up_queue *queue;
    up_request *follow_ups; /* next steps of its reads, not yet started */
    uint32_t reads;
    uint32_t outstanding;
    bool inside_gate;
    up_parser *parser;
} up_worker;

struct up_engine {
    up_config config;
    up_pool *pool;
    unsigned generation;
    pthread_mutex_t lock;
    pthread_mutex_t stop_lock; /* taken first, and held for a whole stop */
    pthread_cond_t deliverable;
    bool stopping;
    bool out_of_memory;
    up_stats stats;

    up_worker *workers;
    uint32_t worker_count;
    uint32_t running; /* workers that are neither asleep nor waiting for the disk */
    uint32_t waiting_for_disk;
    uint32_t starting;
    int start_error;
    bool cached; /* the last reads completed at once */

    up_piece *pieces, *last_piece, *admitting;
    bool plan_ended;
    uint64_t extents_fed;
    uint64_t extents_retired;
    uint64_t extents_handed_over;
    up_stream *streams, *last_stream;
    up_stream *unissued; /* no stream before it has anything left to read */
    uint32_t stream_count;
    uint32_t compressed_count; /* of streams that haven't ended */
    bool expect_compressed;
    bool met_compressed;

    up_file *files;
    uint64_t file_clock;
    up_read *reads;
    up_request *free_reads;
    uint32_t reads_in_flight;
    uint64_t results; /* counts completed reads, for injected faults */
    up_stream *to_frame, *last_to_frame;

    up_stream *turn; /* the stream that records come from now; NULL for the first */
    uint32_t turn_index;
    uint64_t turn_bytes;
    up_window window;
    up_record halt; /* a fault that ends the pass once the window is drained */

    up_job *open_job;
    up_job *jobs, *last_job;
    up_job *unparsed; /* the first job that no thread has started */
    uint32_t job_count;
    uint32_t unparsed_count;
    uint64_t job_records;
    uint64_t last_job_bytes;
    uint64_t gathered; /* records and parts since the start of the pass */
    uint64_t blocked_since_ns;
    bool closed; /* no more jobs will come */

    /* The channel's bytes, by stage. */
    uint64_t read_bytes;
    uint64_t inflated_bytes;
    uint64_t job_bytes;
};

/* engine.c */
uint64_t up_now_ns(void);
void up_engine_fail(up_engine *engine);

/* worker.c */
void *up_worker_main(void *worker);
/* Wakes a sleeping worker if there is work for it and a core to do it on. */
void up_workers_nudge(up_engine *engine);

/* reader.c */
bool up_reader_has_work(up_engine *engine);
/* Starts reads and collects finished ones; false if there was nothing to do. Drops the lock. */
bool up_reader_pump(up_worker *worker, bool wait);

/* files.c */
/* The entry for a file, or one to take over for it; NULL while another read is opening it. */
up_file *up_files_find(up_engine *engine, uint64_t name);
/* Sets the read's first request: a close, an open, or (returning true) none, as the file is open.
 */
bool up_files_acquire(up_engine *engine, up_read *read, up_file *file);
void up_files_request_open(up_engine *engine, up_read *read);
/* Looks at the files that these completed requests opened or read. Called without the lock. */
void up_files_examine(up_request *completed);
void up_files_finish_open(up_read *read);
/* Turns O_DIRECT off for a read's file; false if it was off already. */
bool up_files_make_buffered(up_read *read);
void up_files_close_all(up_engine *engine);

/* runs.c */
void up_runs_note_chunk(up_engine *engine, up_stream *stream);
up_stream *up_runs_pick_compressed(up_engine *engine);
/* Each frames some chunks; false if there were none. They drop the lock. */
bool up_runs_frame(up_engine *engine);
bool up_runs_inflate(up_engine *engine);

/* order.c */
/* Adds the plan's next extent to `streams`; NULL if there is none, or no room. */
up_stream *up_order_admit(up_engine *engine);
bool up_order_is_hungry(const up_engine *engine);
/* The next record in the final order, valid until the next call. NULL if it isn't there yet, or,
 * with `*ended` set, never will be. */
const up_record *up_order_next(up_engine *engine, bool *ended);
void up_order_fill_window(up_engine *engine);
void up_order_free(up_engine *engine);

/* channel.c */
void up_channel_gather(up_engine *engine);
/* Parses the next batch; false if there is none. Drops the lock. */
bool up_channel_parse(up_worker *worker);
up_job *up_channel_take(up_engine *engine);
void up_channel_note_size(up_engine *engine);
void up_channel_free(up_engine *engine);

static inline up_stream *up_needed_stream(const up_engine *engine) {
    return engine->turn ? engine->turn : engine->streams;
}

/* The channel is shared out: a quarter for reads, a half for inflated bytes if there are any, and
 * the rest for batches. */
static inline uint64_t up_read_limit(const up_engine *engine) {
    return engine->config.channel_bytes / 4;
}

static inline uint64_t up_inflate_limit(const up_engine *engine) {
    return engine->met_compressed ? engine->config.channel_bytes / 2 : 0;
}

/* Where a stream's framed bytes are counted. */
static inline uint64_t *up_run_account(up_engine *engine, const up_stream *stream) {
    return stream->compressed ? &engine->inflated_bytes : &engine->read_bytes;
}

/* A lane's part of a limit. */
static inline uint64_t up_lane_share(const up_engine *engine, uint64_t limit) {
    return limit / up_max(1, up_min(engine->config.lanes, engine->stream_count));
}

#endif
