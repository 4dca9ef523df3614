/* Sharing a layout's samples anew, by the times that its boards have really taken. */
#ifndef RUNTIME_CLUSTER_SPLIT_RESHARE_H
#define RUNTIME_CLUSTER_SPLIT_RESHARE_H

#include "planner/mapping/mapping.h"

/*
 * Changes only the data shares, so no weight moves. `busy_seconds` is by rank, and is taken to be
 * proportional to a board's samples. Returns how many seconds the busiest board would save.
 */
double reshare_samples(struct mapping_layout *layout, int64_t batch, const double *busy_seconds);

#endif
