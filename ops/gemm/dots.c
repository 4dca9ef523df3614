/* A few rows by a transposed B, as in generating tokens. B is read once, in order, and not packed.
 */
#include "ops/gemm/job.h"

/* Adds to `sums` what the depth from `first` on gives for one column, by way of decoded floats. */
static void add_staged_dots(const struct gemm_job *job, const struct strand *strand, int64_t column,
                            int64_t first, float *stage, float *sums)
{
    const struct gemm *gemm = strand->gemm;
    for (; first < gemm->k; first += DECODED_FLOATS) {
        int64_t count = MIN(DECODED_FLOATS, gemm->k - first);
        const float *weights = floats_at(&strand->matrix, column, first);
        if (!weights) {
            decode_box(job->kernels, &strand->matrix, (struct block){column, 1},
                       (struct block){first, count}, stage, 0, GROUP_ELEMENTS);
            weights = stage;
        }
        struct decoding staged = {DTYPE_F32, (const uint8_t *)weights,
                                  .groups = count / GROUP_ELEMENTS};
        for (int64_t row = 0; row < gemm->m; row++) {
            const float *x = gemm->a + row * gemm->a_stride + first;
            float sum = job->kernels->dot(&staged, x);
            for (int64_t i = staged.groups * GROUP_ELEMENTS; i < count; i++)
                sum += x[i] * weights[i];
            sums[row] += sum;
        }
    }
}

/* In integers a quantized matrix keeps its own codes, and A gets a scale for each of their groups.
 */
static struct decoding code_rows(const struct gemm_job *job, const struct strand *strand,
                                 struct coded_input *coded)
{
    const struct gemm *gemm = strand->gemm;
    int64_t room = (int64_t)(PANEL_WIDTH * PANEL_MAX_DEPTH * sizeof(float) / sizeof *coded);
    int64_t depth = MIN(gemm->k, room / gemm->m * GROUP_ELEMENTS);
    struct decoding fused = decoding_of(&strand->matrix, strand->columns, (struct block){0, depth});
    for (int64_t row = 0; row < gemm->m; row++)
        job->integers->quantize_row(gemm->a + row * gemm->a_stride, fused.groups,
                                    coded + row * fused.groups);
    return fused;
}

/* One row of floats takes the weights straight from the registers that they are decoded into. */
void multiply_by_dots(const struct gemm_job *job, const struct workspace *workspace,
                      const struct strand *strand)
{
    const struct gemm *gemm = strand->gemm;
    struct block columns = strand->columns;
    struct coded_input *coded = (struct coded_input *)workspace->panels;
    bool is_coded = job->integers && dtype_is_quantized(strand->matrix.dtype);
    struct decoding fused = is_coded ? code_rows(job, strand, coded)
                                     : decoding_of(&strand->matrix, columns,
                                                   (struct block){0, gemm->m == 1 ? gemm->k : 0});
    for (int64_t column = columns.first; column < columns.first + columns.size; column++) {
        float sums[DOTTED_ROWS] = {0};
        for (int64_t row = 0; row < gemm->m && fused.groups > 0; row++)
            sums[row] = is_coded ? job->integers->dot(&fused, coded + row * fused.groups)
                                 : job->kernels->dot(&fused, gemm->a);
        fused.data += fused.row_bytes;
        add_staged_dots(job, strand, column, fused.groups * GROUP_ELEMENTS, workspace->stage, sums);
        for (int64_t row = 0; row < gemm->m; row++) {
            float *c = gemm->c + row * gemm->c_stride + column;
            *c = gemm->alpha * sums[row] + (gemm->accumulate ? *c : 0);
        }
    }
    const struct thin_product *thin = &gemm->thin;
    if (thin->k > 0) {
        struct gemm product = {gemm->m,
                               gemm->n,
                               thin->k,
                               thin->a,
                               thin->b,
                               gemm->c,
                               thin->a_stride,
                               thin->b_stride,
                               gemm->c_stride,
                               .b_transposed = thin->b_transposed,
                               .accumulate = true,
                               .alpha = gemm->alpha * thin->scale};
        product = gemm_block(&product, (struct block){0, gemm->m}, columns);
        gemm_run(&product, job->isa, NULL);
    }
    gemm_finish(gemm, (struct block){0, gemm->m}, columns);
}
