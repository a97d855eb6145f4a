/* The threads that render images, and their queue of jobs.
 *
 * Invariants, under the lock:
 * - A job is in the queue exactly while it has images that no thread has claimed.
 * - A thread finishes each image that it claims, even when the renderer is stopping. So a job may
 *   be freed once it is out of the queue and has nothing in hand.
 * - The lock is held to claim an image and to note its end, never while one is worked on. */
#include <stdlib.h>

#include "base/buffer.h"
#include "base/forking.h"
#include "base/thread.h"
#include "image/painter.h"

/* A wait returns this often, so that its caller can handle signals. */
enum { WAIT_NS = 100 * 1000 * 1000 };

struct up_image_job {
    up_renderer *renderer;
    up_image_order order;
    size_t claimed, finished;
    up_image_times times;
    up_image_job *next;
    up_image_result results[];
};

typedef struct {
    up_renderer *renderer;
    up_painter *painter;
    pthread_t id;
    uint64_t counted_ns; /* the thread's CPU time that jobs have been charged */
} render_thread;

struct up_renderer {
    atomic_size_t references;
    unsigned generation;
    pthread_mutex_t stop_lock; /* taken first, and held for a whole stop */
    pthread_mutex_t lock;
    pthread_cond_t work_arrived, work_ended;
    bool stopping;
    up_image_job *queue;
    size_t unclaimed;
    uint32_t most_threads, started;
    uint32_t idle; /* threads with nothing in hand */
    render_thread threads[];
};

static void init_monotonic(pthread_cond_t *condition) {
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

static bool is_forked(const up_renderer *self) { return self->generation != up_fork_generation(); }

/* A further image in hand saves time, but not as much as an idle thread would. Each thread keeps
 * its scratch memory, so only the first are used, as many as there is work for. */
static bool may_claim(const up_renderer *self, const render_thread *own) {
    const up_painter *painter = own->painter;
    size_t needed = self->unclaimed + self->started - self->idle;
    if (!up_painter_load(painter) && (size_t)(own - self->threads) >= needed)
        return false;
    size_t left_for_others = up_painter_load(painter) ? self->idle : 0;
    return !self->stopping && self->unclaimed > left_for_others && up_painter_has_room(painter);
}

static void claim_one(up_renderer *self, up_painter *painter) {
    up_image_job *job = self->queue;
    size_t number = job->claimed++;
    self->unclaimed--;
    self->idle -= !up_painter_load(painter);
    if (job->claimed == job->order.count)
        self->queue = job->next;
    pthread_mutex_unlock(&self->lock);
    const up_image *image = &job->order.images[number];
    up_image_task task = {.image = image,
                          .views = job->order.views + image->first_view,
                          .results = job->results + image->first_view,
                          .owner = job};
    up_painter_add(painter, &task);
    pthread_mutex_lock(&self->lock);
}

/* Images in hand share their decoding, so a job is charged all the time since the last was. */
static void finish_one(up_renderer *self, render_thread *own) {
    up_painter *painter = own->painter;
    pthread_mutex_unlock(&self->lock);
    up_image_job *job = up_painter_finish_one(painter);
    uint64_t spent_ns = up_clock_ns(CLOCK_THREAD_CPUTIME_ID) - own->counted_ns;
    uint64_t augment_ns = up_painter_take_augment_ns(painter);
    own->counted_ns += spent_ns;
    pthread_mutex_lock(&self->lock);
    job->times.decode_ns += spent_ns - augment_ns;
    job->times.augment_ns += augment_ns;
    self->idle += !up_painter_load(painter);
    if (++job->finished == job->claimed)
        pthread_cond_broadcast(&self->work_ended);
}

static void *work(void *argument) {
    up_renderer *self = ((render_thread *)argument)->renderer;
    up_painter *painter = ((render_thread *)argument)->painter;
    pthread_mutex_lock(&self->lock);
    for (;;) {
        if (may_claim(self, argument))
            claim_one(self, painter);
        else if (up_painter_load(painter))
            finish_one(self, argument);
        else if (self->stopping)
            break;
        else
            pthread_cond_wait(&self->work_arrived, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    up_painter_free(painter);
    return NULL;
}

up_renderer *up_renderer_new(uint32_t threads) {
    up_renderer *self = calloc(1, sizeof *self + threads * sizeof(render_thread));
    if (!self)
        return NULL;
    atomic_init(&self->references, 1);
    self->generation = up_fork_generation();
    self->most_threads = threads;
    pthread_mutex_init(&self->stop_lock, NULL);
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->work_arrived, NULL);
    init_monotonic(&self->work_ended);
    return self;
}

void up_renderer_stop(up_renderer *self) {
    if (is_forked(self))
        return;
    pthread_mutex_lock(&self->stop_lock);
    pthread_mutex_lock(&self->lock);
    uint32_t started = self->stopping ? 0 : self->started;
    self->stopping = true;
    pthread_cond_broadcast(&self->work_arrived);
    pthread_cond_broadcast(&self->work_ended);
    pthread_mutex_unlock(&self->lock);
    for (uint32_t i = 0; i < started; i++)
        pthread_join(self->threads[i].id, NULL);
    pthread_mutex_unlock(&self->stop_lock);
}

void up_renderer_release(up_renderer *self) {
    if (atomic_fetch_sub(&self->references, 1) > 1)
        return;
    up_renderer_stop(self);
    free(self);
}

static void start_threads(up_renderer *self, size_t images) {
    while (self->started < self->most_threads && self->idle < images) {
        render_thread *next = &self->threads[self->started];
        *next = (render_thread){.renderer = self, .painter = up_painter_new()};
        if (!next->painter || up_thread_start(&next->id, work, next)) {
            up_painter_free(next->painter);
            return;
        }
        self->started++;
        self->idle++;
    }
}

/* False if there is no thread for it. */
static bool enqueue(up_renderer *self, up_image_job *job) {
    start_threads(self, self->unclaimed + job->order.count);
    if (!self->started)
        return false;
    up_image_job **end = &self->queue;
    while (*end)
        end = &(*end)->next;
    *end = job;
    self->unclaimed += job->order.count;
    pthread_cond_broadcast(&self->work_arrived);
    return true;
}

up_image_job *up_renderer_submit(up_renderer *self, const up_image_order *order) {
    up_image_job *job = calloc(1, sizeof *job + order->view_count * sizeof(up_image_result));
    if (!job)
        return NULL;
    job->renderer = self;
    job->order = *order;
    bool is_taken = true;
    if (!is_forked(self)) {
        pthread_mutex_lock(&self->lock);
        is_taken = self->stopping || !order->count || enqueue(self, job);
        pthread_mutex_unlock(&self->lock);
    }
    if (!is_taken) {
        free(job);
        return NULL;
    }
    atomic_fetch_add(&self->references, 1);
    return job;
}

up_next up_image_job_wait(up_image_job *job) {
    up_renderer *self = job->renderer;
    if (is_forked(self))
        return UP_NEXT_STOPPED;
    uint64_t end_ns = up_now_ns() + WAIT_NS;
    struct timespec end = {(time_t)(end_ns / 1000000000), (long)(end_ns % 1000000000)};
    pthread_mutex_lock(&self->lock);
    for (int error = 0; !error && job->finished < job->order.count && !self->stopping;)
        error = pthread_cond_timedwait(&self->work_ended, &self->lock, &end);
    up_next status = job->finished == job->order.count ? UP_NEXT_BATCH
                     : self->stopping                  ? UP_NEXT_STOPPED
                                                       : UP_NEXT_WAITING;
    pthread_mutex_unlock(&self->lock);
    return status;
}

up_image_result *up_image_job_results(up_image_job *job) { return job->results; }

up_image_times up_image_job_times(const up_image_job *job) { return job->times; }

static void withdraw(up_renderer *self, up_image_job *job) {
    pthread_mutex_lock(&self->lock);
    for (up_image_job **link = &self->queue; *link; link = &(*link)->next) {
        if (*link == job) {
            *link = job->next;
            self->unclaimed -= job->order.count - job->claimed;
            break;
        }
    }
    while (job->finished < job->claimed)
        pthread_cond_wait(&self->work_ended, &self->lock);
    pthread_mutex_unlock(&self->lock);
}

void up_image_job_free(up_image_job *job) {
    up_renderer *self = job->renderer;
    if (!is_forked(self))
        withdraw(self, job);
    for (size_t i = 0; i < job->order.view_count; i++)
        free(job->results[i].pixels);
    free(job);
    up_renderer_release(self);
}
