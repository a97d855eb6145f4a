/* Estimates the CPU time that one thread spends in one kind of step.
 *
 * Reading a thread's clock is a system call, which costs as much as a short step. So where steps
 * are short only some are timed, and each of those stands for the ones since the last. */
#ifndef UP_STOPWATCH_H
#define UP_STOPWATCH_H

#include "base/thread.h"

enum { UP_NS_BETWEEN_TIMINGS = 4000000, UP_MOST_UNTIMED = 1024 };

typedef struct {
    uint32_t untimed, left; /* steps between two timed ones, and those still to come */
    uint64_t start_ns;
} up_stopwatch;

static inline void up_stopwatch_start(up_stopwatch *watch) {
    if (!watch->left)
        watch->start_ns = up_clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

/* Returns what to add to the total. */
static inline uint64_t up_stopwatch_stop(up_stopwatch *watch) {
    if (watch->left) {
        watch->left--;
        return 0;
    }
    uint64_t spent = up_clock_ns(CLOCK_THREAD_CPUTIME_ID) - watch->start_ns;
    uint64_t steps = watch->untimed + 1, fitting = UP_NS_BETWEEN_TIMINGS / (spent + 1);
    uint64_t most = 2 * steps < UP_MOST_UNTIMED ? 2 * steps : UP_MOST_UNTIMED;
    watch->left = watch->untimed = (uint32_t)(fitting < most ? fitting : most);
    return spent * steps;
}

#endif
