/* Attention as one operator, which never stores its scores. */
#ifndef OPS_NN_ATTENTION_H
#define OPS_NN_ATTENTION_H

#include "ops/norm/norm.h"
#include "ops/training/dropout.h"

enum head_axis { AXIS_SAMPLES, AXIS_HEADS, AXIS_POSITIONS, AXIS_WIDTH, HEAD_AXES };

/* Which axis of a tensor of rank 4 plays each of those parts. */
struct head_layout {
    int32_t axes[HEAD_AXES];
};

#define HEADS_FIRST ((struct head_layout){{0, 1, 2, 3}})
#define POSITIONS_FIRST ((struct head_layout){{0, 2, 1, 3}})

/* A head is read in place, as a matrix, if its positions or its width are the last axis. */
static inline bool head_layout_is_dense(struct head_layout layout)
{
    return layout.axes[AXIS_POSITIONS] == HEAD_AXES - 1 || layout.axes[AXIS_WIDTH] == HEAD_AXES - 1;
}

/*
 * Each operand is in a dense layout. A mask is [samples, heads, queries, keys], or broadcasts. Keys
 * and values may have fewer heads, each of which then serves a group of consecutive heads.
 */
struct attention {
    struct heads {
        struct value *value;
        struct head_layout layout;
    } queries, keys, values;
    struct masking masking; /* no gradient reaches its masks */
    struct dropout dropout; /* of the weights; all zeros is none */
};

/* dropout(softmax(masked(queries keys^T))) values, in a dense layout. */
struct value *make_attention(struct graph *graph, const struct attention *attention,
                             struct head_layout result_layout);

/* `node` may be NULL. */
bool is_attention(const struct node *node, struct head_layout *result_layout);

/* Makes such a node write its result in another dense layout, whose shape its output has. */
void attention_set_result_layout(struct node *node, struct head_layout layout);

#endif
