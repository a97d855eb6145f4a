/* Finds the entries of the wanted keys in a record. Neither their order nor which of them are there
 * decides a branch, as both vary from record to record in real files. */
#ifndef UP_FINDER_H
#define UP_FINDER_H

#include "example/example.h"
#include "example/keys.h"

/* The last entry of a key, valid if `serial` is that of the record in hand. */
typedef struct {
    up_entry entry;
    uint64_t serial;
} up_sighting;

typedef struct {
    up_keys keys;
    bool want_lists;
    uint64_t serial;
    up_sighting *in_context; /* both are by the key's number */
    up_sighting *in_lists;
} up_finder;

/* The finder starts zeroed. False when memory is short; free it either way. */
bool up_finder_init(up_finder *finder, const up_schema *schema);
void up_finder_free(up_finder *finder);

up_fault_code up_finder_search(up_finder *finder, up_span record);

#endif
