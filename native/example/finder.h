/* Finds the entries of the wanted keys in a record. In real files their order varies from record to
 * record, and so does which of them are there. That costs one mispredicted branch for a record. */
#ifndef UP_FINDER_H
#define UP_FINDER_H

#include "example/example.h"
#include "example/keys.h"

/* The last entry of a key, valid if `serial` is that of the record in hand. */
typedef struct {
    up_entry entry;
    uint64_t serial;
} up_sighting;

enum { UP_LISTED_ENTRIES = 256 };

typedef struct {
    up_keys keys;
    bool want_lists;
    uint64_t serial;
    up_sighting *in_context; /* both are by the key's number */
    up_sighting *in_lists;
    uint32_t last_numbers[UP_LISTED_ENTRIES]; /* of the last run of short entries */
} up_finder;

/* The finder starts zeroed. False when memory is short; free it either way. */
bool up_finder_init(up_finder *finder, const up_schema *schema);
void up_finder_free(up_finder *finder);

up_fault_code up_finder_search(up_finder *finder, up_span record);

#endif
