/* One thread's Huffman tables. Most files have the same few, so the images that the thread decodes
 * together share them, and they stay in its cache. */
#ifndef UP_TABLES_H
#define UP_TABLES_H

#include "jpeg/huffman.h"

enum { UP_MOST_COMPONENTS = 3, UP_TABLE_COUNT = 2 * UP_MOST_COMPONENTS * UP_HUFFMAN_STREAMS };

/* Start with zeros. */
typedef struct {
    up_code_table *items[UP_TABLE_COUNT];
    uint32_t users[UP_TABLE_COUNT];
    uint32_t next; /* where the search for an unused one starts */
} up_tables;

/* NULL if the list is unsound or memory is short. Give each back. */
const up_code_table *up_tables_take(up_tables *tables, const up_code_list *list);
void up_tables_give_back(up_tables *tables, const up_code_table *table);
void up_tables_free(up_tables *tables);

#endif
