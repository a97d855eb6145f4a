/* An engine's life, and the calls that its consumer makes. */
#include <errno.h>
#include <stdlib.h>

#include "base/forking.h"
#include "engine/threads.h"

/* The consumer is woken when a batch is ready. It also returns this often, for signal handlers. */
#define SIGNAL_CHECK_NS 200000000u

/* A forked child has none of an engine's threads, and mustn't touch its locks. */
static bool is_inherited(const up_engine *engine) {
    return engine->generation != up_fork_generation();
}

static bool config_is_valid(const up_config *config) {
    return config->queue_depth && config->threads && config->chunk_bytes >= 16 && config->parts &&
           config->batch_records && config->lanes && (config->parts == 1 || !config->schema) &&
           (config->lanes == 1 || !config->extents_ahead) &&
           (config->lanes <= UP_BOOKMARK_LANES || !config->window_bytes);
}

/* False when memory is short. */
static bool connect_parts(up_engine *engine, up_pool *pool) {
    const up_config *config = &engine->config;
    up_budget *budget = &engine->budget;
    *budget = (up_budget){.limit = config->channel_bytes};
    engine->streams = (up_streams){.config = config, .pool = pool, .budget = budget};
    engine->runs = (up_runs){.streams = &engine->streams};
    up_order_init(&engine->order, &engine->streams);
    engine->channel = (up_channel){.order = &engine->order, .config = config, .budget = budget};
    return up_reader_init(&engine->reader, &engine->runs) &&
           (engine->reader.fetches = up_fetches_new());
}

int up_engine_new(const up_config *config, up_pool *pool, up_engine **result) {
    if (!config_is_valid(config))
        return -EINVAL;
    up_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return -ENOMEM;
    engine->config = *config;
    engine->generation = up_fork_generation();
    up_pool_retain(pool);
    pthread_mutex_init(&engine->lock, NULL);
    pthread_mutex_init(&engine->stop_lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&engine->consumer_wake, &monotonic);
    pthread_cond_init(&engine->threads_changed, &monotonic);
    pthread_condattr_destroy(&monotonic);

    int status = connect_parts(engine, pool) ? up_threads_start(engine) : -ENOMEM;
    if (status)
        up_engine_free(engine);
    else
        *result = engine;
    return status;
}

bool up_engine_feed(up_engine *engine, const up_extent *extents, size_t count, const char *paths,
                    size_t path_bytes) {
    if (!engine || is_inherited(engine))
        return true;
    up_piece *piece = count ? up_piece_new(extents, count, paths, path_bytes) : NULL;
    if (count && !piece)
        return false;
    pthread_mutex_lock(&engine->lock);
    if (engine->stopping)
        free(piece);
    else
        up_streams_feed(&engine->streams, piece);
    engine->threads.gather_wanted = true;
    up_engine_unlock(engine);
    return true;
}

static struct timespec next_signal_check(uint64_t now_ns) {
    uint64_t end_ns = now_ns + SIGNAL_CHECK_NS;
    return (struct timespec){(time_t)(end_ns / 1000000000u), (long)(end_ns % 1000000000u)};
}

static up_next wait_for_news(up_engine *engine) {
    uint64_t start_ns = up_now_ns();
    struct timespec deadline = next_signal_check(start_ns);
    up_next next = UP_NEXT_WAITING;
    for (int late = 0; next == UP_NEXT_WAITING && !late && !engine->threads.suspended;
         next = up_engine_status(engine)) {
        engine->consumer_asleep = true;
        late = pthread_cond_timedwait(&engine->consumer_wake, &engine->lock, &deadline);
    }
    engine->consumer_asleep = false;
    engine->consumer_wait_ns += up_now_ns() - start_ns;
    return next;
}

static up_next take(up_engine *engine, up_batch **batch, bool wait) {
    if (!engine)
        return UP_NEXT_STOPPED;
    if (is_inherited(engine))
        return UP_NEXT_FORKED;
    pthread_mutex_lock(&engine->lock);
    up_next next = up_engine_status(engine);
    if (next == UP_NEXT_WAITING && engine->config.frugal && !engine->channel.awaited) {
        engine->channel.awaited = engine->threads.gather_wanted = true;
        up_engine_unlock(engine);
        pthread_mutex_lock(&engine->lock);
        next = up_engine_status(engine);
    }
    if (next == UP_NEXT_WAITING && wait)
        next = wait_for_news(engine);
    if (next == UP_NEXT_BATCH) {
        *batch = up_channel_take(&engine->channel);
        engine->threads.gather_wanted |= engine->channel.full_since_ns != 0;
    }
    up_engine_unlock(engine);
    return next;
}

up_next up_engine_next(up_engine *engine, up_batch **batch) { return take(engine, batch, true); }

up_next up_engine_poll(up_engine *engine, up_batch **batch) { return take(engine, batch, false); }

void up_engine_stats(up_engine *engine, up_stats *stats) {
    if (!engine)
        return;
    bool own = !is_inherited(engine);
    if (own)
        pthread_mutex_lock(&engine->lock);
    const up_threads *threads = &engine->threads;
    /* The two parts are estimates, and are held to the whole, which is exact. */
    uint64_t cpu_ns = own ? up_threads_cpu_ns(threads) : threads->ended_ns;
    uint64_t inflate_ns = up_min(threads->inflate_ns, cpu_ns);
    uint64_t parse_ns = up_min(threads->parse_ns, cpu_ns - inflate_ns);
    *stats = (up_stats){.bytes_read = engine->reader.bytes_read,
                        .bytes_from_copies = engine->reader.bytes_from_copies,
                        .max_reads_in_flight = engine->reader.max_reads_in_flight,
                        .bytes_inflated = engine->runs.bytes_inflated,
                        .max_channel_bytes = engine->budget.peak_bytes,
                        .producer_wait_ns = up_channel_full_ns(&engine->channel),
                        .consumer_wait_ns = engine->consumer_wait_ns,
                        .read_ns = cpu_ns - inflate_ns - parse_ns,
                        .inflate_ns = inflate_ns,
                        .parse_ns = parse_ns};
    if (own)
        up_engine_unlock(engine);
}

up_fetches *up_engine_fetches(up_engine *engine) {
    if (!engine || is_inherited(engine))
        return NULL;
    up_fetches_retain(engine->reader.fetches);
    return engine->reader.fetches;
}

bool up_engine_would_wait(up_engine *engine) {
    if (!engine || is_inherited(engine))
        return false;
    pthread_mutex_lock(&engine->lock);
    bool waits = up_engine_status(engine) == UP_NEXT_WAITING;
    pthread_mutex_unlock(&engine->lock);
    return waits;
}

bool up_engine_suspend(up_engine *engine) {
    if (!engine || is_inherited(engine))
        return true;
    up_threads *threads = &engine->threads;
    struct timespec deadline = next_signal_check(up_now_ns());
    pthread_mutex_lock(&engine->stop_lock);
    pthread_mutex_lock(&engine->lock);
    for (int late = 0; !late && !engine->stopping && !up_threads_are_idle(threads);)
        late = pthread_cond_timedwait(&engine->threads_changed, &engine->lock, &deadline);
    bool stopping = engine->stopping, suspends = !stopping && up_threads_are_idle(threads);
    if (suspends) {
        up_threads_begin_suspending(engine);
        up_files_close(&engine->reader.files);
    }
    pthread_mutex_unlock(&engine->lock);
    if (suspends)
        up_threads_join(engine);
    pthread_mutex_unlock(&engine->stop_lock);
    return suspends || stopping;
}

int up_engine_resume(up_engine *engine) {
    if (!engine || is_inherited(engine))
        return 0;
    pthread_mutex_lock(&engine->stop_lock);
    int status = engine->threads.suspended && !engine->stopped ? up_threads_start(engine) : 0;
    pthread_mutex_unlock(&engine->stop_lock);
    return status;
}

static void stop_once(up_engine *engine) {
    up_threads_join(engine);
    pthread_mutex_lock(&engine->lock);
    up_reader_free(&engine->reader);
    up_channel_free(&engine->channel);
    up_order_free(&engine->order);
    up_streams_free(&engine->streams);
    up_pool_release(engine->streams.pool);
    up_engine_unlock(engine);
}

void up_engine_stop(up_engine *engine) {
    if (!engine || is_inherited(engine))
        return;
    /* First, since that makes a thread which waits to suspend the engine give up `stop_lock`. */
    pthread_mutex_lock(&engine->lock);
    if (!engine->stopping)
        up_threads_begin_stopping(engine);
    up_engine_unlock(engine);
    pthread_mutex_lock(&engine->stop_lock);
    if (!engine->stopped)
        stop_once(engine);
    engine->stopped = true;
    pthread_mutex_unlock(&engine->stop_lock);
}

void up_engine_free(up_engine *engine) {
    if (is_inherited(engine))
        return;
    up_engine_stop(engine);
    for (uint32_t i = 0; i < engine->threads.made; i++)
        pthread_cond_destroy(&engine->threads.items[i].wake);
    pthread_cond_destroy(&engine->consumer_wake);
    pthread_cond_destroy(&engine->threads_changed);
    pthread_mutex_destroy(&engine->stop_lock);
    pthread_mutex_destroy(&engine->lock);
    up_fetches_release(engine->reader.fetches);
    free(engine->threads.items);
    free(engine);
}

void up_engine_free_in(up_engine **holder) {
    if (*holder)
        up_engine_free(*holder);
    *holder = NULL;
}
