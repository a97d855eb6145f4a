/* The bounded channel: records are gathered into batches, parsed on any thread, and handed over in
 * order. Gathering stops when it is full, and that holds back framing and reading in turn. */
#include "engine.h"

enum { MOST_JOBS = 1024 };

void up_channel_note_size(up_engine *engine) {
    uint64_t open_bytes = engine->open_job ? engine->open_job->input.bytes : 0;
    uint64_t size = engine->read_bytes + engine->inflated_bytes + engine->job_bytes + open_bytes;
    engine->stats.max_channel_bytes = up_max(engine->stats.max_channel_bytes, size);
}

static bool has_room(const up_engine *engine) {
    const up_config *config = &engine->config;
    if (!engine->jobs)
        return true;
    uint64_t limit = config->channel_bytes - up_read_limit(engine) - up_inflate_limit(engine);
    return engine->job_bytes + engine->last_job_bytes <= limit && engine->job_count < MOST_JOBS &&
           (!config->channel_records ||
            engine->job_records + config->batch_records <= config->channel_records);
}

static bool open_job(up_engine *engine) {
    if (!has_room(engine)) {
        if (!engine->blocked_since_ns)
            engine->blocked_since_ns = up_now_ns();
        return false;
    }
    if (engine->blocked_since_ns)
        engine->stats.producer_wait_ns += up_now_ns() - engine->blocked_since_ns;
    engine->blocked_since_ns = 0;
    /* What a batch weighs is known only once it is parsed, so few wait for that. */
    if (engine->unparsed_count >= engine->config.threads)
        return false;
    if (!(engine->open_job = up_job_new(&engine->config, engine->pool)))
        up_engine_fail(engine);
    return engine->open_job != NULL;
}

static void seal(up_engine *engine) {
    up_job *job = engine->open_job;
    engine->open_job = NULL;
    if (!up_records_count(&job->input)) {
        up_batch_free(&job->batch);
        return;
    }
    job->charge = up_job_expected_bytes(job);
    job->extents_retired = engine->extents_retired;
    *(engine->jobs ? &engine->last_job->next : &engine->jobs) = job;
    engine->last_job = job;
    if (!engine->unparsed)
        engine->unparsed = job;
    engine->job_count++;
    engine->unparsed_count++;
    engine->job_records += up_records_count(&job->input);
    engine->job_bytes += job->charge;
    engine->last_job_bytes = up_max(engine->last_job_bytes, job->charge);
    up_channel_note_size(engine);
}

static bool job_is_full(const up_engine *engine) {
    const up_config *config = &engine->config;
    const up_records *input = &engine->open_job->input;
    size_t count = up_records_count(input);
    if (count == (size_t)config->batch_records * config->parts ||
        engine->gathered == (config->skip_records + config->cut_at) * config->parts)
        return true;
    return config->batch_bytes && input->bytes >= config->batch_bytes && count % config->parts == 0;
}

/* Where a batch may be of any size, the records in hand go out before more is asked for. */
static bool waits_for_plan(const up_engine *engine) {
    return engine->config.extents_ahead && engine->config.batch_bytes &&
           engine->extents_retired == engine->extents_fed;
}

static void close_channel(up_engine *engine) {
    seal(engine);
    engine->closed = true;
    pthread_cond_broadcast(&engine->deliverable);
}

void up_channel_gather(up_engine *engine) {
    const up_config *config = &engine->config;
    while (!engine->closed && !engine->stopping && (engine->open_job || open_job(engine))) {
        bool ended = false;
        const up_record *record = up_order_next(engine, &ended);
        if (!record) {
            if (ended)
                close_channel(engine);
            else if (waits_for_plan(engine))
                seal(engine);
            break;
        }
        if (++engine->gathered <= config->skip_records * config->parts &&
            !up_fault_is_fatal(record->fault))
            continue;
        if (!up_records_add(&engine->open_job->input, engine->pool, record))
            up_engine_fail(engine);
        else if (up_fault_ends_pass(record->fault, config))
            close_channel(engine);
        else if (job_is_full(engine))
            seal(engine);
    }
    if (!engine->closed && !engine->stopping)
        up_order_fill_window(engine);
}

bool up_channel_parse(up_worker *worker) {
    up_engine *engine = worker->engine;
    up_job *job = engine->unparsed;
    if (!job)
        return false;
    engine->unparsed = job->next;
    engine->unparsed_count--;
    up_channel_gather(engine);
    up_workers_nudge(engine);

    pthread_mutex_unlock(&engine->lock);
    if (!worker->parser && engine->config.schema)
        worker->parser = up_parser_new(engine->config.schema, engine->pool);
    bool built = (worker->parser || !engine->config.schema) && up_job_build(job, worker->parser);
    pthread_mutex_lock(&engine->lock);

    if (!built) {
        up_engine_fail(engine);
        return true;
    }
    engine->last_job_bytes = up_max(job->charge, job->built_bytes);
    engine->job_bytes += job->built_bytes - job->charge;
    job->charge = job->built_bytes;
    job->built = true;
    up_channel_note_size(engine);
    if (job == engine->jobs)
        pthread_cond_broadcast(&engine->deliverable);
    up_channel_gather(engine);
    return true;
}

up_job *up_channel_take(up_engine *engine) {
    up_job *job = engine->jobs;
    if (!job || !job->built)
        return NULL;
    engine->jobs = job->next;
    engine->job_count--;
    engine->extents_handed_over = job->extents_retired;
    engine->job_records -= up_records_count(&job->input);
    engine->job_bytes -= job->charge;
    up_channel_gather(engine);
    up_workers_nudge(engine);
    return job;
}

void up_channel_free(up_engine *engine) {
    if (engine->open_job)
        up_batch_free(&engine->open_job->batch);
    engine->open_job = NULL;
    for (up_job *next; engine->jobs; engine->jobs = next) {
        next = engine->jobs->next;
        up_batch_free(&engine->jobs->batch);
    }
}
