/* The type, shape and tiles of what training keeps beside a weight. They follow from the weight's.
 */
#ifndef GRAPH_SLOTS_H
#define GRAPH_SLOTS_H

#include "graph/graph.h"
#include "graph/slicing/grid.h"

#define NOT_FACTORED (-1)

/* A trained weight as it is held. */
struct weight_form {
    struct shape shape;
    /* This axis and the next are PyTorch's last two, in either order. Or NOT_FACTORED. */
    int factored_axis;
};

/* A slot has its weight's rank, so the same order of axes serves both in a file. */
struct slot_layout {
    enum dtype dtype;
    struct shape shape;
};

/* As in a checkpoint: "second_moment". */
const char *slot_name(enum state_slot slot);

/* Whether the slot has the type, shape and tiles of its weight. */
static inline bool slot_is_like_weight(uint32_t slot)
{
    return slot < SLOT_ROW_VARIANCE || slot >= SLOT_COUNT;
}

struct slot_layout slot_layout_of(enum state_slot slot, const struct weight_form *weight);

/* For a slot that is not like its weight. */
struct grid slot_grid(enum state_slot slot, const struct shape *shape, const struct shape *weight,
                      uint64_t tile_bytes);

/* Adds the slot's state to the graph. Call it once for a key. */
struct value *slot_state(struct graph *graph, struct state_key key,
                         const struct weight_form *weight);

#define MOMENT_BLOCK_ELEMENTS 256

/*
 * The blocks of 8-bit moments that share a scale: 16 by 16 in a matrix. They do not depend on the
 * tile size, and checkpoints rely on them. Any tile of 2 KiB or more holds whole ones.
 */
struct grid moment_blocks(const struct shape *weight);

#endif
