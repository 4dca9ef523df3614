#include "ops/nn/conv/winograd/plan.h"

#define CACHED_WINDOW_FLOATS (160 * 1024)
#define CACHED_BATCH_FLOATS (64 * 1024)

/* A row has all of its points together. Its lines are odd in number, to spread them over sets. */
static struct points in_rows(int64_t rows, int64_t channels, int64_t *floats)
{
    int64_t point_step = (ceil_div(channels, LINE_CHANNELS) | 1) * LINE_CHANNELS;
    *floats = rows * (POINTS * point_step + LINE_CHANNELS);
    return (struct points){NULL, POINTS * point_step + LINE_CHANNELS, point_step, PANEL_WIDTH};
}

static struct points in_panels(int64_t rows, int64_t channels, int64_t *floats)
{
    int64_t panel_step = panel_step_for(rows);
    int64_t point_step = ceil_div(channels, PANEL_WIDTH) * panel_step + LINE_CHANNELS;
    *floats = POINTS * point_step;
    return (struct points){NULL, PANEL_WIDTH, point_step, panel_step};
}

/* Returns the floats of scratch that it takes. */
static int64_t lay_out(const struct conv_task *task, struct plan *plan)
{
    bool gives_windows = task->pass == CONV_WEIGHT_GRADIENT;
    int64_t squares = plan->squares.size, sources = plan->sources.size;
    int64_t targets = plan->targets.size;
    plan->patches = (gives_windows ? in_panels : in_rows)(squares, sources, &plan->patch_floats);
    plan->results = in_rows(squares, targets, &plan->result_floats);
    plan->windows = gives_windows ? in_rows(targets, sources, &plan->window_floats)
                                  : in_panels(sources, targets, &plan->window_floats);
    int64_t batches = plan->parts ? task->call->threads : 1;
    int64_t windows = gives_windows ? MAX(plan->parts, 1) : 1;
    return windows * plan->window_floats + batches * (plan->patch_floats + plan->result_floats);
}

/* Transforming or moving a number costs as much as many multiply-adds. */
static double plan_cost(const struct plan *plan)
{
    const double transforming = 10, moving = plan->parts ? 1 : 8, calling = 3000;
    double squares = (double)plan->squares.extent, sources = (double)plan->sources.extent;
    double targets = (double)plan->targets.extent, batches = (double)plan->squares.count;
    return squares * sources * targets +
           (transforming + moving) * squares *
               (sources * (double)plan->targets.count + targets * (double)plan->sources.count) +
           (transforming + moving * batches) * sources * targets +
           calling * batches * (double)(plan->sources.count * plan->targets.count);
}

/* Takes the largest batches of at most `most` squares that fit, if that is the cheapest so far. */
static void try_plan(const struct conv_task *task, struct plan trial, int64_t most,
                     struct plan *best)
{
    int64_t unit = task->pass == CONV_WEIGHT_GRADIENT ? 4 : panels_strip_rows(task->call->isa);
    int64_t squares = trial.squares.extent;
    trial.squares.size = 0;
    int64_t fixed = lay_out(task, &trial);
    trial.squares.size = 1;
    most =
        MIN(most, (task->scratch_floats - fixed) / (lay_out(task, &trial) - fixed)) / unit * unit;
    if (most <= 0)
        return;
    int64_t threads = trial.parts ? task->call->threads : 1;
    trial.squares = blocks_of_units(squares, unit, ceil_div(squares, most * threads) * threads);
    trial.parts = MIN(trial.parts, trial.squares.count);
    trial.cost = plan_cost(&trial);
    if (trial.cost < best->cost) {
        trial.scratch_floats = lay_out(task, &trial);
        *best = trial;
    }
}

static struct blocks channels_within(int64_t channels, int64_t most)
{
    struct blocks blocks = blocks_of_units(channels, PANEL_WIDTH, ceil_div(channels, most));
    blocks.size = MIN(blocks.size, channels);
    return blocks;
}

struct plan winograd_plan(const struct conv_task *task)
{
    struct plan trial = {conv_reach(task, &task->sweep.rows, 0),
                         conv_reach(task, &task->sweep.columns, 0), .cost = INFINITY};
    trial.squares_down = ceil_div(trial.down.size, SQUARE);
    trial.squares_across = ceil_div(trial.across.size, SQUARE);
    trial.squares.extent = task->sweep.images * trial.squares_down * trial.squares_across;
    struct plan best = trial;
    int64_t sources = conv_source_channels(task), targets = conv_result_channels(task);
    if (POINTS * sources * targets <= CACHED_WINDOW_FLOATS) {
        struct plan alone = trial;
        alone.sources = channels_within(sources, sources);
        alone.targets = channels_within(targets, targets);
        alone.parts = task->pass == CONV_WEIGHT_GRADIENT ? task->call->threads : task->parts;
        int64_t cached = CACHED_BATCH_FLOATS / (POINTS * (sources + targets));
        try_plan(task, alone, MIN(MAX(cached, 24), PANEL_MAX_DEPTH), &best);
    }
    for (int64_t most_sources = 512; most_sources >= 32; most_sources /= 2)
        for (int64_t most_targets = 512; most_targets >= 32; most_targets /= 2) {
            trial.sources = channels_within(sources, most_sources);
            trial.targets = channels_within(targets, most_targets);
            try_plan(task, trial, PANEL_MAX_DEPTH, &best);
        }
    return best;
}
