/* An engine's life, and the calls that its consumer makes. */
#include "engine.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include "forking.h"

/* More queues than this add nothing: each copies several GB/s from the page cache. */
enum { MOST_QUEUES = 4 };

/* The consumer is woken when a batch is ready. It also returns this often, for signal handlers. */
#define SIGNAL_CHECK_NS 200000000u

uint64_t up_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static void begin_stopping(up_engine *engine) {
    engine->stopping = true;
    for (uint32_t i = 0; i < engine->worker_count; i++)
        pthread_cond_signal(&engine->workers[i].wake);
    pthread_cond_broadcast(&engine->deliverable);
}

void up_engine_fail(up_engine *engine) {
    engine->out_of_memory = true;
    begin_stopping(engine);
}

static bool is_inherited(const up_engine *engine) {
    return engine->generation != up_fork_generation();
}

static bool config_is_valid(const up_config *config) {
    return config->queue_depth && config->threads && config->chunk_bytes >= 16 && config->parts &&
           config->batch_records && config->lanes && (config->parts == 1 || !config->schema) &&
           (config->lanes == 1 || !config->extents_ahead);
}

static int start_workers(up_engine *engine) {
    const up_config *config = &engine->config;
    uint32_t queues = (uint32_t)up_min(up_min(config->threads, config->queue_depth), MOST_QUEUES);
    uint32_t count = config->threads + queues;
    engine->workers = calloc(count, sizeof *engine->workers);
    engine->files = calloc(config->queue_depth, sizeof *engine->files);
    engine->reads = calloc(config->queue_depth, sizeof *engine->reads);
    if (!engine->workers || !engine->files || !engine->reads)
        return -ENOMEM;
    for (uint32_t i = 0; i < config->queue_depth; i++) {
        engine->files[i].fd = -1;
        up_request_push(&engine->free_reads, &engine->reads[i].request);
    }

    int status = 0;
    pthread_mutex_lock(&engine->lock);
    for (uint32_t i = 0; i < count && status == 0; i++) {
        up_worker *worker = &engine->workers[i];
        *worker = (up_worker){.engine = engine, .wants_queue = i < queues};
        pthread_cond_init(&worker->wake, NULL);
        status = up_thread_start(&worker->thread, up_worker_main, worker);
        engine->worker_count += status == 0;
        engine->starting += status == 0;
    }
    while (engine->starting)
        pthread_cond_wait(&engine->deliverable, &engine->lock);
    status = status ? status : engine->start_error;
    pthread_mutex_unlock(&engine->lock);
    return status;
}

int up_engine_new(const up_config *config, up_pool *pool, up_engine **result) {
    if (!config_is_valid(config))
        return -EINVAL;
    up_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return -ENOMEM;
    engine->config = *config;
    engine->pool = pool;
    engine->generation = up_fork_generation();
    up_pool_retain(pool);
    pthread_mutex_init(&engine->lock, NULL);
    pthread_mutex_init(&engine->stop_lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&engine->deliverable, &monotonic);
    pthread_condattr_destroy(&monotonic);

    int status = start_workers(engine);
    if (status)
        up_engine_free(engine);
    else
        *result = engine;
    return status;
}

static up_piece *copy_piece(const up_extent *extents, size_t count, const char *paths,
                            size_t path_bytes) {
    up_piece *piece = malloc(sizeof *piece + count * sizeof *extents + path_bytes);
    if (piece) {
        char *own_paths = (char *)(piece->extents + count);
        *piece = (up_piece){.count = count, .paths = own_paths, .end = own_paths + path_bytes};
        memcpy(piece->extents, extents, count * sizeof *extents);
        memcpy(own_paths, paths, path_bytes);
    }
    return piece;
}

bool up_engine_feed(up_engine *engine, const up_extent *extents, size_t count, const char *paths,
                    size_t path_bytes) {
    if (is_inherited(engine))
        return true;
    up_piece *piece = count ? copy_piece(extents, count, paths, path_bytes) : NULL;
    if (count && !piece)
        return false;
    pthread_mutex_lock(&engine->lock);
    if (engine->stopping) {
        free(piece);
    } else if (piece) {
        *(engine->pieces ? &engine->last_piece->next : &engine->pieces) = piece;
        engine->last_piece = piece;
        if (!engine->admitting)
            engine->admitting = piece;
    }
    engine->plan_ended |= count == 0;
    engine->extents_fed += count;
    up_channel_gather(engine);
    up_workers_nudge(engine);
    pthread_mutex_unlock(&engine->lock);
    return true;
}

static up_next try_next(up_engine *engine, up_batch **batch) {
    if (engine->stopping)
        return engine->out_of_memory ? UP_NEXT_NO_MEMORY : UP_NEXT_STOPPED;
    if (up_order_is_hungry(engine))
        return UP_NEXT_HUNGRY;
    up_job *job = up_channel_take(engine);
    if (job) {
        *batch = &job->batch;
        return UP_NEXT_BATCH;
    }
    return engine->closed && !engine->jobs ? UP_NEXT_END : UP_NEXT_WAITING;
}

up_next up_engine_next(up_engine *engine, up_batch **batch) {
    if (is_inherited(engine))
        return UP_NEXT_FORKED;
    pthread_mutex_lock(&engine->lock);
    up_next next = try_next(engine, batch);
    if (next == UP_NEXT_WAITING) {
        uint64_t start_ns = up_now_ns(), end_ns = start_ns + SIGNAL_CHECK_NS;
        struct timespec deadline = {(time_t)(end_ns / 1000000000u), (long)(end_ns % 1000000000u)};
        for (int late = 0; next == UP_NEXT_WAITING && !late; next = try_next(engine, batch))
            late = pthread_cond_timedwait(&engine->deliverable, &engine->lock, &deadline);
        engine->stats.consumer_wait_ns += up_now_ns() - start_ns;
    }
    pthread_mutex_unlock(&engine->lock);
    return next;
}

void up_engine_stats(up_engine *engine, up_stats *stats) {
    bool own = !is_inherited(engine);
    if (own)
        pthread_mutex_lock(&engine->lock);
    *stats = engine->stats;
    if (engine->blocked_since_ns)
        stats->producer_wait_ns += up_now_ns() - engine->blocked_since_ns;
    if (own)
        pthread_mutex_unlock(&engine->lock);
}

void up_engine_stop(up_engine *engine) {
    if (is_inherited(engine))
        return;
    pthread_mutex_lock(&engine->stop_lock);
    pthread_mutex_lock(&engine->lock);
    begin_stopping(engine);
    if (engine->blocked_since_ns)
        engine->stats.producer_wait_ns += up_now_ns() - engine->blocked_since_ns;
    engine->blocked_since_ns = 0;
    uint32_t count = engine->worker_count;
    engine->worker_count = 0;
    pthread_mutex_unlock(&engine->lock);

    for (uint32_t i = 0; i < count; i++) {
        pthread_join(engine->workers[i].thread, NULL);
        pthread_cond_destroy(&engine->workers[i].wake);
    }
    pthread_mutex_lock(&engine->lock);
    up_files_close_all(engine);
    up_channel_free(engine);
    up_order_free(engine);
    if (engine->pool)
        up_pool_release(engine->pool);
    engine->pool = NULL;
    pthread_mutex_unlock(&engine->lock);
    pthread_mutex_unlock(&engine->stop_lock);
}

void up_engine_free(up_engine *engine) {
    if (is_inherited(engine))
        return;
    up_engine_stop(engine);
    pthread_cond_destroy(&engine->deliverable);
    pthread_mutex_destroy(&engine->stop_lock);
    pthread_mutex_destroy(&engine->lock);
    free(engine->workers);
    free(engine->files);
    free(engine->reads);
    free(engine);
}

void up_engine_free_in(up_engine **slot) {
    if (*slot)
        up_engine_free(*slot);
}
