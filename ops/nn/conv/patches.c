/*
 * Any convolution, as products with the matrix of patches (gather.h). Forwards and for the input's
 * gradient, the weights are packed into panels and the patches pass over them a strip at a time.
 * For the weight's gradient the patches are the panels.
 */
#include "ops/nn/conv/gather.h"

#include <string.h>

/* Of the result, between two calls of conv_finish(). It stays in the second-level cache. */
#define CHUNK_FLOATS (16 * 1024)

/* A part with fewer pixels spends too long on packing the weights, or on its own sum of them. */
#define AMPLE_PIXELS 384
#define FEW_PIXELS 96

#define NARROW_CHANNELS 64

/* ---- Dividing the work ---- */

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

static int64_t phase_count(const struct conv_task *task)
{
    return conv_phases(task, &task->sweep.rows) * conv_phases(task, &task->sweep.columns);
}

/* Whether the pixels of a phase lie apart in the result. */
static bool scatters(const struct conv_task *task)
{
    return task->pass == CONV_INPUT_GRADIENT &&
           task->sweep.rows.stride * task->sweep.columns.stride > 1;
}

static int64_t panel_room(const struct conv_task *task)
{
    int64_t share = task->scratch_floats / task->call->threads;
    return MAX(MIN(share, panels_cached_floats(task->call->isa)), 64 * PANEL_WIDTH);
}

static int64_t panels_in(int64_t columns)
{
    return ceil_div(columns, PANEL_WIDTH);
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

static struct plan plan_images(const struct conv_task *task)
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

static int64_t weight_floats(const struct conv_task *task)
{
    return task->groups * task->outputs * conv_taps(task) * task->inputs;
}

/* Each part but the first has a sum of its own, so only a small weight has several. */
static struct plan plan_weight_gradient(const struct conv_task *task)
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
        return task->call->threads * plan_images(task).thread_floats;
    struct plan plan = plan_weight_gradient(task);
    return task->call->threads * plan.thread_floats + (plan.parts - 1) * weight_floats(task);
}

static size_t item_count(const struct plan *plan)
{
    return (size_t)(plan->task->groups * plan->filters.count * plan->columns.count * plan->parts);
}

static float *thread_scratch(const struct plan *plan, int worker)
{
    return plan->task->scratch + worker * plan->thread_floats;
}

/* It may be empty. */
static struct block part_of(const struct plan *plan, int64_t pixels, int64_t part)
{
    struct blocks parts =
        blocks_of_units(pixels, panels_strip_rows(plan->task->call->isa), plan->parts);
    return part < parts.count ? block_at(&parts, part) : (struct block){0, 0};
}

static struct block block_after(struct block block, struct block whole)
{
    int64_t first = block.first + block.size;
    return (struct block){first, MIN(block.size, whole.first + whole.size - first)};
}

/* ---- Forward, and the input's gradient ---- */

/* One phase of an item. */
struct piece {
    const struct plan *plan;
    struct patches patches;
    int64_t part;
    struct block pixels, channels; /* the second are the result's */
    struct blocks depths;
    struct block held; /* of the depths */
    float *panels;
    struct block chunk; /* the pixels in hand */
    struct gathering *gathering;
};

static float *held_panels(const struct piece *piece, int64_t index)
{
    return piece->panels +
           index * panels_in(piece->channels.size) * panel_step_for(piece->depths.size);
}

static void pack_weights(const struct piece *piece, struct block depth, float *panels)
{
    const struct conv_task *task = piece->plan->task;
    const struct patches *patches = &piece->patches;
    enum instruction_set isa = task->call->isa;
    int64_t stride = conv_taps(task) * task->inputs, step = panel_step_for(piece->depths.size);
    if (task->pass == CONV_FORWARD) {
        panels_pack(isa, task->w + piece->channels.first * stride + depth.first, stride, true,
                    depth.size, piece->channels.size, panels, step);
        return;
    }
    const struct reach *down = &patches->down, *across = &patches->across;
    for (int64_t done = 0, size; done < depth.size; done += size) {
        int64_t tap = (depth.first + done) / task->outputs;
        int64_t filter = (depth.first + done) % task->outputs;
        int64_t row = down->first_tap + tap / across->taps * down->tap_step;
        int64_t column = across->first_tap + tap % across->taps * across->tap_step;
        size = MIN(task->outputs - filter, depth.size - done);
        panels_pack(isa,
                    task->w + (patches->channels.first + filter) * stride +
                        (row * task->sweep.columns.taps + column) * task->inputs +
                        piece->channels.first % task->inputs,
                    stride, false, size, piece->channels.size, panels + done * PANEL_WIDTH, step);
    }
}

static void fill_stage(void *context, struct block rows, float *stage)
{
    const struct piece *piece = context;
    gather(piece->gathering, (struct block){piece->chunk.first + rows.first, rows.size}, stage);
}

/* The chunk's place in a tensor like the result, which may be NULL. */
static struct upcoming chunk_in(const struct piece *piece, const float *tensor)
{
    const int64_t bytes = sizeof(float), stride = conv_result_channels(piece->plan->task);
    if (!tensor)
        return (struct upcoming){0};
    return (struct upcoming){tensor + piece->chunk.first * stride + piece->channels.first,
                             piece->chunk.size, piece->channels.size * bytes, stride * bytes};
}

/* Adds the held part of the sum to `product`, which has the chunk's C. */
static void multiply_chunk(struct piece *piece, struct panel_product product)
{
    const struct conv_task *task = piece->plan->task;
    const struct patches *patches = &piece->patches;
    const struct epilogue *epilogue = product.epilogue;
    product.rows = piece->chunk.size;
    product.columns = piece->channels.size;
    product.panel_step = panel_step_for(piece->depths.size);
    product.alpha = 1;
    for (int64_t i = 0; i < piece->held.size; i++, product.accumulate = true) {
        struct block depth = block_at(&piece->depths, piece->held.first + i);
        bool is_last = i + 1 == piece->held.size;
        product.depth = depth.size;
        product.panels = held_panels(piece, i);
        product.epilogue = is_last ? epilogue : NULL;
        if (patches->is_source && !task->has_prologue) {
            product.a_stride = conv_source_channels(task);
            product.a = conv_source(task) + piece->chunk.first * product.a_stride +
                        patches->channels.first + depth.first;
        } else {
            gathering_prepare(piece->gathering, patches, depth, 0);
            product.fill = fill_stage;
            product.context = piece;
        }
        product.upcoming[1] = patches_upcoming(
            patches, is_last ? block_after(piece->chunk, piece->pixels) : piece->chunk,
            block_at(&piece->depths, piece->held.first + (is_last ? 0 : i + 1)));
        if (epilogue)
            product.upcoming[0] =
                chunk_in(piece, is_last && task->norm_x ? task->norm_x : task->gate);
        panels_multiply(task->call->isa, &product);
    }
}

static bool holds_last(const struct piece *piece)
{
    return piece->held.first + piece->held.size == piece->depths.count;
}

static void compute_in_place(struct piece *piece)
{
    const struct conv_task *task = piece->plan->task;
    int64_t stride = conv_result_channels(task), first = piece->chunk.first;
    struct epilogue epilogue = epilogue_at(&task->epilogue, first, piece->channels.first);
    multiply_chunk(piece, (struct panel_product){
                              .c = conv_result(task) + first * stride + piece->channels.first,
                              .c_stride = stride,
                              .accumulate = task->accumulate || piece->held.first > 0,
                              .epilogue = holds_last(piece) ? &epilogue : NULL});
    if (holds_last(piece))
        conv_finish(task, piece->part, (struct pixels){first, piece->chunk.size, 1},
                    piece->channels);
}

/* Spreads the chunk's sums over their pixels of x. */
SIMD_INLINE void scatter(void *context, size_t item, int worker)
{
    (void)item, (void)worker;
    const struct piece *piece = context;
    const struct conv_task *task = piece->plan->task;
    const struct reach *down = &piece->patches.down, *across = &piece->patches.across;
    const float *sums = piece->panels + piece->plan->panel_floats;
    bool accumulates = task->accumulate || piece->held.first > 0;
    const float *residual = task->epilogue.residual;
    int64_t count = piece->channels.size, stride = conv_result_channels(task);
    for (struct block left = piece->chunk; left.size > 0;) {
        struct stretch at = take_stretch(&piece->patches, &left);
        int64_t row = at.image * down->result_size + down->phase + at.row * down->phases;
        struct pixels pixels = {row * across->result_size + across->phase +
                                    at.column * across->phases,
                                at.count, across->phases};
        for (int64_t i = 0; i < pixels.count; i++, sums += count) {
            int64_t offset = (pixels.first + i * pixels.step) * stride + piece->channels.first;
            float *to = task->x + offset;
            if (accumulates || residual) {
                const float *base = accumulates ? to : residual + offset;
#pragma omp simd
                for (int64_t c = 0; c < count; c++)
                    to[c] = base[c] + sums[c];
            } else {
#pragma omp simd
                for (int64_t c = 0; c < count; c++)
                    to[c] = sums[c];
            }
        }
        if (holds_last(piece))
            conv_finish(task, piece->part, pixels, piece->channels);
    }
}
SIMD_VARIANTS(scatter);

static void compute_scattered(struct piece *piece)
{
    float *sums = piece->panels + piece->plan->panel_floats;
    if (piece->held.size == 0) /* no tap reaches the phase */
        memset(sums, 0, (size_t)(piece->chunk.size * piece->channels.size) * sizeof *sums);
    multiply_chunk(piece, (struct panel_product){.c = sums, .c_stride = piece->channels.size});
    scatter_variants[piece->plan->task->call->isa](piece, 0, 0);
}

static void compute_piece(struct piece *piece)
{
    const struct plan *plan = piece->plan;
    piece->depths = blocks_within(patch_length(&piece->patches), plan->depth);
    piece->held = (struct block){0, 0};
    do {
        piece->held.first += piece->held.size;
        piece->held.size = MIN(plan->held, piece->depths.count - piece->held.first);
        for (int64_t i = 0; i < piece->held.size; i++)
            pack_weights(piece, block_at(&piece->depths, piece->held.first + i),
                         held_panels(piece, i));
        for (piece->chunk =
                 (struct block){piece->pixels.first, MIN(plan->chunk_rows, piece->pixels.size)};
             piece->chunk.size > 0; piece->chunk = block_after(piece->chunk, piece->pixels))
            (scatters(plan->task) ? compute_scattered : compute_in_place)(piece);
    } while (!holds_last(piece));
}

static void images_item(void *context, size_t item, int worker)
{
    const struct plan *plan = context;
    const struct conv_task *task = plan->task;
    struct gathering gathering;
    struct piece piece = {plan, .channels = block_take(&plan->columns, &item),
                          .panels = thread_scratch(plan, worker), .gathering = &gathering};
    int64_t group = (int64_t)item % task->groups;
    piece.part = (int64_t)item / task->groups;
    piece.channels.first += group * plan->columns.extent;
    /* Narrow pixels of different phases share pages and cache lines, so the phases take turns. */
    struct patches largest = patches_of(task, 0, group);
    struct block own = part_of(plan, patch_count(&largest), piece.part);
    bool takes_turns = scatters(task) && plan->columns.extent <= NARROW_CHANNELS;
    for (struct block turn = {own.first, takes_turns ? MIN(own.size, AMPLE_PIXELS) : own.size};
         turn.size > 0; turn = block_after(turn, own)) {
        for (int64_t phase = 0; phase < phase_count(task); phase++) {
            piece.patches = patches_of(task, phase, group);
            piece.pixels = (struct block){turn.first,
                                          MIN(turn.size, patch_count(&piece.patches) - turn.first)};
            if (piece.pixels.size > 0)
                compute_piece(&piece);
        }
    }
}

static void run_images(const struct conv_task *task)
{
    struct plan plan = plan_images(task);
    pool_run(task->call->pool, item_count(&plan), images_item, &plan);
}

/* ---- The weight's gradient ---- */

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
        product.upcoming[0] = patches_upcoming(
            &patches, next, patches.is_source ? columns : (struct block){0, columns.size});
        if (next.size > 0)
            product.upcoming[1] = (struct upcoming){product.a + pixels.size * stride, next.size,
                                                    filters.size * bytes, stride * bytes};
        conv_multiply_transposed(task->call->isa, &product);
    }
}

static void add_parts(void *context, size_t item, int worker)
{
    (void)worker;
    const struct plan *plan = context;
    int64_t first = (int64_t)item * CHUNK_FLOATS;
    int64_t end = MIN(first + CHUNK_FLOATS, weight_floats(plan->task));
    float *total = plan->task->w;
    for (int64_t part = 1; part < plan->parts; part++) {
        const float *sum = part_sum(plan, part);
#pragma omp simd
        for (int64_t i = first; i < end; i++)
            total[i] += sum[i];
    }
}

static void run_weight_gradient(const struct conv_task *task)
{
    struct plan plan = plan_weight_gradient(task);
    pool_run(task->call->pool, item_count(&plan), weight_gradient_item, &plan);
    if (plan.parts > 1)
        pool_run(task->call->pool, (size_t)ceil_div(weight_floats(task), CHUNK_FLOATS), add_parts,
                 &plan);
}

const struct conv_method conv_by_patches = {
    .scratch_floats = scratch_floats,
    .run = {run_images, run_images, run_weight_gradient},
};
