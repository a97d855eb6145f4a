/* A back end: it starts requests and hands them back as they complete, in any order. One thread
 * creates, uses and closes a queue. */
#ifndef UP_QUEUE_H
#define UP_QUEUE_H

#include "uringpipe.h"

/* The last two are for remote files: asking for the size, and reading. */
typedef enum { UP_OP_CLOSE, UP_OP_OPEN, UP_OP_READ, UP_OP_MEASURE, UP_OP_FETCH } up_op;

typedef struct up_request {
    up_op op;
    int fd;
    const char *path;
    int open_flags; /* also set for a read */
    uint8_t *data;
    uint32_t size;
    uint64_t offset;
    int result; /* as from the system call, or a negative errno */
    struct up_request *next;
    void *owner; /* these two are the back end's */
    uint64_t ticket;
} up_request;

typedef struct up_queue {
    /* Starts a list of requests, and returns a list of completed ones: at least one if `wait`,
     * unless the wait is for a server and is nudged. At most `depth` are outstanding, and none at
     * closing. */
    up_request *(*exchange)(struct up_queue *queue, up_request *requests, bool wait);
    void (*close)(struct up_queue *queue);
} up_queue;

/* Each returns 0 or a negative errno. `helpers`, unless it is 0, bounds the threads that wait for
 * requests, which for a ring are the kernel's. */
int up_ring_open(uint32_t depth, uint32_t helpers, up_queue **queue);
int up_pread_open(uint32_t depth, uint32_t helpers, up_queue **queue);

static inline bool up_request_is_remote(const up_request *request) {
    return request->op >= UP_OP_MEASURE;
}

static inline void up_request_push(up_request **list, up_request *request) {
    request->next = *list;
    *list = request;
}

#endif
