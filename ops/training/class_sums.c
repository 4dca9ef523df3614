/* (labels, statistics) -> for each class, its labels, those that are right, and their probability.
 */
#include "ops/rows.h"
#include "ops/training/cross_entropy.h"

#include <string.h>

static ebb_status infer(struct node *node, ebb_error *error)
{
    (void)error;
    node->outputs[0]->dtype = DTYPE_F64;
    node->outputs[0]->shape = SHAPE(*(const int64_t *)node->attributes, CLASS_SUMS_LENGTH);
    return EBB_OK;
}

static void loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *labels = &node->inputs[0]->shape;
    nest_add_axes(nest, labels, 0, labels->rank);
    axes_follow(nest->inputs[0], labels->rank, 0);
    axes_follow(nest->inputs[1], labels->rank, 0);
}

/* The statistics have already refused a label that is out of range. */
static ebb_status run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const int64_t *labels = call->inputs[0].data;
    const struct row_statistics *rows = call->inputs[1].data;
    double(*sums)[CLASS_SUMS_LENGTH] = call->outputs[0].data;
    int64_t classes = call->outputs[0].shape.dims[0];
    if (!call->accumulate[0])
        memset(sums, 0, (size_t)classes * sizeof *sums);
    for (int64_t r = 0, count = shape_elements(&call->inputs[0].shape); r < count; r++) {
        if (labels[r] < 0 || labels[r] >= classes)
            continue;
        sums[labels[r]][CLASS_LABELS]++;
        sums[labels[r]][CLASS_CORRECT] += rows[r].correct;
        sums[labels[r]][CLASS_PROBABILITY] += expf(rows[r].picked - rows[r].max) / rows[r].sum;
    }
    return EBB_OK;
}

static const struct op_def op_class_sums = {
    .name = "ClassSums",
    .attribute_bytes = sizeof(int64_t),
    .infer = infer,
    .loops = loops,
    .run = run,
    .sums = always_sums,
};

struct value *make_class_sums(struct graph *graph, struct value *labels, struct value *statistics,
                              int64_t classes)
{
    return graph_add(graph, &op_class_sums, &classes, INPUTS(labels, statistics));
}
