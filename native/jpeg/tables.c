#include "jpeg/tables.h"

#include <stdlib.h>
#include <string.h>

static const up_code_table *build_in(up_tables *tables, size_t slot, const up_code_list *list) {
    up_code_table **table = &tables->items[slot];
    if (!*table && !(*table = malloc(sizeof **table)))
        return NULL;
    if (up_code_table_build(*table, list)) {
        tables->users[slot]++;
    } else {
        free(*table);
        *table = NULL;
    }
    return *table;
}

const up_code_table *up_tables_take(up_tables *tables, const up_code_list *list) {
    for (size_t i = 0; i < UP_TABLE_COUNT; i++) {
        if (tables->items[i] && !memcmp(&tables->items[i]->list, list, sizeof *list)) {
            tables->users[i]++;
            return tables->items[i];
        }
    }
    for (size_t i = 0; i < UP_TABLE_COUNT; i++) {
        size_t slot = tables->next;
        tables->next = (tables->next + 1) % UP_TABLE_COUNT;
        if (!tables->users[slot])
            return build_in(tables, slot, list);
    }
    return NULL;
}

void up_tables_give_back(up_tables *tables, const up_code_table *table) {
    for (size_t i = 0; table && i < UP_TABLE_COUNT; i++)
        tables->users[i] -= tables->items[i] == table;
}

void up_tables_free(up_tables *tables) {
    for (size_t i = 0; i < UP_TABLE_COUNT; i++)
        free(tables->items[i]);
}
