/* A priority queue of small numbers, least key first and then least number. */
#ifndef PLANNER_HEAP_H
#define PLANNER_HEAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct heap_entry {
    float key;
    uint32_t id;
};

struct heap {
    struct heap_entry *entries; /* the first is the least */
    uint32_t *places;           /* by id: one more than its index in `entries`, or 0 */
    uint32_t count;
};

/* For ids below `id_count`. False if memory ran out; heap_free() is due either way. */
bool heap_init(struct heap *heap, size_t id_count);
void heap_free(struct heap *heap);

/* Adds `id`, or changes its key. */
void heap_set(struct heap *heap, uint32_t id, double key);

/* Does nothing if `id` is absent. */
void heap_remove(struct heap *heap, uint32_t id);

uint32_t heap_pop(struct heap *heap);
void heap_clear(struct heap *heap);

#endif
