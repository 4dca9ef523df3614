/*
 * AdamW with both moments in 8 bits. A block of at most 256 weights is decoded, updated in float32
 * and encoded again, relative to the largest magnitude of each moment in it.
 *
 * The second moment changes by a thousandth in a step, and its codes lie a hundredth or more apart,
 * so the nearest code would mostly be the old one. Codes are therefore rounded up or down by a
 * dither that follows from the element and the update's number, which makes them right on average.
 */
#include "base/random.h"
#include "ops/training/moment_codes.h"
#include "ops/training/update.h"

#include <assert.h>
#include <string.h>

#define SIGN_BIT 0x80
#define MATRIX_RUN 16 /* a row of a matrix's block */

/* 2^32 times the fractions of the golden ratio and the root of 2, whose multiples spread evenly. */
#define GOLDEN_STEP 0x9e3779b9u
#define ROOT_STEP 0x6a09e667u

struct coded_job {
    struct update_job update;
    const struct tensor *weight;
    struct grid blocks;
    uint32_t dither_shift;
};

/* Where a block lies in the tile: runs of equal length. */
struct block_runs {
    int64_t length, count;
    int64_t starts[MOMENT_BLOCK_ELEMENTS];
};

SIMD_INLINE void find_runs(const struct tensor *block, struct block_runs *runs)
{
    runs->length = tensor_run_length(block);
    runs->count = shape_elements(&block->shape) / runs->length;
    runs->starts[0] = tensor_whole_index(block, 0);
    /* A matrix's runs are its rows. The others are cut by their leading axes, and so have one. */
    for (int64_t run = 1; run < runs->count; run++)
        runs->starts[run] = runs->starts[run - 1] + row_length(block->whole);
}

SIMD_INLINE void copy_runs(const struct block_runs *runs, void *tile, void *block,
                           size_t element_bytes, bool to_tile)
{
    size_t bytes = (size_t)runs->length * element_bytes;
    for (int64_t run = 0; run < runs->count; run++) {
        char *there = (char *)tile + (size_t)runs->starts[run] * element_bytes;
        char *here = (char *)block + (size_t)run * bytes;
        if (runs->length == MATRIX_RUN) /* a constant size needs no call */
            memcpy(to_tile ? there : here, to_tile ? here : there, MATRIX_RUN * element_bytes);
        else
            memcpy(to_tile ? there : here, to_tile ? here : there, bytes);
    }
}

/* An element's low byte is its first moment, and its high byte the second. */
SIMD_INLINE void decode(const uint16_t *codes, const float *scales, float *m, float *v,
                        int64_t count)
{
    int32_t wide[MOMENT_BLOCK_ELEMENTS]; /* a loop over one width alone gets the widest vectors */
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        wide[i] = codes[i];
    float m_scale = scales[0], v_scale = scales[1];
    float m_unit = 1 / code_value(LARGEST_SIGNED_CODE), v_unit = 1 / code_value(LARGEST_CODE);
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        int32_t code = wide[i];
        float magnitude = code_value(code & LARGEST_SIGNED_CODE) * m_unit * m_scale;
        m[i] = float_from_bits(float_bits(magnitude) | (uint32_t)(code & SIGN_BIT) << 24);
        v[i] = code_value(code >> 8) * v_unit * v_scale;
    }
}

SIMD_INLINE float dither_of(uint32_t phase)
{
    return (float)(int32_t)(phase >> 16) * 0x1p-16f;
}

SIMD_INLINE void encode(const float *m, const float *v, uint32_t phase, uint16_t *codes,
                        float *scales, int64_t count)
{
    float m_scale = 0, v_scale = row_max(v, count);
    ROW_FOLD(m_scale, fold_max, i, count, fabsf(m[i]));
    scales[0] = m_scale;
    scales[1] = v_scale;
    float m_factor = m_scale > 0 ? 1 / m_scale : 0, v_factor = v_scale > 0 ? 1 / v_scale : 0;
    float m_top = code_value(LARGEST_SIGNED_CODE), v_top = code_value(LARGEST_CODE);
    int32_t wide[MOMENT_BLOCK_ELEMENTS];
#pragma omp simd
    for (int32_t i = 0; i < (int32_t)count; i++) {
        uint32_t own = phase + (uint32_t)i * ROOT_STEP;
        int32_t first =
            value_code(fabsf(m[i]) * m_factor * m_top, dither_of(own), LARGEST_SIGNED_CODE);
        int32_t second = value_code(v[i] * v_factor * v_top, dither_of(own * 3), LARGEST_CODE);
        /* A second moment of 0 under a first that is not would give a step without bound. */
        second = MAX(second, is_below(0, v[i]) & 1);
        wide[i] = second << 8 | (int32_t)(float_bits(m[i]) >> 24 & SIGN_BIT) | first;
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        codes[i] = (uint16_t)wide[i];
}

SIMD_INLINE void update_block(const struct coded_job *job, int64_t number)
{
    const struct tensor *weight = job->weight;
    void *const *state = job->update.state;
    struct tensor block = grid_cell(&job->blocks, DTYPE_F32, &weight->shape, number);
    struct block_runs runs;
    find_runs(&block, &runs);
    int64_t count = runs.count * runs.length;
    assert(runs.count > 0 && count <= MOMENT_BLOCK_ELEMENTS);

    float g[MOMENT_BLOCK_ELEMENTS] = {0}, w[MOMENT_BLOCK_ELEMENTS] = {0};
    float m[MOMENT_BLOCK_ELEMENTS] = {0}, v[MOMENT_BLOCK_ELEMENTS] = {0};
    uint16_t codes[MOMENT_BLOCK_ELEMENTS] = {0};
    copy_runs(&runs, (void *)job->update.gradient, g, sizeof *g, false);
    if (state[SLOT_ACCUMULATOR])
        copy_runs(&runs, state[SLOT_ACCUMULATOR], m, sizeof *m, false);
    sum_gradient(g, g, job->update.batch_weight, state[SLOT_ACCUMULATOR] ? m : NULL, count);
    if (state[SLOT_ACCUMULATOR])
        copy_runs(&runs, state[SLOT_ACCUMULATOR], memset(m, 0, sizeof m), sizeof *m, true);
    copy_runs(&runs, state[SLOT_WEIGHT], w, sizeof *w, false);
    copy_runs(&runs, state[SLOT_MOMENT_CODES], codes, sizeof *codes, false);

    float *scales = (float *)state[SLOT_MOMENT_SCALES] + 2 * number;
    uint64_t place = (uint64_t)tensor_whole_index(weight, runs.starts[0]);
    decode(codes, scales, m, v, count);
    step_adam_moments(job->update, g, w, m, v, count);
    step_adam_weight(job->update, w, m, v, count);
    encode(m, v, (uint32_t)random_mix(place) + job->dither_shift, codes, scales, count);

    copy_runs(&runs, state[SLOT_WEIGHT], w, sizeof *w, true);
    copy_runs(&runs, state[SLOT_MOMENT_CODES], codes, sizeof *codes, true);
}

SIMD_INLINE void coded_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct coded_job *job = context;
    int64_t end = block_end(&job->update.blocks, item);
    for (int64_t number = block_first(&job->update.blocks, item); number < end; number++)
        update_block(job, number);
}
SIMD_VARIANTS(coded_job);

static ebb_status coded_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct tensor *weight = &call->outputs[0];
    struct coded_job job = {update_job_of(call), weight, moment_blocks(weight->whole),
                            (uint32_t)update_number(call) * GOLDEN_STEP};
    job.update.blocks =
        fixed_blocks_of_rows(grid_cell_count(&job.blocks, &weight->shape), MOMENT_BLOCK_ELEMENTS);
    simd_run(call, (size_t)job.update.blocks.count, coded_job, &job);
    return EBB_OK;
}

static ebb_status coded_infer(struct node *node, ebb_error *error)
{
    (void)error;
    for (int i = 0; i < node->output_count; i++) {
        node->outputs[i]->dtype = node->inputs[i]->dtype;
        node->outputs[i]->shape = node->inputs[i]->shape;
    }
    return EBB_OK;
}

/* An iteration is a block. The scales are the last of the state, and the gradient follows them. */
static void coded_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *shape = &node->inputs[0]->shape;
    struct grid blocks = moment_blocks(shape);
    int scales = node->output_count - 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int loop = nest_add_loop(nest, ceil_div(shape->dims[axis], blocks.lengths[axis]));
        for (int i = 0; i <= node->output_count; i++)
            nest->inputs[i][axis] = axis_in_groups(loop, blocks.lengths[axis]);
        nest->inputs[scales][axis] = axis_in_groups(loop, axis == shape->rank - 1 ? 2 : 1);
        for (int i = 0; i < node->output_count; i++)
            nest->outputs[i][axis] = nest->inputs[i][axis];
    }
}

const struct op_def op_adamw_8bit = {
    .name = "AdamW8bit",
    .attribute_bytes = sizeof(struct update_attributes),
    .infer = coded_infer,
    .loops = coded_loops,
    .run = coded_run,
    .is_update = true,
    .reads_step = true,
};
