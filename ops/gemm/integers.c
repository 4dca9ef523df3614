/*
 * Multiplying by one slab in 8-bit integers. A matrix's own blocks run along its rows, and so
 * across the depth of its input's gradient. Both directions therefore decode the slab and quantize
 * it anew, with a scale for each column and group of the depth. A is quantized by row and group,
 * a strip at a time. The groups' exact sums are scaled and added in float32.
 */
#include "ops/gemm/job.h"

#include <string.h>

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

const struct integer_kernels *integer_kernels_for(enum instruction_set isa)
{
#if defined(__x86_64__)
    if (isa == ISA_AVX512 && __builtin_cpu_supports("avx512vnni") &&
        __builtin_cpu_supports("avx512bw"))
        return &integer_kernels_vnni;
    if (isa != ISA_BASELINE)
        return &integer_kernels_avx2;
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
        return &integer_kernels_sdot;
#endif
    (void)isa;
    return &integer_kernels_baseline;
}

/* What the workspace's stage holds here. */
struct integer_stage {
    float decoded[DECODED_FLOATS];
    float group[CODED_DEPTH * PANEL_WIDTH];
    struct coded_strip strip;
};

_Static_assert(sizeof(struct integer_stage) <= WORKSPACE_STAGE_FLOATS * sizeof(float), "it fits");

/* A panel has its groups, and then the thin product's floats. */
static int64_t thin_offset(const struct gemm_job *job)
{
    int64_t groups = ceil_div(job->depth, CODED_DEPTH);
    return (groups + ceil_div(job->depth, CODED_STEP) * CODED_STEP / 4) * PANEL_WIDTH;
}

void plan_integer_slabs(struct gemm_job *job)
{
    int64_t k = job->whole_depth = job->parts->k;
    job->depth = MIN(k, blocks_of_units(k, ceil_div(k, CODED_MAX_DEPTH), CODED_DEPTH).size);
    job->panel_step = thin_offset(job) + job->parts->thin.k * PANEL_WIDTH;
}

static void pack_codes(const struct gemm_job *job, struct integer_stage *stage,
                       const struct strand *strand, struct block depth, float *panels)
{
    struct packing packing = {job->kernels, strand->matrix, strand->gemm->b_transposed,
                              stage->decoded, stage->group};
    for (int64_t done = 0; done < strand->columns.size; done += PANEL_WIDTH) {
        struct block columns = {strand->columns.first + done,
                                MIN(strand->columns.size - done, PANEL_WIDTH)};
        struct coded_group *group = (struct coded_group *)panels;
        for (int64_t first = 0; first < depth.size; first += CODED_DEPTH, group++) {
            int64_t size = MIN(depth.size - first, CODED_DEPTH);
            int64_t padded = ceil_div(size, CODED_STEP) * CODED_STEP;
            pack_panels(&packing, (struct block){depth.first + first, size}, columns);
            memset(stage->group + size * PANEL_WIDTH, 0,
                   (size_t)(padded - size) * PANEL_WIDTH * sizeof(float));
            job->integers->quantize_group(stage->group, padded, group);
        }
        panels += job->panel_step;
    }
}

/* The thin product and the epilogue take a strip of C in float32, while it is in the cache. */
static void finish_strip(const struct gemm_job *job, const struct strand *strand,
                         const struct coded_product *coded, int64_t row)
{
    const struct gemm *gemm = strand->gemm;
    const struct thin_product *thin = &gemm->thin;
    struct epilogue epilogue = epilogue_at(gemm->epilogue, row, strand->columns.first);
    if (thin->k == 0 && !epilogue.bias && !epilogue.residual && !clamp_is_active(epilogue.clamp))
        return;
    job->kernels->multiply(&(struct panel_product){
        coded->rows, coded->columns, thin->k, thin->k ? thin->a + row * thin->a_stride : gemm->a,
        coded->panels + thin_offset(job), coded->c, thin->a_stride, job->panel_step, gemm->c_stride,
        true, gemm->alpha * thin->scale, &epilogue});
}

void multiply_integer_slab(const struct gemm_job *job, const struct workspace *workspace,
                           struct block rows, const struct slab *slab, const struct slab *next)
{
    struct integer_stage *stage = (struct integer_stage *)workspace->stage;
    const struct gemm *shared = job->parts;
    struct block depth = slab->depth;
    bool is_last = depth.first + depth.size == job->whole_depth;
    int64_t strip_rows = job->integers->strip_rows, end = rows.first + rows.size, turns = 0;
    struct coded_product products[GEMM_MAX_JOINED];
    struct fetcher next_rows;
    float *panels = workspace->panels;
    for (int i = 0; i < slab->count; i++) {
        const struct strand *strand = &slab->strands[i];
        pack_codes(job, stage, strand, depth, panels);
        if (is_last && shared->thin.k > 0)
            pack_thin(job, strand, (struct block){0, shared->thin.k}, panels + thin_offset(job));
        int64_t own_turns = ceil_div(strand->columns.size, job->integers->tile_columns) *
                            ceil_div(depth.size, CODED_TURN_DEPTH);
        products[i] = (struct coded_product){
            .columns = strand->columns.size,
            .depth = ceil_div(depth.size, CODED_STEP) * CODED_STEP,
            .strip = &stage->strip,
            .panels = panels,
            .panel_step = job->panel_step,
            .c_stride = strand->gemm->c_stride,
            .accumulate = strand->gemm->accumulate || depth.first > 0,
            .next_rows = &next_rows,
            .next_slab =
                fetcher_of(strand_bytes(next, i), own_turns * ceil_div(rows.size, strip_rows)),
        };
        turns += own_turns;
        panels += ceil_div(strand->columns.size, PANEL_WIDTH) * job->panel_step;
    }
    for (int64_t row = rows.first; row < end; row += strip_rows) {
        int64_t count = MIN(end - row, strip_rows), stride = shared->a_stride;
        const float *a = shared->a + row * stride + depth.first;
        job->integers->quantize_strip(a, stride, count, depth.size, shared->alpha, &stage->strip);
        next_rows = fetcher_of((struct upcoming){a + (row + count < end ? count * stride : 0),
                                                 MIN(end - row - count, strip_rows),
                                                 depth.size * (int64_t)sizeof *a,
                                                 stride * (int64_t)sizeof *a},
                               turns);
        for (int i = 0; i < slab->count; i++) {
            const struct strand *strand = &slab->strands[i];
            products[i].rows = count;
            products[i].c = strand->gemm->c + row * strand->gemm->c_stride + strand->columns.first;
            job->integers->multiply(&products[i]);
            if (is_last)
                finish_strip(job, strand, &products[i], row);
        }
    }
}
