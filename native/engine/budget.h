/* The budget: how `channel_bytes` is shared out, and how much of it each stage holds.
 *
 * Reads get a quarter. Inflated bytes get a half once a compressed file is met. Batches get the
 * rest.
 *
 * Invariants, under the engine's lock:
 * - Whatever is charged is refunded by the same amount when it is freed or handed over.
 * - A limit holds back only new work. The stream that is waited for may always take one more read
 *   or one more step of inflating, and an empty channel one batch, so no limit can stop a pass. */
#ifndef UP_BUDGET_H
#define UP_BUDGET_H

#include "base/buffer.h"

typedef struct {
    uint64_t limit;
    bool met_compressed;
    bool out_of_memory; /* an allocation failed, which ends the pass */

    uint64_t read_bytes;     /* chunks, and the runs framed from plain ones */
    uint64_t inflated_bytes; /* runs framed from compressed chunks */
    uint64_t open_bytes;     /* the batch that is being gathered */
    uint64_t batch_bytes;    /* sealed batches */
    uint64_t peak_bytes;
} up_budget;

static inline uint64_t up_budget_read_limit(const up_budget *budget) { return budget->limit / 4; }

static inline uint64_t up_budget_inflate_limit(const up_budget *budget) {
    return budget->met_compressed ? budget->limit / 2 : 0;
}

static inline uint64_t up_budget_batch_limit(const up_budget *budget) {
    return budget->limit - up_budget_read_limit(budget) - up_budget_inflate_limit(budget);
}

/* Where a stream's framed bytes are counted. */
static inline uint64_t *up_budget_of_runs(up_budget *budget, bool compressed) {
    return compressed ? &budget->inflated_bytes : &budget->read_bytes;
}

static inline void up_budget_note_peak(up_budget *budget) {
    uint64_t unsealed = budget->read_bytes + budget->inflated_bytes + budget->open_bytes;
    budget->peak_bytes = up_max(budget->peak_bytes, unsealed + budget->batch_bytes);
}

#endif
