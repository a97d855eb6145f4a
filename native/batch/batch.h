/* A batch in the making: its records go in, and its columns come out.
 *
 * Bytes values stay in the read buffers, unless that would pin eight times their size. Narrow
 * columns of one type share an allocation. Wide ones have their own, so keeping a batch's labels
 * doesn't keep its images. */
#ifndef UP_BATCH_H
#define UP_BATCH_H

#include "batch/parser.h"
#include "container/records.h"

typedef struct up_job {
    up_batch batch; /* first, so that a batch converts back */
    const up_config *config;
    up_pool *pool;
    uint32_t output_count;
    uint32_t bundle_count;
    uint64_t row_bytes;     /* what each row takes, whatever its record holds */
    uint64_t default_bytes; /* what it takes besides, if its bytes values are all defaults */
    up_records input;
    up_array faults;
    uint64_t built_bytes;

    /* The channel's. */
    uint64_t charge;
    uint64_t extents_retired; /* when it was sealed */
    bool built;
    struct up_job *next;
} up_job;

static inline bool up_fault_ends_pass(unsigned fault, const up_config *config) {
    return fault && (up_fault_is_fatal(fault) || !(config->skip_faults || config->scan));
}

up_job *up_job_new(const up_config *config, up_pool *pool);

static inline uint64_t up_job_expected_bytes(const up_job *job) {
    return job->input.bytes + job->row_bytes * up_records_count(&job->input);
}

/* The same, if no record has a feature that has a default. */
static inline uint64_t up_job_bytes_with_defaults(const up_job *job) {
    return up_job_expected_bytes(job) + job->default_bytes * up_records_count(&job->input);
}

/* `parser` is NULL without a schema. False when memory is short. */
bool up_job_build(up_job *job, up_parser *parser);

#endif
