#include "container/stream.h"

#include <stdlib.h>

#include "tar/member.h"

static bool is_compressed(uint32_t codec) {
    return codec == UP_CODEC_GZIP || codec == UP_CODEC_ZLIB;
}

static const uint8_t *fed_at(const char *fed, uint64_t offset) {
    return offset ? (const uint8_t *)fed + offset : NULL;
}

static up_inflate_entry load_entry(const uint8_t *bytes) {
    up_inflate_entry entry = {0};
    if (bytes)
        memcpy(&entry, bytes, sizeof entry);
    return entry;
}

up_stream *up_stream_new(const up_extent *extent, const char *fed, const up_config *config,
                         up_pool *pool) {
    up_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (up_stream){
        .extent = *extent,
        .path = fed + extent->path,
        .read_offset = extent->offset,
        .hop_bytes = UP_DIRECT_ALIGNMENT,
        .sized = extent->container != UP_CONTAINER_WHOLE,
        .compressed = is_compressed(extent->codec),
        .finder = {.interval_bytes = config->scan ? config->entry_interval_bytes : 0},
        .from_entry = fed_at(fed, extent->from_entry),
        .to_entry = fed_at(fed, extent->to_entry),
        .framer = {.pool = pool,
                   .next = {.file = extent->file,
                            .offset = extent->offset,
                            .number = extent->first,
                            .container = (uint8_t)extent->container,
                            .codec = (uint8_t)extent->codec},
                   .end =
                       is_compressed(extent->codec) ? UINT64_MAX : extent->offset + extent->length,
                   .max_record_bytes = config->max_record_bytes,
                   .skip = extent->skip,
                   .remaining = (uint64_t)extent->count,
                   .picks = fed_at(fed, extent->picks),
                   .stop = load_entry(fed_at(fed, extent->to_entry)).record_offset,
                   .gaps = fed_at(fed, extent->gaps),
                   .gaps_left = extent->gap_count,
                   .numbered = extent->numbered,
                   .places_only = config->scan,
                   .measures_damage = config->skip_faults},
    };
    if (extent->container == UP_CONTAINER_TAR) {
        bool ends_file =
            stream->compressed || extent->offset + extent->length == extent->file_bytes;
        if (!(stream->framer.samples = up_samples_new(extent->offset, ends_file))) {
            free(stream);
            return NULL;
        }
    }
    return stream;
}

void up_chunk_free(up_chunk *chunk) {
    up_buffer_release(chunk->buffer);
    free(chunk);
}

void up_run_free(up_run *run) {
    up_records_free(&run->records);
    free(run);
}

void up_stream_free(up_stream *stream) {
    for (up_chunk *next; stream->chunks; stream->chunks = next) {
        next = stream->chunks->next;
        up_chunk_free(stream->chunks);
    }
    for (up_run *next; stream->runs; stream->runs = next) {
        next = stream->runs->next;
        up_run_free(stream->runs);
    }
    up_framer_free(&stream->framer);
    free(stream->framer.samples);
    up_inflater_free(stream->inflater);
    free(stream);
}

static bool starts_with_header(const up_stream *stream, up_span head) {
    if (stream->framer.samples)
        return head.size >= UP_TAR_BLOCK_BYTES && up_tar_header_is_sound(head.data);
    return head.size >= UP_HEADER_BYTES && up_header_is_plausible(head.data);
}

void up_stream_identify(up_stream *stream, const up_chunk *first) {
    /* A header's checksum decides first: some lengths and names start with a compressor's magic. */
    up_span head = first->fault ? (up_span){0} : first->unread;
    bool framed = starts_with_header(stream, head);
    up_codec codec = framed ? UP_CODEC_NONE : up_inflate_sniff(head.data, head.size);
    stream->extent.codec = stream->framer.next.codec = (uint8_t)codec;
    if ((stream->compressed = is_compressed(codec)))
        stream->framer.end = UINT64_MAX;
}

static bool stops_at_count(const up_stream *stream) {
    return (stream->compressed || stream->extent.open_ended) && !stream->extent.thorough;
}

/* Holds an extent to the number of records that the plan expects of it. */
static void settle_count(up_stream *stream, up_records *out) {
    up_framer *framer = &stream->framer;
    if (stream->extent.count < 0 || up_fault_is_fatal(framer->last_fault))
        return;
    /* Damage that came after the index was made may have swallowed several records. */
    while (framer->remaining && framer->last_fault && !framer->out_of_memory)
        up_framer_report(framer, framer->last_fault, 0, out);
    if (framer->remaining || (framer->surplus && !stops_at_count(stream)))
        up_framer_report(framer, UP_FAULT_INDEX, 0, out);
}

static void end_stream(up_stream *stream, up_fault_code fault, up_records *out) {
    up_framer_finish(&stream->framer, fault, out);
    settle_count(stream, out);
}

/* Keeps a short last step from holding a whole step's memory. */
static up_buffer *trim(up_buffer *buffer, size_t size, up_pool *pool) {
    up_buffer *smaller = size < buffer->capacity / 2 ? up_buffer_new(pool, size) : NULL;
    if (!smaller)
        return buffer;
    memcpy(smaller->data, buffer->data, size);
    up_buffer_release(buffer);
    return smaller;
}

static bool begin_inflating(up_stream *stream) {
    if (!(stream->inflater = up_inflater_new(stream->extent.codec)))
        return false;
    if (!stream->from_entry)
        return true;
    up_inflate_entry entry = load_entry(stream->from_entry);
    up_framer_enter(&stream->framer, &entry);
    return up_inflater_enter(stream->inflater, &entry, stream->from_entry + sizeof entry);
}

/* No extent inflates such a file from its start to its trailer. So unless payloads have CRCs that
 * are checked, each goes on to the next entry point, and compares its checksum with the scan's. */
static bool compares_checksum(const up_stream *stream, const up_config *config) {
    return stream->to_entry && (!config->check_payloads || stream->framer.samples);
}

static void compare_checksum(up_stream *stream, const up_inflate_entry *to, up_records *out) {
    up_inflate_place place = up_inflater_tell(stream->inflater);
    bool same = place.inflated == to->stop_inflated && place.checksum == to->stop_checksum;
    if (!same && !stream->framer.delivered_fault)
        up_framer_report(&stream->framer, UP_FAULT_INDEX, 0, out);
}

static size_t step_bytes(up_stream *stream, const up_inflate_entry *to) {
    if (!stream->to_entry)
        return up_entry_finder_prepare(&stream->finder, stream->inflater, &stream->framer,
                                       UP_INFLATE_STEP_BYTES);
    return up_min(UP_INFLATE_STEP_BYTES,
                  to->stop_inflated - up_inflater_tell(stream->inflater).inflated);
}

static up_stream_progress inflate_step(up_stream *stream, up_chunk *chunk, const up_config *config,
                                       up_records *out) {
    up_framer *framer = &stream->framer;
    if (!stream->inflater && !begin_inflating(stream))
        return (up_stream_progress){.out_of_memory = true};
    up_inflate_entry to = load_entry(stream->to_entry);
    size_t room = step_bytes(stream, &to), size;
    up_buffer *buffer = up_buffer_new(framer->pool, room);
    if (!buffer)
        return (up_stream_progress){.out_of_memory = true};
    up_fault_code fault =
        up_inflater_run(stream->inflater, &chunk->unread, buffer->data, room, &size);
    buffer = trim(buffer, size, framer->pool);
    up_framer_push(framer, buffer, buffer->data, size, out);
    up_buffer_release(buffer);
    if (!fault)
        up_entry_finder_collect(&stream->finder, stream->inflater, framer, out);

    up_stream_progress progress = {.chunk_used_up = chunk->unread.size == 0 && size < room,
                                   .out_of_memory = fault == UP_FAULT_MEMORY,
                                   .inflated_bytes = size};
    bool compares = compares_checksum(stream, config);
    bool arrived =
        stream->to_entry && up_inflater_tell(stream->inflater).inflated == to.stop_inflated;
    progress.ended = fault || arrived || (progress.chunk_used_up && chunk->last) ||
                     (!framer->remaining && stops_at_count(stream) && !compares);
    if (progress.ended && !progress.out_of_memory) {
        end_stream(stream, fault || arrived ? fault : up_inflater_finish(stream->inflater), out);
        if (compares)
            compare_checksum(stream, &to, out);
    }
    if (progress.ended) {
        up_inflater_free(stream->inflater);
        stream->inflater = NULL;
    }
    return progress;
}

/* Keeps a few picked records from holding the memory of all those between them. */
static bool copy_payloads(up_records *records, up_pool *pool) {
    /* What a record is counted as leaves room for its CRC, which is yet to be checked. */
    up_buffer *buffer = up_buffer_new(pool, records->bytes);
    up_records copies = {0};
    bool sound = buffer != NULL;
    for (size_t i = 0, at = 0; sound && i < up_records_count(records); i++) {
        up_record record = up_records_items(records)[i];
        if (record.data) {
            size_t size = record.size;
            if (record.container == UP_CONTAINER_FRAMES)
                size += UP_FRAME_OVERHEAD_BYTES - UP_HEADER_BYTES;
            record.data = memcpy(buffer->data + at, record.data, size);
            record.buffer = buffer;
            at += size;
        }
        sound = up_records_add(&copies, pool, &record);
    }
    up_buffer_release(buffer);
    up_records_free(records);
    *records = copies;
    return sound;
}

up_stream_progress up_stream_advance(up_stream *stream, up_chunk *chunk, const up_config *config,
                                     up_records *out) {
    up_framer *framer = &stream->framer;
    up_stream_progress progress = {.chunk_used_up = true, .ended = true};
    if (chunk->fault) {
        up_framer_report(framer, chunk->fault, chunk->fault_detail, out);
    } else if (stream->extent.container == UP_CONTAINER_WHOLE) {
        up_record record = framer->next;
        record.buffer = chunk->buffer;
        record.data = chunk->unread.data;
        record.size = chunk->unread.size;
        progress.out_of_memory = !up_records_add(out, framer->pool, &record);
    } else if (stream->compressed) {
        progress = inflate_step(stream, chunk, config, out);
    } else if (up_stream_hops(stream, config)) {
        progress.ended = !up_framer_hop(framer, chunk->buffer, chunk->unread, out);
    } else {
        up_framer_push(framer, chunk->buffer, chunk->unread.data, chunk->unread.size, out);
        if ((progress.ended = chunk->last || (!framer->remaining && stops_at_count(stream))))
            end_stream(stream, UP_FAULT_NONE, out);
    }
    if (framer->picks && out->bytes < out->held_bytes / 2)
        progress.out_of_memory |= !copy_payloads(out, framer->pool);
    progress.out_of_memory |= framer->out_of_memory;
    return progress;
}

void up_run_check_payloads(up_run *run) {
    up_record *record = up_records_items(&run->records);
    for (size_t left = up_records_count(&run->records); left > 0; left--, record++) {
        /* The payload stays attached, so that a window is cut at the same place either way. */
        if (record->data && record->container == UP_CONTAINER_FRAMES &&
            !up_payload_is_sound(record->data, record->size)) {
            record->fault = UP_FAULT_PAYLOAD_CRC;
            record->lost_bytes = record->size + UP_FRAME_OVERHEAD_BYTES;
        }
    }
}
