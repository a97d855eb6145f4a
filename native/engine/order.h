/* The order: gives records in the plan's order, whatever order they were read in. That is extent by
 * extent, or lanes of extents taking turns, and then through the shuffle window if there is one.
 *
 * Only the thread that is gathering uses it. That thread borrows some runs with the engine's lock
 * held, takes their records without the lock, and then borrows again.
 *
 * Invariants:
 * - The sequence of records depends on the plan and the configuration alone, never on timing, on
 *   where chunks end, or on how many runs were borrowed at once. Saved states refer to it.
 * - A borrowed run stays in its stream, and charged to the budget, until its last record is taken.
 */
#ifndef UP_ORDER_H
#define UP_ORDER_H

#include "engine/streams.h"
#include "engine/window.h"

enum { UP_MOST_BORROWED_RUNS = 64 };

typedef struct {
    up_streams *streams;
    const up_config *config;
    up_pool *pool;

    uint32_t lane;       /* whose turn it is */
    uint64_t turn_bytes; /* what it has given in this turn */
    up_run *borrowed[UP_MOST_BORROWED_RUNS];
    uint32_t borrowed_count;
    uint32_t borrowed_spent;
    bool input_ended; /* no run will follow the borrowed ones */

    up_window window;
    uint64_t passing; /* records still to come of a window that was fed in its shuffled order */
    up_record halt;   /* a fault that ends the pass once the window is drained */
    bool out_of_memory;

    /* For windows of bytes: where the lanes stand now, and where they stood at the start of the
     * half that is draining, of the one that is filling, and of the one after a full one. */
    up_bookmark now, draining, filling, following;
} up_order;

void up_order_init(up_order *order, up_streams *streams);

/* With the lock: frees spent runs, retires their streams, and borrows the runs that come next. */
void up_order_borrow(up_order *order);

/* These two say, just after borrowing, whether the next two would get anywhere. */
bool up_order_has_next(const up_order *order);
bool up_order_can_fill_window(const up_order *order);

/* The next record, valid until the next call. NULL if more must be borrowed first, or, with
 * `*ended` set, if there are no more. */
const up_record *up_order_next(up_order *order, bool *ended);
void up_order_fill_window(up_order *order);

void up_order_free(up_order *order);

#endif
