/* The remote back end. It does no networking: it holds an engine's requests for remote files until
 * whoever serves them, through the up_fetches calls of uringpipe.h, has taken and answered them.
 *
 * Invariants, under its own lock, which may be taken while the engine's is held:
 * - A request is waiting, taken, or in the completed list of the queue that it came through.
 * - The server knows a request only by its ticket, and its bytes are copied under the lock. So
 *   closing fails every request at once, and a stop never waits for a server. */
#ifndef UP_FETCHES_H
#define UP_FETCHES_H

#include "io/queue.h"

/* NULL when memory is short. */
up_fetches *up_fetches_new(void);
void up_fetches_retain(up_fetches *fetches);

/* Fails the outstanding requests, and all later ones, with -ECANCELED. */
void up_fetches_close(up_fetches *fetches);

/* Makes one queue that waits for the server return with nothing, so that it can start more. */
void up_fetches_nudge(up_fetches *fetches);

/* Replaces a queue with one that also takes remote requests, each being part of an up_access.
 * Returns 0, or -ENOMEM with the queue closed and NULL in its place. */
int up_fetches_wrap(up_fetches *fetches, up_queue **queue);

#endif
