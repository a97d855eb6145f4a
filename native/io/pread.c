/* The pread back end. Like io_uring, it copies cached bytes at once and lets helpers, started as
 * they are needed, wait for the rest.
 *
 * An open can't be told not to wait, and handing it to a helper costs several times what a cached
 * one takes. So files are opened at once for as long as that has been quick. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/thread.h"
#include "io/queue.h"

enum { QUICK_OPEN_NS = 100000, TRUSTED_AFTER_OPENS = 16 };

typedef struct {
    up_queue queue;
    pthread_mutex_t lock;
    pthread_cond_t requested;
    pthread_cond_t answered;
    up_request *waiting;
    up_request **waiting_end;
    up_request *completed;
    uint32_t unfinished;
    atomic_uint quick_opens; /* in a row, up to TRUSTED_AFTER_OPENS */
    bool closing;
    uint32_t most_helpers;
    uint32_t helper_count;
    pthread_t helpers[];
} pread_queue;

/* A plain open of a FIFO would wait for a writer for ever. Only a lease is worth waiting for. */
static int open_file(pread_queue *self, const up_request *request) {
    uint64_t start_ns = up_now_ns();
    int fd = open(request->path, request->open_flags | O_NONBLOCK);
    if (fd < 0 && errno == EWOULDBLOCK)
        fd = open(request->path, request->open_flags);
    int error = errno;
    if (up_now_ns() - start_ns > QUICK_OPEN_NS)
        self->quick_opens = 0;
    else if (self->quick_opens < TRUSTED_AFTER_OPENS)
        self->quick_opens++;
    errno = error;
    return fd;
}

static void perform(pread_queue *self, up_request *request) {
    ssize_t result;
    if (request->op == UP_OP_READ)
        result = pread(request->fd, request->data, request->size, (off_t)request->offset);
    else if (request->op == UP_OP_OPEN)
        result = open_file(self, request);
    else
        result = close(request->fd);
    request->result = result < 0 ? -errno : (int)result;
}

static bool perform_without_waiting(pread_queue *self, up_request *request) {
    bool opens_at_once = request->op == UP_OP_OPEN && self->quick_opens >= TRUSTED_AFTER_OPENS;
    if (request->op == UP_OP_CLOSE || opens_at_once) {
        perform(self, request);
        return true;
    }
    if (request->op == UP_OP_OPEN || request->open_flags & O_DIRECT)
        return false;
    struct iovec target = {request->data, request->size};
    request->result = (int)preadv2(request->fd, &target, 1, (off_t)request->offset, RWF_NOWAIT);
    /* Linux 5.9 and 5.10 return 0 here for uncached bytes, so only a helper reports the end. */
    return request->result > 0;
}

/* Called with the lock held. */
static void serve_one(pread_queue *self) {
    up_request *request = self->waiting;
    if (!(self->waiting = request->next))
        self->waiting_end = &self->waiting;
    pthread_mutex_unlock(&self->lock);
    perform(self, request);
    pthread_mutex_lock(&self->lock);
    up_request_push(&self->completed, request);
    self->unfinished--;
    pthread_cond_signal(&self->answered);
}

static void *help(void *argument) {
    pread_queue *self = argument;
    pthread_mutex_lock(&self->lock);
    while (!self->closing) {
        if (self->waiting)
            serve_one(self);
        else
            pthread_cond_wait(&self->requested, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static void delegate(pread_queue *self, up_request *request) {
    pthread_mutex_lock(&self->lock);
    request->next = NULL;
    *self->waiting_end = request;
    self->waiting_end = &request->next;
    if (++self->unfinished > self->helper_count && self->helper_count < self->most_helpers &&
        up_thread_start(&self->helpers[self->helper_count], help, self) == 0)
        self->helper_count++;
    if (self->helper_count == 0)
        serve_one(self);
    pthread_mutex_unlock(&self->lock);
    pthread_cond_signal(&self->requested);
}

static up_request *pread_exchange(up_queue *queue, up_request *requests, bool wait) {
    pread_queue *self = (pread_queue *)queue;
    up_request *completed = NULL;
    for (up_request *next; requests; requests = next) {
        next = requests->next;
        if (perform_without_waiting(self, requests))
            up_request_push(&completed, requests);
        else
            delegate(self, requests);
    }
    pthread_mutex_lock(&self->lock);
    while (wait && !completed && !self->completed)
        pthread_cond_wait(&self->answered, &self->lock);
    for (up_request *next; self->completed; self->completed = next) {
        next = self->completed->next;
        up_request_push(&completed, self->completed);
    }
    pthread_mutex_unlock(&self->lock);
    return completed;
}

static void pread_close(up_queue *queue) {
    pread_queue *self = (pread_queue *)queue;
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    pthread_cond_broadcast(&self->requested);
    pthread_mutex_unlock(&self->lock);
    for (uint32_t i = 0; i < self->helper_count; i++)
        pthread_join(self->helpers[i], NULL);
    pthread_cond_destroy(&self->requested);
    pthread_cond_destroy(&self->answered);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

int up_pread_open(uint32_t depth, uint32_t helpers, up_queue **queue) {
    pread_queue *self = calloc(1, sizeof *self + depth * sizeof *self->helpers);
    if (!self)
        return -ENOMEM;
    self->queue = (up_queue){pread_exchange, pread_close};
    self->most_helpers = helpers && helpers < depth ? helpers : depth;
    self->waiting_end = &self->waiting;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->requested, NULL);
    pthread_cond_init(&self->answered, NULL);
    *queue = &self->queue;
    return 0;
}
