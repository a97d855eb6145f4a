/* The shuffle window: one half fills while the other is drawn from in random order.
 *
 * Saved states refer to the order made here: it must not change within a state version. */
#ifndef UP_WINDOW_H
#define UP_WINDOW_H

#include "container/records.h"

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

static inline uint64_t up_scramble(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

static inline uint32_t up_window_random_below(up_window *window, uint32_t bound) {
    window->random += 0x9e3779b97f4a7c15u;
    return (uint32_t)((unsigned __int128)up_scramble(window->random) * bound >> 64);
}

static inline uint64_t up_window_first_random(uint64_t seed, uint64_t number) {
    return up_scramble(seed ^ up_scramble(number));
}

/* Settles the next place of the order, and returns what stands there. */
static inline uint32_t up_window_settle(up_window *window, uint32_t *order, uint32_t count) {
    uint32_t *pick =
        &order[window->settled + up_window_random_below(window, count - window->settled)];
    uint32_t chosen = *pick;
    *pick = order[window->settled];
    return order[window->settled++] = chosen;
}

/* Starts drawing from what was filled. False when memory is short. */
static inline bool up_window_turn(up_window *window, const up_config *config, up_pool *pool) {
    uint32_t count = (uint32_t)up_records_count(&window->filling);
    window->order.size = 0;
    uint32_t *order = up_array_extend(&window->order, pool, count * sizeof *order);
    if (!order)
        return false;
    for (uint32_t i = 0; i < count; i++)
        order[i] = i;
    up_records_free(&window->draining);
    window->draining = window->filling;
    window->filling = (up_records){0};
    window->drawn = window->settled = 0;
    window->random =
        up_window_first_random(config->window_seed, config->first_window + window->turns);
    window->turns++;
    return true;
}

/* Valid until the next call; NULL when this half is used up. */
static inline const up_record *up_window_draw(up_window *window) {
    uint32_t count = (uint32_t)up_records_count(&window->draining);
    if (window->drawn >= count) {
        up_records_free(&window->draining);
        return NULL;
    }
    uint32_t *order = (uint32_t *)(void *)window->order.data;
    const up_record *records = up_records_items(&window->draining);
    while (window->settled < count && window->settled - window->drawn < 16) {
        uint32_t chosen = up_window_settle(window, order, count);
        __builtin_prefetch(&records[chosen]);
        __builtin_prefetch(&records[chosen].codec);
    }
    return &records[order[window->drawn++]];
}

static inline void up_window_free(up_window *window) {
    up_records_free(&window->filling);
    up_records_free(&window->draining);
    up_array_free(&window->order);
}

#endif
