/* A hash table from 64-bit fingerprints to numbers. All zeros is an empty one. */
#ifndef BASE_TABLE_H
#define BASE_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct table {
    struct table_entry *entries;
    size_t count, capacity;
};

/* Chain calls through `seed` to fingerprint several things. The value is stable across releases. */
uint64_t fingerprint(const void *bytes, size_t length, uint64_t seed);
uint64_t fingerprint_text(const char *text, uint64_t seed);

/* Adds or replaces. False if memory ran out. */
bool table_put(struct table *table, uint64_t key, uint64_t value);

/* False if absent. `value` may be NULL. */
bool table_get(const struct table *table, uint64_t key, uint64_t *value);

size_t table_bytes(const struct table *table);
void table_free(struct table *table);

#endif
