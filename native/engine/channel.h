/* The channel's last stage: records are gathered into batches, which are parsed on any thread and
 * handed over in order. Gathering stops when it is full, and that holds back framing and reading in
 * turn.
 *
 * Every call needs the engine's lock, except up_channel_gather, which is where records are copied.
 *
 * Invariants:
 * - One thread gathers at a time. It alone touches the order and the fields marked below.
 * - Batches are sealed, begun and handed over in one order; only their parsing overlaps.
 * - A batch is open only if there was room for it, and an empty channel always has room for
 *   one that is waited for.
 * - Once the channel is closed, no batch is added. */
#ifndef UP_CHANNEL_H
#define UP_CHANNEL_H

#include "batch/batch.h"
#include "engine/order.h"

typedef struct {
    up_order *order;
    const up_config *config;
    up_budget *budget;

    /* The gathering thread's. */
    bool is_open;     /* there is room for the batch that is being gathered */
    up_job *open_job; /* that batch; NULL until it has been made */
    bool is_complete; /* it needs no more records */
    bool is_last;     /* no batch follows it */
    bool out_of_memory;
    uint64_t group_bytes; /* `batch_bytes`, less what parsing is likely to add */
    uint64_t gathered;    /* records and parts since the start of the pass */

    up_job *jobs, *last_job;
    up_job *unparsed; /* the first job that no thread has started */
    uint32_t job_count;
    uint32_t unparsed_count;
    uint64_t job_records;
    uint64_t last_job_bytes;
    uint64_t unbuilt_bytes; /* the charges of the batches that aren't built yet */
    double added_share;     /* what parsing added to the last batch, for each byte of its charge */
    uint64_t growth; /* how many times larger than expected batches have lately been; 0 at first */
    uint64_t extents_handed_over;
    bool closed;
    bool awaited; /* the consumer has had to wait for the next batch */

    uint64_t full_since_ns; /* 0 while there is room */
    uint64_t full_ns;
} up_channel;

/* Seals what was gathered if that is a whole batch, and prepares to go on. False if gathering would
 * get nowhere. */
bool up_channel_prepare(up_channel *channel);
void up_channel_gather(up_channel *channel);

/* The next batch to parse, or NULL. Give it back once it is built. */
up_job *up_channel_claim(up_channel *channel);
void up_channel_finish(up_channel *channel, up_job *job);

/* Whether the consumer should feed more of the plan. */
bool up_channel_is_hungry(const up_channel *channel);

static inline bool up_channel_has_batch(const up_channel *channel) {
    return channel->jobs && channel->jobs->built;
}

/* There must be a batch. */
up_batch *up_channel_take(up_channel *channel);

/* The time that gathering has waited for room. */
uint64_t up_channel_full_ns(const up_channel *channel);

void up_channel_free(up_channel *channel);

#endif
