/* Lays documents into rows, and numbers their tokens. */
#include <string.h>

#include "uringpipe.h"

void up_pack_values(const up_pack_job *job, uint8_t *rows, size_t rows_bytes) {
    size_t filled = 0;
    for (size_t i = 0; i < job->count; i++) {
        size_t start = (size_t)job->places[i] * job->value_bytes;
        size_t size = ((size_t)job->lengths[i] - (job->eos != NULL)) * job->value_bytes;
        memset(rows + filled, 0, start - filled);
        if (size)
            memcpy(rows + start, (const void *)(uintptr_t)job->addresses[i], size);
        filled = start + size;
        if (job->eos) {
            memcpy(rows + filled, job->eos, job->value_bytes);
            filled += job->value_bytes;
        }
    }
    memset(rows + filled, 0, rows_bytes - filled);
}

static void number_row(const uint8_t *starts, size_t filled, int64_t *restrict segment_ids,
                       int64_t *restrict positions) {
    int64_t segment = 0;
    for (size_t first = 0, end; first < filled; first = end) {
        const uint8_t *next = memchr(starts + first + 1, 1, filled - first - 1);
        end = next ? (size_t)(next - starts) : filled;
        segment++;
        for (size_t at = first; at < end; at++) {
            segment_ids[at] = segment;
            positions[at] = (int64_t)(at - first);
        }
    }
}

void up_pack_number(const uint8_t *starts, const int64_t *filled, size_t rows, size_t length,
                    int64_t *segment_ids, int64_t *positions) {
    for (size_t row = 0; row < rows; row++) {
        size_t first = row * length, tokens = (size_t)filled[row];
        number_row(starts + first, tokens, segment_ids + first, positions + first);
        memset(segment_ids + first + tokens, 0, (length - tokens) * sizeof *segment_ids);
        memset(positions + first + tokens, 0, (length - tokens) * sizeof *positions);
    }
}
