/* Any thread frames, inflates, gathers and parses; the first few also own a queue.
 *
 * A thread with reads outstanding is the submission loop: it does nothing long, and a spare thread
 * takes its core while it waits. When reads complete at once, from the page cache, it goes on to
 * check and parse what it has just copied: one loop would be bound by one core, as cached reads are
 * copied inside the submit call, and it would pass cold cache lines to the others. */
#include "engine/threads.h"

#include <errno.h>
#include <stdlib.h>

/* More queues than this add nothing: each copies several GB/s from the page cache. */
enum { MOST_QUEUES = 4 };

enum { MOST_GATHERING_TURNS = 8 };

static void signal_all(up_threads *threads) {
    for (uint32_t i = 0; i < threads->count; i++)
        pthread_cond_signal(&threads->items[i].wake);
}

static bool must_end(const up_engine *engine) {
    return engine->stopping || engine->threads.suspended;
}

uint64_t up_threads_cpu_ns(const up_threads *threads) {
    uint64_t total = threads->ended_ns;
    for (uint32_t i = 0; i < threads->made; i++)
        total += threads->items[i].has_clock ? up_clock_ns(threads->items[i].clock) : 0;
    return total;
}

void up_threads_begin_suspending(up_engine *engine) {
    engine->threads.suspended = true;
    engine->threads.was_suspended = true;
    signal_all(&engine->threads);
    pthread_cond_signal(&engine->consumer_wake);
}

void up_threads_begin_stopping(up_engine *engine) {
    engine->stopping = engine->reader.stopping = true;
    if (engine->reader.fetches)
        up_fetches_close(engine->reader.fetches);
    signal_all(&engine->threads);
    pthread_cond_broadcast(&engine->threads_changed);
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
           (engine->threads.gather_wanted && !engine->threads.gathering) ||
           (wants_input(engine) && up_runs_can_inflate(&engine->runs));
}

/* A sleeping thread that has work to do and a core to do it on. It counts as running from now. */
static up_engine_thread *thread_to_wake(up_engine *engine) {
    up_threads *threads = &engine->threads;
    bool core_free = threads->running < engine->config.threads;
    /* An idle disk is started even when the cores are taken; a busy one has its loop already. */
    bool may_read = engine->reader.cached ? core_free : !threads->waiting_for_disk;
    if (must_end(engine) || (!core_free && !may_read))
        return NULL;
    up_engine_thread *thread = threads->items, *end = thread + threads->count;
    while (thread < end && !thread->asleep)
        thread++;
    if (thread == end)
        return NULL;
    may_read = may_read && thread->submitter.queue && wants_input(engine);
    if (!(core_free && has_cpu_work(engine)) && !(may_read && up_reader_has_work(&engine->reader)))
        return NULL;
    thread->asleep = false;
    threads->running++;
    return thread;
}

void up_engine_unlock(up_engine *engine) {
    up_engine_thread *thread = thread_to_wake(engine);
    /* A server's next answer may be long in coming, and new reads shouldn't wait for it. */
    if (engine->reader.remote_reads && engine->threads.waiting_for_disk && wants_input(engine) &&
        up_reader_has_work(&engine->reader))
        up_fetches_nudge(engine->reader.fetches);
    if (engine->budget.out_of_memory && !engine->stopping)
        up_threads_begin_stopping(engine);
    bool has_news = engine->consumer_asleep && up_engine_status(engine) != UP_NEXT_WAITING;
    engine->consumer_asleep &= !has_news;
    /* Waking is a system call, and the thread that wakes needs the lock at once. */
    pthread_mutex_unlock(&engine->lock);
    if (thread)
        pthread_cond_signal(&thread->wake);
    if (has_news)
        pthread_cond_signal(&engine->consumer_wake);
}

/* Call after anything that may let the channel go on. A thread that is gathering already looks
 * again before it stops, so it can be left to that one. While the others keep parsing there is
 * always more to gather, so a thread stops after a few turns and sees to its reads. */
static void gather(up_engine *engine) {
    up_threads *threads = &engine->threads;
    if (threads->gathering)
        return;
    threads->gathering = true;
    bool more;
    for (int turn = 0; (more = !engine->stopping && up_channel_prepare(&engine->channel)); turn++) {
        if (turn == MOST_GATHERING_TURNS)
            break;
        up_engine_unlock(engine);
        up_channel_gather(&engine->channel);
        pthread_mutex_lock(&engine->lock);
    }
    threads->gathering = false;
    threads->gather_wanted = more;
}

/* Each of the steps below is false if it had nothing to do. */

static bool read_chunks(up_engine_thread *thread, bool wait) {
    up_engine *engine = thread->engine;
    up_submitter *submitter = &thread->submitter;
    bool claimed = wants_input(engine) && up_reader_claim(&engine->reader, submitter);
    /* New requests may be all that is outstanding, and then show whether the bytes are cached. */
    wait = wait && submitter->outstanding;
    if (submitter->follow_ups || wait) {
        engine->threads.running -= wait;
        engine->threads.waiting_for_disk += wait;
        up_engine_unlock(engine);
        up_request *completed = up_reader_exchange(&engine->reader, submitter, wait);
        pthread_mutex_lock(&engine->lock);
        engine->threads.running += wait;
        engine->threads.waiting_for_disk -= wait;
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
    engine->threads.inflate_ns += inflate_ns;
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

static bool parse_batch(up_engine_thread *thread) {
    up_engine *engine = thread->engine;
    const up_schema *schema = engine->config.schema;
    up_job *job = up_channel_claim(&engine->channel);
    if (!job)
        return false;
    /* That may have made room for another batch. The consumer may be waiting for this one. */
    engine->threads.gather_wanted = true;
    up_engine_unlock(engine);
    if (!thread->parser && schema)
        thread->parser = up_parser_new(schema, job->pool);
    up_stopwatch_start(&thread->parsing);
    bool built = (thread->parser || !schema) && up_job_build(job, thread->parser);
    uint64_t parse_ns = up_stopwatch_stop(&thread->parsing);
    pthread_mutex_lock(&engine->lock);
    engine->threads.parse_ns += parse_ns;
    if (built)
        up_channel_finish(&engine->channel, job);
    else
        engine->budget.out_of_memory = true;
    gather(engine);
    return true;
}

static bool take_step(up_engine_thread *thread) {
    up_engine *engine = thread->engine;
    if (engine->threads.gather_wanted)
        gather(engine);
    if (thread->submitter.reads)
        return (!engine->reader.cached && read_chunks(thread, false)) || make_runs(engine, NULL) ||
               read_chunks(thread, true);
    bool has_queue = thread->submitter.queue;
    bool may_start_disk = has_queue && !engine->reader.cached && !engine->threads.waiting_for_disk;
    if (may_start_disk && read_chunks(thread, false))
        return true;
    if (engine->threads.running > engine->config.threads)
        return false;
    return make_runs(engine, NULL) || parse_batch(thread) ||
           (wants_input(engine) && make_runs(engine, &thread->inflating)) ||
           (has_queue && engine->reader.cached && read_chunks(thread, false)) ||
           (engine->threads.gather_wanted && !engine->threads.gathering);
}

static void fall_asleep(up_engine_thread *thread) {
    up_engine *engine = thread->engine;
    thread->asleep = true;
    engine->threads.running--;
    up_engine_unlock(engine);
    pthread_mutex_lock(&engine->lock);
    if (up_threads_are_idle(&engine->threads))
        pthread_cond_broadcast(&engine->threads_changed);
    while (thread->asleep && !must_end(engine))
        pthread_cond_wait(&thread->wake, &engine->lock);
}

/* Returns with the lock held. */
static void open_queue(up_engine_thread *thread) {
    up_engine *engine = thread->engine;
    up_queue *queue = NULL;
    int status = 0;
    const up_config *config = &engine->config;
    if (thread->wants_queue && config->use_ring)
        status = up_ring_open(config->queue_depth, config->helpers, &queue);
    /* The kernel frees closed rings late, so one may be refused in the midst of a pass. */
    if (thread->wants_queue && (!config->use_ring || (status && engine->threads.was_suspended)))
        status = up_pread_open(config->queue_depth, config->helpers, &queue);
    if (queue)
        status = up_fetches_wrap(engine->reader.fetches, &queue);
    pthread_mutex_lock(&engine->lock);
    thread->submitter = (up_submitter){.queue = queue};
    /* One queue is enough to run on. */
    if (thread == engine->threads.items && status) {
        engine->threads.start_error = status;
        engine->budget.out_of_memory |= engine->threads.was_suspended;
    }
    engine->threads.starting--;
    pthread_cond_broadcast(&engine->threads_changed);
}

static void *work(void *argument) {
    up_engine_thread *thread = argument;
    up_engine *engine = thread->engine;
    open_queue(thread);
    thread->has_clock = pthread_getcpuclockid(pthread_self(), &thread->clock) == 0;
    engine->threads.running++;
    while (!must_end(engine))
        if (!take_step(thread))
            fall_asleep(thread);
    while (thread->submitter.reads)
        read_chunks(thread, true);
    thread->has_clock = false;
    engine->threads.ended_ns += up_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    up_engine_unlock(engine);
    if (thread->submitter.queue)
        thread->submitter.queue->close(thread->submitter.queue);
    up_parser_free(thread->parser);
    thread->parser = NULL;
    return NULL;
}

int up_threads_start(up_engine *engine) {
    const up_config *config = &engine->config;
    up_threads *threads = &engine->threads;
    uint32_t queues = (uint32_t)up_min(up_min(config->threads, config->queue_depth), MOST_QUEUES);
    uint32_t count = config->threads + queues;
    if (!threads->items && !(threads->items = calloc(count, sizeof *threads->items)))
        return -ENOMEM;
    int status = 0;
    pthread_mutex_lock(&engine->lock);
    for (; threads->made < count; threads->made++) {
        up_engine_thread *thread = &threads->items[threads->made];
        *thread = (up_engine_thread){.engine = engine, .wants_queue = threads->made < queues};
        pthread_cond_init(&thread->wake, NULL);
    }
    threads->suspended = false;
    for (uint32_t i = 0; i < count && status == 0; i++) {
        up_engine_thread *thread = &threads->items[i];
        thread->asleep = false;
        status = up_thread_start(&thread->id, work, thread);
        threads->count += status == 0;
        threads->starting += status == 0;
    }
    /* Only the first start has to find out whether the back end works. */
    while (threads->starting && !threads->was_suspended)
        pthread_cond_wait(&engine->threads_changed, &engine->lock);
    status = status ? status : threads->start_error;
    up_engine_unlock(engine);
    return status;
}

void up_threads_join(up_engine *engine) {
    up_threads *threads = &engine->threads;
    for (uint32_t i = 0; i < threads->count; i++)
        pthread_join(threads->items[i].id, NULL);
    pthread_mutex_lock(&engine->lock);
    threads->count = threads->running = 0;
    pthread_mutex_unlock(&engine->lock);
}
