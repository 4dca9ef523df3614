/*
 * The forward pass and the input's gradient by patches. An item packs some of the weights into
 * panels, and passes its pixels over them a chunk at a time.
 */
#include "ops/nn/conv/patches/plan.h"

#include <string.h>

/* Narrow pixels of different phases share pages and cache lines, so the phases take turns. */
#define NARROW_CHANNELS 64
#define TURN_PIXELS 384

#define SHALLOW_DEPTH 64

static int64_t phase_count(const struct conv_task *task)
{
    return conv_phases(task, &task->sweep.rows) * conv_phases(task, &task->sweep.columns);
}

/* It may be empty. */
static struct block part_of(const struct plan *plan, int64_t pixels, int64_t part)
{
    struct blocks parts =
        blocks_of_units(pixels, panels_strip_rows(plan->task->call->isa), plan->parts);
    return part < parts.count ? block_at(&parts, part) : (struct block){0, 0};
}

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

static struct block first_chunk(const struct piece *piece)
{
    return (struct block){piece->pixels.first, MIN(piece->plan->chunk_rows, piece->pixels.size)};
}

static float *held_panels(const struct piece *piece, int64_t index)
{
    return piece->panels +
           index * panels_in(piece->channels.size) * panel_step_for(piece->depths.size);
}

/* A box of the weights as [filters, taps * inputs], and the part of the depth that it gives. */
struct weight_box {
    struct block filters, columns;
    int64_t depth;
};

/* The first that a range of the depth needs. For the input's gradient, each tap has its own. */
static struct weight_box weights_for(const struct piece *piece, struct block depth)
{
    const struct conv_task *task = piece->plan->task;
    if (task->pass == CONV_FORWARD)
        return (struct weight_box){piece->channels, depth, depth.size};
    const struct reach *down = &piece->patches.down, *across = &piece->patches.across;
    int64_t tap = depth.first / task->outputs, filter = depth.first % task->outputs;
    int64_t row = down->first_tap + tap / across->taps * down->tap_step;
    int64_t column = across->first_tap + tap % across->taps * across->tap_step;
    int64_t size = MIN(task->outputs - filter, depth.size);
    return (struct weight_box){{piece->patches.channels.first + filter, size},
                               {(row * task->sweep.columns.taps + column) * task->inputs +
                                    piece->channels.first % task->inputs,
                                piece->channels.size},
                               size};
}

static void pack_weights(const struct piece *piece, struct block depth, float *panels)
{
    const struct conv_task *task = piece->plan->task;
    int64_t stride = conv_taps(task) * task->inputs;
    for (int64_t done = 0; done < depth.size;) {
        struct weight_box box =
            weights_for(piece, (struct block){depth.first + done, depth.size - done});
        panels_pack(task->call->isa, task->w + box.filters.first * stride + box.columns.first,
                    stride, task->pass == CONV_FORWARD, box.depth, piece->channels.size,
                    panels + done * PANEL_WIDTH, panel_step_for(piece->depths.size));
        done += box.depth;
    }
}

static bool holds_last(const struct piece *piece)
{
    return piece->held.first + piece->held.size == piece->depths.count;
}

static bool reads_in_place(const struct piece *piece)
{
    return piece->patches.is_source && !piece->plan->task->has_prologue;
}

/* Takes the first stretch off `left`, and gives its pixels of the result. */
static struct pixels take_result_pixels(const struct piece *piece, struct block *left)
{
    const struct reach *down = &piece->patches.down, *across = &piece->patches.across;
    struct stretch at = take_stretch(&piece->patches, left);
    int64_t row = at.image * down->result_size + down->phase + at.row * down->phases;
    return (struct pixels){row * across->result_size + across->phase + at.column * across->phases,
                           at.count, across->phases};
}

/* ---- What the products fetch ---- */

/* Those pixels' place in a tensor like the result, which may be NULL. */
static void fetch_like_result(const struct piece *piece, const float *tensor, struct block pixels,
                              struct fetches *fetches)
{
    int64_t stride = conv_result_channels(piece->plan->task);
    if (!scatters(piece->plan->task)) {
        fetches_add(fetches, upcoming_box(tensor, stride, pixels, piece->channels));
        return;
    }
    while (tensor && pixels.size > 0) {
        struct pixels own = take_result_pixels(piece, &pixels);
        fetches_add(fetches, upcoming_box(tensor + own.first * stride, own.step * stride,
                                          (struct block){0, own.count}, piece->channels));
    }
}

/*
 * What completes the chunk. A tile of the product fetches its own C and residual, a row at a time,
 * but a shallow one ends before it has all. The next chunk's C is then fetched here.
 */
static void fetch_results(const struct piece *piece, struct fetches *fetches)
{
    const struct conv_task *task = piece->plan->task;
    if (holds_last(piece)) {
        fetch_like_result(piece, task->gate, piece->chunk, fetches);
        if (task->norm_x != task->gate)
            fetch_like_result(piece, task->norm_x, piece->chunk, fetches);
    }
    if (scatters(task)) {
        fetch_like_result(piece, conv_result(task), piece->chunk, fetches);
        if (piece->held.first == 0)
            fetch_like_result(piece, task->epilogue.residual, piece->chunk, fetches);
    } else if (piece->depths.extent <= SHALLOW_DEPTH) {
        fetch_like_result(piece, conv_result(task), block_after(piece->chunk, piece->pixels),
                          fetches);
    }
}

/* The operands of the product after the chunk's with that range of the depth. */
static void fetch_operands(const struct piece *piece, int64_t range, struct fetches *fetches)
{
    const struct conv_task *task = piece->plan->task;
    struct block chunk = piece->chunk;
    if (++range == piece->held.first + piece->held.size) {
        chunk = block_after(chunk, piece->pixels);
        if (chunk.size > 0)
            range = piece->held.first;
        else
            chunk = first_chunk(piece);
    }
    if (range == piece->depths.count)
        return;
    struct block depth = block_at(&piece->depths, range);
    if (chunk.first == piece->pixels.first) {
        struct weight_box box = weights_for(piece, depth);
        fetches_add(fetches, upcoming_box(task->w, conv_taps(task) * task->inputs, box.filters,
                                          box.columns));
    }
    /* A product that reads in place fetches its own strips, but for the first. */
    if (reads_in_place(piece))
        chunk.size = MIN(chunk.size, panels_strip_rows(task->call->isa));
    gather_fetches(&piece->patches, chunk, depth, fetches);
}

/* ---- Computing ---- */

static void fill_stage(void *context, struct block rows, float *stage)
{
    const struct piece *piece = context;
    gather(piece->gathering, (struct block){piece->chunk.first + rows.first, rows.size}, stage);
}

/*
 * Adds the held part of the sum to `product`, which has the chunk's C. The first chunk packs each
 * range of the weights as it comes to it, so that the product before can fetch them.
 */
static void multiply_chunk(struct piece *piece, struct panel_product product)
{
    const struct conv_task *task = piece->plan->task;
    const struct epilogue *epilogue = product.epilogue;
    product.rows = piece->chunk.size;
    product.columns = piece->channels.size;
    product.panel_step = panel_step_for(piece->depths.size);
    product.alpha = 1;
    struct fetches results, fetches;
    fetches_clear(&results);
    fetch_results(piece, &results);
    for (int64_t i = 0; i < piece->held.size; i++, product.accumulate = true) {
        struct block depth = block_at(&piece->depths, piece->held.first + i);
        if (piece->chunk.first == piece->pixels.first)
            pack_weights(piece, depth, held_panels(piece, i));
        product.depth = depth.size;
        product.panels = held_panels(piece, i);
        product.epilogue = i + 1 == piece->held.size ? epilogue : NULL;
        if (reads_in_place(piece)) {
            product.a_stride = conv_source_channels(task);
            product.a = conv_source(task) + piece->chunk.first * product.a_stride +
                        piece->patches.channels.first + depth.first;
        } else {
            gathering_prepare(piece->gathering, &piece->patches, depth, 0);
            product.fill = fill_stage;
            product.context = piece;
        }
        fetches_clear(&fetches);
        fetch_operands(piece, piece->held.first + i, &fetches);
        fetches_add_share(&fetches, fetches_all(&results), (struct block){i, 1}, piece->held.size);
        product.upcoming[0] = fetches_all(&fetches);
        panels_multiply(task->call->isa, &product);
    }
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
    const float *sums = piece->panels + piece->plan->panel_floats;
    bool accumulates = task->accumulate || piece->held.first > 0;
    const float *residual = task->epilogue.residual;
    int64_t count = piece->channels.size, stride = conv_result_channels(task);
    for (struct block left = piece->chunk; left.size > 0;) {
        struct pixels pixels = take_result_pixels(piece, &left);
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
        for (piece->chunk = first_chunk(piece); piece->chunk.size > 0;
             piece->chunk = block_after(piece->chunk, piece->pixels))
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
    struct patches largest = patches_of(task, 0, group);
    struct block own = part_of(plan, patch_count(&largest), piece.part);
    bool takes_turns = scatters(task) && plan->columns.extent <= NARROW_CHANNELS;
    for (struct block turn = {own.first, takes_turns ? MIN(own.size, TURN_PIXELS) : own.size};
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

void patches_run_images(const struct conv_task *task)
{
    struct plan plan = patches_plan_images(task);
    pool_run(task->call->pool, item_count(&plan), images_item, &plan);
}
