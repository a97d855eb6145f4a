#include "engine/channel.h"

#include <math.h>

#include "base/thread.h"

enum { MOST_JOBS = 1024 };

/* Varints and deflated values grow when they are parsed. Until it is seen by how much, groups are
 * kept small, and few batches are begun. */
enum { FIRST_GROWTH = 64 };

static uint64_t growth(const up_channel *channel) {
    return channel->growth ? channel->growth : channel->config->schema ? FIRST_GROWTH : 1;
}

/* What parsing is likely to add to batches that are charged this much. */
static uint64_t likely_addition(const up_channel *channel, uint64_t charge) {
    double share = channel->growth ? channel->added_share : (double)(growth(channel) - 1);
    return (uint64_t)fmin(share * (double)charge, (double)channel->budget->limit);
}

static bool has_room(const up_channel *channel) {
    const up_config *config = channel->config;
    if (!channel->jobs)
        return !config->frugal || channel->awaited ||
               channel->last_job_bytes <= channel->budget->limit;
    uint64_t bytes = channel->budget->batch_bytes + channel->last_job_bytes +
                     likely_addition(channel, channel->unbuilt_bytes);
    return bytes <= up_budget_batch_limit(channel->budget) && channel->job_count < MOST_JOBS &&
           (!config->channel_records ||
            channel->job_records + config->batch_records <= config->channel_records);
}

uint64_t up_channel_full_ns(const up_channel *channel) {
    return channel->full_ns + (channel->full_since_ns ? up_now_ns() - channel->full_since_ns : 0);
}

static void end_wait_for_room(up_channel *channel) {
    channel->full_ns = up_channel_full_ns(channel);
    channel->full_since_ns = 0;
}

static bool may_open(up_channel *channel) {
    if (!has_room(channel)) {
        if (!channel->full_since_ns)
            channel->full_since_ns = up_now_ns();
        return false;
    }
    end_wait_for_room(channel);
    /* What a batch weighs is known only once it is parsed, so few wait for that. */
    return channel->unparsed_count < channel->config->threads;
}

static void seal(up_channel *channel) {
    up_job *job = channel->open_job;
    channel->open_job = NULL;
    channel->is_open = channel->is_complete = false;
    job->charge = up_job_expected_bytes(job);
    job->extents_retired = channel->order->streams->extents_retired;
    *(channel->jobs ? &channel->last_job->next : &channel->jobs) = job;
    channel->last_job = job;
    if (!channel->unparsed)
        channel->unparsed = job;
    channel->job_count++;
    channel->unparsed_count++;
    channel->unbuilt_bytes += job->charge;
    channel->job_records += up_records_count(&job->input);
    channel->last_job_bytes =
        up_max(channel->last_job_bytes, job->charge + likely_addition(channel, job->charge));
    channel->budget->batch_bytes += job->charge;
}

/* Where a batch may be of any size, the records in hand go out before more of the plan is asked
 * for. */
static bool waits_for_plan(const up_channel *channel) {
    return channel->config->extents_ahead && channel->config->batch_bytes &&
           up_streams_are_spent(channel->order->streams) && !up_order_has_next(channel->order);
}

bool up_channel_prepare(up_channel *channel) {
    up_budget *budget = channel->budget;
    budget->out_of_memory |= channel->out_of_memory || channel->order->out_of_memory;
    if (channel->closed || budget->out_of_memory)
        return false;
    up_order_borrow(channel->order);
    if (channel->open_job && (channel->is_complete || channel->is_last || waits_for_plan(channel)))
        seal(channel);
    budget->open_bytes = channel->open_job ? channel->open_job->input.bytes : 0;
    up_budget_note_peak(budget);
    if ((channel->closed = channel->is_last))
        return false;
    channel->group_bytes = channel->config->batch_bytes / growth(channel);
    channel->is_open = channel->is_open || may_open(channel);
    return (channel->is_open && up_order_has_next(channel->order)) ||
           up_order_can_fill_window(channel->order);
}

static bool is_whole_batch(const up_channel *channel) {
    const up_config *config = channel->config;
    const up_records *input = &channel->open_job->input;
    size_t count = up_records_count(input);
    if (count == (size_t)config->batch_records * config->parts ||
        channel->gathered == (config->skip_records + config->cut_at) * config->parts)
        return true;
    if (!config->batch_bytes || count % config->parts)
        return false;
    /* One short group mustn't leave all the later ones astride the batches of a loader. */
    uint64_t records = channel->gathered / config->parts - config->skip_records;
    return records % config->batch_records == 0 ||
           up_job_bytes_with_defaults(channel->open_job) >= channel->group_bytes;
}

static bool add_record(up_channel *channel, const up_record *record) {
    up_pool *pool = channel->order->pool;
    if (!channel->open_job) {
        if (!(channel->open_job = up_job_new(channel->config, pool)))
            return false;
        channel->open_job->batch.bookmark = channel->order->draining;
    }
    return up_records_add(&channel->open_job->input, pool, record);
}

void up_channel_gather(up_channel *channel) {
    const up_config *config = channel->config;
    if (!channel->is_open) {
        up_order_fill_window(channel->order);
        return;
    }
    while (!channel->is_complete && !channel->is_last) {
        bool ended = false;
        const up_record *record = up_order_next(channel->order, &ended);
        if (!record) {
            channel->is_last = ended;
            return;
        }
        if (++channel->gathered <= config->skip_records * config->parts &&
            !up_fault_is_fatal(record->fault))
            continue;
        if ((channel->out_of_memory = !add_record(channel, record)))
            return;
        channel->is_last = up_fault_ends_pass(record->fault, config);
        channel->is_complete = is_whole_batch(channel);
    }
}

up_job *up_channel_claim(up_channel *channel) {
    up_job *job = channel->unparsed;
    if (job) {
        channel->unparsed = job->next;
        channel->unparsed_count--;
    }
    return job;
}

void up_channel_finish(up_channel *channel, up_job *job) {
    uint64_t grown = job->built_bytes / up_max(up_job_bytes_with_defaults(job), 1);
    channel->growth = up_max(up_max(grown, growth(channel) / 2), 1);
    channel->last_job_bytes = up_max(job->charge, job->built_bytes);
    channel->added_share =
        (double)(channel->last_job_bytes - job->charge) / (double)up_max(job->charge, 1);
    channel->unbuilt_bytes -= job->charge;
    channel->budget->batch_bytes += job->built_bytes - job->charge;
    job->charge = job->built_bytes;
    job->built = true;
    up_budget_note_peak(channel->budget);
}

bool up_channel_is_hungry(const up_channel *channel) {
    const up_streams *streams = channel->order->streams;
    uint32_t ahead = channel->config->extents_ahead;
    if (streams->plan_ended || channel->closed)
        return false;
    if (!ahead)
        return up_streams_are_running_low(streams);
    return streams->extents_fed - channel->extents_handed_over < ahead ||
           (up_streams_are_spent(streams) && !channel->jobs);
}

up_batch *up_channel_take(up_channel *channel) {
    up_job *job = channel->jobs;
    channel->jobs = job->next;
    channel->awaited = false;
    channel->job_count--;
    channel->job_records -= up_records_count(&job->input);
    channel->extents_handed_over = job->extents_retired;
    channel->budget->batch_bytes -= job->charge;
    return &job->batch;
}

void up_channel_free(up_channel *channel) {
    end_wait_for_room(channel);
    if (channel->open_job)
        up_batch_free(&channel->open_job->batch);
    channel->open_job = NULL;
    for (up_job *next; channel->jobs; channel->jobs = next) {
        next = channel->jobs->next;
        up_batch_free(&channel->jobs->batch);
    }
}
