/* Saved states refer to the order made here: it must not change within a state version. */
#include "window.h"

static uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

static uint32_t random_below(up_window *window, uint32_t bound) {
    window->random += 0x9e3779b97f4a7c15u;
    return (uint32_t)((unsigned __int128)scramble(window->random) * bound >> 64);
}

bool up_window_turn(up_window *window, const up_config *config, up_pool *pool) {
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
    window->random = scramble(config->window_seed ^ scramble(config->first_window + window->turns));
    window->turns++;
    return true;
}

const up_record *up_window_draw(up_window *window) {
    uint32_t count = (uint32_t)up_records_count(&window->draining);
    if (window->drawn >= count) {
        up_records_free(&window->draining);
        return NULL;
    }
    uint32_t *order = (uint32_t *)(void *)window->order.data;
    const up_record *records = up_records_items(&window->draining);
    for (; window->settled < count && window->settled - window->drawn < 16; window->settled++) {
        uint32_t *pick = &order[window->settled + random_below(window, count - window->settled)];
        uint32_t chosen = *pick;
        *pick = order[window->settled];
        order[window->settled] = chosen;
        __builtin_prefetch(&records[chosen]);
        __builtin_prefetch(&records[chosen].format);
    }
    return &records[order[window->drawn++]];
}

void up_window_free(up_window *window) {
    up_records_free(&window->filling);
    up_records_free(&window->draining);
    up_array_free(&window->order);
}
