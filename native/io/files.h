/* The open files of one engine.
 *
 * There are as many entries as reads can be in flight, so a read always finds one to take over.
 * An entry with users is never taken over, and only the read that took it over opens it. The caller
 * holds one lock over every call but up_files_examine. */
#ifndef UP_FILES_H
#define UP_FILES_H

#include "io/queue.h"

typedef struct {
    uint64_t name;
    int fd;    /* -1 unless open */
    int flags; /* what it is open with */
    bool named;
    bool opening;
    uint32_t users;
    uint64_t last_use;
    uint64_t size;
    int64_t mtime_ns;
} up_file;

typedef struct {
    up_file *entries;
    uint32_t count;
    bool direct;
    uint64_t clock;
} up_files;

/* A series of requests on one file: close an evicted file, open this one, read from it. */
typedef struct {
    up_request request; /* first, so that a request converts back */
    up_file *file;      /* NULL for a remote one, which is never opened */
    const char *path;
    uint64_t size; /* these two are the file's, just after the last request */
    int64_t mtime_ns;
} up_access;

/* False when memory is short. Free the table either way. */
bool up_files_init(up_files *files, uint32_t count, bool direct);
/* These two close every file. No request may be outstanding. */
void up_files_close(up_files *files);
void up_files_free(up_files *files);

/* The entry for a file, or one to take over for it; NULL while another read is opening it. */
up_file *up_files_find(up_files *files, uint64_t name);

/* True if `access->file` is open already. Otherwise sets the first request: a close or an open. */
bool up_files_acquire(up_files *files, up_access *access, uint64_t name);
void up_files_request_open(const up_files *files, up_access *access);

/* Notes the size and time of the files that these completed requests opened or read. */
void up_files_examine(up_request *completed);
void up_files_finish_open(up_access *access);

/* Turns O_DIRECT off for a file; false if it was off already. */
bool up_files_make_buffered(up_access *access);

#endif
