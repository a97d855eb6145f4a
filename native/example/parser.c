#include "example/parser.h"

#include <stdlib.h>

#include "example/convert.h"
#include "example/finder.h"
#include "example/ids.h"
#include "example/short_lists.h"

/* What a key is first tried as. Whatever doesn't fit that takes the general way. */
typedef enum {
    SHORTCUT_NONE,
    SHORTCUT_FLOAT,
    SHORTCUT_INTEGER,
    SHORTCUT_ID,
    SHORTCUT_FLOATS,
    SHORTCUT_INTEGERS
} shortcut;

/* One key of one column. */
typedef struct {
    up_sighting *context;
    uint8_t *rows; /* in a fixed-size column, where the key's item lies in the first row */
    size_t row_bytes;
    uint64_t scalar_fallback;
    shortcut shortcut;
    bool has_fallback;
    const up_column *column;
    up_output *output;
    const up_sighting *lists;
    uint32_t place; /* among its column's keys */
} key_state;

/* A column that lies in no bundle, with the sizes of its arrays before the record in hand. */
typedef struct {
    uint32_t column;
    uint64_t values, lists, steps;
} column_mark;

struct up_example_parser {
    const up_schema *schema;
    up_finder finder;
    up_values values;
    uint64_t serial_before_batch;
    uint64_t table_marks[4]; /* the table's sizes before the record in hand */
    column_mark *marks;
    size_t mark_count;
    size_t key_count;
    key_state keys[];
};

static size_t item_bytes(const up_column *column) {
    return column->item_values * up_column_value_bytes(column);
}

static const uint8_t *fallback_of(const key_state *key) {
    return (const uint8_t *)key->column->fallback + key->place * item_bytes(key->column);
}

static shortcut shortcut_for(const up_column *column) {
    bool is_scalar = column->bundle >= 0;
    bool is_list = column->varying && !column->sequence && !column->loose;
    if (column->item_values != 1 || !(is_scalar || is_list))
        return SHORTCUT_NONE;
    if (column->buckets)
        return is_scalar ? SHORTCUT_ID : SHORTCUT_NONE;
    if (column->type == UP_TYPE_FLOAT32)
        return is_scalar ? SHORTCUT_FLOAT : SHORTCUT_FLOATS;
    if (column->type == UP_TYPE_INT64)
        return is_scalar ? SHORTCUT_INTEGER : SHORTCUT_INTEGERS;
    return SHORTCUT_NONE;
}

static void add_column(up_example_parser *parser, uint32_t number) {
    const up_column *column = &parser->schema->columns[number];
    up_finder *finder = &parser->finder;
    finder->want_lists |= column->sequence || column->loose;
    if (column->bundle < 0)
        parser->marks[parser->mark_count++].column = number;
    for (uint32_t place = 0; place < column->key_count; place++) {
        uint32_t wanted = up_keys_add(&finder->keys, column->keys[place]);
        key_state *key = &parser->keys[parser->key_count++];
        *key = (key_state){.context = &finder->in_context[wanted],
                           .lists = &finder->in_lists[wanted],
                           .row_bytes = column->key_count * item_bytes(column),
                           .shortcut = shortcut_for(column),
                           .has_fallback = column->fallback && !column->loose,
                           .column = column,
                           .place = place};
        if (key->shortcut && key->has_fallback)
            memcpy(&key->scalar_fallback, fallback_of(key), item_bytes(column));
    }
}

up_example_parser *up_example_parser_new(const up_schema *schema, up_pool *pool) {
    size_t key_count = 0;
    for (uint32_t i = 0; i < schema->column_count; i++)
        key_count += schema->columns[i].key_count;
    up_example_parser *parser = calloc(1, sizeof *parser + key_count * sizeof *parser->keys);
    if (!parser)
        return NULL;
    parser->schema = schema;
    parser->values.pool = pool;
    parser->marks = calloc((size_t)schema->column_count + 1, sizeof *parser->marks);
    if (!parser->marks || !up_finder_init(&parser->finder, schema)) {
        up_example_parser_free(parser);
        return NULL;
    }
    for (uint32_t i = 0; i < schema->column_count; i++)
        add_column(parser, i);
    return parser;
}

void up_example_parser_free(up_example_parser *parser) {
    if (!parser)
        return;
    up_array_free(&parser->values.scratch);
    up_finder_free(&parser->finder);
    free(parser->marks);
    free(parser);
}

static int64_t last_offset(const up_array *offsets) {
    return ((const int64_t *)(const void *)(offsets->data + offsets->size))[-1];
}

static inline bool add_offset(up_example_parser *parser, up_array *offsets, uint64_t count) {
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
        if ((column->varying && !add_offset(parser, &output->lists, 0)) ||
            (column->sequence && !add_offset(parser, &output->steps, 0)))
            return false;
    }
    for (key_state *key = parser->keys; key < parser->keys + parser->key_count; key++) {
        const up_column *column = key->column;
        key->output = &batch->outputs[column - schema->columns];
        if (column->bundle >= 0)
            key->rows = batch->bundles[column->bundle].data + column->bundle_offset * batch->slots +
                        key->place * item_bytes(column);
    }
    parser->serial_before_batch = parser->finder.serial;
    return true;
}

void up_example_parser_finish(up_example_parser *parser) {
    for (key_state *key = parser->keys; key < parser->keys + parser->key_count; key++) {
        const up_sighting *last = key->column->sequence ? key->lists : key->context;
        key->output->lacks_key |= last->serial <= parser->serial_before_batch;
    }
}

/* ---- The shortcuts. Each is false, and has added nothing, if it doesn't apply. ---- */

/* A missing number is read from one of these and then replaced, as a branch on whether a key is
 * there would often be mispredicted. */
static const up_entry any_float = {{(const uint8_t *)"\x12\x06\x0a\x04\0\0\0\0", 8}, true};
static const up_entry any_integer = {{(const uint8_t *)"\x1a\x06\x0a\x04\x80\x80\x80\0", 8}, true};

static inline uint64_t choose(bool first, uint64_t a, uint64_t b) {
    return b ^ ((a ^ b) & -(uint64_t)first);
}

static inline const up_entry *entry_or(const key_state *key, bool is_there, const up_entry *other) {
    return (const up_entry *)choose(is_there, (uintptr_t)&key->context->entry, (uintptr_t)other);
}

static inline bool store_float(const key_state *key, bool is_there, size_t row) {
    uint32_t bits;
    if (!(is_there | key->has_fallback) ||
        !up_short_float(entry_or(key, is_there, &any_float), &bits))
        return false;
    bits = (uint32_t)choose(is_there, bits, key->scalar_fallback);
    memcpy(key->rows + row * key->row_bytes, &bits, sizeof bits);
    return true;
}

static inline bool store_integer(const key_state *key, bool is_there, size_t row) {
    uint64_t value;
    if (!(is_there | key->has_fallback) ||
        !up_short_integer(entry_or(key, is_there, &any_integer), &value))
        return false;
    value = choose(is_there, value, key->scalar_fallback);
    memcpy(key->rows + row * key->row_bytes, &value, sizeof value);
    return true;
}

static inline bool store_id(const key_state *key, bool is_there, size_t row) {
    int64_t id = -1;
    up_span text;
    if (is_there && up_short_run(&key->context->entry, UP_KIND_BYTES, &text))
        id = up_id_of(&key->column->vocabulary, key->column->buckets[key->place], text);
    else if (!is_there && key->has_fallback)
        id = (int64_t)key->scalar_fallback;
    memcpy(key->rows + row * key->row_bytes, &id, sizeof id);
    return id >= 0;
}

/* Room after the values, which doesn't count as theirs yet. NULL when memory is short. */
static inline void *room_in(up_example_parser *parser, up_output *output, size_t size) {
    void *room = up_array_extend(&output->values, parser->values.pool, size);
    output->values.size -= room ? size : 0;
    return room;
}

static inline bool store_floats(up_example_parser *parser, const key_state *key) {
    up_span run;
    if (!up_short_run(&key->context->entry, UP_KIND_FLOAT, &run) || run.size % 4)
        return false;
    void *room = room_in(parser, key->output, run.size);
    if (!room || !add_offset(parser, &key->output->lists, run.size / 4))
        return false;
    memcpy(room, run.data, run.size);
    key->output->values.size += run.size;
    return true;
}

static const uint8_t empty_list[UP_SHORT_HEAD_BYTES + UP_SHORT_STEP_BYTES] = {0x1a, 0x02, 0x0a, 0};
static const up_entry no_integers = {{empty_list, UP_SHORT_HEAD_BYTES}, true};

/* Takes as many of a column's keys as it can, from this one on, and returns how many. Their runs
 * are joined and decoded as one, so no branch depends on the length of a list. */
static __attribute__((noinline)) size_t store_integer_lists(up_example_parser *parser,
                                                            const key_state *keys, up_span record) {
    enum { MOST_KEYS = 64 };
    uint8_t joined[MOST_KEYS * UP_SHORT_MOST_BYTES + UP_SHORT_STEP_BYTES];
    int64_t offsets[MOST_KEYS];
    up_output *output = keys->output;
    int64_t offset = last_offset(&output->lists);
    size_t most = up_min(keys->column->key_count - keys->place, MOST_KEYS);
    size_t size = 0;
    size_t taken = 0;
    for (; taken < most; taken++) {
        bool is_there = keys[taken].context->serial == parser->finder.serial;
        up_span run;
        if (!up_short_run(entry_or(&keys[taken], is_there, &no_integers), UP_KIND_INT64, &run))
            break;
        const uint8_t *end = run.data + run.size;
        uintptr_t bytes_after = (uintptr_t)(record.data + record.size) - (uintptr_t)end;
        if (end[-1] >= 0x80 || (is_there & (bytes_after < UP_SHORT_STEP_BYTES)))
            break;
        offset += (int64_t)up_short_copy_varints(run, joined + size);
        offsets[taken] = offset;
        size += run.size;
    }
    int64_t *values =
        taken ? room_in(parser, output, (size + UP_VARINT_SLACK) * sizeof *values) : NULL;
    if (!values)
        return 0;
    size_t count = up_varints_decode(joined, size, values);
    if (count == SIZE_MAX ||
        !up_array_append(&output->lists, parser->values.pool, offsets, taken * sizeof *offsets))
        return 0;
    output->values.size += count * sizeof *values;
    return taken;
}

/* Returns how many keys were stored, from this one on. */
static inline size_t take_shortcut(up_example_parser *parser, const key_state *key, bool is_there,
                                   size_t row, up_span record) {
    if (key->shortcut == SHORTCUT_FLOAT)
        return store_float(key, is_there, row);
    if (key->shortcut == SHORTCUT_INTEGER)
        return store_integer(key, is_there, row);
    if (key->shortcut == SHORTCUT_ID)
        return store_id(key, is_there, row);
    if (key->shortcut == SHORTCUT_FLOATS)
        return is_there ? store_floats(parser, key) : add_offset(parser, &key->output->lists, 0);
    return key->shortcut == SHORTCUT_INTEGERS ? store_integer_lists(parser, key, record) : 0;
}

/* ---- The general way ---- */

/* One key of one record, while its values are stored. */
typedef struct {
    up_example_parser *parser;
    const key_state *key;
    up_fault *fault;
    size_t row;
    uint64_t stored; /* values in the list in hand */
} cell;

static up_fault_code refuse(cell *cell, up_fault_code code, uint64_t found) {
    cell->fault->found = (int64_t)found;
    return code;
}

static uint8_t *make_room(cell *cell, size_t count) {
    const key_state *key = cell->key;
    size_t width = up_column_value_bytes(key->column);
    if (key->column->bundle >= 0)
        return key->rows + cell->row * key->row_bytes + cell->stored * width;
    return up_array_extend(&key->output->values, cell->parser->values.pool, count * width);
}

static up_fault_code convert_values(cell *cell) {
    const up_column *column = cell->key->column;
    const up_values *values = &cell->parser->values;
    void *room = make_room(cell, values->count);
    if (!room)
        return UP_FAULT_MEMORY;
    if (!column->buckets)
        return up_convert(column, values, room, &cell->fault->found);
    return up_ids_convert(&column->vocabulary, column->buckets[cell->key->place], values, room,
                          &cell->fault->found);
}

static up_fault_code store_values(cell *cell) {
    const up_column *column = cell->key->column;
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
    if (column->varying || cell->stored + values->count <= column->item_values)
        fault = convert_values(cell);
    cell->stored += values->count;
    return fault;
}

static up_fault_code end_list(cell *cell) {
    const up_column *column = cell->key->column;
    uint64_t stored = cell->stored;
    cell->stored = 0;
    if (column->varying ? stored % column->item_values : stored != column->item_values)
        return refuse(cell, UP_FAULT_COUNT, stored);
    if (column->varying &&
        !add_offset(cell->parser, &cell->key->output->lists, stored / column->item_values))
        return UP_FAULT_MEMORY;
    return UP_FAULT_NONE;
}

static up_fault_code store_list(cell *cell) {
    const up_column *column = cell->key->column;
    if (cell->parser->values.kind != UP_KIND_NONE || column->varying) {
        up_fault_code fault = store_values(cell);
        return fault ? fault : end_list(cell);
    }
    if (!column->fallback)
        return UP_FAULT_MISSING;
    uint8_t *room = make_room(cell, column->item_values);
    if (room)
        memcpy(room, fallback_of(cell->key), item_bytes(column));
    return room ? UP_FAULT_NONE : UP_FAULT_MEMORY;
}

static up_fault_code store_steps(cell *cell, const up_entry *entry) {
    const up_column *column = cell->key->column;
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
    return add_offset(cell->parser, &cell->key->output->steps, count) ? UP_FAULT_NONE
                                                                      : UP_FAULT_MEMORY;
}

static __attribute__((noinline)) up_fault_code store_key(cell *cell) {
    static const up_entry no_steps = {{(const uint8_t *)"", 0}, true};
    const key_state *key = cell->key;
    const up_column *column = key->column;
    up_example_parser *parser = cell->parser;
    bool in_context = key->context->serial == parser->finder.serial;
    bool in_lists = key->lists->serial == parser->finder.serial;
    if (column->sequence || (column->loose && !in_context)) {
        if (in_lists)
            return store_steps(cell, &key->lists->entry);
        return column->sequence && column->varying ? store_steps(cell, &no_steps)
                                                   : UP_FAULT_MISSING;
    }
    up_values_clear(&parser->values);
    up_fault_code fault =
        in_context ? up_entry_decode(&key->context->entry, &parser->values) : UP_FAULT_NONE;
    return fault ? fault : store_list(cell);
}

/* ---- Records ---- */

static up_fault_code blame(const up_example_parser *parser, const key_state *key,
                           up_fault_code code, up_fault *fault) {
    fault->column = (int32_t)(key->column - parser->schema->columns);
    fault->key = key->place;
    return code;
}

static up_fault_code store_keys(up_example_parser *parser, size_t row, up_span record,
                                up_fault *fault) {
    const uint64_t serial = parser->finder.serial;
    const key_state *end = parser->keys + parser->key_count;
    for (const key_state *key = parser->keys; key < end; key++) {
        size_t taken = take_shortcut(parser, key, key->context->serial == serial, row, record);
        if (taken) {
            key += taken - 1;
            continue;
        }
        up_fault_code code = store_key(&(cell){parser, key, fault, row, 0});
        if (code)
            return blame(parser, key, code, fault);
    }
    return UP_FAULT_NONE;
}

static up_array *table_array(up_batch *batch, size_t number) {
    return (up_array *[]){&batch->table.lists, &batch->table.values, &batch->table_ints,
                          &batch->table_floats}[number];
}

static void mark_sizes(up_example_parser *parser, up_batch *batch) {
    for (column_mark *mark = parser->marks; mark < parser->marks + parser->mark_count; mark++) {
        const up_output *output = &batch->outputs[mark->column];
        mark->values = output->values.size;
        mark->lists = output->lists.size;
        mark->steps = output->steps.size;
    }
    for (size_t i = 0; parser->schema->table && i < 4; i++)
        parser->table_marks[i] = table_array(batch, i)->size;
}

void up_example_parser_retract(up_example_parser *parser, up_batch *batch) {
    for (column_mark *mark = parser->marks; mark < parser->marks + parser->mark_count; mark++) {
        up_output *output = &batch->outputs[mark->column];
        output->values.size = mark->values;
        output->lists.size = mark->lists;
        output->steps.size = mark->steps;
    }
    for (size_t i = 0; i < 4; i++)
        table_array(batch, i)->size = parser->table_marks[i];
}

up_fault_code up_example_parser_add(up_example_parser *parser, up_batch *batch, up_span record,
                                    up_fault *fault) {
    mark_sizes(parser, batch);
    up_fault_code code =
        parser->key_count ? up_finder_search(&parser->finder, record) : UP_FAULT_NONE;
    if (!code)
        code = store_keys(parser, batch->rows, record, fault);
    if (!code && parser->schema->table)
        code = up_table_add(batch, record, &parser->values);
    if (code)
        up_example_parser_retract(parser, batch);
    return code;
}

up_fault_code up_example_parser_add_from(up_example_parser *parser, up_batch *batch,
                                         up_value_source source, up_fault *fault) {
    mark_sizes(parser, batch);
    parser->finder.serial++;
    for (const key_state *key = parser->keys; key < parser->keys + parser->key_count; key++) {
        up_values_clear(&parser->values);
        up_fault_code code = source.find(source.record, key->column, key->column->keys[key->place],
                                         &parser->values, &fault->found);
        if (parser->values.kind != UP_KIND_NONE)
            key->context->serial = parser->finder.serial;
        if (code || (code = store_list(&(cell){parser, key, fault, batch->rows, 0}))) {
            up_example_parser_retract(parser, batch);
            return blame(parser, key, code, fault);
        }
    }
    return UP_FAULT_NONE;
}
