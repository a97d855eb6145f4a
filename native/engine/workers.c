/* Any worker frames, inflates, gathers and parses; the first few also own a queue.
 *
 * A worker with reads outstanding is the submission loop: it does nothing long, and a spare thread
 * takes its core while it waits. When reads complete at once, from the page cache, it goes on to
 * check and parse what it has just copied. */
#include "engine/workers.h"

#include <errno.h>
#include <stdlib.h>

/* More queues than this add nothing: each copies several GB/s from the page cache. */
enum { MOST_QUEUES = 4 };

enum { MOST_GATHERING_TURNS = 8 };

static void signal_all(up_workers *workers) {
    for (uint32_t i = 0; i < workers->count; i++)
        pthread_cond_signal(&workers->items[i].wake);
}

static bool is_dismissed(const up_engine *engine) {
    return engine->stopping || engine->workers.resting;
}

uint64_t up_workers_cpu_ns(const up_workers *workers) {
    uint64_t total = workers->ended_ns;
    for (uint32_t i = 0; i < workers->made; i++)
        total += workers->items[i].has_clock ? up_clock_ns(workers->items[i].clock) : 0;
    return total;
}

void up_workers_begin_resting(up_engine *engine) {
    engine->workers.resting = engine->workers.has_rested = true;
    signal_all(&engine->workers);
    pthread_cond_signal(&engine->consumer_wake);
}

void up_workers_begin_stopping(up_engine *engine) {
    engine->stopping = engine->reader.stopping = true;
    if (engine->reader.fetches)
        up_fetches_close(engine->reader.fetches);
    signal_all(&engine->workers);
    pthread_cond_broadcast(&engine->workers_changed);
}

up_next up_engine_status(const up_engine *engine) {
    const up_channel *channel = &engine->channel;
    if (engine->budget.out_of_memory)
        return UP_NEXT_NO_MEMORY;
    if (engine->stopping)
        return UP_NEXT_STOPPED;
    if (up_channel_is_hungry(channel))
        return UP_NEXT_HUNGRY;
    if (up_channel_has_batch(channel))
        return UP_NEXT_BATCH;
    return channel->closed && !channel->jobs ? UP_NEXT_END : UP_NEXT_WAITING;
}

static bool wants_input(const up_engine *engine) {
    return !engine->stopping && !engine->channel.closed;
}

static bool has_cpu_work(const up_engine *engine) {
    return engine->runs.to_frame || engine->channel.unparsed ||
           (engine->workers.gather_wanted && !engine->workers.gathering) ||
           (wants_input(engine) && up_runs_can_inflate(&engine->runs));
}

/* A sleeping worker that has work to do and a core to do it on. It counts as running from now. */
static up_worker *rouse_worker(up_engine *engine) {
    up_workers *workers = &engine->workers;
    bool core_free = workers->running < engine->config.threads;
    /* An idle disk is started even when the cores are taken; a busy one has its loop already. */
    bool may_read = engine->reader.cached ? core_free : !workers->waiting_for_disk;
    if (is_dismissed(engine) || (!core_free && !may_read))
        return NULL;
    up_worker *worker = workers->items, *end = worker + workers->count;
    while (worker < end && !worker->asleep)
        worker++;
    if (worker == end)
        return NULL;
    may_read = may_read && worker->submitter.queue && wants_input(engine);
    if (!(core_free && has_cpu_work(engine)) && !(may_read && up_reader_has_work(&engine->reader)))
        return NULL;
    worker->asleep = false;
    workers->running++;
    return worker;
}

void up_engine_unlock(up_engine *engine) {
    up_worker *worker = rouse_worker(engine);
    /* A server's next answer may be long in coming, and new reads shouldn't wait for it. */
    if (engine->reader.remote_reads && engine->workers.waiting_for_disk && wants_input(engine) &&
        up_reader_has_work(&engine->reader))
        up_fetches_nudge(engine->reader.fetches);
    if (engine->budget.out_of_memory && !engine->stopping)
        up_workers_begin_stopping(engine);
    bool has_news = engine->consumer_asleep && up_engine_status(engine) != UP_NEXT_WAITING;
    engine->consumer_asleep &= !has_news;
    /* Waking is a system call, and the thread that wakes needs the lock at once. */
    pthread_mutex_unlock(&engine->lock);
    if (worker)
        pthread_cond_signal(&worker->wake);
    if (has_news)
        pthread_cond_signal(&engine->consumer_wake);
}

/* Call after anything that may let the channel go on. A thread that is gathering already looks
 * again before it stops, so it can be left to that one. While the others keep parsing there is
 * always more to gather, so a thread stops after a few turns and sees to its reads. */
static void gather(up_engine *engine) {
    up_workers *workers = &engine->workers;
    if (workers->gathering)
        return;
    workers->gathering = true;
    bool more;
    for (int turn = 0; (more = !engine->stopping && up_channel_prepare(&engine->channel)); turn++) {
        if (turn == MOST_GATHERING_TURNS)
            break;
        up_engine_unlock(engine);
        up_channel_gather(&engine->channel);
        pthread_mutex_lock(&engine->lock);
    }
    workers->gathering = false;
    workers->gather_wanted = more;
}

/* Each of the steps below is false if it had nothing to do. */

static bool read_chunks(up_worker *worker, bool wait) {
    up_engine *engine = worker->engine;
    up_submitter *submitter = &worker->submitter;
    bool claimed = wants_input(engine) && up_reader_claim(&engine->reader, submitter);
    /* New requests may be all that is outstanding, and then show whether the bytes are cached. */
    wait = wait && submitter->outstanding;
    if (submitter->follow_ups || wait) {
        engine->workers.running -= wait;
        engine->workers.waiting_for_disk += wait;
        up_engine_unlock(engine);
        up_request *completed = up_reader_exchange(&engine->reader, submitter, wait);
        pthread_mutex_lock(&engine->lock);
        engine->workers.running += wait;
        engine->workers.waiting_for_disk -= wait;
        up_reader_complete(&engine->reader, submitter, completed, wait);
    } else if (!claimed) {
        return false;
    }
    /* A stream that ended early may have been waiting for its last read to come back. */
    gather(engine);
    return true;
}

/* `inflating` is NULL for plain streams. */
static bool make_runs(up_engine *engine, up_stopwatch *inflating) {
    up_tasks tasks;
    if (!(inflating ? up_runs_claim_compressed : up_runs_claim_plain)(&engine->runs, &tasks))
        return false;
    up_engine_unlock(engine);
    if (inflating)
        up_stopwatch_start(inflating);
    up_runs_frame(&tasks, &engine->config);
    uint64_t inflate_ns = inflating ? up_stopwatch_stop(inflating) : 0;
    pthread_mutex_lock(&engine->lock);
    engine->workers.inflate_ns += inflate_ns;
    up_runs_publish(&engine->runs, &tasks);
    if (engine->config.check_payloads) {
        up_engine_unlock(engine);
        up_runs_check(&tasks);
        pthread_mutex_lock(&engine->lock);
    }
    up_runs_finish(&tasks);
    gather(engine);
    return true;
}

static bool parse_batch(up_worker *worker) {
    up_engine *engine = worker->engine;
    const up_schema *schema = engine->config.schema;
    up_job *job = up_channel_claim(&engine->channel);
    if (!job)
        return false;
    /* That may have made room for another batch. The consumer may be waiting for this one. */
    engine->workers.gather_wanted = true;
    up_engine_unlock(engine);
    if (!worker->parser && schema)
        worker->parser = up_parser_new(schema, job->pool);
    up_stopwatch_start(&worker->parsing);
    bool built = (worker->parser || !schema) && up_job_build(job, worker->parser);
    uint64_t parse_ns = up_stopwatch_stop(&worker->parsing);
    pthread_mutex_lock(&engine->lock);
    engine->workers.parse_ns += parse_ns;
    if (built)
        up_channel_finish(&engine->channel, job);
    else
        engine->budget.out_of_memory = true;
    gather(engine);
    return true;
}

static bool take_step(up_worker *worker) {
    up_engine *engine = worker->engine;
    if (engine->workers.gather_wanted)
        gather(engine);
    if (worker->submitter.reads)
        return (!engine->reader.cached && read_chunks(worker, false)) || make_runs(engine, NULL) ||
               read_chunks(worker, true);
    bool has_queue = worker->submitter.queue;
    bool may_start_disk = has_queue && !engine->reader.cached && !engine->workers.waiting_for_disk;
    if (may_start_disk && read_chunks(worker, false))
        return true;
    if (engine->workers.running > engine->config.threads)
        return false;
    return make_runs(engine, NULL) || parse_batch(worker) ||
           (wants_input(engine) && make_runs(engine, &worker->inflating)) ||
           (has_queue && engine->reader.cached && read_chunks(worker, false)) ||
           (engine->workers.gather_wanted && !engine->workers.gathering);
}

static void fall_asleep(up_worker *worker) {
    up_engine *engine = worker->engine;
    worker->asleep = true;
    engine->workers.running--;
    up_engine_unlock(engine);
    pthread_mutex_lock(&engine->lock);
    if (up_workers_are_idle(&engine->workers))
        pthread_cond_broadcast(&engine->workers_changed);
    while (worker->asleep && !is_dismissed(engine))
        pthread_cond_wait(&worker->wake, &engine->lock);
}

/* Returns with the lock held. */
static void open_queue(up_worker *worker) {
    up_engine *engine = worker->engine;
    up_queue *queue = NULL;
    int status = 0;
    const up_config *config = &engine->config;
    if (worker->wants_queue && config->use_ring)
        status = up_ring_open(config->queue_depth, config->helpers, &queue);
    /* The kernel frees closed rings late, so one may be refused in the midst of a pass. */
    if (worker->wants_queue && (!config->use_ring || (status && engine->workers.has_rested)))
        status = up_pread_open(config->queue_depth, config->helpers, &queue);
    if (queue)
        status = up_fetches_wrap(engine->reader.fetches, &queue);
    pthread_mutex_lock(&engine->lock);
    worker->submitter = (up_submitter){.queue = queue};
    /* One queue is enough to run on. */
    if (worker == engine->workers.items && status) {
        engine->workers.start_error = status;
        engine->budget.out_of_memory |= engine->workers.has_rested;
    }
    engine->workers.starting--;
    pthread_cond_broadcast(&engine->workers_changed);
}

static void *work(void *argument) {
    up_worker *worker = argument;
    up_engine *engine = worker->engine;
    open_queue(worker);
    worker->has_clock = pthread_getcpuclockid(pthread_self(), &worker->clock) == 0;
    engine->workers.running++;
    while (!is_dismissed(engine))
        if (!take_step(worker))
            fall_asleep(worker);
    while (worker->submitter.reads)
        read_chunks(worker, true);
    worker->has_clock = false;
    engine->workers.ended_ns += up_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    up_engine_unlock(engine);
    if (worker->submitter.queue)
        worker->submitter.queue->close(worker->submitter.queue);
    up_parser_free(worker->parser);
    worker->parser = NULL;
    return NULL;
}

int up_workers_start(up_engine *engine) {
    const up_config *config = &engine->config;
    up_workers *workers = &engine->workers;
    uint32_t queues = (uint32_t)up_min(up_min(config->threads, config->queue_depth), MOST_QUEUES);
    uint32_t count = config->threads + queues;
    if (!workers->items && !(workers->items = calloc(count, sizeof *workers->items)))
        return -ENOMEM;
    int status = 0;
    pthread_mutex_lock(&engine->lock);
    for (; workers->made < count; workers->made++) {
        up_worker *worker = &workers->items[workers->made];
        *worker = (up_worker){.engine = engine, .wants_queue = workers->made < queues};
        pthread_cond_init(&worker->wake, NULL);
    }
    workers->resting = false;
    for (uint32_t i = 0; i < count && status == 0; i++) {
        up_worker *worker = &workers->items[i];
        worker->asleep = false;
        status = up_thread_start(&worker->thread, work, worker);
        workers->count += status == 0;
        workers->starting += status == 0;
    }
    /* Only the first start has to find out whether the back end works. */
    while (workers->starting && !workers->has_rested)
        pthread_cond_wait(&engine->workers_changed, &engine->lock);
    status = status ? status : workers->start_error;
    up_engine_unlock(engine);
    return status;
}

void up_workers_join(up_engine *engine) {
    up_workers *workers = &engine->workers;
    for (uint32_t i = 0; i < workers->count; i++)
        pthread_join(workers->items[i].thread, NULL);
    pthread_mutex_lock(&engine->lock);
    workers->count = workers->running = 0;
    pthread_mutex_unlock(&engine->lock);
}
