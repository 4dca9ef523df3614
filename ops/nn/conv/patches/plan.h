/* How the method of patches divides a task into items, and its scratch among the threads. */
#ifndef OPS_NN_CONV_PATCHES_PLAN_H
#define OPS_NN_CONV_PATCHES_PLAN_H

#include "ops/nn/conv/patches/gather.h"

/* Columns are the channels of one group's result, or for the weight's gradient those of a patch. */
struct plan {
    const struct conv_task *task;
    struct blocks columns;
    struct blocks filters; /* for the weight's gradient */
    int64_t parts;         /* of the pixels */
    int64_t depth, held;   /* the longest sum in one product, and how many have panels at once */
    int64_t chunk_rows;
    int64_t panel_floats, thread_floats; /* of scratch. The rest of a thread's holds a chunk */
};

/* Forwards and for the input's gradient, and for the weight's. */
struct plan patches_plan_images(const struct conv_task *task);
struct plan patches_plan_weights(const struct conv_task *task);

void patches_run_images(const struct conv_task *task);
void patches_run_weights(const struct conv_task *task);

/* Whether the pixels of a phase lie apart in the result. */
static inline bool scatters(const struct conv_task *task)
{
    return task->pass == CONV_INPUT_GRADIENT &&
           task->sweep.rows.stride * task->sweep.columns.stride > 1;
}

static inline int64_t panels_in(int64_t columns)
{
    return ceil_div(columns, PANEL_WIDTH);
}

static inline int64_t weight_floats(const struct conv_task *task)
{
    return task->groups * task->outputs * conv_taps(task) * task->inputs;
}

static inline size_t item_count(const struct plan *plan)
{
    return (size_t)(plan->task->groups * plan->filters.count * plan->columns.count * plan->parts);
}

static inline float *thread_scratch(const struct plan *plan, int worker)
{
    return plan->task->scratch + worker * plan->thread_floats;
}

#endif
