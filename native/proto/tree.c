#include "proto/tree.h"

#include <stdlib.h>

#include "example/convert.h"

/* Defaults are written about this far ahead, which is quicker than an item at a time. */
enum { FILL_BYTES = 4096 };

/* With a slot for each of the usual field numbers, a lookup seldom takes a second step. */
enum { FEWEST_SLOTS = 32 };

static up_store choose_store(up_proto_type from, up_type to) {
    bool is_unsigned = up_proto_is_unsigned(from);
    if (to == UP_TYPE_FLOAT64 && from == UP_PROTO_FLOAT)
        return UP_STORE_FLOAT_AS_DOUBLE;
    if (to == UP_TYPE_FLOAT64 && from != UP_PROTO_DOUBLE)
        return is_unsigned ? UP_STORE_UNSIGNED_AS_DOUBLE : UP_STORE_SIGNED_AS_DOUBLE;
    if (to == UP_TYPE_FLOAT32 && from != UP_PROTO_FLOAT)
        return is_unsigned ? UP_STORE_UNSIGNED_AS_FLOAT : UP_STORE_SIGNED_AS_FLOAT;
    size_t bytes = up_column_value_bytes(&(up_column){.type = to});
    return bytes == 1 ? UP_STORE_1 : bytes == 4 ? UP_STORE_4 : UP_STORE_8;
}

static void give_column(up_node *axis, up_tree_column *column) {
    const up_span *text = column->column->type == UP_TYPE_SPAN ? column->column->fallback : NULL;
    column->next = axis->columns;
    axis->columns = column;
    axis->element_bytes += column->item_bytes + (text ? text->size : 0);
}

static void link_cells(up_tree *tree, up_node *node, const up_proto_cell *cells) {
    for (up_tree_cell *cell = node->cells; cell < node->cells_end; cell++, cells++) {
        up_tree_column *column = &tree->columns[cells->column];
        *cell = (up_tree_cell){column, cells->place * up_column_value_bytes(column->column),
                               choose_store(node->field.type, column->column->type)};
        if (cells->place == 0)
            give_column(node->axis, column);
    }
}

static bool link_children(up_node *node) {
    uint32_t count = 0, slots = FEWEST_SLOTS;
    for (up_node *child = node + 1; child < node->end; child = child->end)
        slots *= 2 * ++count > slots ? 2 : 1;
    node->children_mask = slots - 1;
    if (!(node->children = calloc(slots, sizeof *node->children)))
        return false;
    up_node *axis = node->axis;
    for (up_node *child = node + 1; child < node->end; child = child->end) {
        *up_node_slot(node, child->field.number) = child;
        child->axis = child->field.repeated ? child : axis;
        if (child->field.repeated) {
            child->next_inner = axis->inner;
            axis->inner = child;
            axis->has_maps |= up_node_is_map(child);
            give_column(axis, child->offsets);
        }
    }
    return true;
}

static void make_shortcuts(up_tree *tree, up_node *node) {
    const up_proto_message *type = node->field.message;
    for (size_t i = 0; i < UP_SHORTCUTS; i++)
        node->shortcuts[i].tag = UINT16_MAX;
    for (uint32_t i = 0; i < type->field_count && type->fields[i].number < UP_SHORTCUTS; i++) {
        const up_proto_field *field = &type->fields[i];
        const up_node *child = *up_node_slot(node, field->number);
        up_shortcut shortcut = {(uint8_t *)&tree->discarded, 0, (uint16_t)up_proto_tag(field),
                                (uint8_t)field->type,
                                up_proto_fixed_bytes(field->type) == 4 ? UP_STORE_4 : UP_STORE_8};
        if (field->message || up_proto_wire_type(field->type) == UP_WIRE_BYTES)
            continue;
        if (child) {
            if (field->repeated || field->members || child->oneof ||
                child->cells + 1 != child->cells_end)
                continue;
            shortcut.item_bytes = (uint32_t)child->cells->column->item_bytes;
            shortcut.store = (uint8_t)child->cells->store;
        }
        node->shortcuts[field->number] = shortcut;
    }
}

/* For a message whose columns may have moved. */
static void aim_shortcuts(up_node *node) {
    for (up_node *child = node + 1; child < node->end; child = child->end) {
        uint32_t number = child->field.number;
        if (number < UP_SHORTCUTS && node->shortcuts[number].item_bytes)
            node->shortcuts[number].first = up_cell_at(child->cells, 0);
        if (!child->field.repeated)
            aim_shortcuts(child);
    }
}

static void copy_nodes(up_tree *tree, const up_schema *schema) {
    up_tree_cell *cells = tree->cells;
    for (uint32_t i = 0; i < schema->nodes->end; i++) {
        const up_proto_node *given = &schema->nodes[i];
        tree->root[i] =
            (up_node){.field = *given->field,
                      .tag = up_proto_tag(given->field),
                      .cells = cells,
                      .cells_end = cells + given->cell_count,
                      .end = tree->root + given->end,
                      .axis = tree->root,
                      .oneof = given->oneof ? tree->root + given->oneof : NULL,
                      .offsets = given->field->repeated ? &tree->columns[given->offsets] : NULL};
        cells += given->cell_count;
    }
}

bool up_tree_init(up_tree *tree, const up_schema *schema, up_pool *pool) {
    uint32_t node_count = schema->nodes->end, cell_count = 0;
    for (uint32_t i = 0; i < node_count; i++)
        cell_count += schema->nodes[i].cell_count;
    *tree = (up_tree){.pool = pool,
                      .root = calloc(node_count, sizeof *tree->root),
                      .cells = calloc(cell_count, sizeof *tree->cells),
                      .columns = calloc(schema->column_count, sizeof *tree->columns),
                      .column_count = schema->column_count};
    if (!tree->root || !tree->cells || !tree->columns)
        return false;
    for (uint32_t i = 0; i < tree->column_count; i++) {
        const up_column *column = &schema->columns[i];
        tree->columns[i].column = column;
        tree->columns[i].item_bytes = column->item_values * up_column_value_bytes(column);
    }
    copy_nodes(tree, schema);
    for (uint32_t i = 0; i < node_count; i++) {
        link_cells(tree, &tree->root[i], schema->nodes[i].cells);
        if (tree->root[i].field.message && !link_children(&tree->root[i]))
            return false;
    }
    for (up_node *node = tree->root; node < tree->root->end; node++)
        if (node->field.message)
            make_shortcuts(tree, node);
    return true;
}

void up_tree_free(up_tree *tree) {
    for (up_node *node = tree->root; node && tree->root->end && node < tree->root->end; node++) {
        free(node->children);
        up_array_free(&node->entries);
    }
    free(tree->root);
    free(tree->cells);
    free(tree->columns);
}

bool up_tree_begin(up_tree *tree, up_batch *batch) {
    for (up_node *node = tree->root; node < tree->root->end; node++)
        node->count = node->filled = 0;
    for (uint32_t i = 0; i < tree->column_count; i++) {
        up_tree_column *column = &tree->columns[i];
        column->values = &batch->outputs[i].values;
        /* Starting at the last batch's size spares copies, and a power of two is in the pool. */
        size_t bytes = (size_t)2 << (63 - __builtin_clzll(column->last_bytes | 1));
        if (!up_array_grow(column->values, tree->pool, bytes))
            return false;
    }
    return true;
}

bool up_tree_finish(up_tree *tree) {
    for (up_node *node = tree->root; node < tree->root->end; node++) {
        for (up_tree_column *column = node->columns; column; column = column->next) {
            column->last_bytes = column->values->size;
            column->values->size = node->count * column->item_bytes;
        }
        up_array_free(&node->entries);
        if (node->offsets &&
            !up_array_append(node->offsets->values, tree->pool, &node->count, sizeof node->count))
            return false;
    }
    return true;
}

/* Repeats a column's default from `offset` on in its item, over `size` bytes. */
static void write_defaults(const up_tree *tree, const up_tree_column *column, size_t offset,
                           uint8_t *out, size_t size) {
    up_span empty = {tree->nowhere, 0};
    const uint8_t *item = column->column->fallback;
    if (!item && column->column->type != UP_TYPE_SPAN) {
        memset(out, 0, size);
        return;
    }
    size_t done = up_min(size, column->item_bytes);
    memcpy(out, item ? item + offset : (const void *)&empty, done);
    for (; done < size; done *= 2)
        memcpy(out + done, out, up_min(done, size - done));
}

bool up_tree_fill(up_tree *tree, up_node *axis, uint64_t count) {
    uint64_t extra = count - axis->filled + FILL_BYTES / up_max(axis->element_bytes, 1);
    for (up_tree_column *column = axis->columns; column; column = column->next) {
        column->values->size = axis->filled * column->item_bytes;
        uint8_t *items = up_array_extend(column->values, tree->pool, extra * column->item_bytes);
        if (!items)
            return false;
        write_defaults(tree, column, 0, items, extra * column->item_bytes);
    }
    axis->filled += extra;
    aim_shortcuts(axis);
    return true;
}

void up_tree_cut(up_node *axis, uint64_t count) {
    axis->entries.size = 0;
    if (count == axis->count)
        return;
    for (up_node *inner = axis->inner; inner; inner = inner->next_inner)
        up_tree_cut(inner, *up_node_start(inner, count));
    axis->count = axis->filled = count;
}

void up_tree_clear(up_tree *tree, up_node *node) {
    uint64_t element = node->axis->count - 1;
    for (const up_tree_cell *cell = node->cells; cell < node->cells_end; cell++)
        write_defaults(tree, cell->column, cell->offset, up_cell_at(cell, element),
                       up_column_value_bytes(cell->column->column));
    for (up_node *child = node + 1; child < node->end; child = child->end) {
        child->set = NULL;
        if (child->field.repeated)
            up_tree_cut(child, *up_node_start(child, element));
        else
            up_tree_clear(tree, child);
    }
}
