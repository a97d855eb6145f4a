/* Turns strings into ids: by a vocabulary, or else by their hash. */
#ifndef UP_IDS_H
#define UP_IDS_H

#include "example/feature.h"

/* The values are bytes, or integers, which count as their decimal text. On UP_FAULT_UNKNOWN_ID,
 * `found` is the place among them of the one that has no id. */
up_fault_code up_ids_convert(const up_vocabulary *vocabulary, uint64_t buckets,
                             const up_values *values, int64_t *out, int64_t *found);

#endif
