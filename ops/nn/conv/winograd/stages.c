#include "ops/nn/conv/winograd/stages.h"

/* Rows of the windows' points that are transformed at once. */
#define WINDOW_ROWS 16

static struct points points_from(struct points points, int64_t row, int64_t channel)
{
    points.data = points_at(&points, row, channel);
    return points;
}

/* ---- The weights ---- */

static struct transformation windows_at(float *taps, int64_t window_step, int64_t tap_step)
{
    return (struct transformation){.grids = taps,
                                   .grid_step = window_step,
                                   .row_step = 3 * tap_step,
                                   .column_step = tap_step,
                                   .rows = {0, 3},
                                   .fetches_points = true};
}

/* Those channels of all taps of those filters. */
static struct upcoming upcoming_taps(const struct conv_task *task, struct block filters,
                                     struct block channels)
{
    return upcoming_box(task->w, task->inputs, (struct block){9 * filters.first, 9 * filters.size},
                        channels);
}

/* The points of the forward pass have a row for each channel, so a panel's weights are turned. */
static void transform_turned_windows(const struct batch *batch, int64_t panel)
{
    const struct conv_task *task = batch->task;
    _Alignas(64) float turned[9][WINDOW_ROWS][PANEL_WIDTH];
    int64_t first = panel * PANEL_WIDTH;
    struct block filters = {batch->targets.first + first,
                            MIN(batch->targets.size - first, PANEL_WIDTH)};
    struct transformation work = windows_at(turned[0][0], PANEL_WIDTH, WINDOW_ROWS * PANEL_WIDTH);
    work.channels = filters.size;
    for (struct block rows = {batch->sources.first, MIN(batch->sources.size, WINDOW_ROWS)};
         rows.size > 0; rows = block_after(rows, batch->sources)) {
        const float *w = task->w + filters.first * 9 * task->inputs + rows.first;
        for (int tap = 0; tap < 9; tap++)
            floats_transpose(task->call->isa, w + tap * task->inputs, 9 * task->inputs,
                             filters.size, rows.size, turned[tap][0], PANEL_WIDTH);
        work.count = rows.size;
        work.points = points_from(batch->windows, rows.first - batch->sources.first, first);
        work.upcoming = upcoming_taps(task, filters, block_after(rows, batch->sources));
        batch->kernels->transforms[FROM_WINDOW](&work);
    }
}

/* The points of the gradients have a row for each filter. The input's has the window turned. */
static void transform_filters(const struct batch *batch, int64_t first)
{
    const struct conv_task *task = batch->task;
    bool gives_windows = task->pass == CONV_WEIGHT_GRADIENT;
    struct block all = gives_windows ? batch->targets : batch->sources;
    struct block channels = gives_windows ? batch->sources : batch->targets;
    struct block filters = {all.first + first, MIN(all.size - first, WINDOW_ROWS)};
    float *w = task->w + filters.first * 9 * task->inputs + channels.first;
    struct transformation work =
        gives_windows ? windows_at(w, 9 * task->inputs, task->inputs)
                      : windows_at(w + 8 * task->inputs, 9 * task->inputs, -task->inputs);
    work.count = filters.size;
    work.channels = channels.size;
    work.points = points_from(batch->windows, first, 0);
    work.upcoming =
        upcoming_taps(task, (struct block){filters.first + 1, filters.size - 1}, channels);
    if (!gives_windows) {
        batch->kernels->transforms[FROM_WINDOW](&work);
        return;
    }
    for (int64_t part = 0; part < MAX(batch->plan->parts, 1); part++) {
        work.points.data += part ? batch->plan->window_floats : 0;
        work.accumulate = task->accumulate || part > 0;
        batch->kernels->transforms[TO_WINDOW](&work);
    }
}

size_t winograd_window_items(const struct batch *batch)
{
    enum conv_pass pass = batch->task->pass;
    int64_t filters = (pass == CONV_INPUT_GRADIENT ? batch->sources : batch->targets).size;
    return (size_t)ceil_div(filters, pass == CONV_FORWARD ? PANEL_WIDTH : WINDOW_ROWS);
}

void winograd_transform_windows(void *context, size_t item, int worker)
{
    (void)worker;
    const struct batch *batch = context;
    if (batch->task->pass == CONV_FORWARD)
        transform_turned_windows(batch, (int64_t)item);
    else
        transform_filters(batch, (int64_t)item * WINDOW_ROWS);
}

/* ---- The images ---- */

/* The source, or a tensor like the result. */
struct images {
    const float *data;
    int64_t height, width, stride;
    struct block channels; /* those in hand */
};

static struct images source_of(const struct batch *batch)
{
    const struct plan *plan = batch->plan;
    return (struct images){conv_source(batch->task), plan->down.source_size,
                           plan->across.source_size, plan->sources.extent, batch->sources};
}

static struct images like_result(const struct batch *batch, const float *data)
{
    const struct plan *plan = batch->plan;
    return (struct images){data, plan->down.size, plan->across.size, plan->targets.extent,
                           batch->targets};
}

/*
 * The pixels that fall to those squares of the batch, if each has an equal share. A row of squares
 * needs all of its pixels soon after it starts, so these lie a row ahead.
 */
static struct upcoming upcoming_pixels(const struct batch *batch, struct images images,
                                       struct block squares)
{
    const struct plan *plan = batch->plan;
    int64_t all = plan->squares.extent, pixels = images.height * images.width;
    int64_t in_image = plan->squares_down * plan->squares_across;
    int64_t ahead = batch->squares.first + squares.first + plan->squares_across;
    int64_t first = MIN(ahead, all) * pixels / in_image;
    int64_t end = MIN(ahead + squares.size, all) * pixels / in_image;
    return upcoming_box(images.data, images.stride, (struct block){first, end - first},
                        images.channels);
}

/* Squares that follow each other in one row of an image. Their place is in the result's pixels. */
struct run {
    int64_t image, row, column;
    struct block squares; /* of the batch */
};

/* Takes the first run off `left`. */
static struct run take_run(const struct batch *batch, struct block *left)
{
    const struct plan *plan = batch->plan;
    int64_t square = batch->squares.first + left->first, line = square / plan->squares_across;
    int64_t across = square % plan->squares_across;
    struct block squares = {left->first, MIN(left->size, plan->squares_across - across)};
    *left = (struct block){left->first + squares.size, left->size - squares.size};
    return (struct run){line / plan->squares_down, line % plan->squares_down * SQUARE,
                        across * SQUARE, squares};
}

/* The run's grids of `side` by `side` pixels. A thread that works alone has its points cached. */
static struct transformation grids_of(const struct batch *batch, struct images images,
                                      struct run run, int64_t side, struct points points)
{
    int64_t pixel = (run.image * images.height + run.row) * images.width + run.column;
    int64_t columns = (run.squares.size - 1) * SQUARE + side;
    bool is_alone = batch->plan->parts > 0;
    return (struct transformation){
        .grids = (float *)images.data,
        .origin = pixel * images.stride + images.channels.first,
        .grid_step = SQUARE * images.stride,
        .row_step = images.width * images.stride,
        .column_step = images.stride,
        .count = run.squares.size,
        .channels = images.channels.size,
        .points = points_from(points, run.squares.first, 0),
        .rows = indices_inside(run.row, 1, side, images.height),
        .columns = indices_inside(run.column, 1, columns, images.width),
        .fetches_points = !is_alone,
        .upcoming = is_alone ? (struct upcoming){0} : upcoming_pixels(batch, images, run.squares)};
}

void winograd_transform_patches(void *context, size_t item, int worker)
{
    (void)worker;
    const struct batch *batch = context;
    const struct conv_task *task = batch->task;
    struct channel_map prologue = channel_map_from(&task->map, batch->sources.first);
    for (struct block left = block_at(&batch->items, (int64_t)item); left.size > 0;) {
        struct run run = take_run(batch, &left);
        if (task->pass == CONV_WEIGHT_GRADIENT) {
            struct transformation work =
                grids_of(batch, like_result(batch, task->y), run, SQUARE, batch->results);
            batch->kernels->transforms[FROM_SQUARE](&work);
        }
        run.row += batch->plan->down.offset;
        run.column += batch->plan->across.offset;
        struct transformation work = grids_of(batch, source_of(batch), run, PATCH, batch->patches);
        work.prologue = task->has_prologue ? &prologue : NULL;
        batch->kernels->transforms[FROM_PATCH](&work);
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
    struct images result = like_result(batch, conv_result(task));
    bool is_complete = batch->sources.first + batch->sources.size == batch->plan->sources.extent;
    for (struct block left = finishing->squares; left.size > 0;) {
        struct run run = take_run(batch, &left);
        struct transformation work = grids_of(batch, result, run, SQUARE, batch->results);
        work.accumulate = task->accumulate || batch->sources.first > 0;
        batch->kernels->transforms[TO_SQUARE](&work);
        int64_t pixel = (run.image * result.height + run.row) * result.width + run.column;
        int64_t together = work.columns.end == result.width ? work.rows.end : 1;
        for (int64_t row = 0; is_complete && row < work.rows.end; row += together) {
            struct pixels pixels = {pixel + row * result.width, together * work.columns.end, 1};
            epilogue_apply(&task->epilogue, conv_result(task),
                           (struct block){pixels.first, pixels.count}, batch->targets);
            conv_finish(task, finishing->part, pixels, batch->targets);
        }
    }
}
SIMD_VARIANTS(give_squares);

void winograd_give_squares(const struct batch *batch, struct block squares, int64_t part)
{
    give_squares_variants[batch->task->call->isa](&(struct finishing){batch, squares, part}, 0, 0);
}

/* ---- The products ---- */

struct operands {
    const struct points *a, *b, *c;
};

static struct operands operands_of(const struct batch *batch)
{
    if (batch->task->pass == CONV_WEIGHT_GRADIENT)
        return (struct operands){&batch->results, &batch->patches, &batch->windows};
    return (struct operands){&batch->patches, &batch->windows, &batch->results};
}

static void multiply_point(const struct batch *batch, int64_t point, struct upcoming upcoming)
{
    bool gives_windows = batch->task->pass == CONV_WEIGHT_GRADIENT;
    struct operands of = operands_of(batch);
    struct panel_product product = {.rows = (gives_windows ? batch->targets : batch->squares).size,
                                    .columns =
                                        (gives_windows ? batch->sources : batch->targets).size,
                                    .a_stride = of.a->row_step,
                                    .panel_step = of.b->panel_step,
                                    .c = of.c->data + point * of.c->point_step,
                                    .c_stride = of.c->row_step,
                                    .accumulate = gives_windows && !batch->is_first,
                                    .alpha = 1};
    int64_t depth = (gives_windows ? batch->squares : batch->sources).size;
    for (int64_t first = 0; first < depth; first += PANEL_MAX_DEPTH, product.accumulate = true) {
        product.depth = MIN(depth - first, PANEL_MAX_DEPTH);
        product.a = of.a->data + point * of.a->point_step + first;
        product.panels = of.b->data + point * of.b->point_step + first * PANEL_WIDTH;
        struct fetches share;
        product.upcoming[0] =
            fetches_share(upcoming, (struct block){first, product.depth}, depth, &share);
        (gives_windows ? conv_multiply_transposed : panels_multiply)(batch->task->call->isa,
                                                                     &product);
    }
}

void winograd_multiply_point(void *context, size_t item, int worker)
{
    (void)worker;
    const struct batch *batch = context;
    bool gives_windows = batch->task->pass == CONV_WEIGHT_GRADIENT;
    struct operands of = operands_of(batch);
    struct fetches fetches;
    fetches_clear(&fetches);
    /* The thread's next point is most likely this one. */
    int64_t next = (int64_t)item + pool_threads(batch->task->call->pool);
    if (next < POINTS) {
        fetches_add(&fetches,
                    upcoming_floats(of.b->data + next * of.b->point_step, of.b->point_step));
        fetches_add(
            &fetches,
            upcoming_box(of.a->data, of.a->row_step, (struct block){0, batch->squares.size},
                         (struct block){next * of.a->point_step,
                                        (gives_windows ? batch->targets : batch->sources).size}));
    }
    multiply_point(batch, (int64_t)item, fetches_all(&fetches));
}

/* Meanwhile it fetches the pixels that the next batch reads, and those that finish this one. */
void winograd_multiply_alone(const struct batch *batch)
{
    const struct conv_task *task = batch->task;
    struct block own = {0, batch->squares.size}, next = {own.size, own.size};
    const float *results[] = {conv_result(task), task->epilogue.residual, task->gate, task->norm_x};
    struct fetches fetches, share;
    fetches_clear(&fetches);
    fetches_add(&fetches, upcoming_pixels(batch, source_of(batch), next));
    for (size_t i = 0; i < COUNT_OF(results); i++)
        fetches_add(&fetches, upcoming_pixels(batch, like_result(batch, results[i]),
                                              task->pass == CONV_WEIGHT_GRADIENT ? next : own));
    for (int64_t point = 0; point < POINTS; point++)
        multiply_point(
            batch, point,
            fetches_share(fetches_all(&fetches), (struct block){point, 1}, POINTS, &share));
}
