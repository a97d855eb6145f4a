#include "engine/order.h"

/* What a lane gives before the next has its turn. Saved states refer to the order that this makes.
 */
enum { TURN_BYTES = 32 << 10 };

/* Finds the stream whose turn it is; NULL until the plan says which that is. */
static up_stream *find_turn(up_order *order) {
    up_streams *streams = order->streams;
    if (streams->turn)
        return streams->turn;
    if (order->lane >= order->config->lanes)
        order->lane = 0;
    while (order->lane >= streams->count && !up_streams_admit(streams)) {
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
            up_streams_retire(order->streams, stream);
            order->turn_bytes = 0;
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
           (is_windowed(order) && (window->drawn < up_records_count(&window->draining) ||
                                   (!order->passing && !window_takes_more(order))));
}

static bool next_is_arranged(const up_order *order) {
    for (uint32_t i = order->borrowed_spent; i < order->borrowed_count; i++)
        if (order->borrowed[i]->taken < up_records_count(&order->borrowed[i]->records))
            return order->borrowed[i]->arranged;
    return false;
}

void up_order_fill_window(up_order *order) {
    if (window_takes_more(order) && !up_records_count(&order->window.filling) &&
        next_is_arranged(order))
        order->passing = order->config->window_records;
    const up_record *record;
    while (!order->out_of_memory && window_takes_more(order) && (record = next_borrowed(order))) {
        if (up_fault_is_fatal(record->fault))
            order->halt = *record;
        else
            order->out_of_memory = !up_records_add(&order->window.filling, order->pool, record);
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
    if ((order->out_of_memory = !up_window_turn(window, order->config, order->pool)))
        return NULL;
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
    up_window window = {.random = up_window_first_random(seed, number)};
    for (uint32_t i = 0; i < count; i++)
        order[i] = i;
    while (window.settled < count)
        up_window_settle(&window, order, count);
}

void up_order_free(up_order *order) { up_window_free(&order->window); }
