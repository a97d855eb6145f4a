/* Turns finished chunks into runs: lists of consecutive records whose CRCs are checked.
 *
 * A thread takes a group of tasks through five calls, and holds the engine's lock for the first,
 * the third and the last: claim, frame, publish, check, finish.
 *
 * Invariants:
 * - A stream is framed by one thread at a time, which is what its `busy` says, and in file order.
 * - A run is published before it is checked, so that the next chunk needn't wait for its CRCs.
 *   Nobody else reads it until `checked` is set, and nobody but the order changes it afterwards. */
#ifndef UP_RUNS_H
#define UP_RUNS_H

#include "engine/streams.h"

typedef struct {
    up_streams *streams;
    up_stream *to_frame, *last_to_frame; /* plain streams whose next chunk is complete */
    uint64_t bytes_inflated;
} up_runs;

typedef struct {
    up_stream *stream;
    up_chunk *chunk;
    up_run *run;
    up_stream_progress progress;
} up_task;

/* Small extents are framed several at a time, to take the lock less often. */
enum { UP_MOST_TASKS = 64 };

typedef struct {
    size_t count;
    up_task items[UP_MOST_TASKS];
} up_tasks;

/* Says that one of the stream's chunks has become complete. */
void up_runs_note_chunk(up_runs *runs, up_stream *stream);

bool up_runs_can_inflate(const up_runs *runs);

/* Each is false if there is nothing to claim. */
bool up_runs_claim_plain(up_runs *runs, up_tasks *tasks);
bool up_runs_claim_compressed(up_runs *runs, up_tasks *tasks);

void up_runs_frame(up_tasks *tasks, const up_config *config);
void up_runs_publish(up_runs *runs, up_tasks *tasks);
void up_runs_check(up_tasks *tasks);
void up_runs_finish(up_tasks *tasks);

#endif
