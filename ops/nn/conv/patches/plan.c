/*
 * Any convolution, as products with the matrix of patches (gather.h). Forwards and for the input's
 * gradient, the weights are packed into panels and the patches pass over them a strip at a time.
 * For the weight's gradient the patches are the panels.
 */
#include "ops/nn/conv/patches/plan.h"

/* Of the result, between two calls of conv_finish(). It stays in the second-level cache,
 * beside the panels and what finishes it. */
#define CHUNK_FLOATS (8 * 1024)

/* A part with fewer pixels spends too long on packing the weights, or on its own sum of them. */
#define AMPLE_PIXELS 768
#define FEW_PIXELS 96

static int64_t panel_room(const struct conv_task *task)
{
    int64_t share = task->scratch_floats / task->call->threads;
    return MAX(MIN(share, panels_cached_floats(task->call->isa)), 64 * PANEL_WIDTH);
}

static struct blocks columns_within(int64_t columns, int64_t most)
{
    return blocks_of_units(columns, PANEL_WIDTH,
                           ceil_div(panels_in(columns), MAX(most / PANEL_WIDTH, 1)));
}

/* False if they cannot be cut further. */
static bool cut_further(struct blocks *blocks, int64_t unit)
{
    if (blocks->size <= unit)
        return false;
    *blocks = blocks_of_units(blocks->extent, unit, ceil_div(blocks->extent, blocks->size - unit));
    return true;
}

static void balance(struct plan *plan, int64_t pixels, int64_t most_parts)
{
    const struct conv_task *task = plan->task;
    int64_t strip = panels_strip_rows(task->call->isa);
    int64_t others = task->groups * plan->columns.count * plan->filters.count;
    plan->parts =
        MAX(MIN(MIN(ceil_div(task->parts, others), pixels / AMPLE_PIXELS), most_parts), 1);
    while (!conv_is_balanced(task, task->groups * plan->columns.count * plan->filters.count *
                                       plan->parts)) {
        if (plan->parts < MIN(most_parts, pixels / FEW_PIXELS))
            plan->parts++;
        else if ((plan->filters.size <= plan->columns.size ||
                  !cut_further(&plan->filters, strip)) &&
                 !cut_further(&plan->columns, PANEL_WIDTH))
            return;
    }
}

struct plan patches_plan_images(const struct conv_task *task)
{
    int64_t room = panel_room(task), strip = panels_strip_rows(task->call->isa);
    int64_t length = conv_source_channels(task) / task->groups, pixels = conv_y_pixels(task);
    const struct sweep_axis *axes[] = {&task->sweep.rows, &task->sweep.columns};
    for (size_t i = 0; i < COUNT_OF(axes); i++)
        length *= scatters(task) && axes[i]->dilation == 1
                      ? ceil_div(axes[i]->taps, axes[i]->stride)
                      : axes[i]->taps;
    struct plan plan = {task, .filters = {1, 1, 1}};
    plan.depth = MIN(MIN(length, PANEL_MAX_DEPTH), room / PANEL_WIDTH);
    /* Narrower blocks would gather the patches too often, so a long sum is held in pieces. */
    int64_t least = MIN(MAX(room / (2 * PANEL_MAX_DEPTH), 128), room / plan.depth);
    plan.columns =
        columns_within(conv_result_channels(task) / task->groups, MAX(room / length, least));
    balance(&plan, pixels, task->parts);
    plan.held = MAX(MIN(room / (plan.columns.size * plan.depth), ceil_div(length, plan.depth)), 1);
    plan.panel_floats = plan.held * panels_in(plan.columns.size) * panel_step_for(plan.depth);
    int64_t chunk_floats = scatters(task) ? MIN(room / 4, CHUNK_FLOATS) : CHUNK_FLOATS;
    int64_t widest = MAX(plan.columns.size, plan.depth / 2);
    plan.chunk_rows = MAX(chunk_floats / widest / strip, scatters(task) ? 1 : 2) * strip;
    plan.thread_floats =
        plan.panel_floats + (scatters(task) ? plan.chunk_rows * plan.columns.size : 0);
    return plan;
}

/* Each part but the first has a sum of its own, so only a small weight has several. */
struct plan patches_plan_weights(const struct conv_task *task)
{
    int64_t room = panel_room(task), pixels = conv_y_pixels(task);
    struct plan plan = {task, .filters = {task->outputs, task->outputs, 1}};
    plan.depth = MIN(MIN(pixels, PANEL_MAX_DEPTH), room / PANEL_WIDTH);
    /* Half of the cache is for the next pixels, which arrive meanwhile. */
    plan.columns =
        columns_within(conv_taps(task) * task->inputs,
                       MIN(MAX(room / 2, MIN(room, 32 * 1024)) / plan.depth, MAX_GATHERED_COLUMNS));
    int64_t sums_room = MIN(task->scratch_floats / 2, task->call->threads * 128 * 1024);
    balance(&plan, pixels, MIN(task->parts, 1 + sums_room / weight_floats(task)));
    plan.thread_floats = panels_in(plan.columns.size) * panel_step_for(plan.depth);
    return plan;
}

static int64_t scratch_floats(const struct conv_task *task)
{
    if (task->pass != CONV_WEIGHT_GRADIENT)
        return task->call->threads * patches_plan_images(task).thread_floats;
    struct plan plan = patches_plan_weights(task);
    return task->call->threads * plan.thread_floats + (plan.parts - 1) * weight_floats(task);
}

const struct conv_method conv_by_patches = {
    .scratch_floats = scratch_floats,
    .run = {patches_run_images, patches_run_images, patches_run_weights},
};
