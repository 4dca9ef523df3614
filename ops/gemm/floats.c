/* Multiplying by one slab in float32. A thin product continues the depth of the large one. */
#include "ops/gemm/job.h"

/* With one strip of A, B passes only once. So few of its rows can be followed by the prefetcher. */
#define SHALLOW_DEPTH 16

/* A B of at most so many elements is taken to be in the cache already. */
#define CACHED_ELEMENTS (1 << 16)

/* A transposed A is turned this many strips at a time, which uses its cache lines whole. */
#define TURNED_STRIPS 4

/* For so few columns of C it is read where it lies instead. */
#define UNTURNED_COLUMNS 64

/* Ranges of the depth start at a group of a quantized matrix. */
void plan_float_slabs(struct gemm_job *job)
{
    const struct gemm *gemm = job->parts;
    job->whole_depth = gemm->k + gemm->thin.k;
    int64_t k = MAX(job->whole_depth, 1);
    bool is_shallow = gemm->m <= job->kernels->strip_rows && !gemm->b_transposed &&
                      gemm->n > 4 * PANEL_WIDTH && gemm->n * gemm->k > CACHED_ELEMENTS;
    struct blocks ranges = blocks_of_units(k, ceil_div(k, PANEL_MAX_DEPTH), GROUP_ELEMENTS);
    job->depth = MIN(k, is_shallow ? SHALLOW_DEPTH : ranges.size);
    job->panel_step = panel_step_for(job->depth);
}

/* Those runs that fall to `part` of `rows`. */
static struct upcoming share_of(struct upcoming all, struct block part, int64_t rows)
{
    int64_t first = all.runs * part.first / rows, end = all.runs * (part.first + part.size) / rows;
    if (first > 0)
        all.start = (const char *)all.start + first * all.step_bytes;
    all.runs = end - first;
    return all;
}

/* `product.a` is stored as [depth, rows], and `epilogue` is the product's own. */
static void multiply_turned(const struct gemm_job *job, float *stage, struct panel_product product,
                            struct epilogue *epilogue)
{
    const float *a = product.a;
    int64_t rows = product.rows, stride = product.a_stride;
    int64_t most = TURNED_STRIPS * job->kernels->strip_rows;
    struct upcoming next_slab = product.upcoming[0];
    product.a = stage;
    product.a_stride = STAGE_STRIDE;
    product.a_transposed = false;
    for (int64_t first = 0; first < rows; first += most) {
        product.rows = MIN(rows - first, most);
        int64_t end = first + product.rows;
        job->kernels->transpose(a + first, stride, product.depth, product.rows, stage,
                                STAGE_STRIDE);
        product.upcoming[0] = share_of(next_slab, (struct block){first, product.rows}, rows);
        product.upcoming[1] =
            (struct upcoming){a + end, product.depth, MIN(rows - end, most) * (int64_t)sizeof *a,
                              stride * (int64_t)sizeof *a};
        job->kernels->multiply(&product);
        if (end < rows) {
            product.c += most * product.c_stride;
            *epilogue = epilogue_at(epilogue, most, 0);
        }
    }
}

/* Gives the product its B, and the thin product's part of its depth. */
static void supply_panels(const struct gemm_job *job, const struct workspace *workspace,
                          const struct strand *strand, struct block depth, int64_t first_row,
                          struct panel_product *product)
{
    const struct gemm *gemm = strand->gemm;
    const struct thin_product *thin = &gemm->thin;
    struct block own = {depth.first, MAX(MIN(depth.size, gemm->k - depth.first), 0)};
    const float *in_place = NULL;
    if (product->rows <= job->kernels->strip_rows && !gemm->b_transposed &&
        own.size == depth.size && strand->columns.size % PANEL_WIDTH == 0)
        in_place = floats_at(&strand->matrix, depth.first, strand->columns.first);
    if (in_place) {
        product->panels = in_place;
        product->panel_step = PANEL_WIDTH;
        product->line_step = strand->matrix.row_bytes / (int64_t)sizeof(float);
        return;
    }
    product->panels = workspace->panels;
    product->panel_step = job->panel_step;
    if (own.size > 0)
        pack_panels(&(struct packing){job->kernels, strand->matrix, gemm->b_transposed,
                                      workspace->stage, workspace->panels, job->panel_step},
                    own, strand->columns);
    if (own.size < depth.size) {
        struct block rest = {MAX(depth.first - gemm->k, 0), depth.size - own.size};
        pack_thin(job, strand, rest, workspace->panels + own.size * PANEL_WIDTH);
        product->tail = (struct panel_tail){thin->a + first_row * thin->a_stride + rest.first,
                                            thin->a_stride, rest.size, thin->scale};
    }
}

void multiply_float_slab(const struct gemm_job *job, const struct workspace *workspace,
                         struct block rows, const struct slab *slab, const struct slab *next)
{
    struct panel_product products[GEMM_MAX_JOINED] = {{0}};
    struct epilogue epilogues[GEMM_MAX_JOINED];
    struct workspace rest = *workspace;
    struct block depth = slab->depth;
    for (int i = 0; i < slab->count; i++) {
        const struct gemm *gemm = slab->strands[i].gemm;
        struct block columns = slab->strands[i].columns;
        bool is_last = depth.first + depth.size == job->whole_depth;
        int64_t first = MIN(depth.first, gemm->k);
        epilogues[i] = epilogue_at(gemm->epilogue, rows.first, columns.first);
        products[i] = (struct panel_product){
            .rows = rows.size,
            .columns = columns.size,
            .depth = depth.size,
            .a = gemm->a + (gemm->a_transposed ? first * gemm->a_stride + rows.first
                                               : rows.first * gemm->a_stride + first),
            .c = gemm->c + rows.first * gemm->c_stride + columns.first,
            .a_stride = gemm->a_stride,
            .c_stride = gemm->c_stride,
            .accumulate = gemm->accumulate || depth.first > 0,
            .alpha = gemm->alpha,
            .epilogue = gemm->epilogue && is_last ? &epilogues[i] : NULL,
            .a_transposed = gemm->a_transposed,
            .upcoming = {next->count > 0 ? strand_bytes(next, i) : gemm->upcoming},
            .beside = i + 1 < slab->count ? &products[i + 1] : NULL,
        };
        supply_panels(job, &rest, &slab->strands[i], depth, rows.first, &products[i]);
        rest.panels += ceil_div(columns.size, PANEL_WIDTH) * job->panel_step;
    }
    if (products->a_transposed && rows.size > job->kernels->strip_rows &&
        products->columns > UNTURNED_COLUMNS)
        multiply_turned(job, workspace->stage, products[0], epilogues);
    else
        job->kernels->multiply(products);
}
