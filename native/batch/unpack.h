/* Unpacks the tensors that bytes values hold, once the parser has found those values.
 *
 * Their shapes and sizes come from the file, so all the tensors of one record together may take no
 * more than `max_record_bytes`. */
#ifndef UP_UNPACK_H
#define UP_UNPACK_H

#include "uringpipe.h"

typedef struct up_unpacker up_unpacker;

bool up_schema_has_packed(const up_schema *schema);

/* What a record's tensors take, as far as the schema alone tells. */
uint64_t up_unpacked_row_bytes(const up_schema *schema);

/* For one batch. NULL when memory is short. */
up_unpacker *up_unpacker_new(const up_config *config, up_pool *pool);
void up_unpacker_free(up_unpacker *unpacker);

/* Replaces the spans of the record that the parser just added. After a fault nothing of it is left
 * in `bytes` and `shapes`, and the parser must take back the rest. */
up_fault_code up_unpacker_add(up_unpacker *unpacker, up_batch *batch, up_fault *fault);

#endif
