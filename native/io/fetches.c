#include "io/fetches.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/forking.h"
#include "io/files.h"

struct up_fetches {
    atomic_uint references;
    unsigned generation;
    pthread_mutex_t lock;
    pthread_cond_t answered;
    up_request *waiting, **waiting_end;
    up_request *taken;
    uint64_t tickets;
    int event; /* -1 until there is a server */
    bool nudged;
    bool closed;
};

typedef struct {
    up_queue queue;
    up_queue *local;
    up_fetches *fetches;
    uint32_t local_outstanding;
    uint32_t remote_outstanding;
    up_request *completed; /* under the lock */
} mixed_queue;

up_fetches *up_fetches_new(void) {
    up_fetches *fetches = malloc(sizeof *fetches);
    if (fetches) {
        *fetches = (up_fetches){.references = 1, .generation = up_fork_generation(), .event = -1};
        fetches->waiting_end = &fetches->waiting;
        pthread_mutex_init(&fetches->lock, NULL);
        pthread_cond_init(&fetches->answered, NULL);
    }
    return fetches;
}

void up_fetches_retain(up_fetches *fetches) { fetches->references++; }

void up_fetches_release(up_fetches *fetches) {
    if (!fetches || fetches->generation != up_fork_generation() ||
        atomic_fetch_sub(&fetches->references, 1) > 1)
        return;
    up_fetches_unwatch(fetches);
    pthread_cond_destroy(&fetches->answered);
    pthread_mutex_destroy(&fetches->lock);
    free(fetches);
}

int up_fetches_watch(up_fetches *fetches) {
    /* It starts readable, as requests may be waiting already. */
    int event = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
    if (event < 0)
        return -errno;
    up_descriptor_track(event);
    pthread_mutex_lock(&fetches->lock);
    fetches->event = event;
    pthread_mutex_unlock(&fetches->lock);
    return event;
}

void up_fetches_unwatch(up_fetches *fetches) {
    pthread_mutex_lock(&fetches->lock);
    int event = fetches->event;
    fetches->event = -1;
    pthread_mutex_unlock(&fetches->lock);
    if (event >= 0) {
        up_descriptor_untrack(event);
        close(event);
    }
}

/* The next three are called with the lock held. */

static void tell_server(up_fetches *fetches) {
    if (fetches->event >= 0)
        eventfd_write(fetches->event, 1);
}

static void complete(up_fetches *fetches, up_request *request, int result) {
    request->result = result;
    up_request_push(&((mixed_queue *)request->owner)->completed, request);
    pthread_cond_broadcast(&fetches->answered);
}

static void cancel_all(up_fetches *fetches, up_request **list) {
    for (up_request *request; (request = *list);) {
        *list = request->next;
        complete(fetches, request, -ECANCELED);
    }
    fetches->waiting_end = &fetches->waiting;
}

void up_fetches_close(up_fetches *fetches) {
    pthread_mutex_lock(&fetches->lock);
    fetches->closed = true;
    cancel_all(fetches, &fetches->waiting);
    cancel_all(fetches, &fetches->taken);
    tell_server(fetches);
    pthread_mutex_unlock(&fetches->lock);
}

void up_fetches_nudge(up_fetches *fetches) {
    pthread_mutex_lock(&fetches->lock);
    if (!fetches->nudged)
        pthread_cond_broadcast(&fetches->answered);
    fetches->nudged = true;
    pthread_mutex_unlock(&fetches->lock);
}

int up_fetches_take(up_fetches *fetches, up_fetch *fetch, char *path, size_t path_bytes) {
    pthread_mutex_lock(&fetches->lock);
    up_request *request = fetches->waiting;
    int status = fetches->closed ? -1 : request != NULL;
    if (request) {
        if (!(fetches->waiting = request->next))
            fetches->waiting_end = &fetches->waiting;
        up_request_push(&fetches->taken, request);
        const up_access *access = (up_access *)request;
        *fetch = (up_fetch){.ticket = request->ticket = ++fetches->tickets,
                            .offset = request->offset,
                            .size = request->size,
                            .file_bytes = access->size,
                            .mtime_ns = access->mtime_ns};
        size_t length = strnlen(access->path, path_bytes - 1);
        memcpy(path, access->path, length);
        path[length] = 0;
    } else if (fetches->event >= 0) {
        eventfd_t count;
        eventfd_read(fetches->event, &count);
    }
    pthread_mutex_unlock(&fetches->lock);
    return status;
}

void up_fetches_answer(up_fetches *fetches, uint64_t ticket, const uint8_t *data, int64_t result,
                       uint64_t file_bytes, int64_t mtime_ns) {
    pthread_mutex_lock(&fetches->lock);
    up_request **link = &fetches->taken;
    while (*link && (*link)->ticket != ticket)
        link = &(*link)->next;
    up_request *request = *link;
    if (request) {
        *link = request->next;
        if (result > request->size)
            result = -EOVERFLOW;
        if (result > 0)
            memcpy(request->data, data, (size_t)result);
        ((up_access *)request)->size = file_bytes;
        ((up_access *)request)->mtime_ns = mtime_ns;
        complete(fetches, request, (int)result);
    }
    pthread_mutex_unlock(&fetches->lock);
}

static void post(mixed_queue *self, up_request *requests) {
    up_fetches *fetches = self->fetches;
    pthread_mutex_lock(&fetches->lock);
    for (*fetches->waiting_end = requests; requests; requests = requests->next) {
        requests->owner = self;
        fetches->waiting_end = &requests->next;
        self->remote_outstanding++;
    }
    if (fetches->closed)
        cancel_all(fetches, &fetches->waiting);
    tell_server(fetches);
    pthread_mutex_unlock(&fetches->lock);
}

static void collect(mixed_queue *self, up_request **completed, bool wait) {
    up_fetches *fetches = self->fetches;
    pthread_mutex_lock(&fetches->lock);
    while (wait && !self->completed && !fetches->nudged)
        pthread_cond_wait(&fetches->answered, &fetches->lock);
    fetches->nudged &= !wait;
    for (up_request *request; (request = self->completed); self->remote_outstanding--) {
        self->completed = request->next;
        up_request_push(completed, request);
    }
    pthread_mutex_unlock(&fetches->lock);
}

/* Local requests are soon done, so while there are any, they are the ones that are waited for. */
static up_request *mixed_exchange(up_queue *queue, up_request *requests, bool wait) {
    mixed_queue *self = (mixed_queue *)queue;
    up_request *lists[2], **ends[2] = {&lists[0], &lists[1]};
    for (; requests; requests = requests->next) {
        bool remote = up_request_is_remote(requests);
        self->local_outstanding += !remote;
        *ends[remote] = requests;
        ends[remote] = &requests->next;
    }
    *ends[0] = *ends[1] = NULL;
    if (lists[1])
        post(self, lists[1]);
    up_request *completed =
        self->local_outstanding ? self->local->exchange(self->local, lists[0], wait) : NULL;
    for (up_request *request = completed; request; request = request->next)
        self->local_outstanding--;
    if (self->remote_outstanding)
        collect(self, &completed, wait && !completed);
    return completed;
}

static void mixed_close(up_queue *queue) {
    up_queue *local = ((mixed_queue *)queue)->local;
    local->close(local);
    free(queue);
}

int up_fetches_wrap(up_fetches *fetches, up_queue **queue) {
    mixed_queue *self = malloc(sizeof *self);
    if (self)
        *self = (mixed_queue){{mixed_exchange, mixed_close}, .local = *queue, .fetches = fetches};
    else
        (*queue)->close(*queue);
    *queue = self ? &self->queue : NULL;
    return self ? 0 : -ENOMEM;
}
