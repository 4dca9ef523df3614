/* A layout that the user names, in place of the search's. */
#ifndef RUNTIME_CLUSTER_FORCED_H
#define RUNTIME_CLUSTER_FORCED_H

#include "planner/mapping/mapping.h"

#include <ebbtrain/cluster.h>

/* Fills the meshes with the ranks whose share is not 0, in order, and sets their shares. */
ebb_status forced_parse(const struct ebb_cluster_options *options, int board_count,
                        struct mapping_layout *layout, uint32_t shares[MAPPING_MAX_BOARDS],
                        ebb_error *error);

/*
 * Cuts the model into stages whose compute follows `shares`, and chooses the number of
 * micro-batches if the user did not.
 */
ebb_status forced_complete(const struct mapping_problem *problem,
                           const uint32_t shares[MAPPING_MAX_BOARDS], struct mapping_layout *layout,
                           ebb_error *error);

/* Whether the shares start equal, and then follow the boards' speeds. */
bool forced_shares_are_auto(const struct ebb_cluster_options *options);

#endif
