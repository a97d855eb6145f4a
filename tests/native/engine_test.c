/* Runs the engine under random settings, for the sanitizers: engine_test [ROUNDS]. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "check.h"

enum { FILES = 6, RECORDS = 150, LARGEST = 70000, PATH_BYTES = 256, DAMAGED_FILE = 3 };

static char folder[] = "/tmp/uringpipe-test-XXXXXX", paths[FILES][PATH_BYTES];
static up_extent whole[FILES];

static size_t filler_bytes(size_t id) { return id % 37 == 5 ? LARGEST - id : id * 7 % 300; }

static size_t put_field(uint8_t *out, uint8_t tag, size_t size) {
    *out = tag;
    return 1 + up_varints_encode(&(int64_t){(int64_t)size}, 1, out + 1);
}

/* An Example with the key "i", and then an unknown field of filler. */
static size_t put_example(uint8_t *out, size_t id) {
    uint8_t example[] = {10, 13, 10, 11, 10, 1, 'i', 18, 6, 26, 4, 10, 2, id | 128, id >> 7};
    memcpy(out, example, sizeof example);
    size_t size = sizeof example + put_field(out + sizeof example, 26, filler_bytes(id));
    memset(out + size, (int)id, filler_bytes(id));
    return size + filler_bytes(id);
}

static bool is_damaged(size_t id) { return id / RECORDS == DAMAGED_FILE && id % 50 == 7; }

static void write_files(void) {
    CHECK(mkdtemp(folder));
    static uint8_t frame[LARGEST + 64];
    for (size_t file = 0; file < FILES; file++) {
        snprintf(paths[file], PATH_BYTES, "%s/%zu", folder, file);
        gzFile out = gzopen(paths[file], file % 3 == 1 ? "wb1" : "wbT");
        for (size_t id = file * RECORDS; id < (file + 1) * RECORDS; id++) {
            size_t size = write_frame(frame, put_example(frame + 12, id));
            frame[id % 100 == 7 ? 1 : 20] ^= is_damaged(id);
            CHECK(gzwrite(out, frame, (unsigned)size) == (int)size);
        }
        struct stat status;
        CHECK(gzclose(out) == Z_OK && !stat(paths[file], &status));
        whole[file] =
            (up_extent){.file = file,
                        .path = file * PATH_BYTES,
                        .length = (uint64_t)status.st_size,
                        .file_bytes = (uint64_t)status.st_size,
                        .mtime_ns = status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec,
                        .count = -1};
    }
}

static const up_span key = {(const uint8_t *)"i", 1};
static const up_column column = {
    .keys = &key, .key_count = 1, .type = UP_TYPE_INT64, .item_values = 1};
static const up_schema schema = {.columns = &column,
                                 .column_count = 1,
                                 .bundle_row_bytes = (const uint64_t[]){8},
                                 .bundle_count = 1,
                                 .table = true};

/* The settings that the order doesn't depend on. */
static void vary(up_config *config, uint64_t *random) {
    config->schema = below(random, 2) && !config->scan ? &schema : NULL;
    config->use_ring = below(random, 2);
    config->direct = !below(random, 4);
    config->queue_depth = PICK(random, 1, 2, 7, 64);
    config->threads = PICK(random, 1, 2, 3, 9);
    config->chunk_bytes = PICK(random, 509, 4096, 65536, 1 << 20);
    config->channel_bytes = PICK(random, 1, 20000, 1 << 20, 1 << 26);
    config->batch_records = PICK(random, 1, 5, 64, 5000);
    config->extents_ahead = config->lanes == 1 ? PICK(random, 0, 0, 1, 3) : 0;
    config->batch_bytes = PICK(random, 0, 0, 50000);
    config->frugal = !below(random, 3);
    config->helpers = config->frugal ? 2 : 0;
    config->inject_every = PICK(random, 0, 0, 2, 5);
    config->inject_result = (int32_t)PICK(random, -EINTR, -EAGAIN, 1, 333);
}

static size_t take_ids(const up_batch *batch, const up_config *config, size_t *ids) {
    static uint8_t expected[LARGEST + 64];
    for (size_t row = 0; row < batch->rows; row++) {
        ids[row] = batch->records[row].file * RECORDS + batch->records[row].number;
        if (config->schema) {
            CHECK(((const int64_t *)(void *)batch->bundles[0].data)[row] == (int64_t)ids[row]);
        } else if (!config->scan) {
            up_span span = ((const up_span *)(void *)batch->outputs[0].values.data)[row];
            CHECK(span.size == put_example(expected, ids[row]));
            CHECK(!memcmp(span.data, expected, span.size));
        }
    }
    return batch->rows;
}

static void *stop_soon(void *engine) {
    usleep(300);
    up_engine_stop(engine);
    return NULL;
}

static atomic_bool pass_is_over;

/* As other engines do, when they take this one's permit. */
static void *suspend_often(void *engine) {
    while (!pass_is_over) {
        up_engine_suspend(engine);
        usleep(500);
    }
    return NULL;
}

static void answer(up_fetches *fetches, const up_fetch *fetch, const char *path) {
    uint8_t *data = malloc(fetch->size);
    int fd = open(path, O_RDONLY);
    ssize_t size = pread(fd, data, fetch->size, (off_t)fetch->offset);
    up_fetches_answer(fetches, fetch->ticket, data, size, fetch->file_bytes, fetch->mtime_ns);
    close(fd);
    free(data);
}

/* Stands in for a network, and answers the newest request first. */
static void *serve(void *fetches) {
    enum { MOST = 5 };
    struct pollfd event = {.fd = up_fetches_watch(fetches), .events = POLLIN};
    for (int status = 0; status >= 0;) {
        up_fetch taken[MOST];
        char names[MOST][PATH_BYTES];
        int count = 0;
        CHECK(poll(&event, 1, -1) == 1);
        while (count < MOST &&
               (status = up_fetches_take(fetches, &taken[count], names[count], PATH_BYTES)) > 0)
            count++;
        while (count--)
            answer(fetches, &taken[count], names[count]);
    }
    up_fetches_release(fetches);
    return NULL;
}

/* `remote` has a bit for each file. Returns the number of ids read. A stopped pass has them all, or
 * fewer. */
static size_t run_pass(up_config config, bool stop, uint64_t remote, size_t *ids) {
    up_pool *pool = up_pool_new(config.channel_bytes);
    up_engine *engine;
    if (up_engine_new(&config, pool, &engine)) {
        config.use_ring = false;
        CHECK(up_engine_new(&config, pool, &engine) == 0);
    }
    up_pool_release(pool);
    pthread_t stopper, server, suspender;
    pass_is_over = false;
    CHECK(!config.frugal || !pthread_create(&suspender, NULL, suspend_often, engine));
    CHECK(!pthread_create(&server, NULL, serve, up_engine_fetches(engine)));
    CHECK(!stop || !pthread_create(&stopper, NULL, stop_soon, engine));
    size_t count = 0, fed = 0;
    up_batch *batch, *held = NULL;
    for (up_next next; (next = up_engine_next(engine, &batch)) != UP_NEXT_END;) {
        if (next == UP_NEXT_HUNGRY) {
            up_extent extent = whole[fed % FILES];
            extent.thorough = fed == DAMAGED_FILE;
            extent.source = remote >> fed & 1 ? UP_SOURCE_REMOTE : UP_SOURCE_LOCAL;
            CHECK(up_engine_feed(engine, &extent, fed++ < FILES, *paths, sizeof paths));
        } else if (next == UP_NEXT_BATCH) {
            CHECK(!batch->failed && count + batch->rows <= FILES * RECORDS);
            count += take_ids(batch, &config, ids + count);
            if (held)
                up_batch_free(held);
            held = batch;
        } else if (next == UP_NEXT_WAITING) {
            CHECK(up_engine_resume(engine) == 0);
        } else {
            CHECK(next == UP_NEXT_STOPPED && stop);
            break;
        }
    }
    pass_is_over = true;
    CHECK(!config.frugal || !pthread_join(suspender, NULL));
    CHECK(!stop || !pthread_join(stopper, NULL));
    up_stats stats;
    up_engine_stats(engine, &stats);
    CHECK(stats.max_reads_in_flight <= config.queue_depth);
    up_engine_free(engine);
    CHECK(!pthread_join(server, NULL));
    if (held) {
        take_ids(held, &config, ids + count - held->rows);
        up_batch_free(held);
    }
    return count;
}

static void run_round(uint64_t *random) {
    static size_t first[FILES * RECORDS], second[FILES * RECORDS];
    bool scan = !below(random, 6);
    up_config config = {.check_payloads = !scan,
                        .skip_faults = true,
                        .scan = scan,
                        .max_record_bytes = LARGEST + 64,
                        .parts = 1,
                        .lanes = PICK(random, 1, 1, 4, 32),
                        .window_bytes = scan ? 0 : PICK(random, 0, 0, 100000),
                        .window_seed = next_random(random)};
    vary(&config, random);
    size_t count = run_pass(config, false, PICK(random, 0, 0, 63), first),
           seen[FILES * RECORDS] = {0};
    for (size_t i = 0; i < count; i++) {
        seen[first[i]]++;
        CHECK(scan || config.lanes > 1 || config.window_bytes || !i || first[i] > first[i - 1]);
    }
    for (size_t id = 0; id < COUNT(seen); id++)
        CHECK(seen[id] == (scan || !is_damaged(id)));

    vary(&config, random);
    bool stop = below(random, 2);
    size_t again = run_pass(config, stop, below(random, 2) * below(random, 64), second);
    CHECK(again == count || (stop && again < count));
    CHECK(scan || !memcmp(first, second, again * sizeof *first));
}

int main(int argc, char **argv) {
    int rounds = argc > 1 ? atoi(argv[1]) : 100;
    write_files();
    uint64_t random = 1;
    for (int round = 0; round < rounds; round++) {
        up_inflate_select(round % 2 ? "zlib" : NULL);
        run_round(&random);
    }
    for (size_t file = 0; file < FILES; file++)
        unlink(paths[file]);
    rmdir(folder);
    printf("engine, %d rounds: ok\n", rounds);
    return 0;
}
