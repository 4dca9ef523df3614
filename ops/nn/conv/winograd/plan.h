/* How Winograd's method divides a task, and where the points lie in its scratch. */
#ifndef OPS_NN_CONV_WINOGRAD_PLAN_H
#define OPS_NN_CONV_WINOGRAD_PLAN_H

#include "ops/nn/conv/conv.h"
#include "ops/nn/conv/vector/kernels.h"

struct plan {
    struct reach down, across;
    int64_t squares_down, squares_across;
    struct blocks squares, sources, targets; /* the last two are channels */
    int64_t parts;                           /* that threads take alone; or 0 */
    struct points patches, results, windows; /* without their data */
    int64_t patch_floats, result_floats, window_floats, scratch_floats;
    double cost; /* in multiply-adds for each point */
};

/* If the scratch has room for none, the cost is infinite. */
struct plan winograd_plan(const struct conv_task *task);

#endif
