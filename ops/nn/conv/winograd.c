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
#include "ops/nn/conv/conv.h"
#include "ops/nn/conv/vector/kernels.h"

#include <string.h>

#define CACHED_WINDOW_FLOATS (160 * 1024)
#define CACHED_BATCH_FLOATS (64 * 1024)

/* A stage has rows of this many floats: those of at least four squares and their halo. */
#define STAGE_CHANNELS 64
#define STAGE_ROW_FLOATS ((4 * SQUARE + 2) * STAGE_CHANNELS)

/* Rows of the windows' points in one item. */
#define WINDOW_ROWS 16

/* ---- Dividing the work ---- */

struct plan {
    struct reach down, across;
    int64_t squares_down, squares_across;
    struct blocks squares, sources, targets; /* the last two are channels */
    int64_t parts;                           /* that threads take alone; or 0 */
    struct points patches, results, windows; /* without their data */
    int64_t patch_floats, result_floats, window_floats;
    double cost;
};

/* Each row has all of its points together. The lines are odd in number, to spread them over sets.
 */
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

/* In multiply-adds for each point. Transforming or moving a number costs as much as many. */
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
        lay_out(task, &trial);
        *best = trial;
    }
}

static struct blocks channels_within(int64_t channels, int64_t most)
{
    struct blocks blocks = blocks_of_units(channels, PANEL_WIDTH, ceil_div(channels, most));
    blocks.size = MIN(blocks.size, channels);
    return blocks;
}

/* If the scratch has room for none, the cost is infinite. */
static struct plan plan_of(const struct conv_task *task)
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

static bool axis_suits(const struct sweep_axis *axis)
{
    return axis->taps == 3 && axis->stride == 1 && axis->dilation == 1 && axis->y_size >= 3;
}

static bool suits(const struct conv_task *task)
{
    if (task->groups != 1 || !axis_suits(&task->sweep.rows) || !axis_suits(&task->sweep.columns) ||
        MIN(task->inputs, task->outputs) < LINE_CHANNELS / 2)
        return false;
    /* The plain method gathers each number of its patches. */
    double by_patches = 9.0 * (double)(conv_y_pixels(task) * task->inputs * (task->outputs + 8));
    return POINTS * plan_of(task).cost < by_patches;
}

static int64_t scratch_floats(const struct conv_task *task)
{
    struct plan plan = plan_of(task);
    return lay_out(task, &plan);
}

/* ---- The stages ---- */

/* The blocks in hand, and their points. */
struct batch {
    const struct conv_task *task;
    const struct plan *plan;
    const struct conv_kernels *kernels;
    struct block squares, sources, targets;
    struct points patches, results, windows;
    bool is_first;       /* of those that add to these windows */
    struct blocks items; /* of its squares */
};

static struct points points_from(struct points points, int64_t row, int64_t channel)
{
    points.data = points_at(&points, row, channel);
    return points;
}

/* The points of the forward pass have a row for each channel, so its weights are turned first. */
static void transform_turned_windows(const struct batch *batch, struct block rows)
{
    const struct conv_task *task = batch->task;
    _Alignas(64) float turned[9][WINDOW_ROWS][PANEL_WIDTH];
    for (int64_t first = 0; first < batch->targets.size; first += PANEL_WIDTH) {
        int64_t filters = MIN(batch->targets.size - first, PANEL_WIDTH);
        const float *w = task->w + (batch->targets.first + first) * 9 * task->inputs +
                         batch->sources.first + rows.first;
        for (int tap = 0; tap < 9; tap++)
            floats_transpose(task->call->isa, w + tap * task->inputs, 9 * task->inputs, filters,
                             rows.size, turned[tap][0], PANEL_WIDTH);
        batch->kernels->transforms[FROM_WINDOW](&(struct transformation){
            turned[0][0], PANEL_WIDTH, 3 * WINDOW_ROWS * PANEL_WIDTH, WINDOW_ROWS * PANEL_WIDTH,
            rows.size, filters, points_from(batch->windows, rows.first, first)});
    }
}

static int64_t window_rows(const struct batch *batch)
{
    return batch->task->pass == CONV_WEIGHT_GRADIENT ? batch->targets.size : batch->sources.size;
}

static void transform_windows(void *context, size_t item, int worker)
{
    (void)worker;
    const struct batch *batch = context;
    const struct conv_task *task = batch->task;
    int64_t first = (int64_t)item * WINDOW_ROWS, inputs = task->inputs;
    struct block rows = {first, MIN(window_rows(batch) - first, WINDOW_ROWS)};
    struct points points = points_from(batch->windows, first, 0);
    if (task->pass == CONV_FORWARD) {
        transform_turned_windows(batch, rows);
    } else if (task->pass == CONV_INPUT_GRADIENT) {
        float *w = task->w + ((batch->sources.first + first) * 9 + 8) * inputs;
        batch->kernels->transforms[FROM_WINDOW](
            &(struct transformation){w + batch->targets.first, 9 * inputs, -3 * inputs, -inputs,
                                     rows.size, batch->targets.size, points});
    } else {
        float *w = task->w + (batch->targets.first + first) * 9 * inputs + batch->sources.first;
        for (int64_t part = 0; part < MAX(batch->plan->parts, 1); part++) {
            points.data += part ? batch->plan->window_floats : 0;
            batch->kernels->transforms[TO_WINDOW](&(struct transformation){
                w, 9 * inputs, 3 * inputs, inputs, rows.size, batch->sources.size, points,
                .rows = 3, .accumulate = task->accumulate || part > 0});
        }
    }
}

/* Squares that follow each other in one row of an image. Their place is in the result's pixels. */
struct run {
    int64_t image, row, column, count;
    int64_t number; /* of the first, in the batch */
};

static struct run run_at(const struct batch *batch, int64_t number, int64_t most)
{
    const struct plan *plan = batch->plan;
    int64_t square = batch->squares.first + number, line = square / plan->squares_across;
    int64_t across = square % plan->squares_across;
    return (struct run){line / plan->squares_down, line % plan->squares_down * SQUARE,
                        across * SQUARE, MIN(most, plan->squares_across - across), number};
}

/* Transforms the source's patches or, for the weight's gradient, the squares of y. */
static void transform_run(const struct batch *batch, enum transform transform, struct run run,
                          struct block channels, int64_t pixel_floats)
{
    const struct reach *down = &batch->plan->down, *across = &batch->plan->across;
    const struct conv_task *task = batch->task;
    bool of_source = transform == FROM_PATCH;
    int64_t height = of_source ? down->source_size : down->size;
    int64_t width = of_source ? across->source_size : across->size;
    int64_t top = run.row + (of_source ? down->offset : 0), side = of_source ? PATCH : SQUARE;
    int64_t left = run.column + (of_source ? across->offset : 0);
    int64_t pixels = (run.count - 1) * SQUARE + side;
    struct index_range inside = indices_inside(left, 1, pixels, width);
    struct block own = {(of_source ? batch->sources : batch->targets).first + channels.first,
                        channels.size};
    struct transformation work = {
        NULL,
        SQUARE * pixel_floats,
        STAGE_ROW_FLOATS,
        pixel_floats,
        run.count,
        channels.size,
        points_from(of_source ? batch->patches : batch->results, run.number, channels.first)};
    _Alignas(64) float stage[PATCH][STAGE_ROW_FLOATS];
    for (int64_t i = 0; i < side; i++) {
        bool is_padding = top + i < 0 || top + i >= height || inside.first == inside.end;
        if (is_padding || channels.size % LINE_CHANNELS != 0) {
            memset(stage[i], 0, (size_t)(pixels * pixel_floats) * sizeof(float));
        } else if (inside.end - inside.first < pixels) {
            memset(stage[i], 0, (size_t)(inside.first * pixel_floats) * sizeof(float));
            memset(stage[i] + inside.end * pixel_floats, 0,
                   (size_t)((pixels - inside.end) * pixel_floats) * sizeof(float));
        }
        if (is_padding)
            continue;
        struct pixels row = {(run.image * height + top + i) * width + left + inside.first,
                             inside.end - inside.first, 1};
        float *to = stage[i] + inside.first * pixel_floats;
        if (of_source)
            conv_read(task, row, own, to, pixel_floats);
        else
            channels_apply(task->call->isa,
                           &(struct channel_pass){{NO_ACTIVATION},
                                                  row.count,
                                                  own.size,
                                                  task->y + row.first * task->outputs + own.first,
                                                  .result = to,
                                                  .x_stride = task->outputs,
                                                  .result_stride = pixel_floats});
    }
    work.grids = stage[0];
    batch->kernels->transforms[transform](&work);
}

static void transform_images(const struct batch *batch, enum transform transform,
                             struct block squares)
{
    int64_t channels = (transform == FROM_PATCH ? batch->sources : batch->targets).size;
    int64_t pixel_floats =
        MIN((int64_t)round_up((uint64_t)channels, LINE_CHANNELS), STAGE_CHANNELS);
    int64_t most = (STAGE_ROW_FLOATS / pixel_floats - 2) / SQUARE;
    for (int64_t done = 0; done < squares.size;) {
        struct run run = run_at(batch, squares.first + done, MIN(squares.size - done, most));
        for (int64_t c = 0; c < channels; c += STAGE_CHANNELS)
            transform_run(batch, transform, run,
                          (struct block){c, MIN(channels - c, STAGE_CHANNELS)}, pixel_floats);
        done += run.count;
    }
}

static void transform_patches(void *context, size_t item, int worker)
{
    (void)worker;
    const struct batch *batch = context;
    struct block squares = block_at(&batch->items, (int64_t)item);
    transform_images(batch, FROM_PATCH, squares);
    if (batch->task->pass == CONV_WEIGHT_GRADIENT)
        transform_images(batch, FROM_SQUARE, squares);
}

/*
 * A thread that works alone fetches the pixels ahead of its batch, a share with each point. It
 * takes the source's, and those of y or of what conv_finish() reads.
 */
static struct upcoming upcoming_pixels(const struct batch *batch, int64_t point)
{
    const struct conv_task *task = batch->task;
    const struct plan *plan = batch->plan;
    bool of_source = point % 2 == 0, is_read_next = of_source || task->pass == CONV_WEIGHT_GRADIENT;
    const float *finishing = task->norm_x ? task->norm_x : task->gate;
    const float *images = of_source                    ? conv_source(task)
                          : is_read_next || !finishing ? conv_result(task)
                                                       : finishing;
    int64_t row_floats = of_source ? plan->across.source_size * plan->sources.extent
                                   : plan->across.size * plan->targets.extent;
    int64_t floats =
        task->sweep.images * (of_source ? plan->down.source_size : plan->down.size) * row_floats;
    /* A row of squares needs all of its pixels soon after it starts. */
    int64_t ahead = plan->squares_across + (is_read_next ? batch->squares.size : 0);
    int64_t share = floats / plan->squares.extent * batch->squares.size / (POINTS / 2);
    int64_t first =
        floats / plan->squares.extent * (batch->squares.first + ahead) + point / 2 * share;
    if (first + share > floats)
        return (struct upcoming){0};
    return (struct upcoming){images + first, 1, share * (int64_t)sizeof(float)};
}

static void multiply_point(void *context, size_t item, int worker)
{
    (void)worker;
    const struct batch *batch = context;
    bool gives_windows = batch->task->pass == CONV_WEIGHT_GRADIENT;
    const struct points *a = gives_windows ? &batch->results : &batch->patches;
    const struct points *b = gives_windows ? &batch->patches : &batch->windows;
    const struct points *c = gives_windows ? &batch->windows : &batch->results;
    const int64_t point = (int64_t)item, bytes = sizeof(float);
    struct panel_product product = {.rows = (gives_windows ? batch->targets : batch->squares).size,
                                    .columns =
                                        (gives_windows ? batch->sources : batch->targets).size,
                                    .a_stride = a->row_step,
                                    .panel_step = b->panel_step,
                                    .c = c->data + point * c->point_step,
                                    .c_stride = c->row_step,
                                    .accumulate = gives_windows && !batch->is_first,
                                    .alpha = 1};
    /* The thread's next point is most likely this one. */
    int64_t next = point + batch->task->call->threads;
    if (batch->plan->parts) {
        product.upcoming[0] = upcoming_pixels(batch, point);
    } else if (next < POINTS) {
        product.upcoming[0] =
            (struct upcoming){b->data + next * b->point_step, 1, b->point_step * bytes};
        product.upcoming[1] = (struct upcoming){
            a->data + next * a->point_step, batch->squares.size,
            (gives_windows ? batch->targets : batch->sources).size * bytes, a->row_step * bytes};
    }
    int64_t depth = (gives_windows ? batch->squares : batch->sources).size;
    for (int64_t first = 0; first < depth; first += PANEL_MAX_DEPTH, product.accumulate = true) {
        product.depth = MIN(depth - first, PANEL_MAX_DEPTH);
        product.a = a->data + point * a->point_step + first;
        product.panels = b->data + point * b->point_step + first * PANEL_WIDTH;
        (gives_windows ? conv_multiply_transposed : panels_multiply)(batch->task->call->isa,
                                                                     &product);
    }
}

struct finishing {
    const struct batch *batch;
    struct block squares;
    int64_t part;
};

SIMD_INLINE void give_squares(void *context, size_t item, int worker)
{
    (void)item, (void)worker;
    const struct finishing *finishing = context;
    const struct batch *batch = finishing->batch;
    const struct conv_task *task = batch->task;
    const struct plan *plan = batch->plan;
    int64_t stride = plan->targets.extent, height = plan->down.size, width = plan->across.size;
    bool is_complete = batch->sources.first + batch->sources.size == plan->sources.extent;
    for (struct block left = finishing->squares; left.size > 0;) {
        struct run run = run_at(batch, left.first, left.size);
        int64_t pixel = (run.image * height + run.row) * width + run.column;
        struct transformation work = {conv_result(task) + pixel * stride + batch->targets.first,
                                      SQUARE * stride,
                                      width * stride,
                                      stride,
                                      run.count,
                                      batch->targets.size,
                                      points_from(batch->results, run.number, 0),
                                      MIN(height - run.row, SQUARE),
                                      MIN(width - run.column, run.count * SQUARE),
                                      task->accumulate || batch->sources.first > 0};
        batch->kernels->transforms[TO_SQUARE](&work);
        int64_t together = work.columns == width ? work.rows : 1;
        for (int64_t row = 0; is_complete && row < work.rows; row += together) {
            struct pixels pixels = {pixel + row * width, together * work.columns, 1};
            epilogue_apply(&task->epilogue, conv_result(task),
                           (struct block){pixels.first, pixels.count}, batch->targets);
            conv_finish(task, finishing->part, pixels, batch->targets);
        }
        left = (struct block){left.first + run.count, left.size - run.count};
    }
}
SIMD_VARIANTS(give_squares);

static void transform_results(void *context, size_t item, int worker)
{
    const struct batch *batch = context;
    struct finishing finishing = {batch, block_at(&batch->items, (int64_t)item), (int64_t)item};
    give_squares_variants[batch->task->call->isa](&finishing, 0, worker);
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
        transform_patches(&batch, 0, worker);
        for (int point = 0; point < POINTS; point++)
            multiply_point(&batch, (size_t)point, worker);
        if (!gives_windows)
            give_squares_variants[batch.task->call->isa](
                &(struct finishing){&batch, {0, batch.squares.size}, part}, 0, worker);
    }
}

static void run_together(struct batch *batch)
{
    const struct conv_task *task = batch->task;
    struct pool *pool = task->call->pool;
    for (int64_t i = 0; i < batch->plan->squares.count; i++) {
        batch->squares = block_at(&batch->plan->squares, i);
        batch->is_first = i == 0;
        batch->items = blocks_of_units(batch->squares.size, 4, task->parts);
        pool_run(pool, (size_t)batch->items.count, transform_patches, batch);
        pool_run(pool, POINTS, multiply_point, batch);
        if (task->pass != CONV_WEIGHT_GRADIENT)
            pool_run(pool, (size_t)batch->items.count, transform_results, batch);
    }
}

static void run(const struct conv_task *task)
{
    struct plan plan = plan_of(task);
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
        memset(task->scratch, 0, (size_t)lay_out(task, &plan) * sizeof(float));
    for (int64_t t = 0; t < plan.targets.count; t++) {
        for (int64_t s = 0; s < plan.sources.count; s++) {
            batch.targets = block_at(&plan.targets, t);
            batch.sources = block_at(&plan.sources, s);
            size_t window_items = (size_t)ceil_div(window_rows(&batch), WINDOW_ROWS);
            if (!gives_windows)
                pool_run(pool, window_items, transform_windows, &batch);
            if (plan.parts)
                pool_run(pool, (size_t)plan.parts, run_part_alone, &batch);
            else
                run_together(&batch);
            if (gives_windows)
                pool_run(pool, window_items, transform_windows, &batch);
        }
    }
}

const struct conv_method conv_winograd = {
    .suits = suits,
    .scratch_floats = scratch_floats,
    .run = {run, run, run},
};
