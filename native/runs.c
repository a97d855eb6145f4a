/* Turns finished chunks into checked runs, on whichever thread is free. */
#include <stdlib.h>

#include "engine.h"

/* Small extents are framed several at a time, to take the lock less often. */
enum { GROUP_STREAMS = 64, GROUP_BYTES = 256 << 10 };

/* From this record size on, a scan reads a page at each header instead of whole chunks. */
enum { HOP_RECORD_BYTES = 32 << 10 };

typedef struct {
    up_stream *stream;
    up_chunk *chunk;
    up_run *run;
    up_stream_progress progress;
} task;

static bool can_frame(const up_stream *stream) {
    return !stream->busy && !stream->ended && stream->chunks && stream->chunks->complete;
}

void up_runs_note_chunk(up_engine *engine, up_stream *stream) {
    if (stream->compressed || stream->queued || !can_frame(stream))
        return;
    stream->queued = true;
    stream->next_queued = NULL;
    *(engine->to_frame ? &engine->last_to_frame->next_queued : &engine->to_frame) = stream;
    engine->last_to_frame = stream;
}

up_stream *up_runs_pick_compressed(up_engine *engine) {
    if (!engine->compressed_count || engine->closed)
        return NULL;
    up_stream *needed = up_needed_stream(engine);
    bool room = engine->inflated_bytes + UP_INFLATE_STEP_BYTES <= up_inflate_limit(engine);
    if (needed->compressed && can_frame(needed) && needed->run_bytes <= UP_INFLATE_STEP_BYTES &&
        (room || !needed->runs))
        return needed;
    uint64_t quota = up_lane_share(engine, up_inflate_limit(engine));
    for (up_stream *stream = engine->streams; room && stream; stream = stream->next)
        if (stream->compressed && can_frame(stream) && stream->run_bytes < quota)
            return stream;
    return NULL;
}

static void plan_next_hop(up_stream *stream, const up_records *found) {
    size_t count = up_records_count(found);
    bool large = count && up_records_items(found)[count - 1].size >= HOP_RECORD_BYTES;
    stream->hop_bytes = large ? UP_DIRECT_ALIGNMENT : UINT64_MAX;
    stream->read_offset = stream->framer.next.offset;
}

/* Queues the run, still unchecked, and frees the stream for its next chunk. */
static void publish(up_engine *engine, task *done) {
    up_stream *stream = done->stream;
    up_run *run = done->run;
    if (done->progress.out_of_memory)
        up_engine_fail(engine);
    if (up_stream_hops(stream, &engine->config) && run)
        plan_next_hop(stream, &run->records);
    if (done->progress.chunk_used_up) {
        stream->chunks = done->chunk->next;
        stream->chunk_bytes -= done->chunk->charge;
        engine->read_bytes -= done->chunk->charge;
        up_chunk_free(done->chunk);
    }
    uint64_t *account = up_run_account(engine, stream);
    *account -= stream->carry_bytes;
    *account += stream->carry_bytes = stream->framer.carry_end;
    if (run && up_records_count(&run->records)) {
        *(stream->runs ? &stream->last_run->next : &stream->runs) = run;
        stream->last_run = run;
        run->charge = up_max(run->records.bytes, run->records.held_bytes);
        stream->run_bytes += run->charge;
        *account += run->charge;
    } else if (run) {
        up_run_free(run);
        done->run = NULL;
    }
    stream->busy = false;
    if (done->progress.ended) {
        stream->ended = stream->all_issued = true;
        engine->compressed_count -= stream->compressed;
    }
    up_runs_note_chunk(engine, stream);
}

static void perform(up_engine *engine, task *tasks, size_t count) {
    for (size_t i = 0; i < count; i++)
        tasks[i].stream->busy = true;
    up_workers_nudge(engine);
    pthread_mutex_unlock(&engine->lock);
    for (task *t = tasks; t < tasks + count; t++) {
        t->progress = (up_stream_progress){.out_of_memory = true};
        if ((t->run = calloc(1, sizeof *t->run)))
            t->progress = up_stream_advance(t->stream, t->chunk, &engine->config, &t->run->records);
    }
    pthread_mutex_lock(&engine->lock);
    for (size_t i = 0; i < count; i++)
        publish(engine, &tasks[i]);
    up_channel_note_size(engine);

    if (engine->config.check_payloads) {
        up_workers_nudge(engine);
        pthread_mutex_unlock(&engine->lock);
        for (size_t i = 0; i < count; i++)
            if (tasks[i].run)
                up_run_check_payloads(tasks[i].run);
        pthread_mutex_lock(&engine->lock);
    }
    for (size_t i = 0; i < count; i++)
        if (tasks[i].run)
            tasks[i].run->checked = true;
    up_channel_gather(engine);
}

bool up_runs_frame(up_engine *engine) {
    task tasks[GROUP_STREAMS];
    size_t count = 0;
    for (uint64_t bytes = 0; engine->to_frame && count < GROUP_STREAMS && bytes < GROUP_BYTES;) {
        up_stream *stream = engine->to_frame;
        engine->to_frame = stream->next_queued;
        stream->queued = false;
        tasks[count++] = (task){.stream = stream, .chunk = stream->chunks};
        bytes += stream->chunks->size;
    }
    if (count)
        perform(engine, tasks, count);
    return count > 0;
}

bool up_runs_inflate(up_engine *engine) {
    up_stream *stream = up_runs_pick_compressed(engine);
    if (stream)
        perform(engine, &(task){.stream = stream, .chunk = stream->chunks}, 1);
    return stream != NULL;
}
