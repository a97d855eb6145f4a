/* The engine's threads. Any of them frames, inflates and parses; the first few also own a queue.
 *
 * A thread with reads outstanding is the submission loop: it does nothing long, and a spare thread
 * takes its core while it waits. When reads complete at once, from the page cache, it goes on to
 * check and parse what it has just copied. No more than `threads` run at a time. */
#include "engine.h"

static bool has_cpu_work(up_engine *engine) {
    return engine->to_frame || engine->unparsed || up_runs_pick_compressed(engine);
}

void up_workers_nudge(up_engine *engine) {
    bool core_free = engine->running < engine->config.threads;
    /* An idle disk is started even when the cores are taken; a busy one has its loop already. */
    bool may_read = engine->cached ? core_free : !engine->waiting_for_disk;
    if (engine->stopping || (!core_free && !may_read))
        return;
    up_worker *worker = engine->workers, *end = worker + engine->worker_count;
    while (worker < end && !worker->asleep)
        worker++;
    if (worker < end && ((core_free && has_cpu_work(engine)) ||
                         (may_read && worker->queue && up_reader_has_work(engine)))) {
        worker->asleep = false;
        engine->running++;
        pthread_cond_signal(&worker->wake);
    }
}

static void rest(up_worker *worker) {
    up_engine *engine = worker->engine;
    worker->asleep = true;
    engine->running--;
    up_workers_nudge(engine);
    while (worker->asleep && !engine->stopping)
        pthread_cond_wait(&worker->wake, &engine->lock);
}

static bool take_step(up_worker *worker) {
    up_engine *engine = worker->engine;
    if (worker->reads)
        return (!engine->cached && up_reader_pump(worker, false)) || up_runs_frame(engine) ||
               up_reader_pump(worker, true);
    bool may_start_disk = worker->queue && !engine->cached && !engine->waiting_for_disk;
    if (may_start_disk && up_reader_pump(worker, false))
        return true;
    if (engine->running > engine->config.threads)
        return false;
    return up_runs_frame(engine) || up_channel_parse(worker) || up_runs_inflate(engine) ||
           (worker->queue && engine->cached && up_reader_pump(worker, false));
}

static void open_queue(up_worker *worker) {
    up_engine *engine = worker->engine;
    up_queue *queue = NULL;
    int status = 0;
    if (worker->wants_queue)
        status = (engine->config.use_ring ? up_ring_open
                                          : up_pread_open)(engine->config.queue_depth, &queue);
    pthread_mutex_lock(&engine->lock);
    worker->queue = queue;
    /* One queue is enough to run on. */
    if (worker == engine->workers)
        engine->start_error = status;
    engine->starting--;
    pthread_cond_broadcast(&engine->deliverable);
}

void *up_worker_main(void *argument) {
    up_worker *worker = argument;
    up_engine *engine = worker->engine;
    open_queue(worker);
    engine->running++;
    while (!engine->stopping)
        if (!take_step(worker))
            rest(worker);
    /* The kernel writes into a read's buffer until it completes, whatever becomes of the ring. */
    while (worker->reads)
        up_reader_pump(worker, true);
    pthread_mutex_unlock(&engine->lock);
    if (worker->queue)
        worker->queue->close(worker->queue);
    up_parser_free(worker->parser);
    return NULL;
}
