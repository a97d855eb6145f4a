/* The machine's limit: limit THREADS FILE... prints the seconds that a bare loop takes to pread the
 * files into a small buffer, inflate them if they are gzip, and take their CRC. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "codec/inflate.h"

enum { BUFFER_BYTES = 256 << 10, MOST_THREADS = 1024 };

static char **paths;
static int path_count;
static atomic_int next_path;
static atomic_uint checksum;

static bool read_file(const char *path, uint8_t *buffer, uint8_t *inflated) {
    int fd = open(path, O_RDONLY);
    up_inflater *inflater = NULL;
    ssize_t size;
    for (off_t at = 0; (size = pread(fd, buffer, BUFFER_BYTES, at)) > 0; at += size) {
        up_span input = {buffer, (size_t)size};
        if (at == 0 && up_inflate_sniff(buffer, input.size) == UP_CODEC_GZIP)
            inflater = up_inflater_new(UP_CODEC_GZIP);
        if (!inflater)
            checksum ^= up_crc32c(buffer, input.size);
        for (size_t made = BUFFER_BYTES; inflater && (input.size || made == BUFFER_BYTES);) {
            if (up_inflater_run(inflater, &input, inflated, BUFFER_BYTES, &made))
                return false;
            checksum ^= up_crc32c(inflated, made);
        }
    }
    up_inflater_free(inflater);
    close(fd);
    return size == 0;
}

static void *read_files(void *failure) {
    uint8_t *buffers = aligned_alloc(4096, 2 * BUFFER_BYTES);
    bool sound = buffers != NULL;
    for (int i; sound && (i = next_path++) < path_count;)
        sound = read_file(paths[i], buffers, buffers + BUFFER_BYTES);
    free(buffers);
    return sound ? NULL : failure;
}

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    int count = argc > 2 ? atoi(argv[1]) : 0;
    if (count < 1 || count > MOST_THREADS)
        return 2;
    paths = argv + 2;
    path_count = argc - 2;
    pthread_t threads[MOST_THREADS];
    double start_s = now_s();
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, read_files, argv))
            return 1;
    for (int i = 0; i < count; i++) {
        void *failure;
        if (pthread_join(threads[i], &failure) || failure)
            return 1;
    }
    printf("%f\n", now_s() - start_s);
    return 0;
}
