/* The reader: chooses what to read next, starts it, and sees each read through to a whole chunk.
 *
 * A thread with a queue repeats three calls, and holds the engine's lock for the first and the
 * last: claim, exchange, complete.
 *
 * Invariants:
 * - At most `queue_depth` reads are in flight, over all threads, and as many files are open.
 * - A stream's chunks are claimed in file order, though they may complete in any order.
 * - A read belongs to the thread that claimed it. The kernel may write into its buffer until it
 *   completes, so that thread waits for it even when the engine is stopping.
 * - Until the reader is stopping, a complete chunk without a fault holds bytes of the file as the
 * extent's size and time describe it. */
#ifndef UP_READER_H
#define UP_READER_H

#include "engine/runs.h"
#include "io/fetches.h"
#include "io/files.h"

typedef struct up_read up_read;

typedef struct {
    const up_config *config;
    up_streams *streams;
    up_runs *runs;
    up_files files;
    up_fetches *fetches; /* the engine's */
    up_read *reads;
    up_request *free_reads;
    uint32_t reads_in_flight;
    uint32_t remote_reads; /* of those */
    bool stopping;
    bool cached;            /* the last reads completed at once */
    bool expect_compressed; /* as the last file whose codec was told by content */
    uint64_t results;       /* counts completed reads, for injected faults */
    uint64_t bytes_read;
    uint64_t bytes_from_copies;
    uint64_t max_reads_in_flight;
} up_reader;

/* One thread's part of the reading. No other thread touches it. */
typedef struct {
    up_queue *queue;
    up_request *follow_ups; /* next requests of its reads, not yet started */
    uint32_t reads;
    uint32_t outstanding; /* requests in the queue */
    uint32_t local_outstanding;
    bool inside_gate;
    bool only_reads; /* the last exchange neither opened nor closed a file */
} up_submitter;

/* False when memory is short. Free the reader either way. */
bool up_reader_init(up_reader *reader, up_runs *runs);
void up_reader_free(up_reader *reader);

bool up_reader_has_work(up_reader *reader);

/* Adds the first requests of new reads to the follow-ups; false if there were none to begin. */
bool up_reader_claim(up_reader *reader, up_submitter *submitter);

/* Starts the follow-ups, and returns the requests that completed. queue.h describes `wait`. */
up_request *up_reader_exchange(const up_reader *reader, up_submitter *submitter, bool wait);

void up_reader_complete(up_reader *reader, up_submitter *submitter, up_request *completed,
                        bool waited);

#endif
