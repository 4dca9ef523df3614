/* Made-up clusters and models for the mapping search, and the exhaustive search that judges it. */
#ifndef TESTS_PLANNER_CLUSTERS_H
#define TESTS_PLANNER_CLUSTERS_H

#include "planner/mapping/mapping.h"

#define CLUSTER_MAX_PIECES 1000
#define GIGABIT 117e6 /* bytes a second, after headers */

/* `problem` points into it, so it is never copied. */
struct made_cluster {
    struct mapping_problem problem;
    struct mapping_piece pieces[CLUSTER_MAX_PIECES];
    struct mapping_board boards[MAPPING_MAX_BOARDS];
    struct mapping_link links[MAPPING_MAX_BOARDS * MAPPING_MAX_BOARDS];
};

/* Equal layers like a transformer's, of 1 s each, on equal boards with memory to spare. */
void cluster_uniform(struct made_cluster *made, size_t pieces, size_t boards, uint32_t batch,
                     double bytes_per_second);

/* Unlike layers, boards, budgets and links. */
void cluster_random(struct made_cluster *made, size_t pieces, size_t boards, uint32_t batch,
                    uint64_t seed);

/* The least seconds of any layout: all boards, orders, cuts, meshes, shares and micro-batches. */
double cluster_exhaustive_seconds(const struct mapping_problem *problem);

#endif
