/* Lists whatever Example the input is, and writes that list as two records. They must fill exactly
 * the bytes that were measured, and list as the input did. Its bytes are also hashed as an id. */
#include <math.h>

#include "base/bytes.h"
#include "check.h"

enum { MOST = 8192, ROWS = 2 };

/* The values of one of a record's two maps. */
typedef struct {
    uint8_t keys[MOST], text[ROWS * MOST];
    uint64_t key_sizes[MOST], heads[ROWS * MOST], text_sizes[ROWS * MOST];
    int64_t integers[ROWS * MOST];
    double floats[ROWS * MOST];
    struct {
        size_t key_bytes, text, keys, heads, texts, integers, floats;
    } used;
} map;

static void add_row(const up_batch *batch, map maps[2], bool with_keys) {
    const int64_t *token = (const void *)batch->table.lists.data;
    const up_span *span = (const void *)batch->table.values.data;
    const int64_t *integer = (const void *)batch->table_ints.data;
    const float *real = (const void *)batch->table_floats.data;
    for (map *to = maps; token[0] != UP_TOKEN_END; token += 2) {
        uint64_t count = (uint64_t)token[1];
        if (token[0] >= UP_TOKEN_KEY) {
            to = &maps[token[0] == UP_TOKEN_STEPS];
            if (with_keys) {
                memcpy(to->keys + to->used.key_bytes, span->data, span->size);
                to->used.key_bytes += to->key_sizes[to->used.keys++] = span->size;
            }
            span++;
            if (token[0] == UP_TOKEN_STEPS)
                to->heads[to->used.heads++] = count;
            continue;
        }
        to->heads[to->used.heads++] = count << UP_HEAD_KIND_BITS | (uint64_t)token[0];
        for (uint64_t i = 0; i < count; i++) {
            if (token[0] == UP_KIND_INT64) {
                to->integers[to->used.integers++] = *integer++;
            } else if (token[0] == UP_KIND_FLOAT) {
                to->floats[to->used.floats++] = isnan(*real) ? NAN : *real;
                real++;
            } else {
                memcpy(to->text + to->used.text, span->data, span->size);
                to->used.text += to->text_sizes[to->used.texts++] = span->size;
                span++;
            }
        }
    }
}

/* False if the payload is no Example. */
static bool list(up_span payload, map maps[2]) {
    static const up_schema schema = {.table = true};
    up_pool *pool = up_pool_new(0);
    up_batch *batch = up_batch_parse_one(pool, &schema, payload.data, payload.size);
    bool is_example = batch->rows;
    memset(&maps[0].used, 0, sizeof maps->used);
    memset(&maps[1].used, 0, sizeof maps->used);
    for (int row = 0; is_example && row < ROWS; row++)
        add_row(batch, maps, row == 0);
    up_batch_free(batch);
    up_pool_release(pool);
    return is_example;
}

#define SAME(array, count) (!memcmp(a->array, b->array, a->used.count * sizeof *a->array))

static bool same(const map *a, const map *b) {
    return !memcmp(&a->used, &b->used, sizeof a->used) && SAME(keys, key_bytes) &&
           SAME(key_sizes, keys) && SAME(heads, heads) && SAME(text, text) &&
           SAME(text_sizes, texts) && SAME(integers, integers) && SAME(floats, floats);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static map given[2], written[2];
    CHECK((uint64_t)up_id_of(&(up_vocabulary){0}, 7, (up_span){data, size}) < 7);
    if (size > MOST || !list((up_span){data, size}, given))
        return 0;
    up_value_lists columns[2];
    for (int i = 0; i < 2; i++)
        columns[i] = (up_value_lists){.keys = given[i].keys,
                                      .key_sizes = given[i].key_sizes,
                                      .key_count = given[i].used.keys,
                                      .has_steps = i,
                                      .heads = given[i].heads,
                                      .integers = given[i].integers,
                                      .floats = given[i].floats,
                                      .text = given[i].text,
                                      .text_sizes = given[i].text_sizes};
    uint64_t map_bytes[2 * ROWS];
    up_examples examples = {columns, given[1].used.keys ? 2 : 1, ROWS, map_bytes};
    int64_t total = up_examples_measure(&examples);
    CHECK(total > 0 && total % ROWS == 0);
    size_t frame_bytes = (size_t)total / ROWS;
    uint8_t *frames = malloc((size_t)total);
    for (uint64_t row = 0; row < ROWS; row++)
        CHECK(up_examples_write(&examples, row, 1, frames + row * frame_bytes) == frame_bytes);

    uint8_t *second = frames + frame_bytes;
    CHECK(write_frame(second, frame_bytes - 16) == frame_bytes);
    CHECK(!memcmp(frames, second, frame_bytes));
    CHECK(list((up_span){frames + 12, frame_bytes - 16}, written));
    CHECK(same(&given[0], &written[0]) && same(&given[1], &written[1]));
    free(frames);
    return 0;
}
