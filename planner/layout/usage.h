/* The bytes in use at each run. An interval of runs here leaves its end out. */
#ifndef PLANNER_LAYOUT_USAGE_H
#define PLANNER_LAYOUT_USAGE_H

#include "planner/layout/layout.h"

struct usage {
    int64_t *nodes; /* to be freed */
    uint32_t leaves;
};

/* usage_init() also counts the layout's live ranges, without padding. False if memory ran out. */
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

/*
 * The first run of the interval, or with `from_end` the last, at which `bytes` more would exceed
 * the limit. NONE if there is none.
 */
uint32_t usage_find_full(const struct usage *usage, struct usage_query query, uint64_t bytes,
                         uint64_t limit_bytes);

#endif
