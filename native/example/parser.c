#include "example/parser.h"

#include "example/convert.h"
#include "example/finder.h"

typedef struct {
    const up_column *column;
    const up_sighting *context, *lists;
    size_t item_bytes;
    uint8_t *rows;     /* a fixed-size column's place in its bundle */
    uint64_t marks[3]; /* a varying column's sizes before the record in hand */
} column_state;

struct up_example_parser {
    const up_schema *schema;
    up_finder finder;
    up_values values;
    uint64_t table_marks[4]; /* the table's sizes before the record in hand */
    column_state columns[];
};

up_example_parser *up_example_parser_new(const up_schema *schema, up_pool *pool) {
    uint32_t count = schema->column_count;
    up_example_parser *parser = calloc(1, sizeof *parser + count * sizeof *parser->columns);
    if (!parser)
        return NULL;
    parser->schema = schema;
    parser->values.pool = pool;
    if (!up_finder_init(&parser->finder, count)) {
        up_example_parser_free(parser);
        return NULL;
    }
    for (uint32_t i = 0; i < count; i++) {
        const up_column *column = &schema->columns[i];
        const up_sighting *pair = up_finder_want(&parser->finder, column->key);
        parser->columns[i] =
            (column_state){.column = column,
                           .context = pair,
                           .lists = pair + 1,
                           .item_bytes = column->item_values * up_column_value_bytes(column)};
        parser->finder.want_lists |= column->sequence || column->loose;
    }
    return parser;
}

void up_example_parser_free(up_example_parser *parser) {
    if (!parser)
        return;
    up_array_free(&parser->values.scratch);
    up_finder_free(&parser->finder);
    free(parser);
}

static int64_t last_offset(const up_array *offsets) {
    return ((const int64_t *)(const void *)(offsets->data + offsets->size))[-1];
}

static bool add_offset(up_example_parser *parser, up_array *offsets, uint64_t count) {
    int64_t offset = (offsets->size ? last_offset(offsets) : 0) + (int64_t)count;
    return up_array_append(offsets, parser->values.pool, &offset, sizeof offset);
}

bool up_example_parser_begin(up_example_parser *parser, up_batch *batch) {
    const up_schema *schema = parser->schema;
    for (uint32_t i = 0; i < schema->bundle_count; i++) {
        size_t size;
        if (__builtin_mul_overflow(schema->bundle_row_bytes[i], batch->slots, &size) ||
            !up_array_extend(&batch->bundles[i], parser->values.pool, size))
            return false;
    }
    for (uint32_t i = 0; i < schema->column_count; i++) {
        const up_column *column = &schema->columns[i];
        up_output *output = &batch->outputs[i];
        if (column->bundle >= 0)
            parser->columns[i].rows =
                batch->bundles[column->bundle].data + column->bundle_offset * batch->slots;
        if ((column->varying && !add_offset(parser, &output->lists, 0)) ||
            (column->sequence && !add_offset(parser, &output->steps, 0)))
            return false;
    }
    return true;
}

/* One number as protobuf writes it, which is all that a table's columns hold. */
static inline bool store_scalar(const column_state *state, uint32_t row) {
    const up_entry *entry = &state->context->entry;
    const uint8_t *at = entry->body.data;
    uint64_t size = entry->body.size, value;
    if (!entry->plain || size < 5 || size > 14)
        return false;
    uint32_t frame = (uint32_t)(size - 2) << 8 | 0x0a << 16 | (uint32_t)(size - 4) << 24;
    if (state->column->type == UP_TYPE_FLOAT32 && size == 8 && up_load32(at) == (frame | 0x12)) {
        memcpy(state->rows + 4 * (size_t)row, at + 4, 4);
        return true;
    }
    if (state->column->type != UP_TYPE_INT64 || up_load32(at) != (frame | 0x1a))
        return false;
    if (size <= 8) {
        /* The last four bytes lie within the feature, whatever the value's length. */
        uint32_t word = up_load32(at + size - 4) >> 8 * (8 - size);
        if ((word & 0x80808080u) != (uint32_t)(0x808080ull >> 8 * (8 - size)))
            return false;
        value =
            (word & 0x7f) | (word >> 1 & 0x3f80) | (word >> 2 & 0x1fc000) | (word >> 3 & 0xfe00000);
    } else if (up_wire_varint(at + 4, at + size, &value) != at + size) {
        return false;
    }
    memcpy(state->rows + 8 * (size_t)row, &value, 8);
    return true;
}

/* One column of one record, while its values are stored. */
typedef struct {
    up_example_parser *parser;
    const column_state *state;
    up_output *output;
    up_fault *fault;
    uint32_t row;
    uint64_t stored; /* values in the list in hand */
} cell;

static up_fault_code refuse(cell *cell, up_fault_code code, uint64_t found) {
    cell->fault->found = (int64_t)found;
    return code;
}

static uint8_t *make_room(cell *cell, size_t count) {
    const column_state *state = cell->state;
    size_t width = up_column_value_bytes(state->column);
    if (state->column->bundle >= 0)
        return state->rows + cell->row * state->item_bytes + cell->stored * width;
    return up_array_extend(&cell->output->values, cell->parser->values.pool, count * width);
}

static up_fault_code store_values(cell *cell) {
    const up_column *column = cell->state->column;
    const up_values *values = &cell->parser->values;
    if (values->kind == UP_KIND_NONE)
        return UP_FAULT_NONE;
    if (!up_column_accepts(column, values->kind))
        return refuse(cell, UP_FAULT_KIND, values->kind);
    const up_span *spans = (const void *)values->data;
    for (size_t i = 0; column->type == UP_TYPE_RAW && i < values->count; i++)
        if (spans[i].size != column->raw_bytes)
            return refuse(cell, UP_FAULT_RAW_SIZE, spans[i].size);
    for (size_t i = 0; column->text && i < values->count; i++) {
        size_t sound = up_text_prefix(spans[i]);
        if (sound < spans[i].size)
            return refuse(cell, UP_FAULT_NOT_TEXT, sound);
    }
    up_fault_code fault = UP_FAULT_NONE;
    /* Too many values are only counted, and refused when the list ends. */
    if (column->varying || cell->stored + values->count <= column->item_values) {
        uint8_t *room = make_room(cell, values->count);
        fault = room ? up_convert(column, values, room, &cell->fault->found) : UP_FAULT_MEMORY;
    }
    cell->stored += values->count;
    return fault;
}

static up_fault_code end_list(cell *cell) {
    const up_column *column = cell->state->column;
    uint64_t stored = cell->stored;
    cell->stored = 0;
    if (column->varying ? stored % column->item_values : stored != column->item_values)
        return refuse(cell, UP_FAULT_COUNT, stored);
    if (column->varying &&
        !add_offset(cell->parser, &cell->output->lists, stored / column->item_values))
        return UP_FAULT_MEMORY;
    return UP_FAULT_NONE;
}

static up_fault_code store_list(cell *cell) {
    const up_column *column = cell->state->column;
    if (cell->parser->values.kind != UP_KIND_NONE || column->varying) {
        up_fault_code fault = store_values(cell);
        return fault ? fault : end_list(cell);
    }
    if (!column->fallback)
        return UP_FAULT_MISSING;
    uint8_t *room = make_room(cell, column->item_values);
    if (room)
        memcpy(room, column->fallback, cell->state->item_bytes);
    return room ? UP_FAULT_NONE : UP_FAULT_MEMORY;
}

static up_fault_code store_steps(cell *cell, const up_entry *entry) {
    const up_column *column = cell->state->column;
    up_values *values = &cell->parser->values;
    up_steps steps = up_steps_over(entry);
    uint64_t count = 0;
    for (; up_steps_next(&steps, values); count++) {
        cell->fault->step = (int64_t)count;
        if (column->loose && column->type != UP_TYPE_SPAN && cell->stored != count * values->count)
            return refuse(cell, UP_FAULT_RAGGED, values->count);
        up_fault_code fault = column->loose ? store_values(cell) : store_list(cell);
        if (fault)
            return fault;
    }
    cell->fault->step = -1;
    if (steps.fault || column->loose)
        return steps.fault ? steps.fault : end_list(cell);
    return add_offset(cell->parser, &cell->output->steps, count) ? UP_FAULT_NONE : UP_FAULT_MEMORY;
}

static up_fault_code store_column(cell *cell) {
    const column_state *state = cell->state;
    const up_column *column = state->column;
    up_example_parser *parser = cell->parser;
    bool in_context = state->context->serial == parser->finder.serial;
    bool in_lists = state->lists->serial == parser->finder.serial;
    cell->output->absences += !(column->sequence ? in_lists : in_context);
    if (column->sequence || (column->loose && !in_context)) {
        static const uint8_t nothing[1];
        if (in_lists || (column->sequence && column->varying))
            return store_steps(cell,
                               in_lists ? &state->lists->entry : &(up_entry){{nothing, 0}, 1});
        return UP_FAULT_MISSING;
    }
    up_values_clear(&parser->values);
    up_fault_code fault =
        in_context ? up_entry_decode(&state->context->entry, &parser->values) : UP_FAULT_NONE;
    return fault ? fault : store_list(cell);
}

static void undo_columns(up_example_parser *parser, up_batch *batch, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        const uint64_t *marks = parser->columns[i].marks;
        batch->outputs[i].values.size = marks[0];
        batch->outputs[i].lists.size = marks[1];
        batch->outputs[i].steps.size = marks[2];
    }
}

static up_array *table_array(up_batch *batch, size_t number) {
    return (up_array *[]){&batch->table.lists, &batch->table.values, &batch->table_ints,
                          &batch->table_floats}[number];
}

void up_example_parser_retract(up_example_parser *parser, up_batch *batch) {
    undo_columns(parser, batch, parser->schema->column_count);
    for (size_t i = 0; i < 4; i++)
        table_array(batch, i)->size = parser->table_marks[i];
}

up_fault_code up_example_parser_add(up_example_parser *parser, up_batch *batch, up_span record,
                                    up_fault *fault) {
    uint32_t count = parser->schema->column_count, row = batch->rows, done = 0;
    up_fault_code code = count ? up_finder_search(&parser->finder, record) : UP_FAULT_NONE;
    for (; done < count && !code; done++) {
        column_state *state = &parser->columns[done];
        up_output *output = &batch->outputs[done];
        if (state->column->bundle < 0) {
            state->marks[0] = output->values.size;
            state->marks[1] = output->lists.size;
            state->marks[2] = output->steps.size;
        } else if (state->column->item_values == 1 &&
                   state->context->serial == parser->finder.serial && store_scalar(state, row)) {
            continue;
        }
        if ((code = store_column(&(cell){parser, state, output, fault, row, 0})))
            fault->column = (int32_t)done;
    }
    if (code) {
        undo_columns(parser, batch, done);
    } else if (parser->schema->table) {
        for (size_t i = 0; i < 4; i++)
            parser->table_marks[i] = table_array(batch, i)->size;
        if ((code = up_table_add(batch, record, &parser->values)))
            up_example_parser_retract(parser, batch);
    }
    return code;
}
