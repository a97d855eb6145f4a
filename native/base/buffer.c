#include "base/buffer.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/forking.h"

#ifdef UP_EXACT_BUFFERS /* for sanitizers, which can't see inside a pooled mapping */
#define POOLED_BYTES SIZE_MAX
#else
#define POOLED_BYTES ((size_t)32 << 10)
#endif
#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define LARGEST_BYTES ((size_t)1 << 46)

enum { CLASSES_PER_DOUBLING = 8, CLASS_COUNT = 48 * CLASSES_PER_DOUBLING };

/* Every field is guarded by the fork lock, so a child can release what it inherited. */
struct up_pool {
    size_t users;
    uint64_t keep_bytes;
    uint64_t live_bytes;
    uint64_t idle_bytes;
    up_buffer *idle[CLASS_COUNT];
};

static unsigned step_bits(size_t size) { return 63 - (unsigned)__builtin_clzll(size) - 3; }

static size_t class_capacity(size_t size) {
    return up_round_up(size, up_max((size_t)1 << step_bits(size), (size_t)getpagesize()));
}

static up_buffer **class_list(up_pool *pool, size_t capacity) {
    unsigned bits = step_bits(capacity);
    return &pool->idle[bits * CLASSES_PER_DOUBLING + (capacity >> bits) % CLASSES_PER_DOUBLING];
}

static void push_idle(up_pool *pool, up_buffer *buffer) {
    up_buffer **list = class_list(pool, buffer->capacity);
    buffer->next = *list;
    *list = buffer;
    pool->idle_bytes += buffer->capacity;
}

static up_buffer *pop_idle(up_pool *pool, up_buffer **list) {
    up_buffer *buffer = *list;
    if (buffer) {
        *list = buffer->next;
        buffer->next = NULL;
        pool->idle_bytes -= buffer->capacity;
    }
    return buffer;
}

/* Unlinks idle buffers until `wanted_bytes` are found, for unmapping outside the lock. */
static up_buffer *evict(up_pool *pool, uint64_t wanted_bytes) {
    up_buffer *evicted = NULL;
    uint64_t found_bytes = 0;
    for (size_t i = 0; i < CLASS_COUNT; i++) {
        while (pool->idle[i] && found_bytes < wanted_bytes) {
            up_buffer *buffer = pop_idle(pool, &pool->idle[i]);
            found_bytes += buffer->capacity;
            buffer->next = evicted;
            evicted = buffer;
        }
    }
    return evicted;
}

static void unmap_all(up_buffer *buffer) {
    while (buffer) {
        up_buffer *next = buffer->next;
        munmap(buffer->data, buffer->mapped_bytes);
        free(buffer);
        buffer = next;
    }
}

static uint8_t *map_huge(size_t size) {
    size_t padded = size + HUGE_PAGE_BYTES;
    uint8_t *raw = mmap(NULL, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (raw == MAP_FAILED)
        return NULL;
    size_t lead = up_round_up((uintptr_t)raw, HUGE_PAGE_BYTES) - (uintptr_t)raw;
    if (lead)
        munmap(raw, lead);
    munmap(raw + lead + size, HUGE_PAGE_BYTES - lead);
    madvise(raw + lead, size, MADV_HUGEPAGE);
    return raw + lead;
}

/* Cuts at least one huge page into a list of buffers, as faulting in small pages costs more than
 * filling them. */
static up_buffer *map_buffers(up_pool *pool, size_t capacity) {
    size_t left = up_max(capacity, HUGE_PAGE_BYTES);
    uint8_t *data = map_huge(left);
    up_buffer *list = NULL;
    while (data && left > 0) {
        up_buffer *buffer = malloc(sizeof *buffer);
        if (!buffer) {
            munmap(data, left);
            break;
        }
        size_t mapped = left < 2 * capacity ? left : capacity;
        *buffer = (up_buffer){
            .data = data, .capacity = capacity, .pool = pool, .mapped_bytes = mapped, .next = list};
        list = buffer;
        data += mapped;
        left -= mapped;
    }
    return list;
}

static up_buffer *new_pooled(up_pool *pool, size_t capacity) {
    up_fork_lock();
    up_buffer *buffer = pop_idle(pool, class_list(pool, capacity));
    if (!buffer) {
        bool crowded = pool->live_bytes + pool->idle_bytes > pool->keep_bytes;
        up_buffer *evicted = crowded ? evict(pool, capacity) : NULL;
        up_fork_unlock();
        unmap_all(evicted);
        if (!(buffer = map_buffers(pool, capacity)))
            return NULL;
        up_fork_lock();
        while (buffer->next) {
            up_buffer *spare = buffer;
            buffer = spare->next;
            push_idle(pool, spare);
        }
    }
    pool->live_bytes += capacity;
    up_fork_unlock();
    atomic_store_explicit(&buffer->references, 1, memory_order_relaxed);
    return buffer;
}

static up_buffer *new_small(size_t size, size_t alignment) {
    up_buffer *buffer = malloc(sizeof *buffer + alignment + size);
    if (!buffer)
        return NULL;
    uint8_t *data = (uint8_t *)(buffer + 1);
    data += -(uintptr_t)data & (alignment - 1);
    *buffer = (up_buffer){.data = data, .capacity = size, .references = 1};
    return buffer;
}

up_buffer *up_buffer_new_aligned(up_pool *pool, size_t size, size_t alignment) {
    if (size > LARGEST_BYTES)
        return NULL;
    return size < POOLED_BYTES ? new_small(size, alignment)
                               : new_pooled(pool, class_capacity(size));
}

up_buffer *up_buffer_new(up_pool *pool, size_t size) {
    return up_buffer_new_aligned(pool, size, 64);
}

uint8_t *up_buffer_data(const up_buffer *buffer) { return buffer->data; }

/* Ends a change to the pool: unlocks it, and frees it if nothing refers to it any more. */
static void unlock_and_collect(up_pool *pool) {
    bool unused = pool->users == 0 && pool->live_bytes == 0;
    up_fork_unlock();
    if (unused)
        free(pool);
}

void up_buffer_release(up_buffer *buffer) {
    if (!buffer || atomic_fetch_sub_explicit(&buffer->references, 1, memory_order_acq_rel) > 1)
        return;
    up_pool *pool = buffer->pool;
    if (!pool) {
        free(buffer);
        return;
    }
    up_fork_lock();
    pool->live_bytes -= buffer->capacity;
    bool keep = pool->users > 0 && pool->idle_bytes < pool->keep_bytes;
    if (keep)
        push_idle(pool, buffer);
    unlock_and_collect(pool);
    if (!keep)
        unmap_all(buffer);
}

up_pool *up_pool_new(uint64_t keep_bytes) {
    up_pool *pool = calloc(1, sizeof *pool);
    if (pool) {
        pool->users = 1;
        pool->keep_bytes = keep_bytes;
    }
    return pool;
}

void up_pool_retain(up_pool *pool) {
    up_fork_lock();
    pool->users++;
    up_fork_unlock();
}

void up_pool_release(up_pool *pool) {
    up_fork_lock();
    up_buffer *evicted = --pool->users == 0 ? evict(pool, UINT64_MAX) : NULL;
    unlock_and_collect(pool);
    unmap_all(evicted);
}

bool up_array_grow(up_array *array, up_pool *pool, size_t extra) {
    if (extra > LARGEST_BYTES)
        return false;
    size_t wanted = up_max(array->size + extra, up_max(2 * array->capacity, 64));
    up_buffer *buffer = up_buffer_new(pool, wanted);
    if (!buffer)
        return false;
    if (array->size)
        memcpy(buffer->data, array->data, array->size);
    up_buffer_release(array->buffer);
    *array = (up_array){buffer, buffer->data, array->size, buffer->capacity};
    return true;
}

void up_array_free(up_array *array) {
    up_buffer_release(array->buffer);
    *array = (up_array){0};
}
