/* The open files: as many entries as reads in flight, so a read always finds one to take over. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine.h"
#include "forking.h"

up_file *up_files_find(up_engine *engine, uint64_t name) {
    up_file *oldest = NULL;
    for (uint32_t i = 0; i < engine->config.queue_depth; i++) {
        up_file *file = &engine->files[i];
        if (file->named && file->name == name)
            return file->opening ? NULL : file;
        if (!file->users && (!oldest || file->last_use < oldest->last_use))
            oldest = file;
    }
    return oldest;
}

void up_files_request_open(up_engine *engine, up_read *read) {
    int flags = O_RDONLY | O_CLOEXEC | (engine->config.direct ? O_DIRECT : 0);
    read->request = (up_request){.op = UP_OP_OPEN, .path = read->stream->path, .open_flags = flags};
}

bool up_files_acquire(up_engine *engine, up_read *read, up_file *file) {
    uint64_t name = read->stream->extent.file;
    read->file = file;
    file->users++;
    file->last_use = ++engine->file_clock;
    if (file->named && file->name == name)
        return true;
    if (file->fd >= 0) {
        up_descriptor_untrack(file->fd);
        read->request = (up_request){.op = UP_OP_CLOSE, .fd = file->fd};
    } else {
        up_files_request_open(engine, read);
    }
    file->name = name;
    file->fd = -1;
    file->named = file->opening = true;
    return false;
}

static void note_status(up_read *read, const struct stat *status) {
    read->size = (uint64_t)status->st_size;
    read->mtime_ns = (int64_t)status->st_mtim.tv_sec * 1000000000 + status->st_mtim.tv_nsec;
}

static void examine_opened(up_read *read) {
    int fd = read->request.result;
    struct stat status;
    int error = fstat(fd, &status) ? errno : 0;
    if (!error && !S_ISREG(status.st_mode))
        error = S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
    if (error) {
        close(fd);
        read->request.result = -error;
        return;
    }
    up_descriptor_track(fd);
    note_status(read, &status);
}

/* A write changes a file's time before its bytes. So a read holds nothing newer than the time that
 * is seen after it, and one look serves all the reads of that file that have completed. */
void up_files_examine(up_request *completed) {
    enum { REMEMBERED = 64 };
    const up_read *examined[REMEMBERED] = {0};
    for (up_request *request = completed; request; request = request->next) {
        up_read *read = (up_read *)request;
        if (request->op == UP_OP_OPEN && request->result >= 0)
            examine_opened(read);
        if (request->op != UP_OP_READ || request->result <= 0)
            continue;
        const up_read **earlier = &examined[request->fd % REMEMBERED];
        struct stat status;
        if (*earlier && (*earlier)->request.fd == request->fd) {
            read->size = (*earlier)->size;
            read->mtime_ns = (*earlier)->mtime_ns;
        } else if (fstat(request->fd, &status)) {
            request->result = -errno;
        } else {
            note_status(read, &status);
            *earlier = read;
        }
    }
}

void up_files_finish_open(up_read *read) {
    up_file *file = read->file;
    file->opening = false;
    file->named = read->request.result >= 0;
    file->fd = file->named ? read->request.result : -1;
    file->flags = read->request.open_flags;
    file->size = read->size;
    file->mtime_ns = read->mtime_ns;
}

bool up_files_make_buffered(up_read *read) {
    if (!(read->request.open_flags & O_DIRECT))
        return false;
    read->request.open_flags &= ~O_DIRECT;
    if (read->request.op == UP_OP_READ) {
        read->file->flags &= ~O_DIRECT;
        fcntl(read->file->fd, F_SETFL, 0);
    }
    return true;
}

void up_files_close_all(up_engine *engine) {
    for (uint32_t i = 0; engine->files && i < engine->config.queue_depth; i++) {
        up_file *file = &engine->files[i];
        if (file->named) {
            up_descriptor_untrack(file->fd);
            close(file->fd);
        }
        *file = (up_file){.fd = -1};
    }
}
