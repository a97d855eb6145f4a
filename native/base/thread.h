#ifndef UP_THREAD_H
#define UP_THREAD_H

#include <pthread.h>
#include <stdint.h>
#include <time.h>

/* Starts a thread that takes no signals, so that they reach the host program's threads. Returns 0
 * or a negative errno. */
int up_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

static inline uint64_t up_clock_ns(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static inline uint64_t up_now_ns(void) { return up_clock_ns(CLOCK_MONOTONIC); }

#endif
