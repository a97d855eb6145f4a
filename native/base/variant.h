/* Chooses among the implementations of one function at run time. */
#ifndef UP_VARIANT_H
#define UP_VARIANT_H

#include <stdbool.h>
#include <string.h>

/* The first member of each entry in a table of implementations, which lists the fastest first. */
typedef struct {
    const char *name;
    bool (*usable)(void); /* NULL if it always is */
} up_variant;

/* The usable entry with this name, or with a NULL name the first usable one; else NULL. */
static inline const void *up_variant_pick(const void *table, size_t table_bytes, size_t entry_bytes,
                                          const char *name) {
#ifdef __x86_64__
    __builtin_cpu_init();
#endif
    for (size_t at = 0; at < table_bytes; at += entry_bytes) {
        const up_variant *variant = (const void *)((const char *)table + at);
        if ((!name || !strcmp(name, variant->name)) && (!variant->usable || variant->usable()))
            return variant;
    }
    return NULL;
}

#define UP_PICK_VARIANT(table, name) up_variant_pick(table, sizeof(table), sizeof *(table), name)

#endif
