/* A map is stored as a list of entries in no order, of which the last with each key counts. */
#ifndef UP_PROTO_MAPS_H
#define UP_PROTO_MAPS_H

#include "uringpipe.h"

typedef struct {
    up_span fields;
    up_span text;    /* its key, if that is a string, */
    uint64_t number; /* or else something that sorts as its key does */
    bool is_unknown; /* its value is a number that its closed enum doesn't list */
} up_map_entry;

up_fault_code up_map_read_entry(const up_proto_message *type, up_span fields, up_map_entry *entry);

/* Sorts the entries of one record by key, and keeps those that count. Returns how many that is. */
size_t up_map_settle(up_map_entry *entries, size_t count);

#endif
