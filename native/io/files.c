#include "io/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/forking.h"

bool up_files_init(up_files *files, uint32_t count, bool direct) {
    *files = (up_files){.entries = calloc(count, sizeof *files->entries), .direct = direct};
    for (; files->entries && files->count < count; files->count++)
        files->entries[files->count].fd = -1;
    return files->entries != NULL;
}

up_file *up_files_find(up_files *files, uint64_t name) {
    up_file *oldest = NULL;
    for (uint32_t i = 0; i < files->count; i++) {
        up_file *file = &files->entries[i];
        if (file->named && file->name == name)
            return file->opening ? NULL : file;
        if (!file->users && (!oldest || file->last_use < oldest->last_use))
            oldest = file;
    }
    return oldest;
}

void up_files_request_open(const up_files *files, up_access *access) {
    int flags = O_RDONLY | O_CLOEXEC | (files->direct ? O_DIRECT : 0);
    access->request = (up_request){.op = UP_OP_OPEN, .path = access->path, .open_flags = flags};
}

bool up_files_acquire(up_files *files, up_access *access, uint64_t name) {
    up_file *file = access->file;
    file->users++;
    file->last_use = ++files->clock;
    if (file->named && file->name == name)
        return true;
    if (file->fd >= 0) {
        up_descriptor_untrack(file->fd);
        access->request = (up_request){.op = UP_OP_CLOSE, .fd = file->fd};
    } else {
        up_files_request_open(files, access);
    }
    file->name = name;
    file->fd = -1;
    file->named = file->opening = true;
    return false;
}

static void note_status(up_access *access, const struct stat *status) {
    access->size = (uint64_t)status->st_size;
    access->mtime_ns = (int64_t)status->st_mtim.tv_sec * 1000000000 + status->st_mtim.tv_nsec;
}

static void examine_opened(up_access *access) {
    int fd = access->request.result;
    struct stat status;
    int error = fstat(fd, &status) ? errno : 0;
    if (!error && !S_ISREG(status.st_mode))
        error = S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
    if (error) {
        close(fd);
        access->request.result = -error;
        return;
    }
    up_descriptor_track(fd);
    note_status(access, &status);
}

/* A write changes a file's time before its bytes. So a read holds nothing newer than the time that
 * is seen after it, and one look serves all the reads of that file that have completed. */
void up_files_examine(up_request *completed) {
    enum { REMEMBERED = 64 };
    const up_access *examined[REMEMBERED] = {0};
    for (up_request *request = completed; request; request = request->next) {
        up_access *access = (up_access *)request;
        if (request->op == UP_OP_OPEN && request->result >= 0)
            examine_opened(access);
        if (request->op != UP_OP_READ || request->result <= 0)
            continue;
        const up_access **earlier = &examined[request->fd % REMEMBERED];
        struct stat status;
        if (*earlier && (*earlier)->request.fd == request->fd) {
            access->size = (*earlier)->size;
            access->mtime_ns = (*earlier)->mtime_ns;
        } else if (fstat(request->fd, &status)) {
            request->result = -errno;
        } else {
            note_status(access, &status);
            *earlier = access;
        }
    }
}

void up_files_finish_open(up_access *access) {
    up_file *file = access->file;
    file->opening = false;
    file->named = access->request.result >= 0;
    file->fd = file->named ? access->request.result : -1;
    file->flags = access->request.open_flags;
    file->size = access->size;
    file->mtime_ns = access->mtime_ns;
}

bool up_files_make_buffered(up_access *access) {
    if (!(access->request.open_flags & O_DIRECT))
        return false;
    access->request.open_flags &= ~O_DIRECT;
    if (access->request.op == UP_OP_READ) {
        access->file->flags &= ~O_DIRECT;
        fcntl(access->file->fd, F_SETFL, 0);
    }
    return true;
}

void up_files_close(up_files *files) {
    for (up_file *file = files->entries; file && file < files->entries + files->count; file++) {
        if (file->named) {
            up_descriptor_untrack(file->fd);
            close(file->fd);
        }
        *file = (up_file){.fd = -1};
    }
}

void up_files_free(up_files *files) {
    up_files_close(files);
    free(files->entries);
    *files = (up_files){0};
}
