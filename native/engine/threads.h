/* An engine is its parts, one lock, and the threads that move records through those parts.
 *
 * A record's way: the reader reads its chunk, runs.c has it framed and checked, the order puts it
 * in its place, and the channel gathers it into a batch and has that parsed. Each part uses only
 * those before it, and the streams and the budget that they all share. No part takes the lock or
 * wakes a thread: that is done here, and in engine.c for the consumer.
 *
 * There is no thread for each part, and up to four threads own a queue. Cached reads are copied
 * inside the submit call, so one submitting thread would be bound by one core, and would pass cold
 * cache lines to the others. When reads complete at once, each thread therefore takes a little, and
 * checks and parses it while it is in cache.
 *
 * Invariants:
 * - The lock is held to claim work and to note its result, which includes taking and returning a
 *   chunk's buffer. Copying, checking, gathering and parsing happen without it.
 * - It is given up through up_engine_unlock, which wakes whoever has got something to do.
 * - No more than `config.threads` parse or inflate at a time. One that waits for the disk doesn't
 *   count, so there is a spare thread for each that has a queue. One that was woken to keep the
 *   disk busy also frames and gathers what it has read.
 * - An engine is suspended only while every thread is asleep, so no work is ever half done. */
#ifndef UP_THREADS_H
#define UP_THREADS_H

#include "base/stopwatch.h"
#include "base/thread.h"
#include "engine/channel.h"
#include "engine/reader.h"

typedef struct {
    up_engine *engine;
    pthread_t id;
    pthread_cond_t wake;
    bool asleep;
    bool wants_queue;
    up_submitter submitter;
    up_parser *parser;
    bool has_clock; /* while its thread lives */
    clockid_t clock;
    up_stopwatch inflating, parsing;
} up_engine_thread;

typedef struct {
    up_engine_thread *items;
    uint32_t made;  /* items, which outlast their threads */
    uint32_t count; /* threads */
    uint32_t starting;
    int start_error;
    uint32_t running; /* neither asleep nor waiting for the disk */
    uint32_t waiting_for_disk;
    bool gathering;     /* one of them is */
    bool gather_wanted; /* there may be more to gather, and nobody has looked */
    bool suspended;     /* the threads are ending, or have ended, and may be started again */
    bool was_suspended;
    uint64_t ended_ns; /* the CPU time of the threads that have ended */
    uint64_t inflate_ns, parse_ns;
} up_threads;

struct up_engine {
    up_config config;
    unsigned generation;
    pthread_mutex_t lock;
    pthread_mutex_t stop_lock; /* taken first, and held while threads are started again or joined */
    bool stopping;
    bool stopped;

    pthread_cond_t threads_changed; /* one has started, or all are idle */
    pthread_cond_t consumer_wake;
    bool consumer_asleep;
    uint64_t consumer_wait_ns;

    up_budget budget;
    up_streams streams;
    up_runs runs;
    up_reader reader;
    up_order order;
    up_channel channel;
    up_threads threads;
};

/* Only these two are called without the lock. The first returns 0 or a negative errno. */
int up_threads_start(up_engine *engine);
void up_threads_join(up_engine *engine);

static inline bool up_threads_are_idle(const up_threads *threads) {
    return !threads->starting && !threads->running && !threads->waiting_for_disk;
}

/* All the CPU time of the threads, past and present. */
uint64_t up_threads_cpu_ns(const up_threads *threads);

void up_threads_begin_suspending(up_engine *engine);
void up_threads_begin_stopping(up_engine *engine);

/* What the consumer would be told now. */
up_next up_engine_status(const up_engine *engine);
void up_engine_unlock(up_engine *engine);

#endif
