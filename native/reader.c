/* The submission loop's step: choose what to read next, start it, and see reads through. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "engine.h"
#include "forking.h"

/* One request stays short enough that a stop doesn't wait long for it. */
#define LARGEST_REQUEST_BYTES ((uint64_t)16 << 20)

/* Cached bytes are copied during the submit call, so depth gains nothing on them. Taking only this
 * many at a time lets the same core check them before they leave its cache. */
#define CACHED_SLICE_BYTES ((uint64_t)128 << 10)

static uint64_t extent_end(const up_stream *stream) {
    return stream->extent.offset + stream->extent.length;
}

static uint64_t next_read_bytes(const up_engine *engine, const up_stream *stream) {
    uint64_t left = extent_end(stream) - stream->read_offset;
    if (stream->extent.format == UP_FORMAT_WHOLE)
        return left;
    uint64_t most = engine->config.chunk_bytes;
    if (up_stream_hops(stream, &engine->config))
        most = up_min(most, stream->hop_bytes);
    return up_min(left, most);
}

static bool seems_compressed(const up_engine *engine, const up_stream *stream) {
    return stream->extent.format == UP_FORMAT_AUTO ? engine->expect_compressed : stream->compressed;
}

/* Whether the stream's next read depends on the result of its last. */
static bool awaits_answer(const up_engine *engine, const up_stream *stream) {
    bool dependent = !stream->sized || up_stream_hops(stream, &engine->config);
    return dependent && (stream->reads || stream->chunks);
}

static bool may_read(const up_engine *engine, const up_stream *stream, uint64_t quota) {
    if (stream->all_issued || awaits_answer(engine, stream))
        return false;
    uint64_t own = stream->chunk_bytes + (stream->compressed ? 0 : stream->run_bytes);
    uint64_t total = engine->read_bytes;
    if (stream == up_needed_stream(engine)) {
        /* Whatever the others hold, the stream that is waited for goes on. */
        if (own == 0 || (stream->compressed && own <= engine->config.chunk_bytes))
            return true;
        total -= stream->compressed ? 0 : stream->carry_bytes;
    }
    uint64_t size = next_read_bytes(engine, stream);
    return total + size <= up_read_limit(engine) && (own == 0 || own + size <= quota);
}

static up_stream *choose_among_lanes(up_engine *engine) {
    while (engine->stream_count < engine->config.lanes && up_order_admit(engine))
        ;
    uint64_t quota = up_lane_share(engine, up_read_limit(engine));
    up_stream *stream = up_needed_stream(engine);
    if (stream && may_read(engine, stream, quota))
        return stream;
    stream = engine->streams;
    for (uint32_t lane = 0; stream && lane < engine->config.lanes; lane++, stream = stream->next)
        if (may_read(engine, stream, quota))
            return stream;
    return NULL;
}

/* Reads go in the plan's order, except that a compressed file takes just a little at a time and
 * lets the next files be read, and so inflated, beside it. */
static up_stream *choose_in_order(up_engine *engine) {
    while (engine->unissued && engine->unissued->all_issued)
        engine->unissued = engine->unissued->next;
    uint32_t passed = 0;
    for (up_stream *stream = engine->unissued;; stream = stream->next) {
        if (!stream && !(stream = up_order_admit(engine)))
            return NULL;
        if (stream->all_issued || awaits_answer(engine, stream))
            continue;
        bool rationed = passed > 0 || seems_compressed(engine, stream);
        if (may_read(engine, stream, rationed ? 2 * engine->config.chunk_bytes : UINT64_MAX))
            return stream;
        if (!seems_compressed(engine, stream) || ++passed >= engine->config.threads)
            return NULL;
    }
}

static up_stream *choose(up_engine *engine, up_file **file) {
    if (!engine->free_reads || engine->closed || engine->stopping)
        return NULL;
    up_stream *stream =
        engine->config.lanes > 1 ? choose_among_lanes(engine) : choose_in_order(engine);
    return stream && (*file = up_files_find(engine, stream->extent.file)) ? stream : NULL;
}

bool up_reader_has_work(up_engine *engine) {
    up_file *file;
    return choose(engine, &file) != NULL;
}

static up_chunk *add_chunk(up_engine *engine, up_stream *stream) {
    uint64_t size = next_read_bytes(engine, stream);
    uint64_t alignment = engine->config.direct ? UP_DIRECT_ALIGNMENT : 1;
    uint64_t lead = stream->read_offset % alignment;
    uint64_t capacity = up_round_up(lead + size, alignment);
    up_chunk *chunk = malloc(sizeof *chunk);
    up_buffer *buffer = up_buffer_new_aligned(engine->pool, capacity, up_max(alignment, 64));
    if (!chunk || !buffer) {
        free(chunk);
        up_buffer_release(buffer);
        up_engine_fail(engine);
        return NULL;
    }
    *chunk = (up_chunk){.buffer = buffer,
                        .offset = stream->read_offset - lead,
                        .size = lead + size,
                        .unread = {buffer->data + lead, size},
                        .charge = up_max(capacity, 1)};
    stream->read_offset += size;
    chunk->last = stream->read_offset == extent_end(stream);
    stream->all_issued = chunk->last;
    *(stream->chunks ? &stream->last_chunk->next : &stream->chunks) = chunk;
    stream->last_chunk = chunk;
    stream->chunk_bytes += chunk->charge;
    engine->read_bytes += chunk->charge;
    up_channel_note_size(engine);
    return chunk;
}

static void finish(up_worker *worker, up_read *read, up_fault_code fault, uint64_t detail) {
    up_engine *engine = worker->engine;
    up_stream *stream = read->stream;
    up_chunk *chunk = read->chunk;
    if (!chunk && fault)
        chunk = add_chunk(engine, stream);
    if (chunk) {
        chunk->complete = true;
        chunk->fault = fault;
        chunk->fault_detail = detail;
        if (stream->extent.format == UP_FORMAT_AUTO && chunk == stream->chunks) {
            up_stream_identify(stream, chunk);
            engine->compressed_count += stream->compressed;
            engine->met_compressed |= engine->expect_compressed = stream->compressed;
        }
        up_runs_note_chunk(engine, stream);
    }
    read->file->users--;
    stream->reads--;
    worker->reads--;
    engine->reads_in_flight--;
    up_request_push(&engine->free_reads, &read->request);
}

static void request_rest(up_worker *worker, up_read *read) {
    const up_chunk *chunk = read->chunk;
    if (read->done >= chunk->size || worker->engine->stopping) {
        finish(worker, read, UP_FAULT_NONE, 0);
        return;
    }
    uint64_t alignment = read->file->flags & O_DIRECT ? UP_DIRECT_ALIGNMENT : 1;
    uint64_t left = up_round_up(chunk->size, alignment) - read->done;
    if (read->done % alignment)
        left = chunk->size - read->done; /* refused if it is misaligned, and then made buffered */
    read->request = (up_request){.op = UP_OP_READ,
                                 .fd = read->file->fd,
                                 .open_flags = read->file->flags,
                                 .data = chunk->buffer->data + read->done,
                                 .size = (uint32_t)up_min(left, LARGEST_REQUEST_BYTES),
                                 .offset = chunk->offset + read->done};
    up_request_push(&worker->follow_ups, &read->request);
}

static bool has_changed(const up_extent *extent, uint64_t size, int64_t mtime_ns) {
    return size != extent->file_bytes || mtime_ns != extent->mtime_ns;
}

static void use_open_file(up_worker *worker, up_read *read) {
    up_stream *stream = read->stream;
    up_extent *extent = &stream->extent;
    const up_file *file = read->file;
    if (!stream->sized) {
        bool too_long = file->size > worker->engine->config.max_record_bytes;
        stream->sized = true;
        extent->file_bytes = file->size;
        extent->mtime_ns = file->mtime_ns;
        extent->length = too_long ? 0 : file->size;
        finish(worker, read, too_long ? UP_FAULT_TOO_LONG : UP_FAULT_NONE, file->size);
    } else if (has_changed(extent, file->size, file->mtime_ns)) {
        finish(worker, read, UP_FAULT_CHANGED, 0);
    } else {
        request_rest(worker, read);
    }
}

/* Returns the bytes that the new reads ask for, or 0 if there are none. */
static uint64_t claim(up_worker *worker) {
    up_engine *engine = worker->engine;
    uint64_t claimed = 0;
    up_stream *stream;
    up_file *file;
    while ((!engine->cached || claimed < CACHED_SLICE_BYTES) &&
           !(worker->inside_gate && up_fork_pending()) && (stream = choose(engine, &file))) {
        up_chunk *chunk = stream->sized ? add_chunk(engine, stream) : NULL;
        if (stream->sized && !chunk)
            break;
        up_read *read = (up_read *)engine->free_reads;
        engine->free_reads = read->request.next;
        *read = (up_read){.stream = stream, .chunk = chunk};
        stream->reads++;
        worker->reads++;
        engine->stats.max_reads_in_flight =
            up_max(engine->stats.max_reads_in_flight, ++engine->reads_in_flight);
        claimed += up_max(chunk ? chunk->size : 0, UP_DIRECT_ALIGNMENT);
        if (up_files_acquire(engine, read, file))
            use_open_file(worker, read);
        else
            up_request_push(&worker->follow_ups, &read->request);
    }
    return claimed;
}

static int injected_result(up_engine *engine, int result) {
    const up_config *config = &engine->config;
    if (!config->inject_every || ++engine->results % config->inject_every)
        return result;
    return result < config->inject_result ? result : config->inject_result;
}

static void take_result(up_worker *worker, up_read *read) {
    up_engine *engine = worker->engine;
    up_request *request = &read->request;
    int result = request->result;
    if (request->op == UP_OP_READ)
        result = injected_result(engine, result);

    if (request->op == UP_OP_CLOSE) {
        up_files_request_open(engine, read);
        up_request_push(&worker->follow_ups, request);
    } else if (((result == -EINTR || result == -EAGAIN) && !engine->stopping) ||
               (result == -EINVAL && up_files_make_buffered(read))) {
        up_request_push(&worker->follow_ups, request);
    } else if (request->op == UP_OP_OPEN) {
        up_files_finish_open(read);
        if (result < 0)
            finish(worker, read, UP_FAULT_OS, (uint64_t)-result);
        else
            use_open_file(worker, read);
    } else if (result <= 0) {
        finish(worker, read, result ? UP_FAULT_OS : UP_FAULT_CHANGED, (uint64_t)-result);
    } else if (has_changed(&read->stream->extent, read->size, read->mtime_ns)) {
        finish(worker, read, UP_FAULT_CHANGED, 0);
    } else {
        read->done += (uint64_t)result;
        engine->stats.bytes_read += (uint64_t)result;
        request_rest(worker, read);
    }
}

/* Called without the lock. */
static up_request *exchange(up_worker *worker, up_request *newest_first, bool wait) {
    up_request *requests = NULL;
    for (up_request *next; newest_first; newest_first = next) {
        next = newest_first->next;
        up_request_push(&requests, newest_first);
        worker->outstanding++;
    }
    if (worker->engine->config.direct && !worker->inside_gate) {
        up_direct_gate_enter();
        worker->inside_gate = true;
    }
    up_request *completed = worker->queue->exchange(worker->queue, requests, wait);
    for (up_request *request = completed; request; request = request->next)
        worker->outstanding--;
    up_files_examine(completed);
    if (worker->inside_gate && !worker->outstanding) {
        up_direct_gate_leave();
        worker->inside_gate = false;
    }
    return completed;
}

bool up_reader_pump(up_worker *worker, bool wait) {
    up_engine *engine = worker->engine;
    bool claimed = claim(worker) > 0;
    up_request *requests = worker->follow_ups;
    worker->follow_ups = NULL;
    /* New requests may be all that is outstanding, and then show whether the bytes are cached. */
    wait = wait && worker->outstanding;
    if (!requests && !wait) {
        if (claimed)
            up_channel_gather(engine);
        return claimed;
    }
    bool only_reads = true;
    for (const up_request *request = requests; request; request = request->next)
        only_reads &= request->op == UP_OP_READ;

    engine->running -= wait;
    engine->waiting_for_disk += wait;
    up_workers_nudge(engine);
    pthread_mutex_unlock(&engine->lock);
    up_request *completed = exchange(worker, requests, wait);
    pthread_mutex_lock(&engine->lock);
    engine->running += wait;
    engine->waiting_for_disk -= wait;

    if (wait || worker->outstanding)
        engine->cached = false;
    else if (only_reads)
        engine->cached = true;
    for (up_request *next; completed; completed = next) {
        next = completed->next;
        take_result(worker, (up_read *)completed);
    }
    /* A stream that ended early may have been waiting for its last read to come back. */
    up_channel_gather(engine);
    return true;
}
