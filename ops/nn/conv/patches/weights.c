/* The weight's gradient by patches: they are the panels, and y passes over them transposed. */
#include "ops/nn/conv/patches/plan.h"

#include <string.h>

/* Of the weight, in one item that adds up the parts. */
#define ADDED_FLOATS (16 * 1024)

/* The first part sums straight into the result. */
static float *part_sum(const struct plan *plan, int64_t part)
{
    const struct conv_task *task = plan->task;
    if (part == 0)
        return task->w;
    return thread_scratch(plan, task->call->threads) + (part - 1) * weight_floats(task);
}

static void weight_gradient_item(void *context, size_t item, int worker)
{
    const struct plan *plan = context;
    const struct conv_task *task = plan->task;
    const int64_t bytes = sizeof(float), stride = conv_result_channels(task);
    struct block columns = block_take(&plan->columns, &item);
    struct block filters = block_take(&plan->filters, &item);
    int64_t group = (int64_t)item % task->groups, part = (int64_t)item / task->groups;
    filters.first += group * task->outputs;
    struct patches patches = patches_of(task, 0, group);
    float *panels = thread_scratch(plan, worker);
    struct panel_product product = {.rows = filters.size,
                                    .columns = columns.size,
                                    .a_stride = stride,
                                    .panels = panels,
                                    .panel_step = panel_step_for(plan->depth),
                                    .c = part_sum(plan, part) +
                                         filters.first * plan->columns.extent + columns.first,
                                    .c_stride = plan->columns.extent,
                                    .accumulate = part == 0 && task->accumulate,
                                    .alpha = 1};
    if (columns.size % PANEL_WIDTH != 0)
        memset(panels + columns.size / PANEL_WIDTH * product.panel_step, 0,
               (size_t)(product.panel_step * bytes));
    struct gathering gathering;
    gathering_prepare(&gathering, &patches, columns, product.panel_step);

    int64_t count = patch_count(&patches), first = count * part / plan->parts;
    struct block own = {first, count * (part + 1) / plan->parts - first};
    for (struct block pixels = {first, blocks_within(own.size, plan->depth).size}, next;
         pixels.size > 0; pixels = next, product.accumulate = true) {
        next = block_after(pixels, own);
        gather(&gathering, pixels, panels);
        product.depth = pixels.size;
        product.a = task->y + pixels.first * stride + filters.first;
        struct fetches fetches;
        fetches_clear(&fetches);
        gather_fetches(&patches, next,
                       conv_taps(task) == 1 ? columns : (struct block){0, columns.size}, &fetches);
        product.upcoming[0] = fetches_all(&fetches);
        product.upcoming[1] = upcoming_box(task->y, stride, next, filters);
        conv_multiply_transposed(task->call->isa, &product);
    }
}

static void add_parts(void *context, size_t item, int worker)
{
    (void)worker;
    const struct plan *plan = context;
    int64_t first = (int64_t)item * ADDED_FLOATS;
    int64_t end = MIN(first + ADDED_FLOATS, weight_floats(plan->task));
    float *total = plan->task->w;
    for (int64_t part = 1; part < plan->parts; part++) {
        const float *sum = part_sum(plan, part);
#pragma omp simd
        for (int64_t i = first; i < end; i++)
            total[i] += sum[i];
    }
}

void patches_run_weights(const struct conv_task *task)
{
    struct plan plan = patches_plan_weights(task);
    pool_run(task->call->pool, item_count(&plan), weight_gradient_item, &plan);
    if (plan.parts > 1)
        pool_run(task->call->pool, (size_t)ceil_div(weight_floats(task), ADDED_FLOATS), add_parts,
                 &plan);
}
