/* The bytes in use at each run. Ranges of runs here leave their end out. */
#ifndef PLANNER_LAYOUT_USAGE_H
#define PLANNER_LAYOUT_USAGE_H

#include "planner/layout/layout.h"

struct usage {
    int64_t *nodes; /* to be freed */
    uint32_t leaves;
};

/* The second counts the layout's live ranges, without their padding. False if memory ran out. */
bool usage_init_empty(struct usage *usage, const struct layout *layout);
bool usage_init(struct usage *usage, const struct layout *layout);

static inline uint64_t usage_peak(const struct usage *usage)
{
    return (uint64_t)usage->nodes[1];
}

void usage_add(struct usage *usage, uint32_t start, uint32_t end, int64_t bytes);

struct usage_query {
    uint32_t start, end;
    bool from_end;
};

/* The first run of the range, from one end, at which `bytes` more would pass the limit; or NONE. */
uint32_t usage_find_full(const struct usage *usage, struct usage_query query, uint64_t bytes,
                         uint64_t limit_bytes);

#endif
