/*
 * Winograd's F(4x4, 3x3) for 3x3 windows of stride 1, which needs a quarter of the products.
 *
 * Images are cut into squares of 4x4 pixels. A square of the result is A' [(G w G') * (B' s B)] A,
 * where s is the 6x6 patch of the source around it and * multiplies point by point. Summed over
 * the channels, each of those 36 points is one matrix product. The input's gradient is the same
 * from y to x with the window turned round, and the weight's is the transpose of these maps.
 *
 * The scratch holds the points of all three, for one block of channels and a batch of squares. The
 * second operand of the products is transformed straight into panels. Where the windows' points fit
 * a cache, each thread takes small batches through all stages alone. Otherwise the threads go
 * through the stages of one large batch together, so that the windows' points are read less often.
 */
#include "ops/nn/conv/winograd/stages.h"

#include <string.h>

static bool axis_suits(const struct sweep_axis *axis)
{
    return axis->taps == 3 && axis->stride == 1 && axis->dilation == 1 && axis->y_size >= 3;
}

static bool suits(const struct conv_task *task)
{
    if (task->groups != 1 || !axis_suits(&task->sweep.rows) || !axis_suits(&task->sweep.columns) ||
        MIN(task->inputs, task->outputs) < LINE_CHANNELS / 2)
        return false;
    if (task->has_prologue && task->map.activation.function != FN_CLAMP)
        return false;
    /* The plain method gathers each number of its patches. */
    double by_patches = 9.0 * (double)(conv_y_pixels(task) * task->inputs * (task->outputs + 8));
    return POINTS * winograd_plan(task).cost < by_patches;
}

static int64_t scratch_floats(const struct conv_task *task)
{
    return winograd_plan(task).scratch_floats;
}

/* ---- The two orders ---- */

static void run_part_alone(void *context, size_t item, int worker)
{
    struct batch batch = *(const struct batch *)context;
    const struct plan *plan = batch.plan;
    bool gives_windows = batch.task->pass == CONV_WEIGHT_GRADIENT;
    int64_t part = (int64_t)item, first = plan->squares.count * part / plan->parts;
    batch.patches.data += worker * (plan->patch_floats + plan->result_floats);
    batch.results.data += worker * (plan->patch_floats + plan->result_floats);
    batch.windows.data += gives_windows ? part * plan->window_floats : 0;
    for (int64_t i = first; i < plan->squares.count * (part + 1) / plan->parts; i++) {
        batch.squares = block_at(&plan->squares, i);
        batch.is_first = i == first;
        batch.items = blocks_of_units(batch.squares.size, 1, 1);
        winograd_transform_patches(&batch, 0, worker);
        winograd_multiply_alone(&batch);
        if (!gives_windows)
            winograd_give_squares(&batch, (struct block){0, batch.squares.size}, part);
    }
}

static void transform_results(void *context, size_t item, int worker)
{
    (void)worker;
    const struct batch *batch = context;
    winograd_give_squares(batch, block_at(&batch->items, (int64_t)item), (int64_t)item);
}

static void run_together(struct batch *batch)
{
    const struct conv_task *task = batch->task;
    struct pool *pool = task->call->pool;
    for (int64_t i = 0; i < batch->plan->squares.count; i++) {
        batch->squares = block_at(&batch->plan->squares, i);
        batch->is_first = i == 0;
        batch->items = blocks_of_units(batch->squares.size, 4, task->parts);
        pool_run(pool, (size_t)batch->items.count, winograd_transform_patches, batch);
        pool_run(pool, POINTS, winograd_multiply_point, batch);
        if (task->pass != CONV_WEIGHT_GRADIENT)
            pool_run(pool, (size_t)batch->items.count, transform_results, batch);
    }
}

static void run(const struct conv_task *task)
{
    struct plan plan = winograd_plan(task);
    struct pool *pool = task->call->pool;
    bool gives_windows = task->pass == CONV_WEIGHT_GRADIENT;
    struct batch batch = {
        task,         &plan,       conv_kernels_for(task->call->isa), .patches = plan.patches,
        plan.results, plan.windows};
    batch.windows.data = task->scratch;
    batch.patches.data =
        task->scratch + (gives_windows ? MAX(plan.parts, 1) : 1) * plan.window_floats;
    batch.results.data = batch.patches.data + plan.patch_floats;
    /* Lanes past the channels are computed and dropped, but what they held could be slow to. */
    if (plan.sources.extent % PANEL_WIDTH != 0 || plan.targets.extent % PANEL_WIDTH != 0)
        memset(task->scratch, 0, (size_t)plan.scratch_floats * sizeof(float));
    for (int64_t t = 0; t < plan.targets.count; t++) {
        for (int64_t s = 0; s < plan.sources.count; s++) {
            batch.targets = block_at(&plan.targets, t);
            batch.sources = block_at(&plan.sources, s);
            size_t window_items = winograd_window_items(&batch);
            if (!gives_windows)
                pool_run(pool, window_items, winograd_transform_windows, &batch);
            if (plan.parts)
                pool_run(pool, (size_t)plan.parts, run_part_alone, &batch);
            else
                run_together(&batch);
            if (gives_windows)
                pool_run(pool, window_items, winograd_transform_windows, &batch);
        }
    }
}

const struct conv_method conv_winograd = {
    .suits = suits,
    .scratch_floats = scratch_floats,
    .run = {run, run, run},
};
