/* Which addresses are taken at which runs. */
#ifndef PLANNER_LAYOUT_OCCUPANCY_H
#define PLANNER_LAYOUT_OCCUPANCY_H

#include "planner/layout/layout.h"

/* When a live range holds its address: in two spans, if it crosses the step's boundary. */
struct tenancy {
    struct span spans[2];
    uint32_t count;
};

struct occupancy;

/* For the layout's live ranges. NULL if memory ran out. */
struct occupancy *occupancy_create(const struct layout *layout);
void occupancy_destroy(struct occupancy *occupancy);

/*
 * The lowest offset at which `bytes` are free for the whole tenancy. The search stops early once it
 * passes `limit_bytes`, and then returns some offset whose bytes end beyond that limit.
 */
uint64_t occupancy_find(struct occupancy *occupancy, const struct tenancy *tenancy, uint64_t bytes,
                        uint64_t limit_bytes);

/* Takes the addresses of `live range`, whose offset is set. False if memory ran out. */
bool occupancy_take(struct occupancy *occupancy, uint32_t range, struct span span);

#endif
