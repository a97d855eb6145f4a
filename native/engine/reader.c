#include "engine/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "base/forking.h"

/* One request stays short enough that a stop doesn't wait long for it. */
#define LARGEST_REQUEST_BYTES ((uint64_t)16 << 20)

/* Cached bytes are copied during the submit call, so depth gains nothing on them. Taking only this
 * many at a time lets the same core check them before they leave its cache. */
#define CACHED_SLICE_BYTES ((uint64_t)128 << 10)

/* The requests for one chunk. */
struct up_read {
    up_access access; /* first, so that a request converts back */
    up_stream *stream;
    up_chunk *chunk; /* NULL if only the file's size is wanted */
    uint64_t done;
};

bool up_reader_init(up_reader *reader, up_runs *runs) {
    const up_config *config = runs->streams->config;
    *reader = (up_reader){.config = config, .streams = runs->streams, .runs = runs};
    reader->reads = calloc(config->queue_depth, sizeof *reader->reads);
    for (uint32_t i = 0; reader->reads && i < config->queue_depth; i++)
        up_request_push(&reader->free_reads, &reader->reads[i].access.request);
    return reader->reads && up_files_init(&reader->files, config->queue_depth, config->direct);
}

void up_reader_free(up_reader *reader) {
    up_files_free(&reader->files);
    free(reader->reads);
    reader->reads = NULL;
    reader->free_reads = NULL;
}

static bool is_remote(const up_stream *stream) { return stream->extent.source == UP_SOURCE_REMOTE; }

static uint64_t extent_end(const up_stream *stream) {
    return stream->extent.offset + stream->extent.length;
}

static uint64_t next_read_bytes(const up_reader *reader, const up_stream *stream) {
    uint64_t left = extent_end(stream) - stream->read_offset;
    if (stream->extent.container == UP_CONTAINER_WHOLE)
        return left;
    uint64_t most = reader->config->chunk_bytes;
    if (up_stream_hops(stream, reader->config))
        most = up_min(most, stream->hop_bytes);
    return up_min(left, most);
}

static bool seems_compressed(const up_reader *reader, const up_stream *stream) {
    return stream->extent.codec == UP_CODEC_AUTO ? reader->expect_compressed : stream->compressed;
}

/* Whether the stream's next read depends on the result of its last. */
static bool awaits_answer(const up_reader *reader, const up_stream *stream) {
    bool dependent = !stream->sized || up_stream_hops(stream, reader->config);
    return dependent && (stream->reads || stream->chunks);
}

static bool may_read(const up_reader *reader, const up_stream *stream, uint64_t quota) {
    if (stream->all_issued || awaits_answer(reader, stream))
        return false;
    uint64_t own = stream->chunk_bytes + (stream->compressed ? 0 : stream->run_bytes);
    uint64_t total = reader->streams->budget->read_bytes;
    if (stream == up_streams_needed(reader->streams)) {
        /* Whatever the others hold, the stream that is waited for goes on. */
        if (own == 0 || (stream->compressed && own <= reader->config->chunk_bytes))
            return true;
        total -= stream->compressed ? 0 : stream->carry_bytes;
    }
    uint64_t size = next_read_bytes(reader, stream);
    return total + size <= up_budget_read_limit(reader->streams->budget) &&
           (own == 0 || own + size <= quota);
}

static up_stream *choose_among_lanes(up_reader *reader) {
    while (reader->streams->count < reader->config->lanes && up_streams_admit(reader->streams))
        ;
    uint64_t quota =
        up_streams_lane_quota(reader->streams, up_budget_read_limit(reader->streams->budget));
    up_stream *stream = up_streams_needed(reader->streams);
    if (stream && may_read(reader, stream, quota))
        return stream;
    stream = reader->streams->first;
    for (uint32_t lane = 0; stream && lane < reader->config->lanes; lane++, stream = stream->next)
        if (may_read(reader, stream, quota))
            return stream;
    return NULL;
}

/* A network needs many reads in flight to hide its latency, even for one file. */
static uint64_t ration(const up_reader *reader, const up_stream *stream) {
    uint64_t share = up_budget_read_limit(reader->streams->budget) / reader->config->threads;
    return up_max(2 * reader->config->chunk_bytes, is_remote(stream) ? share : 0);
}

/* Reads go in the plan's order, except that a compressed file takes just a little at a time and
 * lets the next files be read, and so inflated, beside it. */
static up_stream *choose_in_order(up_reader *reader) {
    while (reader->streams->unissued && reader->streams->unissued->all_issued)
        reader->streams->unissued = reader->streams->unissued->next;
    uint32_t passed = 0;
    for (up_stream *stream = reader->streams->unissued;; stream = stream->next) {
        if (!stream && !(stream = up_streams_admit(reader->streams)))
            return NULL;
        if (stream->all_issued || awaits_answer(reader, stream))
            continue;
        bool rationed = passed > 0 || seems_compressed(reader, stream);
        if (may_read(reader, stream, rationed ? ration(reader, stream) : UINT64_MAX))
            return stream;
        if (!seems_compressed(reader, stream) || ++passed >= reader->config->threads)
            return NULL;
    }
}

static up_stream *choose(up_reader *reader, up_file **file) {
    if (!reader->free_reads || reader->stopping)
        return NULL;
    up_stream *stream =
        reader->config->lanes > 1 ? choose_among_lanes(reader) : choose_in_order(reader);
    *file = NULL;
    if (!stream || is_remote(stream))
        return stream;
    return (*file = up_files_find(&reader->files, stream->extent.file)) ? stream : NULL;
}

bool up_reader_has_work(up_reader *reader) {
    up_file *file;
    return choose(reader, &file) != NULL;
}

static up_chunk *add_chunk(up_reader *reader, up_stream *stream) {
    uint64_t size = next_read_bytes(reader, stream);
    uint64_t alignment = reader->config->direct && !is_remote(stream) ? UP_DIRECT_ALIGNMENT : 1;
    uint64_t lead = stream->read_offset % alignment;
    uint64_t capacity = up_round_up(lead + size, alignment);
    up_chunk *chunk = malloc(sizeof *chunk);
    up_buffer *buffer =
        up_buffer_new_aligned(reader->streams->pool, capacity, up_max(alignment, 64));
    if (!chunk || !buffer) {
        free(chunk);
        up_buffer_release(buffer);
        reader->streams->budget->out_of_memory = true;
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
    reader->streams->budget->read_bytes += chunk->charge;
    up_budget_note_peak(reader->streams->budget);
    return chunk;
}

static void finish(up_reader *reader, up_submitter *submitter, up_read *read, up_fault_code fault,
                   uint64_t detail) {
    up_stream *stream = read->stream;
    up_chunk *chunk = read->chunk;
    if (!chunk && fault)
        chunk = add_chunk(reader, stream);
    if (chunk) {
        chunk->complete = true;
        chunk->fault = fault;
        chunk->fault_detail = detail;
        if (stream->extent.codec == UP_CODEC_AUTO && chunk == stream->chunks) {
            up_stream_identify(stream, chunk);
            reader->streams->compressed_count += stream->compressed;
            reader->expect_compressed = stream->compressed;
            reader->streams->budget->met_compressed |= stream->compressed;
        }
        up_runs_note_chunk(reader->runs, stream);
    }
    if (read->access.file)
        read->access.file->users--;
    else
        reader->remote_reads--;
    stream->reads--;
    submitter->reads--;
    reader->reads_in_flight--;
    up_request_push(&reader->free_reads, &read->access.request);
}

static void request_rest(up_reader *reader, up_submitter *submitter, up_read *read) {
    const up_chunk *chunk = read->chunk;
    if (read->done >= chunk->size || reader->stopping) {
        finish(reader, submitter, read, UP_FAULT_NONE, 0);
        return;
    }
    const up_file *file = read->access.file;
    uint64_t alignment = file && file->flags & O_DIRECT ? UP_DIRECT_ALIGNMENT : 1;
    uint64_t left = up_round_up(chunk->size, alignment) - read->done;
    if (read->done % alignment)
        left = chunk->size - read->done; /* refused if it is misaligned, and then made buffered */
    read->access.request = (up_request){.op = file ? UP_OP_READ : UP_OP_FETCH,
                                        .fd = file ? file->fd : -1,
                                        .open_flags = file ? file->flags : 0,
                                        .data = chunk->buffer->data + read->done,
                                        .size = (uint32_t)up_min(left, LARGEST_REQUEST_BYTES),
                                        .offset = chunk->offset + read->done};
    up_request_push(&submitter->follow_ups, &read->access.request);
}

static bool has_changed(const up_extent *extent, uint64_t size, int64_t mtime_ns) {
    return size != extent->file_bytes || mtime_ns != extent->mtime_ns;
}

static void settle_size(up_reader *reader, up_submitter *submitter, up_read *read, uint64_t size,
                        int64_t mtime_ns) {
    up_extent *extent = &read->stream->extent;
    bool too_long = size > reader->config->max_record_bytes;
    read->stream->sized = true;
    extent->file_bytes = size;
    extent->mtime_ns = mtime_ns;
    extent->length = too_long ? 0 : size;
    finish(reader, submitter, read, too_long ? UP_FAULT_TOO_LONG : UP_FAULT_NONE, size);
}

static void use_open_file(up_reader *reader, up_submitter *submitter, up_read *read) {
    const up_file *file = read->access.file;
    if (!read->stream->sized)
        settle_size(reader, submitter, read, file->size, file->mtime_ns);
    else if (has_changed(&read->stream->extent, file->size, file->mtime_ns))
        finish(reader, submitter, read, UP_FAULT_CHANGED, 0);
    else
        request_rest(reader, submitter, read);
}

static void begin_remote(up_reader *reader, up_submitter *submitter, up_read *read) {
    reader->remote_reads++;
    read->access.size = read->stream->extent.file_bytes;
    read->access.mtime_ns = read->stream->extent.mtime_ns;
    if (read->stream->sized) {
        request_rest(reader, submitter, read);
    } else {
        read->access.request = (up_request){.op = UP_OP_MEASURE};
        up_request_push(&submitter->follow_ups, &read->access.request);
    }
}

bool up_reader_claim(up_reader *reader, up_submitter *submitter) {
    uint64_t claimed = 0;
    up_stream *stream;
    up_file *file;
    while ((!reader->cached || claimed < CACHED_SLICE_BYTES) &&
           !(submitter->inside_gate && up_fork_pending()) && (stream = choose(reader, &file))) {
        up_chunk *chunk = stream->sized ? add_chunk(reader, stream) : NULL;
        if (stream->sized && !chunk)
            break;
        up_read *read = (up_read *)reader->free_reads;
        reader->free_reads = read->access.request.next;
        *read = (up_read){{.file = file, .path = stream->path}, stream, chunk, 0};
        stream->reads++;
        submitter->reads++;
        reader->max_reads_in_flight =
            up_max(reader->max_reads_in_flight, ++reader->reads_in_flight);
        claimed += up_max(chunk ? chunk->size : 0, UP_DIRECT_ALIGNMENT);
        if (!file)
            begin_remote(reader, submitter, read);
        else if (up_files_acquire(&reader->files, &read->access, stream->extent.file))
            use_open_file(reader, submitter, read);
        else
            up_request_push(&submitter->follow_ups, &read->access.request);
    }
    return claimed > 0;
}

static int injected_result(up_reader *reader, int result) {
    const up_config *config = reader->config;
    if (!config->inject_every || ++reader->results % config->inject_every)
        return result;
    return result < config->inject_result ? result : config->inject_result;
}

static void take_result(up_reader *reader, up_submitter *submitter, up_read *read) {
    up_request *request = &read->access.request;
    int result = request->result;
    if (request->op == UP_OP_READ || request->op == UP_OP_FETCH)
        result = injected_result(reader, result);

    if (request->op == UP_OP_CLOSE) {
        up_files_request_open(&reader->files, &read->access);
        up_request_push(&submitter->follow_ups, request);
    } else if (((result == -EINTR || result == -EAGAIN) && !reader->stopping) ||
               (result == -EINVAL && up_files_make_buffered(&read->access))) {
        up_request_push(&submitter->follow_ups, request);
    } else if (request->op == UP_OP_OPEN) {
        up_files_finish_open(&read->access);
        if (result < 0)
            finish(reader, submitter, read, UP_FAULT_OS, (uint64_t)-result);
        else
            use_open_file(reader, submitter, read);
    } else if (request->op == UP_OP_MEASURE && result == 0) {
        settle_size(reader, submitter, read, read->access.size, read->access.mtime_ns);
    } else if (result <= 0) {
        finish(reader, submitter, read, result ? UP_FAULT_OS : UP_FAULT_CHANGED, (uint64_t)-result);
    } else if (has_changed(&read->stream->extent, read->access.size, read->access.mtime_ns)) {
        finish(reader, submitter, read, UP_FAULT_CHANGED, 0);
    } else {
        read->done += (uint64_t)result;
        reader->bytes_read += (uint64_t)result;
        if (read->stream->extent.source == UP_SOURCE_COPY)
            reader->bytes_from_copies += (uint64_t)result;
        request_rest(reader, submitter, read);
    }
}

up_request *up_reader_exchange(const up_reader *reader, up_submitter *submitter, bool wait) {
    up_request *requests = NULL;
    submitter->only_reads = true;
    for (up_request *request; (request = submitter->follow_ups);) {
        submitter->follow_ups = request->next;
        up_request_push(&requests, request); /* which puts them back in their order */
        submitter->outstanding++;
        submitter->local_outstanding += !up_request_is_remote(request);
        submitter->only_reads &= request->op == UP_OP_READ;
    }
    if (reader->config->direct && submitter->local_outstanding && !submitter->inside_gate) {
        up_direct_gate_enter();
        submitter->inside_gate = true;
    }
    up_request *completed = submitter->queue->exchange(submitter->queue, requests, wait);
    for (up_request *request = completed; request; request = request->next) {
        submitter->outstanding--;
        submitter->local_outstanding -= !up_request_is_remote(request);
    }
    up_files_examine(completed);
    if (submitter->inside_gate && !submitter->local_outstanding) {
        up_direct_gate_leave();
        submitter->inside_gate = false;
    }
    return completed;
}

void up_reader_complete(up_reader *reader, up_submitter *submitter, up_request *completed,
                        bool waited) {
    if (waited || submitter->outstanding)
        reader->cached = false;
    else if (submitter->only_reads)
        reader->cached = true;
    for (up_request *next; completed; completed = next) {
        next = completed->next;
        take_result(reader, submitter, (up_read *)completed);
    }
}
