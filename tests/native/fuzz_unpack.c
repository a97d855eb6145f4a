/* Unpacks the input as a bytes value, in the way that its first bytes describe. What comes out must
 * be as large as its shape says and within the limit, and deflating a value must change nothing. */
#include <zlib.h>

#include "batch/batch.h"
#include "batch/tensor_proto.h"
#include "check.h"

enum { HEAD_BYTES = 8, LIMIT_BYTES = 5000, STRING_DTYPE = 7, RECORDS = 2 };

static up_pool *pool;

static void append(up_array *out, const void *data, size_t size) {
    CHECK(up_array_append(out, pool, data, size));
}

static void append_field(up_array *out, uint8_t number, const void *data, size_t size) {
    uint8_t head[11] = {(uint8_t)(number << 3 | 2)};
    append(out, head, 1 + up_varints_encode(&(int64_t){(int64_t)size}, 1, head + 1));
    append(out, data, size);
}

static void wrap(up_array *message, uint8_t number, const char *key) {
    up_array outer = {0};
    if (key)
        append_field(&outer, 1, key, strlen(key));
    append_field(&outer, number, message->data, message->size);
    up_array_free(message);
    *message = outer;
}

/* Appends an Example that holds this list, and frees the list. Examples merge when they are joined.
 */
static void add_feature(up_array *record, const char *key, up_kind kind, up_array *list) {
    wrap(list, (uint8_t)kind, NULL);
    wrap(list, 2, key);
    wrap(list, 1, NULL);
    append_field(record, 1, list->data, list->size);
    up_array_free(list);
}

static up_batch *unpack(const uint8_t *head, up_packing packing, up_span value) {
    up_axis axes[3];
    bool open = false;
    for (uint32_t i = 0; i < 3; i++) {
        unsigned choice = head[1] >> 2 * i & 3;
        bool varies = choice == 0 && (packing == UP_PACKING_PROTO || !open);
        open |= varies;
        axes[i] = choice == 1 ? (up_axis){-1, 1, 1 + head[2] % 2, i % (1 + head[2] % 2)}
                              : (up_axis){varies ? -1 : (head[2] >> (2 + i)) % 4, -1, 0, 0};
    }
    bool any_shape = packing == UP_PACKING_PROTO && head[0] & 8;
    up_column columns[] = {{.keys = &(up_span){(const uint8_t *)"a", 1},
                            .key_count = 1,
                            .item_values = 1,
                            .varying = head[0] & 4,
                            .bundle = -1,
                            .packed = {packing, head[3] >> 2 & 31, 1u << head[3] % 4,
                                       any_shape ? -1 : head[1] >> 6, axes}},
                           {.keys = &(up_span){(const uint8_t *)"n", 1},
                            .key_count = 1,
                            .type = UP_TYPE_INT64,
                            .item_values = 1,
                            .varying = true,
                            .bundle = -1}};
    up_schema schema = {.columns = columns, .column_count = 2, .table = head[0] & 16};
    up_config config = {
        .schema = &schema, .parts = 1, .skip_faults = true, .max_record_bytes = LIMIT_BYTES};

    up_array record = {0}, list = {0};
    for (int i = 0; i < 1 + (columns->varying && head[0] & 32); i++)
        append_field(&list, 1, value.data, value.size);
    add_feature(&record, "a", UP_KIND_BYTES, &list);
    for (int i = 0; i <= head[0] >> 6; i++) {
        uint8_t size[10];
        int64_t number = (int64_t)((uint64_t)(head[4 + i] & 15) << (head[4 + i] >> 4) * 62 / 15);
        append_field(&list, 1, size, up_varints_encode(&number, 1, size));
    }
    add_feature(&record, "n", UP_KIND_INT64, &list);

    up_parser *parser = up_parser_new(&schema, pool);
    up_job *job = up_job_new(&config, pool);
    for (int i = 0; i < RECORDS; i++)
        CHECK(up_records_add(&job->input, pool,
                             &(up_record){.data = record.data, .size = record.size}));
    CHECK(up_job_build(job, parser));
    up_parser_free(parser);
    up_array_free(&record);
    return &job->batch;
}

static uint64_t checked_end(const up_array *bytes, const int64_t *shape, uint64_t element_bytes) {
    uint64_t count = 1, end = (uint64_t)shape[0];
    for (int64_t i = 0; i < shape[2]; i++)
        CHECK(shape[3 + i] >= 0 && !__builtin_mul_overflow(count, shape[3 + i], &count));
    if (shape[1] != STRING_DTYPE)
        return end + count * (shape[1] ? up_tensor_proto_element_bytes((uint32_t)shape[1])
                                       : element_bytes);
    for (uint64_t length; count > 0; count--, end += sizeof length + length) {
        CHECK(end + sizeof length <= bytes->size);
        memcpy(&length, bytes->data + end, sizeof length);
    }
    return end;
}

static void check_sizes(const up_batch *batch, uint64_t element_bytes) {
    const up_output *output = batch->outputs;
    const int64_t *shapes = (const void *)output->shapes.data;
    uint64_t end = 0, total = 0;
    for (size_t at = 0; at < output->shapes.size / sizeof *shapes;
         at += 3 + (size_t)shapes[at + 2]) {
        CHECK((uint64_t)shapes[at] - end < 16);
        end = checked_end(&output->bytes, shapes + at, element_bytes);
        total += end - (uint64_t)shapes[at];
    }
    CHECK(batch->rows + batch->fault_count == RECORDS && batch->rows % RECORDS == 0);
    CHECK(end == output->bytes.size && total <= batch->rows * LIMIT_BYTES);
    CHECK(!output->shapes.size == !batch->rows);
}

static bool same(const up_array *a, const up_array *b) {
    return a->size == b->size && (!a->size || !memcmp(a->data, b->data, a->size));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < HEAD_BYTES)
        return 0;
    pool = up_pool_new(0);
    up_span value = {data + HEAD_BYTES, size - HEAD_BYTES};
    up_packing packing = data[0] % 4 ? data[0] % 4 : UP_PACKING_PROTO;
    up_batch *batch = unpack(data, packing, value);
    check_sizes(batch, 1u << data[3] % 4);
    if (packing == UP_PACKING_RAW) {
        uLongf deflated_size = compressBound(value.size);
        uint8_t *deflated = malloc(deflated_size);
        CHECK(compress(deflated, &deflated_size, value.data, value.size) == Z_OK);
        up_batch *other = unpack(data, UP_PACKING_ZLIB, (up_span){deflated, deflated_size});
        CHECK(same(&batch->outputs->bytes, &other->outputs->bytes) &&
              same(&batch->outputs->shapes, &other->outputs->shapes));
        up_batch_free(other);
        free(deflated);
    }
    up_batch_free(batch);
    up_pool_release(pool);
    return 0;
}
