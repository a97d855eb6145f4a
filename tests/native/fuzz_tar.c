/* Members and damage, as the input directs, must give the same samples however they are read. */
#include "batch/npy.h"
#include "batch/tensor_proto.h"
#include "check.h"
#include "container/entering.h"
#include "tar/member.h"

enum { BLOCK = UP_TAR_BLOCK_BYTES, MOST_STEPS = 64, MOST_STEP_BYTES = 4 * BLOCK };

static void seal(uint8_t *header) {
    memset(header + 148, ' ', 8);
    unsigned sum = 0;
    for (size_t i = 0; i < BLOCK; i++)
        sum += header[i];
    snprintf((char *)header + 148, 8, "%06o", sum);
}

static size_t add_member(uint8_t *out, const char *name, char type, up_span data) {
    size_t size = BLOCK + up_round_up(data.size, BLOCK);
    memset(out, 0, size);
    memcpy(out, name, strlen(name));
    snprintf((char *)out + 124, 12, "%011o", (unsigned)data.size);
    out[156] = (uint8_t)type;
    memcpy(out + 257, "ustar", 6);
    seal(out);
    memcpy(out + BLOCK, data.data, data.size);
    return size;
}

/* Random bytes would never pass a checksum, so the input is a script that writes the file. */
static size_t build(const uint8_t *script, size_t size, uint8_t *file) {
    static const char *const suffixes[] = {"cls", "npy", "TXT", "txt"};
    size_t at = 0, end = 0, header = 0;
    for (int steps = 0; at + 3 <= size && steps < MOST_STEPS; steps++) {
        uint8_t action = script[at] % 8, choice = script[at + 1], amount = script[at + 2];
        at += 3;
        up_span data = {script + at, action < 4 ? up_min(amount % 128, size - at) : 0};
        at += data.size;
        char name[32];
        snprintf(name, sizeof name, "%s%d.%s", choice & 64 ? "._" : "", choice / 4 % 4,
                 suffixes[choice % 4]);
        if (action < 3) {
            end += add_member(file + (header = end), name,
                              action < 2 ? '0' : "xLKg52S7"[choice % 8], data);
        } else if (action == 3 && header + BLOCK <= end) { /* any field, with a sound checksum */
            memcpy(file + header + choice * 3 / 2, data.data, data.size);
            seal(file + header);
        } else if (action == 4) {
            memset(file + end, 0, BLOCK);
            end += BLOCK;
        } else if (action == 5 && end) {
            file[end - 1 - (choice * 256u + amount) % end] ^= 1 << script[at - 3] / 32;
        } else if (action == 6 && end) {
            end -= (choice * 256u + amount) % 700 % end;
        } else if (action == 7) {
            char line[64];
            int length = snprintf(line, sizeof line, "%zu path=%s\n", strlen(name) + 9, name);
            end += add_member(file + end, "pax", 'x', (up_span){(uint8_t *)line, (uint64_t)length});
        }
    }
    return end;
}

typedef struct {
    up_framer framer;
    up_span file;
} job;

/* Reads from `start` to `stop` in steps, and with `hops` as a scan does. */
static up_records split(job job, uint64_t start, uint64_t stop, size_t step, bool hops) {
    up_framer *framer = &job.framer;
    up_records records = {0};
    framer->samples = up_samples_new(start, stop == job.file.size);
    framer->next.offset = start;
    framer->places_only = hops;
    if (hops || framer->end != UINT64_MAX)
        framer->end = stop;
    for (bool goes_on = true; goes_on;) {
        size_t at = up_framer_given(framer), count = up_min(step, stop - at);
        up_buffer *buffer = up_buffer_new(framer->pool, count);
        up_span bytes = {memcpy(buffer->data, job.file.data + at, count), count};
        if (hops) {
            goes_on = up_framer_hop(framer, buffer, bytes, &records);
        } else {
            up_framer_push(framer, buffer, bytes.data, count, &records);
            if (!(goes_on = at + count < stop))
                up_framer_finish(framer, UP_FAULT_NONE, &records);
        }
        up_buffer_release(buffer);
    }
    free(framer->samples);
    return records;
}

static void check_same(const up_records *all, up_records other) {
    CHECK(up_records_count(all) == up_records_count(&other));
    for (size_t i = 0; i < up_records_count(all); i++) {
        const up_record *a = &up_records_items(all)[i], *b = &up_records_items(&other)[i];
        CHECK(a->offset == b->offset && a->size == b->size && a->fault == b->fault);
        CHECK(a->lost_bytes == b->lost_bytes);
        CHECK(!b->data || !memcmp(a->data, b->data, b->size));
    }
    up_records_free(&other);
}

/* The parser gets sound samples, but must be safe on any bytes. */
static uint16_t parse(up_pool *pool, up_span record) {
    const up_span key = {(const uint8_t *)"cls;txt", 7};
    up_column list = {
        .keys = &key, .key_count = 1, .item_values = 1, .varying = true, .bundle = -1};
    up_column columns[] = {list, list, list};
    columns[0].type = UP_TYPE_INT64;
    columns[1].type = UP_TYPE_FLOAT64;
    columns[2].type = UP_TYPE_FLOAT16;
    for (size_t i = 0; i < 3; i++) {
        up_schema schema = {.columns = columns + i, .column_count = 1, .samples = true};
        up_batch_free(up_batch_parse_one(pool, &schema, record.data, record.size));
    }
    up_schema schema = {.table = true, .samples = true};
    up_batch *batch = up_batch_parse_one(pool, &schema, record.data, record.size);
    uint16_t fault = batch->fault_count ? batch->faults->record.fault : UP_FAULT_NONE;
    up_batch_free(batch);
    return fault;
}

/* The first half of the input goes on from the start of a sound header, and the rest is elements.
 */
static void unpack_npy(up_pool *pool, const uint8_t *data, size_t size) {
    static const char start[] = "\x93NUMPY\1\0..{'descr':'>i2','fortran_order':True,'shape':(";
    size_t kept = sizeof start - 1 - data[0] / 8 % 4 * 15, length = kept - 10 + size / 2;
    uint8_t *file = malloc(kept + size - 1);
    memcpy(file, start, kept);
    memcpy(file + kept, data + 1, size - 1);
    file[8] = (uint8_t)length;
    file[9] = (uint8_t)(length >> 8);
    up_tensor_proto_header header;
    up_npy_layout layout;
    if (up_npy_read_header((up_span){file, kept + size - 1}, &header, &layout) && header.dtype) {
        uint64_t count = 1;
        for (int32_t i = 0; i < header.rank; i++)
            count = up_min(count * up_min((uint64_t)header.sizes[i], 1 << 16), 1 << 16);
        up_array out = {0};
        if (!up_npy_unpack(&header, layout, count, &out, pool))
            CHECK(out.size == count * up_tensor_proto_element_bytes(header.dtype));
        up_array_free(&out);
    }
    free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2)
        return 0;
    uint8_t *file = malloc(MOST_STEPS * MOST_STEP_BYTES);
    size_t end = build(data + 2, size - 2, file), step = data[1] * 5u + 7;
    job job = {{.pool = up_pool_new(0),
                .next = {.container = UP_CONTAINER_TAR},
                .end = data[0] & 1 ? end : UINT64_MAX,
                .max_record_bytes = data[0] & 2 ? 2500 : 1u << 31,
                .measures_damage = data[0] & 4,
                .remaining = UINT64_MAX},
               {file, end}};
    up_records all = split(job, 0, end, end, false);
    check_same(&all, split(job, 0, end, step, false));
    check_same(&all, split(job, 0, end, step, true));

    /* Records tile the file, and each is the same when an index has it read alone. */
    const up_record *records = up_records_items(&all);
    CHECK(!up_records_count(&all) || !records->offset);
    for (size_t i = 0; i < up_records_count(&all); i++) {
        const up_record *record = &records[i];
        uint64_t next = i + 1 < up_records_count(&all) ? record[1].offset : end;
        CHECK(record->offset < next || !end);
        up_records alone = split(job, record->offset, next, step, false);
        CHECK(up_records_count(&alone) == 1 && !up_records_items(&alone)->fault == !record->fault);
        up_records_free(&alone);
        if (record->fault)
            continue;
        CHECK(up_record_end(record) == next);
        CHECK(!memcmp(record->data, file + record->offset, record->size));
        uint16_t fault = parse(job.framer.pool, (up_span){record->data, record->size});
        CHECK(!fault || fault == UP_FAULT_REPEATED_MEMBER);
    }
    parse(job.framer.pool, job.file);
    unpack_npy(job.framer.pool, data, size);
    up_records_free(&all);
    up_pool_release(job.framer.pool);
    free(file);
    return 0;
}
