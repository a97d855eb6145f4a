/* What keeps fork() safe while engines run. */
#ifndef UP_FORKING_H
#define UP_FORKING_H

#include <stdbool.h>

/* Differs between a process and its forked child. */
unsigned up_fork_generation(void);

/* How often this process has begun to fork. */
unsigned up_fork_count(void);

/* Guards state that a child goes on using: no fork happens while it is held. */
void up_fork_lock(void);
void up_fork_unlock(void);

/* A child closes the descriptors that are tracked. Untrack one before closing it. */
void up_descriptor_track(int fd);
void up_descriptor_untrack(int fd);

/* O_DIRECT reads must not overlap a fork, which waits until every thread has left the gate. A
 * thread inside starts no new read once a fork is pending. Enter with no lock held. */
void up_direct_gate_enter(void);
void up_direct_gate_leave(void);
bool up_fork_pending(void);

#endif
