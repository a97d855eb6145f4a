/* The shuffle window: one half fills while the other is drawn from in random order.
 *
 * Saved states refer to the order made here: it must not change within a state version. */
#ifndef UP_WINDOW_H
#define UP_WINDOW_H

#include "base/hash.h"
#include "container/records.h"

/* An up_record is larger than a short record is. So of neighbours in one buffer only the first, the
 * leader, is kept whole, and each is described by how it differs from that. */
typedef struct {
    uint32_t leader;
    uint32_t records_on;
    uint32_t bytes_on;
    uint32_t size; /* unused if `bytes_on` is 0 */
} up_held;

typedef struct {
    up_records leaders;
    up_array held;  /* of up_held, one for each record */
    uint64_t bytes; /* as up_record_cost counts them */
} up_half;

/* Places are picked this far ahead of their use, so that they can be fetched meanwhile. */
enum { UP_PICKS_AHEAD = 16 };

typedef struct {
    up_half filling;
    up_half draining;
    uint32_t drawn;
    uint32_t picked;
    uint32_t picks[UP_PICKS_AHEAD];
    up_record record; /* the one that was drawn last */
    uint64_t turns;
    uint64_t random;
} up_window;

static inline uint32_t up_half_count(const up_half *half) {
    return (uint32_t)(half->held.size / sizeof(up_held));
}

static inline void up_half_free(up_half *half) {
    up_records_free(&half->leaders);
    up_array_free(&half->held);
    half->bytes = 0;
}

static inline bool up_record_can_follow(const up_record *leader, const up_record *record) {
    uint64_t bytes_on = record->offset - leader->offset;
    return record->data && record->buffer == leader->buffer && record->file == leader->file &&
           !(record->fault | leader->fault) &&
           (uintptr_t)record->data - (uintptr_t)leader->data == bytes_on &&
           (bytes_on | (record->number - leader->number) | record->size) <= UINT32_MAX;
}

/* False when memory is short. */
static inline bool up_half_add(up_half *half, up_pool *pool, const up_record *record) {
    size_t leaders = up_records_count(&half->leaders);
    if (!leaders || !up_record_can_follow(&up_records_items(&half->leaders)[leaders - 1], record)) {
        if (!up_records_add(&half->leaders, pool, record))
            return false;
        leaders++;
    }
    const up_record *leader = &up_records_items(&half->leaders)[leaders - 1];
    up_held held = {(uint32_t)leaders - 1, (uint32_t)(record->number - leader->number),
                    (uint32_t)(record->offset - leader->offset), (uint32_t)record->size};
    half->bytes += up_record_cost(record);
    return up_array_append(&half->held, pool, &held, sizeof held);
}

static inline bool up_window_is_full(const up_window *window, const up_config *config) {
    uint32_t count = up_half_count(&window->filling);
    return (config->window_records && count >= config->window_records) ||
           (config->window_bytes && window->filling.bytes >= config->window_bytes) ||
           count == UINT32_MAX;
}

static inline uint64_t up_window_first_random(uint64_t seed, uint64_t number) {
    return up_scramble(seed ^ up_scramble(number));
}

/* A step of Fisher and Yates's shuffle: the place, from `place` on, whose record goes there. */
static inline uint32_t up_window_pick(uint64_t *random, uint32_t place, uint32_t count) {
    *random += 0x9e3779b97f4a7c15u;
    return place + (uint32_t)((unsigned __int128)up_scramble(*random) * (count - place) >> 64);
}

/* Starts drawing from what was filled. */
static inline void up_window_turn(up_window *window, const up_config *config) {
    up_half_free(&window->draining);
    window->draining = window->filling;
    window->filling = (up_half){0};
    window->drawn = window->picked = 0;
    window->random =
        up_window_first_random(config->window_seed, config->first_window + window->turns);
    window->turns++;
}

/* Valid until the next call; NULL when this half is used up. */
static inline const up_record *up_window_draw(up_window *window) {
    uint32_t count = up_half_count(&window->draining);
    if (window->drawn >= count) {
        up_half_free(&window->draining);
        return NULL;
    }
    up_held *held = (up_held *)(void *)window->draining.held.data;
    while (window->picked < count && window->picked - window->drawn < UP_PICKS_AHEAD) {
        uint32_t pick = up_window_pick(&window->random, window->picked, count);
        window->picks[window->picked++ % UP_PICKS_AHEAD] = pick;
        __builtin_prefetch(&held[pick], 1);
    }
    up_held *pick = &held[window->picks[window->drawn % UP_PICKS_AHEAD]], chosen = *pick;
    *pick = held[window->drawn++];

    up_record *record = &window->record;
    *record = up_records_items(&window->draining.leaders)[chosen.leader];
    record->number += chosen.records_on;
    if (chosen.bytes_on) {
        record->data += chosen.bytes_on;
        record->offset += chosen.bytes_on;
        record->size = chosen.size;
    }
    return record;
}

static inline void up_window_free(up_window *window) {
    up_half_free(&window->filling);
    up_half_free(&window->draining);
}

#endif
