/* The streams: the extents of the plan that are being worked on, in the plan's order.
 *
 * Invariants, under the engine's lock:
 * - Extents are admitted in the order in which they were fed, each once.
 * - A stream is retired only by the order, once it has ended and no read or run refers to it.
 * - A piece of the plan lives until its last stream is retired, as streams point at its paths. */
#ifndef UP_STREAMS_H
#define UP_STREAMS_H

#include "container/stream.h"
#include "engine/budget.h"

typedef struct up_piece up_piece;

typedef struct {
    const up_config *config;
    up_pool *pool;
    up_budget *budget;

    up_piece *pieces, *last_piece, *admitting;
    bool plan_ended;
    uint64_t extents_fed;
    uint64_t extents_retired;

    up_stream *first, *last;
    up_stream *turn;     /* the one that records come from now; NULL until the order has chosen */
    up_stream *unissued; /* no stream before it has anything left to read */
    uint32_t count;
    uint32_t compressed_count; /* of those that haven't ended */
} up_streams;

/* A copy of some extents and their paths; NULL when memory is short. It needs no lock. */
up_piece *up_piece_new(const up_extent *extents, size_t count, const char *paths,
                       size_t path_bytes);

/* Takes over the piece. NULL ends the plan. */
void up_streams_feed(up_streams *streams, up_piece *piece);

/* Whether the last piece that was fed has been started on, or there is none. */
bool up_streams_are_running_low(const up_streams *streams);

/* Adds the plan's next extent; NULL if there is none, or no room. */
up_stream *up_streams_admit(up_streams *streams);

/* The stream after it takes over its place, and its turn. */
void up_streams_retire(up_streams *streams, up_stream *stream);

void up_streams_free(up_streams *streams);

/* The stream that everything else is waiting for. */
static inline up_stream *up_streams_needed(const up_streams *streams) {
    return streams->turn ? streams->turn : streams->first;
}

static inline bool up_streams_are_spent(const up_streams *streams) {
    return streams->extents_retired == streams->extents_fed;
}

/* One lane's part of a limit. */
static inline uint64_t up_streams_lane_quota(const up_streams *streams, uint64_t limit) {
    return limit / up_max(1, up_min(streams->config->lanes, streams->count));
}

#endif
