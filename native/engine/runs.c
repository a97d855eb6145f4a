#include "engine/runs.h"

#include <stdlib.h>

enum { TASKS_BYTES = 256 << 10 };

/* From this record size on, a scan reads a page at each header instead of whole chunks. */
enum { HOP_RECORD_BYTES = 32 << 10 };

static bool can_frame(const up_stream *stream) {
    return !stream->busy && !stream->ended && stream->chunks && stream->chunks->complete;
}

void up_runs_note_chunk(up_runs *runs, up_stream *stream) {
    if (stream->compressed || stream->queued || !can_frame(stream))
        return;
    stream->queued = true;
    stream->next_queued = NULL;
    *(runs->to_frame ? &runs->last_to_frame->next_queued : &runs->to_frame) = stream;
    runs->last_to_frame = stream;
}

static up_stream *pick_compressed(const up_streams *streams) {
    if (!streams->compressed_count)
        return NULL;
    up_stream *needed = up_streams_needed(streams);
    uint64_t limit = up_budget_inflate_limit(streams->budget);
    bool room = streams->budget->inflated_bytes + UP_INFLATE_STEP_BYTES <= limit;
    if (needed->compressed && can_frame(needed) && needed->run_bytes <= UP_INFLATE_STEP_BYTES &&
        (room || !needed->runs))
        return needed;
    uint64_t quota = up_streams_lane_quota(streams, limit);
    for (up_stream *stream = streams->first; room && stream; stream = stream->next)
        if (stream->compressed && can_frame(stream) && stream->run_bytes < quota)
            return stream;
    return NULL;
}

bool up_runs_can_inflate(const up_runs *runs) { return pick_compressed(runs->streams) != NULL; }

static void add_task(up_tasks *tasks, up_stream *stream) {
    stream->busy = true;
    tasks->items[tasks->count++] = (up_task){.stream = stream, .chunk = stream->chunks};
}

bool up_runs_claim_plain(up_runs *runs, up_tasks *tasks) {
    tasks->count = 0;
    for (uint64_t bytes = 0;
         runs->to_frame && tasks->count < UP_MOST_TASKS && bytes < TASKS_BYTES;) {
        up_stream *stream = runs->to_frame;
        runs->to_frame = stream->next_queued;
        stream->queued = false;
        add_task(tasks, stream);
        bytes += stream->chunks->size;
    }
    return tasks->count > 0;
}

bool up_runs_claim_compressed(up_runs *runs, up_tasks *tasks) {
    up_stream *stream = pick_compressed(runs->streams);
    tasks->count = 0;
    if (stream)
        add_task(tasks, stream);
    return stream != NULL;
}

void up_runs_frame(up_tasks *tasks, const up_config *config) {
    for (up_task *task = tasks->items; task < tasks->items + tasks->count; task++) {
        task->progress = (up_stream_progress){.out_of_memory = true};
        if ((task->run = calloc(1, sizeof *task->run)))
            task->progress =
                up_stream_advance(task->stream, task->chunk, config, &task->run->records);
    }
}

static void plan_next_hop(up_stream *stream, const up_records *found) {
    size_t count = up_records_count(found);
    if (count) {
        bool large = up_records_items(found)[count - 1].size >= HOP_RECORD_BYTES;
        stream->hop_bytes = large ? UP_DIRECT_ALIGNMENT : UINT64_MAX;
    }
    stream->read_offset = up_framer_given(&stream->framer);
}

/* Queues the run, still unchecked, and frees the stream for its next chunk. */
static void publish(up_runs *runs, up_task *done) {
    up_budget *budget = runs->streams->budget;
    up_stream *stream = done->stream;
    up_run *run = done->run;
    budget->out_of_memory |= done->progress.out_of_memory;
    runs->bytes_inflated += done->progress.inflated_bytes;
    if (up_stream_hops(stream, runs->streams->config) && run)
        plan_next_hop(stream, &run->records);
    if (done->progress.chunk_used_up) {
        stream->chunks = done->chunk->next;
        stream->chunk_bytes -= done->chunk->charge;
        budget->read_bytes -= done->chunk->charge;
        up_chunk_free(done->chunk);
    }
    uint64_t *account = up_budget_of_runs(budget, stream->compressed);
    *account -= stream->carry_bytes;
    *account += stream->carry_bytes = stream->framer.carry_end;
    if (run && up_records_count(&run->records)) {
        *(stream->runs ? &stream->last_run->next : &stream->runs) = run;
        stream->last_run = run;
        run->charge = up_max(run->records.bytes, run->records.held_bytes);
        run->arranged = stream->extent.arranged;
        stream->run_bytes += run->charge;
        *account += run->charge;
    } else if (run) {
        up_run_free(run);
        done->run = NULL;
    }
    stream->busy = false;
    if (done->progress.ended) {
        stream->ended = stream->all_issued = true;
        runs->streams->compressed_count -= stream->compressed;
    }
    up_runs_note_chunk(runs, stream);
}

void up_runs_publish(up_runs *runs, up_tasks *tasks) {
    for (size_t i = 0; i < tasks->count; i++)
        publish(runs, &tasks->items[i]);
    up_budget_note_peak(runs->streams->budget);
}

void up_runs_check(up_tasks *tasks) {
    for (size_t i = 0; i < tasks->count; i++)
        if (tasks->items[i].run)
            up_run_check_payloads(tasks->items[i].run);
}

void up_runs_finish(up_tasks *tasks) {
    for (size_t i = 0; i < tasks->count; i++)
        if (tasks->items[i].run)
            tasks->items[i].run->checked = true;
}
