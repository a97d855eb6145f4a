/* One walk over the record, which enters only the chosen fields. So it is no deeper than the tree.
 */
#include "proto/parser.h"

#include <stdlib.h>

#include "example/convert.h"
#include "proto/maps.h"
#include "proto/resemblance.h"
#include "proto/tree.h"

#define INLINE static inline __attribute__((always_inline))

/* A run of varints is decoded this many bytes at a time. */
enum { PIECE_BYTES = 512 };

struct up_proto_parser {
    up_tree tree;
    uint64_t most_bytes;

    /* The record in hand. */
    const uint8_t *start;
    uint64_t left_bytes;
    bool met_value;
    up_fault_code code;
    up_fault *fault;
};

up_proto_parser *up_proto_parser_new(const up_schema *schema, up_pool *pool) {
    up_proto_parser *parser = calloc(1, sizeof *parser);
    if (parser && !up_tree_init(&parser->tree, schema, pool)) {
        up_proto_parser_free(parser);
        return NULL;
    }
    return parser;
}

void up_proto_parser_free(up_proto_parser *parser) {
    if (parser)
        up_tree_free(&parser->tree);
    free(parser);
}

bool up_proto_parser_begin(up_proto_parser *parser, up_batch *batch, uint64_t most_bytes) {
    parser->most_bytes = most_bytes;
    return up_tree_begin(&parser->tree, batch);
}

bool up_proto_parser_finish(up_proto_parser *parser) { return up_tree_finish(&parser->tree); }

/* Every function below that returns false or NULL has failed. Unless it gives a code here, the
 * record is malformed. */
static bool refuse(up_proto_parser *parser, up_fault_code code) {
    parser->code = code;
    return false;
}

INLINE bool charge(up_proto_parser *parser, uint64_t bytes) {
    return !__builtin_sub_overflow(parser->left_bytes, bytes, &parser->left_bytes) ||
           refuse(parser, UP_FAULT_LISTS_TOO_LARGE);
}

INLINE bool add_elements(up_proto_parser *parser, up_node *axis, uint64_t count) {
    if (!charge(parser, count * axis->element_bytes))
        return false;
    if (axis->count + count > axis->filled &&
        !up_tree_fill(&parser->tree, axis, axis->count + count))
        return refuse(parser, UP_FAULT_MEMORY);
    axis->count += count;
    return true;
}

/* Makes room for a field's next value: in a list, or in place of another field of its oneof. */
INLINE bool begin_value(up_proto_parser *parser, up_node *node) {
    up_node *oneof = node->oneof;
    if (node->field.repeated)
        return add_elements(parser, node, 1);
    if (oneof) {
        if (oneof->set && oneof->set != node && oneof->set_in == node->axis->serial)
            up_tree_clear(&parser->tree, oneof->set);
        oneof->set = node;
        oneof->set_in = node->axis->serial;
    }
    return true;
}

INLINE bool store_number(const up_node *node, uint64_t number) {
    bool is_exact = true;
    for (const up_tree_cell *cell = node->cells; cell < node->cells_end; cell++)
        is_exact &= up_cell_store(cell->store, up_cell_at(cell, node->axis->count - 1), number);
    return is_exact;
}

INLINE bool take_number(up_proto_parser *parser, up_node *node, uint64_t number) {
    parser->met_value = true;
    if (!up_proto_admits(&node->field, number))
        return true;
    if (!begin_value(parser, node))
        return false;
    return store_number(node, number) || refuse(parser, UP_FAULT_RANGE);
}

static bool take_span(up_proto_parser *parser, up_node *node, up_span span) {
    parser->met_value = true;
    if (!begin_value(parser, node))
        return false;
    for (const up_tree_cell *cell = node->cells; cell < node->cells_end; cell++) {
        if (cell->column->column->text && up_text_prefix(span) < span.size)
            return refuse(parser, UP_FAULT_NOT_TEXT);
        memcpy(up_cell_at(cell, node->axis->count - 1), &span, sizeof span);
    }
    return true;
}

/* A repeated field is never in braces, so its columns have its own type. */
static bool take_fixed_run(up_proto_parser *parser, up_node *node, up_span run, size_t width) {
    uint64_t first = node->count;
    if (run.size % width || !add_elements(parser, node, run.size / width))
        return false;
    for (const up_tree_cell *cell = node->cells; cell < node->cells_end; cell++)
        memcpy(up_cell_at(cell, first), run.data, run.size);
    return true;
}

static bool take_varints(up_proto_parser *parser, up_node *node, up_span piece) {
    uint64_t numbers[PIECE_BYTES + UP_VARINT_SLACK], first = node->count;
    size_t count = up_varints_decode(piece.data, piece.size, (int64_t *)numbers), kept = 0;
    if (count == SIZE_MAX)
        return false;
    const up_proto_field field = node->field;
    for (size_t i = 0; i < count; i++)
        numbers[i] = up_proto_number(field.type, numbers[i]);
    for (size_t i = 0; field.members && i < count; i++)
        if (up_proto_admits(&field, numbers[i]))
            numbers[kept++] = numbers[i];
    count = field.members ? kept : count;
    if (!add_elements(parser, node, count))
        return false;
    for (const up_tree_cell *cell = node->cells; cell < node->cells_end; cell++) {
        uint8_t *out = up_cell_at(cell, first);
        size_t width = cell->column->item_bytes;
        up_store store = cell->store;
        for (size_t i = 0; i < count; i++)
            up_cell_store(store, out + i * width, numbers[i]);
    }
    return true;
}

/* Not inlined, so that its numbers take no room in each level of the walk. */
__attribute__((noinline)) static bool take_run(up_proto_parser *parser, up_node *node,
                                               up_span run) {
    size_t width = up_proto_fixed_bytes(node->field.type);
    parser->met_value = true;
    if (width)
        return take_fixed_run(parser, node, run, width);
    while (run.size) {
        size_t size = up_min(run.size, PIECE_BYTES);
        while (size && run.data[size - 1] >= 0x80)
            size--;
        if (!size || !take_varints(parser, node, (up_span){run.data, size}))
            return false;
        run = (up_span){run.data + size, run.size - size};
    }
    return true;
}

/* A later entry may replace this one, so it is kept until the element around its map ends. */
static bool keep_entry(up_proto_parser *parser, up_node *map, up_span fields) {
    up_map_entry entry;
    up_fault_code code = up_map_read_entry(map->field.message, fields, &entry);
    if (code)
        return refuse(parser, code);
    if (entry.is_unknown)
        return true;
    return charge(parser, sizeof entry) &&
           (up_array_append(&map->entries, parser->tree.pool, &entry, sizeof entry) ||
            refuse(parser, UP_FAULT_MEMORY));
}

INLINE const uint8_t *read_varint(const uint8_t *at, const uint8_t *end, uint64_t *value) {
    if (__builtin_expect(at < end && *at < 0x80, 1)) {
        *value = *at;
        return at + 1;
    }
    return up_wire_varint(at, end, value);
}

/* Stops before the first field that has no shortcut, or is malformed. */
INLINE const uint8_t *take_shortcuts(up_proto_parser *parser, const up_node *node,
                                     const uint8_t *at, const uint8_t *end) {
    uint64_t element = node->axis->count - 1, stored = 0, bits;
    for (const uint8_t *next; at < end; at = next) {
        unsigned tag = *at;
        const up_shortcut *shortcut = &node->shortcuts[tag / 8 % UP_SHORTCUTS];
        if (shortcut->tag != tag)
            break;
        uint8_t *out = shortcut->first + element * shortcut->item_bytes;
        if ((tag & 7) == UP_WIRE_FIXED64 && end - at > 8 && shortcut->store == UP_STORE_8) {
            memcpy(out, at + 1, 8);
            next = at + 9;
        } else if ((tag & 7) == UP_WIRE_FIXED32 && end - at > 4 && shortcut->store == UP_STORE_4) {
            memcpy(out, at + 1, 4);
            next = at + 5;
        } else if ((tag & 7) == UP_WIRE_FIXED32 && end - at > 4 &&
                   shortcut->store == UP_STORE_FLOAT_AS_DOUBLE) {
            up_cell_store(UP_STORE_FLOAT_AS_DOUBLE, out, up_load32(at + 1));
            next = at + 5;
        } else if ((tag & 7) == UP_WIRE_VARINT && (next = read_varint(at + 1, end, &bits))) {
            if (!up_cell_store(shortcut->store, out, up_proto_number(shortcut->type, bits)))
                break;
        } else {
            break;
        }
        stored |= shortcut->item_bytes;
    }
    parser->met_value |= stored != 0;
    return at;
}

static const uint8_t *read_fields(up_proto_parser *parser, up_node *node, const uint8_t *at,
                                  const uint8_t *end);
static bool read_maps(up_proto_parser *parser, up_node *axis);

/* Fills an element that has just been added, or merges into a message that is there already. */
INLINE const uint8_t *read_message(up_proto_parser *parser, up_node *node, const uint8_t *at,
                                   const uint8_t *end) {
    node->serial++;
    for (up_node *inner = node->inner; inner; inner = inner->next_inner)
        *up_node_start(inner, node->count - 1) = inner->count;
    store_number(node, true);
    if (node + 1 == node->end && node->field.type == UP_PROTO_MESSAGE)
        return end;
    at = take_shortcuts(parser, node, at, end);
    if (at < end || node->field.type == UP_PROTO_GROUP)
        at = read_fields(parser, node, at, end);
    return at && node->has_maps && !read_maps(parser, node) ? NULL : at;
}

static bool read_maps(up_proto_parser *parser, up_node *axis) {
    for (up_node *map = axis->inner; map; map = map->next_inner) {
        up_map_entry *entries = (void *)map->entries.data;
        size_t count = map->entries.size / sizeof *entries;
        count = count ? up_map_settle(entries, count) : 0;
        map->entries.size = 0;
        for (size_t i = 0; i < count; i++) {
            up_span fields = entries[i].fields;
            if (!add_elements(parser, map, 1) ||
                !read_message(parser, map, fields.data, fields.data + fields.size))
                return false;
        }
    }
    return true;
}

/* `child` has this tag's number, or is NULL. */
INLINE bool take_bytes(up_proto_parser *parser, up_node *child, uint32_t tag, up_span bytes) {
    if (!child)
        return true;
    if (tag != child->tag)
        return !up_proto_is_run(&child->field, tag) || take_run(parser, child, bytes);
    if (!child->field.message)
        return take_span(parser, child, bytes);
    if (up_node_is_map(child))
        return keep_entry(parser, child, bytes);
    return begin_value(parser, child) &&
           read_message(parser, child, bytes.data, bytes.data + bytes.size);
}

/* Returns what follows the field. Its tag is at `start`, and its value at `at`. A declared number
 * with another wire type is an unknown field, as it is to protobuf. */
INLINE const uint8_t *read_field(up_proto_parser *parser, up_node *node, uint32_t tag,
                                 const uint8_t *start, const uint8_t *at, const uint8_t *end) {
    up_node *child = *up_node_slot(node, tag >> 3);
    bool is_chosen = child && child->tag == tag;
    uint64_t bits;
    switch (tag & 7) {
    case UP_WIRE_FIXED64:
        if (end - at < 8 || (is_chosen && !take_number(parser, child, up_load64(at))))
            return NULL;
        return at + 8;
    case UP_WIRE_FIXED32:
        if (end - at < 4)
            return NULL;
        bits = up_load32(at);
        at += 4;
        break;
    case UP_WIRE_VARINT:
        if (!(at = read_varint(at, end, &bits)))
            return NULL;
        break;
    case UP_WIRE_BYTES:
        if (!(at = read_varint(at, end, &bits)) || bits > (uint64_t)(end - at))
            return NULL;
        return take_bytes(parser, child, tag, (up_span){at, bits}) ? at + bits : NULL;
    default:
        if (is_chosen)
            return begin_value(parser, child) ? read_message(parser, child, at, end) : NULL;
        return up_wire_any_field(start, end, &(up_field){0}, &parser->code);
    }
    return !is_chosen || take_number(parser, child, up_proto_number(child->field.type, bits))
               ? at
               : NULL;
}

/* The innermost message is the first to be blamed, and the one that is named. */
static const uint8_t *blame(up_proto_parser *parser, const up_node *node, uint64_t tag,
                            const uint8_t *at) {
    up_fault *fault = parser->fault;
    if (fault->column < 0) {
        fault->column = (int32_t)(node - parser->tree.root);
        fault->step = (int64_t)(tag >> 3);
        fault->found = at - parser->start;
    }
    return NULL;
}

/* Returns what follows the message: `end`, unless it is a group, which a tag closes. */
static const uint8_t *read_fields(up_proto_parser *parser, up_node *node, const uint8_t *at,
                                  const uint8_t *end) {
    bool is_group = node->field.type == UP_PROTO_GROUP;
    uint32_t closing = is_group ? UP_TAG(node->field.number, UP_WIRE_GROUP_END) : 0;
    for (; at < end; at = take_shortcuts(parser, node, at, end)) {
        const uint8_t *start = at;
        uint64_t tag;
        if (!(at = read_varint(at, end, &tag)) || tag < 8 || tag > UINT32_MAX)
            return blame(parser, node, 0, start);
        if (tag == closing)
            return at;
        if (!(at = read_field(parser, node, (uint32_t)tag, start, at, end)))
            return blame(parser, node, tag, start);
    }
    return is_group ? NULL : at;
}

up_fault_code up_proto_parser_add(up_proto_parser *parser, up_span record, up_fault *fault) {
    up_node *root = parser->tree.root;
    uint64_t rows = root->count;
    parser->tree.nowhere = parser->start = record.data;
    parser->left_bytes = UINT64_MAX; /* the size of the row itself isn't the record's doing */
    parser->met_value = false;
    parser->code = UP_FAULT_NOT_EXAMPLE;
    parser->fault = fault;
    if (!add_elements(parser, root, 1))
        return UP_FAULT_MEMORY;
    parser->left_bytes = parser->most_bytes;
    if (read_message(parser, root, record.data, record.data + record.size)) {
        if (parser->met_value || up_proto_resembles(root->field.message, record))
            return UP_FAULT_NONE;
        parser->code = UP_FAULT_OTHER_MESSAGE;
    }
    up_tree_cut(root, rows);
    return parser->code;
}
