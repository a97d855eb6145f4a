/* Splits a tar archive into WebDataset samples: runs of members whose names have one key.
 *
 * A record reaches from the end of the sample before it to the end of its own last member, and the
 * last record takes the archive's end too. So records tile a file as TFRecord's frames do, and a
 * framer can start or stop at any record's edge.
 *
 * A sample is delivered only if it is known to be whole. A damaged header may have been a member of
 * the sample on either side of it. Such a neighbour is kept only if the damaged name has another
 * key, and a suffix that the neighbour has already. */
#ifndef UP_SAMPLES_H
#define UP_SAMPLES_H

#include "container/framer.h"

/* For a stream whose first record starts at `offset`. NULL when memory is short; free() ends it. */
up_samples *up_samples_new(uint64_t offset, bool ends_file);
void up_samples_enter(up_samples *samples, uint64_t offset);

/* Goes through bytes that start at `next.offset`, and returns how many it passed. If those aren't
 * all, `need` is set. If they reach the end of the stream, it ends the archive. */
size_t up_samples_split(up_framer *framer, up_buffer *buffer, up_span bytes, up_records *out);

/* In a scan: moves `next.offset` past the data of the member in hand. */
void up_samples_hop(up_framer *framer);

#endif
