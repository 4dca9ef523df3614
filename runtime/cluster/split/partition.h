/*
 * One board's part of a step. The pass maps two loops of each node to a stage's mesh, one that
 * follows the samples and one that follows a weight's axis, and adds the exchanges that make up for
 * it. Data, tensor and pipeline parallelism are meshes of one column, one row and one board.
 */
#ifndef RUNTIME_CLUSTER_SPLIT_PARTITION_H
#define RUNTIME_CLUSTER_SPLIT_PARTITION_H

#include "graph/graph.h"
#include "planner/mapping/mapping.h"
#include "runtime/engine/portion.h"

#define NO_AXIS (-1)

/* Where a state tensor lives. The main step decides, and every other kind of step follows. */
struct holding {
    uint32_t piece;  /* the first to read it */
    int axis;        /* that the columns cut, or NO_AXIS */
    uint64_t stages; /* a bit for each that holds it: one, unless it never changes */
};

/* All but `rank` and the ring is the same on every board. */
struct partition {
    struct mapping_layout layout;
    struct holding *holdings; /* by the tensor's index in the model */
    uint64_t chunk_bytes;     /* of a message, at most */
    int rank;
    char *ring; /* messages wait here, outside the arena, so that the plan is free to page */
    uint64_t ring_bytes;
};

/* A ring of this many chunks holds any message. */
#define LEAST_RING_CHUNKS 8

/* Sets the stages of the holdings from the main step's graph, once there is a layout. */
ebb_status partition_hold(struct partition *partition, const struct graph *graph, int64_t batch,
                          size_t tensor_count, ebb_error *error);

/* Narrows `box`, all of a state tensor, to what `rank` holds of it. False if that is nothing. */
bool partition_held_box(const struct partition *partition, uint32_t tensor, int rank,
                        struct tensor *box);

/* Replaces a whole step's graph by this board's part. */
ebb_status partition_apply(const struct partition *partition, int64_t batch, struct graph *graph,
                           ebb_error *error);

/* For a step request. The partition must outlive it. */
struct portion partition_portion(const struct partition *partition);

#endif
