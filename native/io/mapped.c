/* Reads from mapped files without the risk of SIGBUS.
 *
 * Touching a page beyond the end of a truncated file kills the process. A system call that is given
 * the same address only fails, so the words go through a pipe. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/buffer.h"

enum { WORDS_AT_ONCE = PIPE_BUF / sizeof(uint64_t) };

static void pass_through(const int ends[2], const uint64_t *addresses, size_t count,
                         uint64_t *words) {
    struct iovec spans[WORDS_AT_ONCE];
    int used = 0;
    for (size_t i = 0; i < count; i++) {
        if (i && addresses[i] == addresses[i - 1] + sizeof *words)
            spans[used - 1].iov_len += sizeof *words;
        else
            spans[used++] = (struct iovec){(void *)(uintptr_t)addresses[i], sizeof *words};
    }
    /* The pipe is empty and doesn't block, so neither call is interrupted or cut short. */
    ssize_t written = writev(ends[1], spans, used);
    ssize_t copied = written > 0 ? read(ends[0], words, (size_t)written) : 0;
    size_t whole = copied > 0 ? (size_t)copied / sizeof *words : 0;
    memset(words + whole, 0, (count - whole) * sizeof *words);
}

int up_read_mapped_words(const uint64_t *addresses, size_t count, uint64_t *words) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
        return -errno;
    for (size_t at = 0; at < count; at += WORDS_AT_ONCE)
        pass_through(ends, addresses + at, up_min(count - at, WORDS_AT_ONCE), words + at);
    close(ends[0]);
    close(ends[1]);
    return 0;
}
