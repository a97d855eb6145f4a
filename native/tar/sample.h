/* The members of one WebDataset sample, as the values of a record's keys. */
#ifndef UP_TAR_SAMPLE_H
#define UP_TAR_SAMPLE_H

#include "example/feature.h"

typedef struct {
    up_pool *pool; /* set this, and zero the rest */
    up_array members;
    up_array sorted; /* scratch */
    up_span key;
    /* NULL, or where `key` lies because the record has it in two parts. Retain it to keep the key
     * beyond the next sample. */
    up_buffer *key_buffer;
} up_tar_sample;

/* Lists the members of a record that the framer delivered. On UP_FAULT_REPEATED_MEMBER, `found` is
 * where in the record the second of them starts. */
up_fault_code up_tar_sample_open(up_tar_sample *sample, up_span record, int64_t *found);
void up_tar_sample_free(up_tar_sample *sample);

/* Gives cleared `values` the first of the key's suffixes that the sample has, if any: as numbers if
 * the column takes those, and otherwise as one bytes value. `sample` is an up_tar_sample. */
up_fault_code up_tar_sample_find(void *sample, const up_column *column, up_span key,
                                 up_values *values, int64_t *found);

/* Appends to a table: the number of members to `lists`, and to `values` the sample's key and then
 * each member's suffix and data. False when memory is short. */
bool up_tar_sample_list(const up_tar_sample *sample, up_output *table);

#endif
