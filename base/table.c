#include "base/table.h"

#include "base/ceiling.h"
#include "base/random.h"

#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* Open addressing, at most three quarters full. A stored key is the complement, so 0 is empty. */
struct table_entry {
    uint64_t key, value;
};

uint64_t fingerprint(const void *bytes, size_t length, uint64_t seed)
{
    return length ? XXH64(bytes, length, seed) : seed;
}

uint64_t fingerprint_text(const char *text, uint64_t seed)
{
    return fingerprint(text, strlen(text) + 1, seed);
}

static uint64_t stored_key(uint64_t key)
{
    return ~key ? ~key : UINT64_C(0x9e3779b97f4a7c15);
}

static struct table_entry *find(const struct table *table, uint64_t stored)
{
    size_t slot = random_mix(stored) & (table->capacity - 1);
    while (table->entries[slot].key && table->entries[slot].key != stored)
        slot = (slot + 1) & (table->capacity - 1);
    return &table->entries[slot];
}

static bool grow(struct table *table)
{
    struct table larger = {.count = table->count};
    larger.capacity = table->capacity ? 2 * table->capacity : 16;
    if (ceiling_allows(table_bytes(&larger)))
        larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->entries[i].key)
            *find(&larger, table->entries[i].key) = table->entries[i];
    free(table->entries);
    *table = larger;
    return true;
}

bool table_put(struct table *table, uint64_t key, uint64_t value)
{
    if (4 * (table->count + 1) > 3 * table->capacity && !grow(table))
        return false;
    struct table_entry *entry = find(table, stored_key(key));
    table->count += !entry->key;
    *entry = (struct table_entry){stored_key(key), value};
    return true;
}

bool table_get(const struct table *table, uint64_t key, uint64_t *value)
{
    const struct table_entry *entry = table->count ? find(table, stored_key(key)) : NULL;
    if (!entry || !entry->key)
        return false;
    if (value)
        *value = entry->value;
    return true;
}

size_t table_bytes(const struct table *table)
{
    return table->capacity * sizeof *table->entries;
}

void table_free(struct table *table)
{
    free(table->entries);
    *table = (struct table){0};
}
