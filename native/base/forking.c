#include "base/forking.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t gate_changed = PTHREAD_COND_INITIALIZER;
static unsigned inside_gate;
static atomic_uint forks_pending;
static atomic_uint forks_begun;
static unsigned generation;
static bool *tracked;
static size_t tracked_count;

unsigned up_fork_generation(void) { return generation; }

unsigned up_fork_count(void) { return forks_begun; }

void up_fork_lock(void) { pthread_mutex_lock(&lock); }

void up_fork_unlock(void) { pthread_mutex_unlock(&lock); }

void up_descriptor_track(int fd) {
    up_fork_lock();
    if ((size_t)fd >= tracked_count) {
        /* Without the memory, a child merely keeps this descriptor until it execs or exits. */
        size_t count = 2 * (size_t)fd + 64;
        bool *grown = realloc(tracked, count);
        if (grown) {
            memset(grown + tracked_count, 0, count - tracked_count);
            tracked = grown;
            tracked_count = count;
        }
    }
    if ((size_t)fd < tracked_count)
        tracked[fd] = true;
    up_fork_unlock();
}

void up_descriptor_untrack(int fd) {
    up_fork_lock();
    if ((size_t)fd < tracked_count)
        tracked[fd] = false;
    up_fork_unlock();
}

void up_direct_gate_enter(void) {
    up_fork_lock();
    while (up_fork_pending())
        pthread_cond_wait(&gate_changed, &lock);
    inside_gate++;
    up_fork_unlock();
}

void up_direct_gate_leave(void) {
    up_fork_lock();
    if (--inside_gate == 0 && up_fork_pending())
        pthread_cond_broadcast(&gate_changed);
    up_fork_unlock();
}

bool up_fork_pending(void) { return atomic_load(&forks_pending) > 0; }

static void before_fork(void) {
    up_fork_lock();
    forks_begun++;
    forks_pending++;
    while (inside_gate > 0)
        pthread_cond_wait(&gate_changed, &lock);
}

static void after_fork_in_parent(void) {
    forks_pending--;
    pthread_cond_broadcast(&gate_changed);
    up_fork_unlock();
}

static void after_fork_in_child(void) {
    generation++;
    forks_pending = 0;
    pthread_cond_init(&gate_changed, NULL);
    for (size_t fd = 0; fd < tracked_count; fd++) {
        if (tracked[fd])
            close((int)fd);
        tracked[fd] = false;
    }
    up_fork_unlock();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
