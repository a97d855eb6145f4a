/* Parses the input with a column that its first bytes describe. The short cuts, and each
 * varint decoder, must agree with the portable general path. */
#include "batch/batch.h"
#include "check.h"
#include "example/convert.h"

static bool same(const up_array *a, const up_array *b) {
    return a->size == b->size && (!a->size || !memcmp(a->data, b->data, a->size));
}

/* The record's batch from a parser that has just seen it, and so expects its keys. */
static up_batch *parse_again(up_pool *pool, const up_schema *schema, up_span record) {
    up_config config = {.schema = schema, .parts = 1};
    up_parser *parser = up_parser_new(schema, pool);
    up_job *job = NULL;
    for (int i = 0; i < 2; i++) {
        if (job)
            up_batch_free(&job->batch);
        job = up_job_new(&config, pool);
        CHECK(up_records_add(&job->input, pool,
                             &(up_record){.data = record.data, .size = record.size}));
        CHECK(up_job_build(job, parser));
    }
    up_parser_free(parser);
    return &job->batch;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const uint64_t zeros[8];
    if (size < 3)
        return 0;
    up_column column = {.keys = &(up_span){(const uint8_t *)"a", 1},
                        .key_count = 1,
                        .type = data[0] % (UP_TYPE_FLOAT64 + 1),
                        .item_values = 1 + data[1] % 3,
                        .raw_bytes = data[1] / 64,
                        .varying = data[2] & 1,
                        .sequence = data[2] & 2,
                        .loose = (data[2] & 6) == 4,
                        .bundle = -1};
    column.text = column.type == UP_TYPE_SPAN && data[2] & 64;
    column.fallback = data[2] & 8 && column.type != UP_TYPE_SPAN ? zeros : NULL;
    up_column bundleed = column;
    bool fixed = !column.varying && !column.sequence && column.type != UP_TYPE_SPAN;
    bundleed.bundle = fixed ? 0 : -1;
    uint64_t row_bytes = column.item_values * up_column_value_bytes(&column);
    up_schema general = {&column, 1, NULL, 0, data[2] & 16, NULL};
    up_schema fast = {&bundleed, 1, &row_bytes, fixed, general.table, NULL};

    up_pool *pool = up_pool_new(0);
    up_varints_select("portable");
    up_batch *a = up_batch_parse_one(pool, &general, data + 3, size - 3);
    up_varints_select(data[2] & 32 ? "avx2" : NULL);
    up_batch *b = parse_again(pool, &fast, (up_span){data + 3, size - 3});
    CHECK(a && b && a->rows == b->rows && a->rows + a->fault_count == 1);
    if (a->rows) {
        CHECK(column.type == UP_TYPE_SPAN ||
              same(&a->outputs->values, fixed ? b->bundles : &b->outputs->values));
        CHECK(same(&a->outputs->lists, &b->outputs->lists) && same(&a->table_ints, &b->table_ints));
    }
    up_batch_free(a);
    up_batch_free(b);
    up_pool_release(pool);
    return 0;
}
