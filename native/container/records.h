/* A list of records that keeps their buffers alive. */
#ifndef UP_RECORDS_H
#define UP_RECORDS_H

#include "base/buffer.h"

/* Of a TFRecord frame. */
enum { UP_HEADER_BYTES = 12, UP_FRAME_OVERHEAD_BYTES = 16 };

typedef struct {
    up_array items;   /* of up_record */
    up_array buffers; /* of up_buffer *, each retained */
    up_buffer *last_buffer;
    uint64_t bytes;      /* payloads and bookkeeping */
    uint64_t held_bytes; /* the capacity of `buffers` */
} up_records;

static inline up_record *up_records_items(const up_records *list) {
    return (up_record *)(void *)list->items.data;
}

static inline size_t up_records_count(const up_records *list) {
    return list->items.size / sizeof(up_record);
}

static inline uint64_t up_record_cost(const up_record *record) {
    return UP_RECORD_OVERHEAD_BYTES + (record->data ? record->size : 0);
}

/* The offset that follows a sound record. */
static inline uint64_t up_record_end(const up_record *record) {
    bool is_frame = record->container == UP_CONTAINER_FRAMES;
    return record->offset + record->size + (is_frame ? UP_FRAME_OVERHEAD_BYTES : 0);
}

static inline bool up_fault_is_fatal(unsigned fault) {
    return fault >= UP_FAULT_OS && fault <= UP_FAULT_INDEX;
}

/* Keeps a buffer, if there is one, as long as those of the records. */
static inline bool up_records_hold(up_records *list, up_pool *pool, up_buffer *buffer) {
    if (buffer && buffer != list->last_buffer) {
        if (!up_array_append(&list->buffers, pool, &buffer, sizeof buffer))
            return false;
        up_buffer_retain(buffer);
        list->last_buffer = buffer;
        list->held_bytes += buffer->capacity;
    }
    return true;
}

static inline bool up_records_add(up_records *list, up_pool *pool, const up_record *record) {
    if (!up_records_hold(list, pool, record->buffer))
        return false;
    list->bytes += up_record_cost(record);
    return up_array_append(&list->items, pool, record, sizeof *record);
}

/* Lets the payloads go, and keeps the records' places. */
static inline void up_records_drop_buffers(up_records *list) {
    up_buffer **buffers = (up_buffer **)(void *)list->buffers.data;
    for (size_t i = 0; i < list->buffers.size / sizeof *buffers; i++)
        up_buffer_release(buffers[i]);
    up_array_free(&list->buffers);
    list->last_buffer = NULL;
    list->held_bytes = 0;
}

static inline void up_records_free(up_records *list) {
    up_records_drop_buffers(list);
    up_array_free(&list->items);
    list->bytes = 0;
}

#endif
