#include "engine/streams.h"

#include <stdlib.h>

struct up_piece {
    up_piece *next;
    size_t count;
    size_t admitted;
    const char *paths, *end;
    up_extent extents[];
};

up_piece *up_piece_new(const up_extent *extents, size_t count, const char *paths,
                       size_t path_bytes) {
    up_piece *piece = malloc(sizeof *piece + count * sizeof *extents + path_bytes);
    if (piece) {
        char *own_paths = (char *)(piece->extents + count);
        *piece = (up_piece){.count = count, .paths = own_paths, .end = own_paths + path_bytes};
        memcpy(piece->extents, extents, count * sizeof *extents);
        memcpy(own_paths, paths, path_bytes);
    }
    return piece;
}

void up_streams_feed(up_streams *streams, up_piece *piece) {
    if (!piece) {
        streams->plan_ended = true;
        return;
    }
    *(streams->pieces ? &streams->last_piece->next : &streams->pieces) = piece;
    streams->last_piece = piece;
    if (!streams->admitting)
        streams->admitting = piece;
    streams->extents_fed += piece->count;
}

bool up_streams_are_running_low(const up_streams *streams) {
    const up_piece *piece = streams->admitting;
    return !piece || (piece->admitted && !piece->next);
}

up_stream *up_streams_admit(up_streams *streams) {
    const up_config *config = streams->config;
    up_piece *piece = streams->admitting;
    if (!piece || streams->count >= config->lanes + up_max(256, 8 * config->queue_depth))
        return NULL;
    const up_extent *extent = &piece->extents[piece->admitted];
    up_stream *stream = up_stream_new(extent, piece->paths, config, streams->pool);
    if (!stream) {
        streams->budget->out_of_memory = true;
        return NULL;
    }
    if (++piece->admitted == piece->count)
        streams->admitting = piece->next;
    *(streams->first ? &streams->last->next : &streams->first) = stream;
    streams->last = stream;
    if (!streams->unissued)
        streams->unissued = stream;
    streams->count++;
    streams->compressed_count += stream->compressed;
    streams->budget->met_compressed |= stream->compressed;
    return stream;
}

static bool piece_has_path(const up_piece *piece, const char *path) {
    return (uintptr_t)path >= (uintptr_t)piece->paths && (uintptr_t)path < (uintptr_t)piece->end;
}

/* Frees the pieces before the one that the oldest stream came from. */
static void free_spent_pieces(up_streams *streams) {
    for (up_piece *piece; (piece = streams->pieces) != streams->admitting;) {
        if (streams->first && piece_has_path(piece, streams->first->path))
            break;
        streams->pieces = piece->next;
        free(piece);
    }
}

void up_streams_retire(up_streams *streams, up_stream *stream) {
    up_stream **link = &streams->first, *previous = NULL;
    for (; *link != stream; link = &previous->next)
        previous = *link;
    *link = stream->next;
    if (streams->last == stream)
        streams->last = previous;
    if (streams->unissued == stream)
        streams->unissued = stream->next;
    streams->turn = NULL;
    streams->count--;
    streams->extents_retired++;
    streams->budget->read_bytes -= stream->chunk_bytes;
    *up_budget_of_runs(streams->budget, stream->compressed) -= stream->carry_bytes;
    up_stream_free(stream);
    free_spent_pieces(streams);
}

void up_streams_free(up_streams *streams) {
    for (up_stream *next; streams->first; streams->first = next) {
        next = streams->first->next;
        up_stream_free(streams->first);
    }
    streams->admitting = NULL;
    free_spent_pieces(streams);
}
