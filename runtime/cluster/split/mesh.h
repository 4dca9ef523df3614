/* A layout's arithmetic: each board's stage, row and column, and the iterations that it runs. */
#ifndef RUNTIME_CLUSTER_SPLIT_MESH_H
#define RUNTIME_CLUSTER_SPLIT_MESH_H

#include "planner/mapping/mapping.h"

struct seat {
    uint32_t stage, row, column;
};

struct extent {
    int64_t first, end;
};

/* False for a board that is left out. */
bool mesh_seat_of(const struct mapping_layout *layout, int rank, struct seat *seat);
int mesh_rank_at(const struct mapping_layout *layout, struct seat seat);

uint32_t mesh_stage_of(const struct mapping_layout *layout, uint32_t piece);

/* A row's samples of one micro-batch, which may be none. */
struct extent mesh_samples(const struct mapping_layout *layout, struct seat seat, int64_t batch,
                           uint32_t micro_batch, uint32_t micro_batches);

/* How many samples of the whole batch the board has. */
int64_t mesh_sample_count(const struct mapping_layout *layout, struct seat seat, int64_t batch);

/* Whether the stage's columns share a loop of this length. If not, each runs all of it. */
bool mesh_cuts(const struct mapping_layout *layout, uint32_t stage, int64_t length);

/* A column's iterations of such a loop. Every column gets at least one. */
struct extent mesh_columns(const struct mapping_layout *layout, struct seat seat, int64_t length);

/* One pass of one stage over one micro-batch. */
struct turn {
    uint32_t stage, micro_batch;
    bool is_backward;
};

/* All 2 * stages * micro_batches of them, in the order in which they end if stages are equal. */
void mesh_order_turns(uint32_t stages, uint32_t micro_batches, struct turn *turns);

#endif
