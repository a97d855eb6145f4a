/* Parses the input with a column that its first bytes describe. The shortcuts, and each varint
 * decoder, must agree with the portable general path, and the finder with a plain search. */
#include "batch/batch.h"
#include "check.h"
#include "example/convert.h"
#include "example/finder.h"

#define SPAN(text) {(const uint8_t *)(text), sizeof(text) - 1}

/* Each needs a longer print than the one before. */
static const up_span keys[] = {SPAN("a"), SPAN("b"), SPAN("aaaaaaaaaaaaaaaaaaaa"),
                               SPAN("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa")};

static bool same(const up_array *a, const up_array *b) {
    return a->size == b->size && (!a->size || !memcmp(a->data, b->data, a->size));
}

/* The record twice, as the shortcuts for lists need columns that have grown already. */
static up_batch *parse(up_pool *pool, const up_schema *schema, up_span record) {
    up_config config = {.schema = schema, .parts = 1};
    up_parser *parser = up_parser_new(schema, pool);
    up_job *job = up_job_new(&config, pool);
    for (int i = 0; i < 2; i++)
        CHECK(up_records_add(&job->input, pool,
                             &(up_record){.data = record.data, .size = record.size}));
    CHECK(up_job_build(job, parser));
    up_parser_free(parser);
    return &job->batch;
}

static void check_finder(const up_schema *schema, up_span record) {
    up_finder finder = {.want_lists = true};
    CHECK(up_finder_init(&finder, schema));
    for (uint32_t i = 0; i < schema->columns->key_count; i++)
        CHECK(up_keys_add(&finder.keys, keys[i]) == i + 1);
    up_fault_code fault = up_finder_search(&finder, record);

    up_entry expected[2][COUNT(keys)] = {0};
    up_entries entries = up_entries_over(record, true);
    up_span key;
    up_entry entry;
    while (up_entries_next(&entries, &key, &entry))
        for (size_t i = 0; i < COUNT(keys); i++)
            if (key.size == keys[i].size && !memcmp(key.data, keys[i].data, key.size))
                expected[entries.in_lists][i] = entry;
    CHECK(fault == entries.record.fault);
    for (uint32_t i = 0; i < schema->columns->key_count; i++) {
        for (int in_lists = 0; in_lists < 2; in_lists++) {
            up_entry found = (in_lists ? finder.in_lists : finder.in_context)[i + 1].entry;
            up_entry wanted = expected[in_lists][i];
            CHECK(found.body.data == wanted.body.data && found.body.size == wanted.body.size &&
                  found.plain == wanted.plain);
        }
    }
    up_finder_free(&finder);
}

/* A column of ids has a vocabulary of three words, and no buckets under its second key. */
static void make_ids(up_column *column, bool has_words) {
    static const uint64_t buckets[COUNT(keys)] = {7, 0, INT64_MAX - 3, 1};
    static const int64_t offsets[] = {0, 0, 1, 2};
    static uint64_t slots[4];
    memset(slots, 0, sizeof slots);
    column->type = UP_TYPE_INT64;
    column->loose = false;
    column->buckets = buckets;
    column->vocabulary =
        (up_vocabulary){(const uint8_t *)"x7", offsets, has_words ? 3 : 0, slots, COUNT(slots)};
    up_vocabulary_fill_slots(&column->vocabulary);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const uint64_t defaults[3 * COUNT(keys)] = {1, 2, 3, 4};
    if (size < 3)
        return 0;
    up_span record = {data + 3, size - 3};
    up_column column = {.keys = keys,
                        .key_count = 1 + (data[0] >> 4) % COUNT(keys),
                        .type = data[0] % 16 % (UP_TYPE_FLOAT64 + 1),
                        .item_values = 1 + data[1] % 3,
                        .raw_bytes = data[1] / 64,
                        .varying = data[2] & 1,
                        .sequence = data[2] & 2,
                        .loose = (data[2] & 6) == 4,
                        .bundle = -1};
    if (data[2] & 128)
        make_ids(&column, data[0] & 64);
    column.text = column.type == UP_TYPE_SPAN && data[2] & 64;
    column.fallback = data[2] & 8 && column.type != UP_TYPE_SPAN ? defaults : NULL;
    up_column bundled = column;
    bool fixed = !column.varying && !column.sequence && column.type != UP_TYPE_SPAN;
    bundled.bundle = fixed ? 0 : -1;
    uint64_t row_bytes = column.key_count * column.item_values * up_column_value_bytes(&column);
    /* A list of this other type holds the same bytes, and has no shortcut. */
    if (column.type == UP_TYPE_INT64 && !column.loose)
        column.type = UP_TYPE_UINT64;
    up_schema general = {.columns = &column, .column_count = 1, .table = data[2] & 16};
    up_schema fast = {.columns = &bundled,
                      .column_count = 1,
                      .bundle_row_bytes = &row_bytes,
                      .bundle_count = fixed,
                      .table = general.table};
    check_finder(&general, record);

    up_pool *pool = up_pool_new(0);
    up_varints_select("portable");
    up_batch *a = parse(pool, &general, record);
    up_varints_select(data[2] & 32 ? "avx2" : NULL);
    up_batch *b = parse(pool, &fast, record);
    CHECK(a->rows == b->rows && (a->rows == 2) != (a->fault_count == 1));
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
