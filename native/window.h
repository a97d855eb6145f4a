/* The shuffle window: one half fills while the other is drawn from in random order. */
#ifndef UP_WINDOW_H
#define UP_WINDOW_H

#include "records.h"

typedef struct {
    up_records filling;
    up_records draining;
    up_array order; /* of uint32_t: places in `draining`, shuffled a little ahead of `drawn` */
    uint32_t drawn;
    uint32_t settled; /* how much of `order` is final */
    uint64_t turns;
    uint64_t random;
} up_window;

static inline bool up_window_is_full(const up_window *window, const up_config *config) {
    size_t count = up_records_count(&window->filling);
    return (config->window_records && count >= config->window_records) ||
           (config->window_bytes && window->filling.bytes >= config->window_bytes) ||
           count == UINT32_MAX;
}

/* Starts drawing from what was filled. False when memory is short. */
bool up_window_turn(up_window *window, const up_config *config, up_pool *pool);

/* Valid until the next call; NULL when this half is used up. */
const up_record *up_window_draw(up_window *window);

void up_window_free(up_window *window);

#endif
