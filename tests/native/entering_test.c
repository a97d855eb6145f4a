/* Runs the engine over parts of files under random settings, for the sanitizers: ranges of a plain
 * file, entry points into compressed ones, and windows. entering_test [ROUNDS]. */
#include <sys/stat.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

#include "check.h"

enum { FILES = 3, RECORDS = 1500, LARGEST = 90000, PATH_BYTES = 256, MOST_ENTRIES = 128 };
enum { ENTRY_BYTES = sizeof(up_inflate_entry) + UP_DICTIONARY_BYTES, PLAIN_FILE = 0 };

static char folder[] = "/tmp/uringpipe-test-XXXXXX";
static uint64_t offsets[RECORDS + 1];
static up_extent whole[FILES];
static size_t entry_count;

/* What is fed with the extents. The odd start leaves the entries unaligned. */
static struct {
    char paths[FILES][PATH_BYTES], odd;
    uint8_t entries[MOST_ENTRIES][ENTRY_BYTES];
} fed;

static size_t put_payload(uint8_t *out, uint64_t number) {
    size_t size = number % 400 == 99 ? LARGEST - number : number * 7 % 900;
    for (size_t i = 0; i < size; i++)
        out[i] = (uint8_t)(i % 16 ? i % 251 + number % 3 : below(&number, 256));
    return size;
}

static void write_deflated(FILE *out, const uint8_t *data, size_t size, int window_bits) {
    static uint8_t packed[2 << 20];
    z_stream stream = {
        .next_in = data, .avail_in = (uInt)size, .next_out = packed, .avail_out = sizeof packed};
    CHECK(deflateInit2(&stream, 1, Z_DEFLATED, window_bits, 2, 0) == Z_OK);
    CHECK(deflate(&stream, Z_FINISH) == Z_STREAM_END && deflateEnd(&stream) == Z_OK);
    CHECK(fwrite(packed, stream.total_out, 1, out) == 1);
}

/* The same records: plain, as gzip in two members, and as zlib. */
static void write_files(void) {
    static uint8_t data[2 << 20];
    for (size_t n = 0; n < RECORDS; n++)
        offsets[n + 1] =
            offsets[n] + write_frame(data + offsets[n], put_payload(data + offsets[n] + 12, n));
    size_t size = offsets[RECORDS];
    CHECK(mkdtemp(folder));
    for (size_t file = 0; file < FILES; file++) {
        snprintf(fed.paths[file], PATH_BYTES, "%s/%zu", folder, file);
        FILE *out = fopen(fed.paths[file], "wb");
        CHECK(out && (file != PLAIN_FILE || fwrite(data, size, 1, out) == 1));
        size_t first = file == 1 ? size / 3 : size;
        if (file != PLAIN_FILE)
            write_deflated(out, data, first, file == 1 ? 31 : 15);
        if (first < size)
            write_deflated(out, data + first, size - first, 31);
        struct stat status;
        CHECK(!fclose(out) && !stat(fed.paths[file], &status));
        whole[file] =
            (up_extent){.file = file,
                        .path = file * PATH_BYTES,
                        .length = (uint64_t)status.st_size,
                        .file_bytes = (uint64_t)status.st_size,
                        .mtime_ns = status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec,
                        .codec = (uint16_t)(UP_CODEC_NONE + file),
                        .count = -1};
    }
}

static up_config random_config(uint64_t *random) {
    up_inflate_select(below(random, 2) ? "zlib" : NULL);
    return (up_config){.use_ring = below(random, 2),
                       .direct = !below(random, 4),
                       .check_payloads = below(random, 2),
                       .queue_depth = PICK(random, 1, 7, 64),
                       .threads = PICK(random, 1, 2, 5),
                       .max_record_bytes = LARGEST,
                       .chunk_bytes = PICK(random, 509, 4096, 1 << 20),
                       .channel_bytes = PICK(random, 1, 1 << 20, 1 << 26),
                       .parts = 1,
                       .batch_records = PICK(random, 5, 5000),
                       .batch_bytes = PICK(random, 0, 50000),
                       .lanes = 1};
}

static size_t take_rows(const up_batch *batch, const up_config *config, uint64_t *numbers) {
    static uint8_t expected[LARGEST];
    size_t count = 0;
    for (size_t row = 0; row < batch->rows; row++) {
        const up_record *record = &batch->records[row];
        if (record->container == UP_CONTAINER_ENTRY) {
            CHECK(entry_count < MOST_ENTRIES && record->size <= ENTRY_BYTES);
            memcpy(fed.entries[entry_count++], record->data, record->size);
            continue;
        }
        numbers[count++] = record->number;
        CHECK(!record->fault && record->offset == offsets[record->number]);
        if (!config->scan) {
            up_span span = ((const up_span *)(void *)batch->outputs[0].values.data)[row];
            CHECK(span.size == put_payload(expected, record->number));
            CHECK(!memcmp(span.data, expected, span.size));
        }
    }
    return count;
}

/* Returns how many records' numbers were read. */
static size_t run_pass(up_config config, const up_extent *extents, size_t count,
                       uint64_t *numbers) {
    up_pool *pool = up_pool_new(config.channel_bytes);
    up_engine *engine;
    if (up_engine_new(&config, pool, &engine)) {
        config.use_ring = false;
        CHECK(up_engine_new(&config, pool, &engine) == 0);
    }
    up_pool_release(pool);
    size_t fed_bytes = (size_t)((char *)fed.entries[entry_count] - (char *)&fed), read = 0;
    CHECK(up_engine_feed(engine, extents, count, (const char *)&fed, fed_bytes));
    CHECK(up_engine_feed(engine, NULL, 0, NULL, 0));
    up_batch *batch;
    for (up_next next; (next = up_engine_next(engine, &batch)) != UP_NEXT_END;) {
        if (next == UP_NEXT_WAITING)
            continue;
        CHECK(next == UP_NEXT_BATCH && !batch->fault_count);
        read += take_rows(batch, &config, numbers + read);
        up_batch_free(batch);
    }
    up_engine_free(engine);
    return read;
}

static up_extent records_of(size_t file, uint64_t start, uint64_t stop) {
    up_extent extent = whole[file];
    extent.count = (int64_t)(stop - start);
    extent.thorough = stop == RECORDS;
    uint64_t end = extent.file_bytes;
    if (file == PLAIN_FILE) {
        extent.offset = offsets[extent.first = start];
        end = offsets[stop];
    }
    for (size_t i = 0; i < entry_count && !extent.to_entry; i++) {
        up_inflate_entry entry;
        memcpy(&entry, fed.entries[i], sizeof entry);
        uint64_t place = (uint64_t)((char *)fed.entries[i] - (char *)&fed);
        if (entry.record <= start) {
            extent.from_entry = place;
            extent.offset = entry.offset;
            extent.first = entry.record;
        } else if (entry.record >= stop) {
            extent.to_entry = place;
            end = entry.stop_offset + 1024 < end ? entry.stop_offset + 1024 : end;
        }
    }
    extent.skip = start - extent.first;
    extent.length = end - extent.offset;
    return extent;
}

static void scan(size_t file, uint64_t *random) {
    static uint64_t numbers[RECORDS];
    up_config config = random_config(random);
    config.scan = true;
    config.check_payloads = false;
    config.entry_interval_bytes = PICK(random, 10000, 100000);
    entry_count = 0;
    CHECK(run_pass(config, &whole[file], 1, numbers) == RECORDS);
    CHECK(file == PLAIN_FILE ? !entry_count : entry_count >= 3);
}

/* Each window is fed as a few ranges, or record by record in its shuffled order. */
static void run_round(uint64_t *random) {
    static up_extent extents[RECORDS];
    static uint64_t expected[RECORDS], numbers[RECORDS];
    static uint32_t order[RECORDS];
    size_t file = below(random, FILES), count = 0;
    scan(file, random);
    up_config config = random_config(random);
    config.window_records = PICK(random, 0, 37, 400);
    config.window_seed = next_random(random);
    config.first_window = below(random, 5);
    uint64_t start = below(random, RECORDS), length = RECORDS - start;
    uint64_t size = config.window_records ? config.window_records : length;
    for (uint64_t at = 0; at < length; at += size) {
        uint32_t held = (uint32_t)(length - at < size ? length - at : size);
        up_window_order(config.window_seed, config.first_window + at / size, held, order);
        for (uint32_t i = 0; i < held; i++)
            expected[at + i] = start + at + (config.window_records ? order[i] : i);
        bool arranged = config.window_records && file == PLAIN_FILE && below(random, 2);
        for (uint64_t i = 0, run; i < held; i += run) {
            uint64_t first = arranged ? expected[at + i] : start + at + i;
            run = arranged ? 1 : 1 + below(random, held - i);
            run = run > 1 && held < 50 ? held - i : run;
            extents[count] = records_of(file, first, first + run);
            extents[count++].arranged = arranged;
        }
    }
    CHECK(run_pass(config, extents, count, numbers) == length);
    CHECK(!memcmp(numbers, expected, length * sizeof *numbers));
}

int main(int argc, char **argv) {
    int rounds = argc > 1 ? atoi(argv[1]) : 100;
    write_files();
    uint64_t random = 1;
    for (int round = 0; round < rounds; round++)
        run_round(&random);
    for (size_t file = 0; file < FILES; file++)
        unlink(fed.paths[file]);
    rmdir(folder);
    printf("entering, %d rounds: ok\n", rounds);
    return 0;
}
