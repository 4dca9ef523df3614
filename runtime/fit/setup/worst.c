#include "runtime/fit/setup/worst.h"

#include <string.h>

struct worst_photo *worst_offer(struct worst_photos *worst, uint64_t position, double wrongness)
{
    size_t rank = worst->count;
    while (rank > 0 && wrongness > worst->items[rank - 1].wrongness)
        rank--;
    if (!(wrongness > 0) || rank == MOST_WORST)
        return NULL;
    if (worst->count == MOST_WORST)
        free(worst->items[--worst->count].found);
    struct worst_photo *entry = &worst->items[rank];
    memmove(entry + 1, entry, (worst->count++ - rank) * sizeof *entry);
    *entry = (struct worst_photo){position, wrongness};
    return entry;
}

void worst_free(struct worst_photos *worst)
{
    while (worst->count > 0)
        free(worst->items[--worst->count].found);
}
