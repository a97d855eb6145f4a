#include "engine/order.h"

/* What a lane gives before the next has its turn. Saved states refer to the order that this makes.
 */
enum { TURN_BYTES = 32 << 10 };

void up_order_init(up_order *order, up_streams *streams) {
    const up_config *config = streams->config;
    *order = (up_order){.streams = streams,
                        .config = config,
                        .pool = streams->pool,
                        .lane = config->first_lane,
                        .turn_bytes = config->first_turn_bytes};
    for (uint32_t i = 0; i < UP_BOOKMARK_LANES; i++)
        order->now.lanes[i].extent = i;
}

/* Finds the stream whose turn it is; NULL until the plan says which that is. */
static up_stream *find_turn(up_order *order) {
    up_streams *streams = order->streams;
    if (streams->turn)
        return streams->turn;
    if (order->lane >= order->config->lanes)
        order->lane = 0;
    while (order->lane >= streams->count) {
        if (up_streams_admit(streams))
            continue;
        if (!streams->plan_ended || !streams->count)
            return NULL;
        order->lane = 0;
    }
    streams->turn = streams->first;
    for (uint32_t i = 0; i < order->lane; i++)
        streams->turn = streams->turn->next;
    return streams->turn;
}

static bool turn_is_over(const up_order *order) {
    return order->config->lanes > 1 && order->turn_bytes >= TURN_BYTES;
}

static void pass_turn(up_order *order) {
    order->streams->turn = NULL;
    order->lane++;
    order->turn_bytes = 0;
}

static void drop_first_run(up_order *order, up_stream *stream) {
    up_run *run = stream->runs;
    stream->runs = run->next;
    stream->run_bytes -= run->charge;
    *up_budget_of_runs(order->streams->budget, stream->compressed) -= run->charge;
    up_run_free(run);
}

static bool is_finished(const up_stream *stream) { return stream->ended && !stream->reads; }

/* The lanes after the one whose turn it is move up, as their streams do. */
static void retire(up_order *order, up_stream *stream) {
    up_streams_retire(order->streams, stream);
    order->turn_bytes = 0;
    if (!order->config->window_bytes || order->config->lanes == 1)
        return;
    up_lane *lanes = order->now.lanes;
    uint32_t last = UP_BOOKMARK_LANES - 1;
    up_lane added = {.extent = lanes[last].extent + 1};
    memmove(&lanes[order->lane], &lanes[order->lane + 1], (last - order->lane) * sizeof *lanes);
    lanes[last] = added;
}

/* The stream that has the next record ready, if one has. */
static up_stream *find_next_record(up_order *order) {
    for (uint32_t idle_turns = 0;;) {
        if (turn_is_over(order))
            pass_turn(order);
        up_stream *stream = find_turn(order);
        if (!stream)
            return NULL;
        up_run *run = stream->runs;
        if (run && run->checked && run->taken < up_records_count(&run->records))
            return stream;
        if (run && run->checked) {
            drop_first_run(order, stream);
        } else if (!run && is_finished(stream)) {
            retire(order, stream);
        } else if (order->config->scan && idle_turns++ < order->streams->count) {
            pass_turn(order);
        } else {
            return NULL;
        }
    }
}

void up_order_borrow(up_order *order) {
    order->borrowed_count = order->borrowed_spent = 0;
    for (up_stream *stream = find_next_record(order); stream; stream = stream->next) {
        up_run *run = stream->runs;
        for (; run && run->checked && order->borrowed_count < UP_MOST_BORROWED_RUNS;
             run = run->next)
            order->borrowed[order->borrowed_count++] = run;
        /* With one lane, the records after a stream's last are those of the next stream. */
        if (run || !is_finished(stream) || order->config->lanes > 1 || order->config->scan)
            break;
    }
    order->input_ended = order->streams->plan_ended && up_streams_are_spent(order->streams);
}

static inline const up_record *next_borrowed(up_order *order) {
    for (; order->borrowed_spent < order->borrowed_count; order->borrowed_spent++) {
        up_run *run = order->borrowed[order->borrowed_spent];
        if (turn_is_over(order))
            break;
        if (run->taken < up_records_count(&run->records)) {
            const up_record *record = &up_records_items(&run->records)[run->taken++];
            order->turn_bytes += up_record_cost(record);
            return record;
        }
        up_records_free(&run->records); /* here, as that may unmap memory */
    }
    return NULL;
}

static bool is_windowed(const up_order *order) {
    return order->config->window_records || order->config->window_bytes;
}

static bool window_takes_more(const up_order *order) {
    return !order->halt.fault && !order->passing &&
           !up_window_is_full(&order->window, order->config);
}

bool up_order_can_fill_window(const up_order *order) {
    return is_windowed(order) && order->borrowed_count && window_takes_more(order);
}

bool up_order_has_next(const up_order *order) {
    const up_window *window = &order->window;
    return order->borrowed_count || order->input_ended ||
           (is_windowed(order) && (window->drawn < up_half_count(&window->draining) ||
                                   (!order->passing && !window_takes_more(order))));
}

static bool next_is_arranged(const up_order *order) {
    for (uint32_t i = order->borrowed_spent; i < order->borrowed_count; i++)
        if (order->borrowed[i]->taken < up_records_count(&order->borrowed[i]->records))
            return order->borrowed[i]->arranged;
    return false;
}

/* The bookmark is made as a half becomes full, because how far the turns have moved on by the time
 * that the next half begins depends on timing. */
static void note_taken(up_order *order, const up_record *record) {
    up_bookmark *now = &order->now;
    up_lane *lane = &now->lanes[order->lane];
    now->records++;
    lane->taken++;
    if (record->data && record->codec == UP_CODEC_NONE) {
        lane->offset = up_record_end(record);
        lane->number = record->number + 1;
    }
    if (!up_window_is_full(&order->window, order->config))
        return;
    now->window = order->config->first_window + order->window.turns + 1;
    now->lane = order->lane;
    now->turn_bytes = order->config->lanes > 1 ? order->turn_bytes : 0;
    order->following = *now;
}

void up_order_fill_window(up_order *order) {
    if (window_takes_more(order) && !up_half_count(&order->window.filling) &&
        next_is_arranged(order))
        order->passing = order->config->window_records;
    const up_record *record;
    while (!order->out_of_memory && window_takes_more(order) && (record = next_borrowed(order))) {
        if (up_fault_is_fatal(record->fault)) {
            order->halt = *record;
            return;
        }
        order->out_of_memory = !up_half_add(&order->window.filling, order->pool, record);
        if (order->config->window_bytes)
            note_taken(order, record);
    }
}

/* Such a window is never held: its records go on as they come. */
static const up_record *next_arranged(up_order *order, bool *ended) {
    const up_record *record = next_borrowed(order);
    *ended = order->input_ended;
    if (record && !--order->passing)
        order->window.turns++;
    return record;
}

static const up_record *next_shuffled(up_order *order, bool *ended) {
    up_window *window = &order->window;
    const up_record *record = up_window_draw(window);
    if (record)
        return record;
    up_order_fill_window(order);
    if (order->halt.fault)
        return &order->halt;
    if (order->passing)
        return next_arranged(order, ended);
    if (order->out_of_memory || (window_takes_more(order) && !order->input_ended))
        return NULL;
    up_window_turn(window, order->config);
    order->draining = order->filling;
    order->filling = order->following;
    record = up_window_draw(window);
    *ended = !record;
    return record;
}

const up_record *up_order_next(up_order *order, bool *ended) {
    if (is_windowed(order))
        return next_shuffled(order, ended);
    *ended = order->input_ended;
    return next_borrowed(order);
}

void up_window_order(uint64_t seed, uint64_t number, uint32_t count, uint32_t *order) {
    uint64_t random = up_window_first_random(seed, number);
    for (uint32_t i = 0; i < count; i++)
        order[i] = i;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t *pick = &order[up_window_pick(&random, i, count)], chosen = *pick;
        *pick = order[i];
        order[i] = chosen;
    }
}

void up_order_free(up_order *order) { up_window_free(&order->window); }
