/* A binary heap that knows where each id is. */
#include "planner/heap.h"

#include "planner/problem.h"

bool heap_init(struct heap *heap, size_t id_count)
{
    *heap = (struct heap){NEW_ARRAY(struct heap_entry, id_count), NEW_ARRAY(uint32_t, id_count), 0};
    return heap->entries && heap->places;
}

void heap_free(struct heap *heap)
{
    free(heap->entries);
    free(heap->places);
    *heap = (struct heap){0};
}

static bool precedes(struct heap_entry a, struct heap_entry b)
{
    return a.key < b.key || (a.key == b.key && a.id < b.id);
}

static void put(struct heap *heap, uint32_t index, struct heap_entry entry)
{
    heap->entries[index] = entry;
    heap->places[entry.id] = index + 1;
}

/* Fills the hole at `index` with `entry`, moving it up or down to where it belongs. */
static void settle(struct heap *heap, uint32_t index, struct heap_entry entry)
{
    for (; index > 0 && precedes(entry, heap->entries[(index - 1) / 2]); index = (index - 1) / 2)
        put(heap, index, heap->entries[(index - 1) / 2]);
    for (uint32_t child = 2 * index + 1; child < heap->count; child = 2 * index + 1) {
        if (child + 1 < heap->count && precedes(heap->entries[child + 1], heap->entries[child]))
            child++;
        if (!precedes(heap->entries[child], entry))
            break;
        put(heap, index, heap->entries[child]);
        index = child;
    }
    put(heap, index, entry);
}

void heap_set(struct heap *heap, uint32_t id, double key)
{
    uint32_t index = heap->places[id] ? heap->places[id] - 1 : heap->count++;
    settle(heap, index, (struct heap_entry){(float)key, id});
}

void heap_remove(struct heap *heap, uint32_t id)
{
    if (!heap->places[id])
        return;
    uint32_t index = heap->places[id] - 1;
    heap->places[id] = 0;
    if (index < --heap->count)
        settle(heap, index, heap->entries[heap->count]);
}

uint32_t heap_pop(struct heap *heap)
{
    uint32_t id = heap->entries[0].id;
    heap_remove(heap, id);
    return id;
}

void heap_clear(struct heap *heap)
{
    while (heap->count)
        heap->places[heap->entries[--heap->count].id] = 0;
}
