/* The chosen fields of a message type, and the columns that they fill.
 *
 * An element of an axis gets an item of defaults in each of that axis's columns when it begins, and
 * its fields then overwrite those. So the last of a scalar wins, messages merge and columns stay
 * aligned, all without a second look at the record. */
#ifndef UP_PROTO_TREE_H
#define UP_PROTO_TREE_H

#include <float.h>

#include "base/buffer.h"
#include "proto/values.h"

typedef struct up_tree_column {
    const up_column *column;
    up_array *values; /* in the batch in hand */
    size_t item_bytes;
    size_t last_bytes;           /* its size in the last batch */
    struct up_tree_column *next; /* of the same axis */
} up_tree_column;

typedef enum {
    UP_STORE_8,
    UP_STORE_4,
    UP_STORE_1,
    UP_STORE_FLOAT_AS_DOUBLE,
    UP_STORE_SIGNED_AS_DOUBLE,
    UP_STORE_UNSIGNED_AS_DOUBLE,
    UP_STORE_SIGNED_AS_FLOAT,
    UP_STORE_UNSIGNED_AS_FLOAT
} up_store;

typedef struct {
    up_tree_column *column;
    size_t offset; /* in an item */
    up_store store;
} up_tree_cell;

/* Most fields are single numbers with a tag of one byte, which need only be stored or passed over.
 * This is all that there is to know about one, in one place. */
typedef struct {
    uint8_t *first;      /* its cell in the column's first item, or somewhere that nobody reads */
    uint32_t item_bytes; /* 0 if it isn't chosen */
    uint16_t tag;        /* no byte's value, if the field needs more care */
    uint8_t type;
    uint8_t store;
} up_shortcut;

enum { UP_SHORTCUTS = 16 };

typedef struct up_node {
    up_proto_field field;
    uint32_t tag;
    up_tree_cell *cells, *cells_end;
    struct up_node
        *end; /* its first child, if any, follows it, and the next is at that one's end */
    struct up_node *axis;      /* itself, or the innermost one around it */
    struct up_node **children; /* a hash table by field number */
    uint32_t children_mask;
    up_shortcut shortcuts[UP_SHORTCUTS]; /* by field number */

    /* A oneof's first node knows which of its fields is set, and in which element. */
    struct up_node *oneof;
    struct up_node *set;
    uint64_t set_in;

    /* An axis's. */
    uint64_t count;         /* elements in the batch */
    uint64_t filled;        /* items that its columns have; those past `count` hold defaults */
    uint64_t serial;        /* names the element in hand, and is never used again */
    uint64_t element_bytes; /* what an element adds to the batch */
    up_tree_column *columns;
    up_tree_column *offsets; /* a column of the axis around it: where each of its lists starts */
    struct up_node *inner, *next_inner; /* the axes directly inside it */
    bool has_maps;                      /* among those */
    up_array entries;                   /* a map's, which wait for the element around them to end */
} up_node;

typedef struct {
    up_pool *pool;
    up_node *root;
    up_tree_cell *cells;
    up_tree_column *columns;
    uint32_t column_count;
    uint64_t discarded;
    const uint8_t *nowhere; /* where empty spans point: in the batch's records, as the others do */
} up_tree;

/* False when memory is short. Free it either way. */
bool up_tree_init(up_tree *tree, const up_schema *schema, up_pool *pool);
void up_tree_free(up_tree *tree);

/* A batch's columns are whole only after the second. Both are false when memory is short. */
bool up_tree_begin(up_tree *tree, up_batch *batch);
bool up_tree_finish(up_tree *tree);

/* Gives an axis items of defaults for at least `count` elements. False when memory is short. */
bool up_tree_fill(up_tree *tree, up_node *axis, uint64_t count);

/* Keeps only the first `count` elements of an axis, and what is inside those. */
void up_tree_cut(up_node *axis, uint64_t count);

/* Makes a field of the element in hand absent again. */
void up_tree_clear(up_tree *tree, up_node *node);

static inline up_node **up_node_slot(const up_node *node, uint32_t number) {
    uint32_t slot = number & node->children_mask;
    while (node->children[slot] && node->children[slot]->field.number != number)
        slot = (slot + 1) & node->children_mask;
    return &node->children[slot];
}

static inline bool up_node_is_map(const up_node *node) {
    return node->field.repeated && node->field.message && node->field.message->is_map_entry;
}

/* Where the list of an inner axis starts, for an element of the axis around it. */
static inline uint64_t *up_node_start(const up_node *inner, uint64_t element) {
    return (uint64_t *)(void *)inner->offsets->values->data + element;
}

static inline uint8_t *up_cell_at(const up_tree_cell *cell, uint64_t element) {
    return cell->column->values->data + element * cell->column->item_bytes + cell->offset;
}

/* Whether a float with this many significant bits holds the integer exactly. */
static inline bool up_float_holds(uint64_t number, bool is_signed, unsigned bits) {
    uint64_t magnitude = is_signed && (int64_t)number < 0 ? -number : number;
    return !magnitude || !(magnitude >> __builtin_ctzll(magnitude) >> bits);
}

/* `number` is from up_proto_number. False if it is an integer that has been rounded. */
static inline bool up_cell_store(up_store store, uint8_t *at, uint64_t number) {
    float single;
    switch (store) {
    case UP_STORE_8:
        memcpy(at, &number, 8);
        break;
    case UP_STORE_4:
        memcpy(at, &number, 4);
        break;
    case UP_STORE_1:
        *at = (uint8_t)number;
        break;
    case UP_STORE_FLOAT_AS_DOUBLE:
        memcpy(&single, &number, sizeof single);
        *(double *)(void *)at = single;
        break;
    case UP_STORE_SIGNED_AS_DOUBLE:
        *(double *)(void *)at = (double)(int64_t)number;
        return up_float_holds(number, true, DBL_MANT_DIG);
    case UP_STORE_UNSIGNED_AS_DOUBLE:
        *(double *)(void *)at = (double)number;
        return up_float_holds(number, false, DBL_MANT_DIG);
    case UP_STORE_SIGNED_AS_FLOAT:
        *(float *)(void *)at = (float)(int64_t)number;
        return up_float_holds(number, true, FLT_MANT_DIG);
    case UP_STORE_UNSIGNED_AS_FLOAT:
        *(float *)(void *)at = (float)number;
        return up_float_holds(number, false, FLT_MANT_DIG);
    }
    return true;
}

#endif
