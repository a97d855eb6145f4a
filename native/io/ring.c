/* The io_uring back end. */
#include <errno.h>

#include "io/queue.h"

#ifdef UP_HAVE_LIBURING
#include <fcntl.h>
#include <liburing.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/forking.h"

typedef struct {
    up_queue queue;
    struct io_uring ring;
} ring_queue;

static void prepare(struct io_uring_sqe *entry, up_request *request) {
    if (request->op == UP_OP_READ)
        io_uring_prep_read(entry, request->fd, request->data, request->size, request->offset);
    else if (request->op == UP_OP_OPEN)
        io_uring_prep_openat(entry, AT_FDCWD, request->path, request->open_flags, 0);
    else
        io_uring_prep_close(entry, request->fd);
    io_uring_sqe_set_data(entry, request);
}

/* Fails the requests that the kernel refused to take, and takes them off the ring. Without
 * SQPOLL, the kernel looks at the tail only during a call. */
static void fail_unsubmitted(struct io_uring *ring, int error, up_request **completed) {
    struct io_uring_sq *sq = &ring->sq;
    unsigned head = io_uring_smp_load_acquire(sq->khead);
    for (unsigned at = head; at != sq->sqe_tail; at++) {
        up_request *request = (up_request *)(uintptr_t)sq->sqes[at & *sq->kring_mask].user_data;
        request->result = request->op == UP_OP_CLOSE ? close(request->fd) : error;
        up_request_push(completed, request);
    }
    sq->sqe_head = sq->sqe_tail = head;
    io_uring_smp_store_release(sq->ktail, head);
}

static up_request *ring_exchange(up_queue *queue, up_request *requests, bool wait) {
    struct io_uring *ring = &((ring_queue *)queue)->ring;
    for (; requests; requests = requests->next)
        prepare(io_uring_get_sqe(ring), requests);

    up_request *completed = NULL;
    do {
        int status = wait && !completed ? io_uring_submit_and_wait(ring, 1)
                                        : io_uring_submit_and_get_events(ring);
        if (status < 0 && status != -EINTR)
            fail_unsubmitted(ring, status, &completed);
        struct io_uring_cqe *completion;
        unsigned head, count = 0;
        io_uring_for_each_cqe (ring, head, completion) {
            up_request *request = io_uring_cqe_get_data(completion);
            request->result = completion->res;
            up_request_push(&completed, request);
            count++;
        }
        io_uring_cq_advance(ring, count);
    } while (io_uring_sq_ready(ring) > 0 || (wait && !completed));
    return completed;
}

static void ring_close(up_queue *queue) {
    struct io_uring *ring = &((ring_queue *)queue)->ring;
    up_descriptor_untrack(ring->ring_fd);
    io_uring_queue_exit(ring);
    free(queue);
}

static int set_up(struct io_uring *ring, uint32_t depth) {
    /* For Linux 6.1, 5.19, and older. */
    static const unsigned flags[] = {IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN,
                                     IORING_SETUP_COOP_TASKRUN, 0};
    int status = -EINVAL;
    for (size_t i = 0; i < sizeof flags / sizeof *flags && status == -EINVAL; i++)
        status = io_uring_queue_init(depth, ring, flags[i]);
    return status;
}

static int check_usable(struct io_uring *ring) {
    /* This feature came with the open, read and close operations, in Linux 5.6. */
    if (!(ring->features & IORING_FEAT_RW_CUR_POS))
        return -ENOSYS;
    /* A seccomp filter may allow making a ring and forbid entering it. */
    int status = io_uring_get_events(ring);
    return status < 0 ? status : 0;
}

int up_ring_open(uint32_t depth, uint32_t helpers, up_queue **queue) {
    ring_queue *self = calloc(1, sizeof *self);
    if (!self)
        return -ENOMEM;
    int status = set_up(&self->ring, depth);
    if (status < 0) {
        free(self);
        return status;
    }
    up_descriptor_track(self->ring.ring_fd);
    io_uring_ring_dontfork(&self->ring);
    if (helpers) /* Linux before 5.15 refuses, and keeps its own bound */
        io_uring_register_iowq_max_workers(&self->ring, (unsigned[]){helpers, helpers});
    self->queue = (up_queue){ring_exchange, ring_close};
    if ((status = check_usable(&self->ring)) < 0)
        ring_close(&self->queue);
    else
        *queue = &self->queue;
    return status;
}
#else
int up_ring_open(uint32_t depth, uint32_t helpers, up_queue **queue) {
    (void)depth;
    (void)helpers;
    (void)queue;
    return -ENOTSUP;
}
#endif
