/* Parses the input as a message type that its first bytes seed, between two other records. Its
 * columns must be aligned and bounded, and must not depend on the records around it. */
#include "batch/batch.h"
#include "check.h"
#include "example/convert.h"

enum { TYPES = 3, FIELDS = 4, DEPTH = 4, MOST = 1 + 4 + 16 + 64 + 256 };
enum { HEAD_BYTES = 3, LIMIT_BYTES = 2048 };

typedef struct {
    up_proto_message types[TYPES];
    up_proto_field fields[TYPES][FIELDS], record;
    bool in_oneof[TYPES][FIELDS];
    up_proto_node nodes[MOST];
    up_proto_cell cells[MOST];
    up_column columns[2 * MOST];
    int32_t axis_of[2 * MOST]; /* each column's axis, as that one's column of offsets, or -1 */
    bool is_offsets[2 * MOST];
    uint32_t node_count, column_count;
    uint64_t random;
} plan;

/* The last type is a map's entry. */
static void declare(plan *plan) {
    static const int32_t members[] = {-1, 0, 2};
    static const up_proto_type keys[] = {UP_PROTO_STRING, UP_PROTO_SINT32, UP_PROTO_FIXED64};
    for (size_t t = 0; t < TYPES; t++) {
        bool is_entry = t == TYPES - 1;
        plan->types[t] =
            (up_proto_message){plan->fields[t], is_entry ? 2 : FIELDS, is_entry, false};
        for (uint32_t f = 0; f < FIELDS; f++) {
            unsigned kind = below(&plan->random, 32), form = below(&plan->random, 4);
            up_proto_field *field = &plan->fields[t][f];
            field->number = f + 1;
            field->type = kind < UP_PROTO_SINT64 ? kind + 1 : UP_PROTO_MESSAGE;
            field->type = is_entry && f == 0 ? keys[kind % COUNT(keys)] : field->type;
            if (field->type == UP_PROTO_MESSAGE || field->type == UP_PROTO_GROUP)
                field->message = &plan->types[kind % (is_entry ? TYPES - 1 : TYPES)];
            if (field->type == UP_PROTO_ENUM)
                field->members = members, field->member_count = COUNT(members);
            field->repeated = !is_entry && (form & 1 || (field->message && kind % TYPES == 2));
            plan->in_oneof[t][f] = !is_entry && !field->repeated && form & 2;
        }
    }
    plan->record = (up_proto_field){.type = UP_PROTO_MESSAGE, .message = plan->types};
}

static uint32_t add_column(plan *plan, up_column column, int32_t axis) {
    column.item_values = 1;
    column.bundle = -1;
    plan->columns[plan->column_count] = column;
    plan->axis_of[plan->column_count] = axis;
    return plan->column_count++;
}

static up_column column_for(plan *plan, const up_proto_field *field) {
    static const up_type types[] = {
        [UP_PROTO_DOUBLE] = UP_TYPE_FLOAT64, [UP_PROTO_FLOAT] = UP_TYPE_FLOAT32,
        [UP_PROTO_INT64] = UP_TYPE_INT64,    [UP_PROTO_UINT64] = UP_TYPE_UINT64,
        [UP_PROTO_INT32] = UP_TYPE_INT32,    [UP_PROTO_FIXED64] = UP_TYPE_UINT64,
        [UP_PROTO_FIXED32] = UP_TYPE_UINT32, [UP_PROTO_BOOL] = UP_TYPE_BOOL,
        [UP_PROTO_STRING] = UP_TYPE_SPAN,    [UP_PROTO_GROUP] = UP_TYPE_BOOL,
        [UP_PROTO_MESSAGE] = UP_TYPE_BOOL,   [UP_PROTO_BYTES] = UP_TYPE_SPAN,
        [UP_PROTO_UINT32] = UP_TYPE_UINT32,  [UP_PROTO_ENUM] = UP_TYPE_INT32,
        [UP_PROTO_SFIXED32] = UP_TYPE_INT32, [UP_PROTO_SFIXED64] = UP_TYPE_INT64,
        [UP_PROTO_SINT32] = UP_TYPE_INT32,   [UP_PROTO_SINT64] = UP_TYPE_INT64};
    static const up_span text = {(const uint8_t *)"default", 7};
    up_column column = {.type = types[field->type], .text = field->type == UP_PROTO_STRING};
    if (column.type != UP_TYPE_SPAN && !field->repeated && !below(&plan->random, 4))
        column.type = UP_TYPE_FLOAT64;
    if (below(&plan->random, 2))
        column.fallback = column.type == UP_TYPE_SPAN ? (const void *)&text : "12345678";
    return column;
}

static void choose(plan *plan, const up_proto_field *field, int32_t axis, unsigned depth) {
    uint32_t number = plan->node_count++, oneof = 0;
    up_proto_node *node = &plan->nodes[number];
    *node = (up_proto_node){.field = field, .cells = &plan->cells[number], .cell_count = depth > 0};
    if (field->repeated) {
        node->offsets = add_column(plan, (up_column){.type = UP_TYPE_INT64}, axis);
        plan->is_offsets[axis = (int32_t)node->offsets] = true;
    }
    if (node->cell_count)
        plan->cells[number].column = add_column(plan, column_for(plan, field), axis);
    const up_proto_message *type = depth < DEPTH ? field->message : NULL;
    for (uint32_t f = 0; type && f < type->field_count; f++) {
        uint32_t child = plan->node_count;
        bool in_oneof = plan->in_oneof[type - plan->types][f];
        if (!in_oneof && child > 1 && !below(&plan->random, 4))
            continue;
        choose(plan, &type->fields[f], axis, depth + 1);
        if (in_oneof)
            plan->nodes[child].oneof = oneof = oneof ? oneof : child;
    }
    node->end = plan->node_count;
}

static up_batch *parse(up_parser *parser, const up_config *config, up_pool *pool,
                       const up_span *records, size_t count) {
    up_job *job = up_job_new(config, pool);
    for (size_t i = 0; i < count; i++)
        CHECK(up_records_add(&job->input, pool,
                             &(up_record){.data = records[i].data, .size = records[i].size}));
    CHECK(up_job_build(job, parser) && job->batch.rows + job->batch.fault_count == count);
    return &job->batch;
}

/* Where a row's items start in the columns of an axis. */
static uint64_t start_of(const plan *plan, const up_batch *batch, int32_t axis, uint64_t row) {
    if (axis < 0)
        return row;
    const up_array *offsets = &batch->outputs[axis].values;
    uint64_t element = start_of(plan, batch, plan->axis_of[axis], row);
    CHECK(element < offsets->size / 8);
    return ((const uint64_t *)(const void *)offsets->data)[element];
}

static void check_sizes(const plan *plan, const up_batch *batch) {
    uint64_t list_bytes = 0;
    for (uint32_t i = 0; i < plan->column_count; i++) {
        uint64_t items = start_of(plan, batch, plan->axis_of[i], batch->rows);
        size_t width = up_column_value_bytes(&plan->columns[i]);
        CHECK(batch->outputs[i].values.size == (items + plan->is_offsets[i]) * width);
        list_bytes += plan->axis_of[i] < 0 ? 0 : items * width;
    }
    CHECK(list_bytes <= batch->rows * LIMIT_BYTES);
}

static void check_same(const plan *plan, const up_batch *alone, const up_batch *batch, size_t row) {
    for (uint32_t i = 0; i < plan->column_count; i++) {
        int32_t axis = plan->axis_of[i];
        uint64_t first = start_of(plan, batch, axis, row), count = start_of(plan, alone, axis, 1);
        CHECK(start_of(plan, batch, axis, row + 1) - first == count);
        size_t width = up_column_value_bytes(&plan->columns[i]);
        for (uint64_t item = 0; item < count; item++) {
            const void *a = alone->outputs[i].values.data + item * width;
            const void *b = batch->outputs[i].values.data + (first + item) * width;
            const up_span *x = a, *y = b;
            if (plan->is_offsets[i])
                CHECK(*(const uint64_t *)a + start_of(plan, batch, (int32_t)i, row) ==
                      *(const uint64_t *)b);
            else if (plan->columns[i].type == UP_TYPE_SPAN)
                CHECK(x->size == y->size && !memcmp(x->data, y->data, x->size));
            else
                CHECK(!memcmp(a, b, width));
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < HEAD_BYTES)
        return 0;
    plan *plan = calloc(1, sizeof *plan);
    plan->random = data[0] << 8 | data[1];
    declare(plan);
    choose(plan, &plan->record, -1, 0);
    up_schema schema = {
        .columns = plan->columns, .column_count = plan->column_count, .nodes = plan->nodes};
    up_config config = {
        .schema = &schema, .parts = 1, .skip_faults = true, .max_record_bytes = LIMIT_BYTES};
    up_span record = {data + HEAD_BYTES, size - HEAD_BYTES};
    up_span cut = {record.data, record.size * data[2] / 256};

    up_pool *pool = up_pool_new(0);
    up_parser *parser = up_parser_new(&schema, pool);
    up_batch *alone = parse(parser, &config, pool, &record, 1);
    up_batch *between = parse(parser, &config, pool, (up_span[]){cut, record, cut}, 3);
    check_sizes(plan, alone);
    check_sizes(plan, between);
    CHECK(between->rows % 2 == alone->rows);
    if (alone->rows)
        check_same(plan, alone, between, between->rows / 2);
    up_batch_free(alone);
    up_batch_free(between);
    up_parser_free(parser);
    up_pool_release(pool);
    free(plan);
    return 0;
}
