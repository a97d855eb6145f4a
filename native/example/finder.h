/* Finds the entries of the wanted keys in a record. */
#ifndef UP_FINDER_H
#define UP_FINDER_H

#include "example/example.h"
#include "example/keys.h"

/* The last entry of a key, valid if `serial` is that of the record in hand. */
typedef struct {
    up_entry entry;
    uint64_t serial;
} up_sighting;

/* How an entry began in the last record: the key's field, and the tag of the value. */
typedef struct {
    uint64_t bytes[2], mask[2];
    size_t size; /* 0 if nothing is expected */
    up_sighting *target;
} up_expectation;

enum { UP_EXPECTED_ENTRIES = 512 };

typedef struct {
    up_keys keys;
    bool want_lists;
    uint64_t serial;
    up_sighting *sightings; /* two for each key: in the context, and in the feature lists */
    up_sighting unwanted;
    up_expectation expected[UP_EXPECTED_ENTRIES + 1];
} up_finder;

/* The finder starts zeroed. False when memory is short; free it either way. */
bool up_finder_init(up_finder *finder, uint32_t most_keys);
void up_finder_free(up_finder *finder);

/* Returns the key's two sightings. */
const up_sighting *up_finder_want(up_finder *finder, up_span key);

up_fault_code up_finder_search(up_finder *finder, up_span record);

#endif
