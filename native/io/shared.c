/* Buffers that one process fills and sends to another, by a file that both have mapped. */
#include <stdlib.h>
#include <sys/mman.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/buffer.h"
#include "base/forking.h"

/* The start of the file. Only the sender writes `dropped`, and `state` is written by whoever has
 * the buffer. */
typedef struct {
    atomic_uint state;
    atomic_bool dropped;
} header;

struct up_shared {
    atomic_size_t references;
    header *start;
    size_t size;
};

struct up_shared_view {
    up_shared *shared;
    unsigned generation;
    unsigned forks;
};

static atomic_size_t maps;

size_t up_shared_count(void) { return maps; }

up_shared *up_shared_map(int fd, size_t file_bytes) {
    up_shared *shared = malloc(sizeof *shared);
    /* Faulting the pages in one by one would cost more than filling them. */
    void *start = mmap(NULL, file_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (shared && start != MAP_FAILED) {
        *shared = (up_shared){.references = 1, .start = start, .size = file_bytes};
        maps++;
        return shared;
    }
    if (start != MAP_FAILED)
        munmap(start, file_bytes);
    free(shared);
    return NULL;
}

void up_shared_release(up_shared *shared) {
    if (atomic_fetch_sub(&shared->references, 1) > 1)
        return;
    munmap(shared->start, shared->size);
    maps--;
    free(shared);
}

uint8_t *up_shared_data(const up_shared *shared) {
    return (uint8_t *)shared->start + UP_SHARED_HEADER_BYTES;
}

up_shared_state up_shared_get_state(const up_shared *shared) { return shared->start->state; }

void up_shared_mark_sent(up_shared *shared) { shared->start->state = UP_SHARED_SENT; }

bool up_shared_is_dropped(const up_shared *shared) { return shared->start->dropped; }

void up_shared_drop(up_shared *shared) {
    /* The receiver keeps its mapping for a while, which needn't keep the pages. */
    if (shared->start->state == UP_SHARED_FREE)
        madvise(shared->start, shared->size, MADV_REMOVE);
    shared->start->dropped = true;
}

up_shared_view *up_shared_view_open(up_shared *shared) {
    up_shared_view *view = malloc(sizeof *view);
    if (view) {
        *view = (up_shared_view){shared, up_fork_generation(), up_fork_count()};
        shared->references++;
        shared->start->state = UP_SHARED_RECEIVED;
    }
    return view;
}

void up_shared_view_close(up_shared_view *view) {
    if (view->generation == up_fork_generation())
        view->shared->start->state =
            view->forks == up_fork_count() ? UP_SHARED_FREE : UP_SHARED_KEPT;
    up_shared_release(view->shared);
    free(view);
}

/* A buffer waits in a queue and is then read on another core. Beyond this size, it gains less from
 * the caches than it costs to put there. */
enum { CACHED_BYTES = 512 << 10 };

/* An ordinary store first reads its cache line from memory, which is a third of a copy's traffic.
 */
static void copy_past_caches(uint8_t *out, const uint8_t *data, size_t size) {
    size_t at = 0;
#ifdef __SSE2__
    at = up_min(-(uintptr_t)out % 64, size);
    memcpy(out, data, at);
    for (; at + 64 <= size; at += 64) {
        __builtin_prefetch(data + at + 1024);
        for (size_t i = at; i < at + 64; i += 16)
            _mm_stream_si128((__m128i *)(out + i), _mm_loadu_si128((const __m128i *)(data + i)));
    }
#endif
    memcpy(out + at, data + at, size - at);
}

void up_copy_spans(uint8_t *out, const uint8_t *data, const int64_t *starts, const int64_t *sizes,
                   size_t count, uint64_t batch_bytes) {
    for (size_t i = 0; i < count; out += sizes[i++]) {
        if (batch_bytes > CACHED_BYTES)
            copy_past_caches(out, data + starts[i], (size_t)sizes[i]);
        else
            memcpy(out, data + starts[i], (size_t)sizes[i]);
    }
#ifdef __SSE2__
    _mm_sfence();
#endif
}
