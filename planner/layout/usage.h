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

/* Fills an empty tree in linear time: any number of notes, which end before the last leaf, then a
 * sum. */
static inline void usage_note(struct usage *usage, uint32_t start, uint32_t end, int64_t bytes)
{
    usage->nodes[usage->leaves + start] += bytes;
    usage->nodes[usage->leaves + end] -= bytes;
}

void usage_sum_notes(struct usage *usage);

static inline uint64_t usage_peak(const struct usage *usage)
{
    return (uint64_t)usage->nodes[1];
}

uint64_t usage_at(const struct usage *usage, uint32_t run);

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

/*
 * How much usage_add() would add to the bytes above the limit, summed over the runs. The count
 * stops once it passes `enough`. It visits only the runs that are, or would be, above the limit.
 */
double usage_added_excess(const struct usage *usage, uint32_t start, uint32_t end, int64_t bytes,
                          uint64_t limit_bytes, double enough);

#endif
