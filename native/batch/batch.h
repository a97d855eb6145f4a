/* A batch in the making: its records go in, and its columns come out. */
#ifndef UP_BATCH_H
#define UP_BATCH_H

#include "container/records.h"
#include "example/parser.h"

typedef struct up_job {
    up_batch batch; /* first, so that a batch converts back */
    const up_config *config;
    up_pool *pool;
    uint32_t output_count;
    uint32_t bundle_count;
    uint64_t unpacked_row_bytes;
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
uint64_t up_job_expected_bytes(const up_job *job);

/* `parser` is NULL without a schema. False when memory is short. */
bool up_job_build(up_job *job, up_parser *parser);

#endif
