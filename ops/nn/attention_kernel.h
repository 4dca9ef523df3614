/* What the attention operators and their kernel share. */
#ifndef OPS_NN_ATTENTION_KERNEL_H
#define OPS_NN_ATTENTION_KERNEL_H

#include "ops/nn/attention.h"
#include "ops/norm/softmax_rows.h"

#define LEAST_QUERIES 16 /* in a block, however small the tiles */

/* The inputs. The gradient's has the result's gradient too, and an output for each of the first. */
enum { QUERIES, KEYS, VALUES, RESULT, ADDED, CONDITION };

struct attention_attributes {
    struct dropout dropout;
    struct head_layout layouts[RESULT + 1];
    struct softmax_attributes softmax; /* with a scale of 1 */
    float scale;
};

static inline int64_t extent_of(const struct node *node, int operand, enum head_axis axis)
{
    const struct attention_attributes *attention = node->attributes;
    return node->inputs[operand]->shape.dims[attention->layouts[operand].axes[axis]];
}

static inline int64_t group_size(const struct node *node)
{
    return extent_of(node, QUERIES, AXIS_HEADS) / extent_of(node, KEYS, AXIS_HEADS);
}

static inline bool is_forward(const struct node *node)
{
    return node->output_count == 1;
}

size_t attention_scratch_bytes(const struct kernel_call *call);
double attention_flops(const struct kernel_call *call);
ebb_status attention_run(const struct kernel_call *call, ebb_error *error);

#endif
