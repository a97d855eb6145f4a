/* Puts records in the plan's order, whatever order they were read in: extent by extent, or lanes of
 * extents taking turns, and then through the shuffle window if there is one. */
#include <stdlib.h>

#include "engine.h"

/* What a lane gives before the next one has its turn. Saved states refer to the order this makes.
 */
enum { TURN_BYTES = 32 << 10 };

up_stream *up_order_admit(up_engine *engine) {
    up_piece *piece = engine->admitting;
    uint32_t most = engine->config.lanes + up_max(256, 8 * engine->config.queue_depth);
    if (!piece || engine->stream_count >= most)
        return NULL;
    const up_extent *extent = &piece->extents[piece->admitted];
    up_stream *stream =
        up_stream_new(extent, piece->paths + extent->path, &engine->config, engine->pool);
    if (!stream) {
        up_engine_fail(engine);
        return NULL;
    }
    if (++piece->admitted == piece->count)
        engine->admitting = piece->next;
    if (up_order_is_hungry(engine))
        pthread_cond_broadcast(&engine->deliverable);
    *(engine->streams ? &engine->last_stream->next : &engine->streams) = stream;
    engine->last_stream = stream;
    if (!engine->unissued)
        engine->unissued = stream;
    engine->stream_count++;
    engine->compressed_count += stream->compressed;
    engine->met_compressed |= stream->compressed;
    return stream;
}

bool up_order_is_hungry(const up_engine *engine) {
    const up_piece *piece = engine->admitting;
    if (engine->plan_ended || engine->closed)
        return false;
    if (!engine->config.extents_ahead)
        return !piece || (piece->admitted && !piece->next);
    return engine->extents_fed - engine->extents_handed_over < engine->config.extents_ahead ||
           (engine->extents_fed == engine->extents_retired && !engine->jobs);
}

static bool piece_has_path(const up_piece *piece, const char *path) {
    return (uintptr_t)path >= (uintptr_t)piece->paths && (uintptr_t)path < (uintptr_t)piece->end;
}

/* Frees the pieces before the one that the oldest stream came from. */
static void free_spent_pieces(up_engine *engine) {
    for (up_piece *piece; (piece = engine->pieces) != engine->admitting;) {
        if (engine->streams && piece_has_path(piece, engine->streams->path))
            break;
        engine->pieces = piece->next;
        free(piece);
    }
}

/* The stream after it takes over its place, and its turn. */
static void retire(up_engine *engine, up_stream *stream) {
    up_stream **link = &engine->streams, *previous = NULL;
    for (; *link != stream; link = &previous->next)
        previous = *link;
    *link = stream->next;
    if (engine->last_stream == stream)
        engine->last_stream = previous;
    if (engine->unissued == stream)
        engine->unissued = stream->next;
    engine->stream_count--;
    engine->read_bytes -= stream->chunk_bytes;
    *up_run_account(engine, stream) -= stream->carry_bytes;
    engine->turn = NULL;
    engine->turn_bytes = 0;
    up_stream_free(stream);
    free_spent_pieces(engine);
    if (++engine->extents_retired == engine->extents_fed)
        pthread_cond_broadcast(&engine->deliverable);
}

/* Finds the stream whose turn it is; NULL until the plan says which that is. */
static up_stream *find_turn(up_engine *engine) {
    if (engine->turn)
        return engine->turn;
    if (engine->turn_index >= engine->config.lanes)
        engine->turn_index = 0;
    while (engine->turn_index >= engine->stream_count && !up_order_admit(engine)) {
        if (!engine->plan_ended || !engine->stream_count)
            return NULL;
        engine->turn_index = 0;
    }
    engine->turn = engine->streams;
    for (uint32_t i = 0; i < engine->turn_index; i++)
        engine->turn = engine->turn->next;
    return engine->turn;
}

static void pass_turn(up_engine *engine) {
    engine->turn = NULL;
    engine->turn_index++;
    engine->turn_bytes = 0;
}

static void drop_first_run(up_engine *engine, up_stream *stream) {
    up_run *run = stream->runs;
    stream->runs = run->next;
    stream->run_bytes -= run->charge;
    *up_run_account(engine, stream) -= run->charge;
    up_run_free(run);
}

static inline const up_record *next_unshuffled(up_engine *engine) {
    for (uint32_t idle_turns = 0;;) {
        if (engine->config.lanes > 1 && engine->turn_bytes >= TURN_BYTES)
            pass_turn(engine);
        up_stream *stream = find_turn(engine);
        if (!stream)
            return NULL;
        up_run *run = stream->runs;
        if (run && run->checked && run->taken < up_records_count(&run->records)) {
            const up_record *record = &up_records_items(&run->records)[run->taken++];
            engine->turn_bytes += up_record_cost(record);
            return record;
        }
        if (run && run->checked)
            drop_first_run(engine, stream);
        else if (!run && stream->ended && !stream->reads)
            retire(engine, stream);
        else if (engine->config.scan && idle_turns++ < engine->stream_count)
            pass_turn(engine);
        else
            return NULL;
    }
}

static bool input_has_ended(const up_engine *engine) {
    return engine->plan_ended && !engine->admitting && !engine->streams;
}

static bool is_windowed(const up_engine *engine) {
    return engine->config.window_records || engine->config.window_bytes;
}

void up_order_fill_window(up_engine *engine) {
    if (!is_windowed(engine))
        return;
    while (!engine->halt.fault && !up_window_is_full(&engine->window, &engine->config)) {
        const up_record *record = next_unshuffled(engine);
        if (!record)
            break;
        if (up_fault_is_fatal(record->fault)) {
            engine->halt = *record;
        } else if (!up_records_add(&engine->window.filling, engine->pool, record)) {
            up_engine_fail(engine);
            break;
        }
    }
}

static const up_record *next_shuffled(up_engine *engine, bool *ended) {
    up_window *window = &engine->window;
    const up_record *record = up_window_draw(window);
    if (record)
        return record;
    up_order_fill_window(engine);
    if (engine->halt.fault)
        return &engine->halt;
    if (!up_window_is_full(window, &engine->config) && !input_has_ended(engine))
        return NULL;
    if (!up_window_turn(window, &engine->config, engine->pool)) {
        up_engine_fail(engine);
        return NULL;
    }
    record = up_window_draw(window);
    *ended = !record;
    return record;
}

const up_record *up_order_next(up_engine *engine, bool *ended) {
    if (is_windowed(engine))
        return next_shuffled(engine, ended);
    const up_record *record = next_unshuffled(engine);
    *ended = !record && input_has_ended(engine);
    return record;
}

void up_order_free(up_engine *engine) {
    for (up_stream *next; engine->streams; engine->streams = next) {
        next = engine->streams->next;
        up_stream_free(engine->streams);
    }
    engine->admitting = NULL;
    free_spent_pieces(engine);
    up_window_free(&engine->window);
}
