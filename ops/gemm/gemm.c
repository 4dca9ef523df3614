/*
 * A thread takes a block of C. For each range of the depth it packs B into panels, which stay in
 * its second-level cache while the rows of A pass through the first. The ranges depend on the
 * product alone, so the order of every sum is the same however C is shared out.
 */
#include "ops/blas.h"
#include "ops/gemm/job.h"

#include <assert.h>

/* Multiply-adds. A smaller product is not worth sharing between threads. */
#define LEAST_SHARED_WORK (1 << 16)
#define LEAST_BALANCED_WORK (1 << 19)

/* Packing an element takes about as long as multiplying it by this many others. */
#define PACKING_COST 16

/* From this size each way, OpenBLAS's own overheads are small. */
#define LEAST_BLAS_SIDE 96

/* One panel of any kind. */
#define LEAST_PANEL_FLOATS                                                                         \
    ((CODED_MAX_DEPTH / 4 + CODED_MAX_DEPTH / CODED_DEPTH + GEMM_MAX_THIN_DEPTH) * PANEL_WIDTH)

_Static_assert(LEAST_PANEL_FLOATS >= (PANEL_MAX_DEPTH + 1) * PANEL_WIDTH, "or one of floats");

/* ---- One block of C ---- */

static int64_t padded_columns(const struct gemm *gemm)
{
    return ceil_div(gemm->n, PANEL_WIDTH) * PANEL_WIDTH;
}

struct slab slab_of(const struct gemm_job *job, struct block depth, struct block columns)
{
    struct slab slab = {depth};
    for (const struct gemm *gemm = job->parts; gemm < job->parts + job->count; gemm++) {
        int64_t first = MAX(columns.first, 0), end = MIN(columns.first + columns.size, gemm->n);
        if (first < end)
            slab.strands[slab.count++] =
                (struct strand){gemm, matrix_of(gemm), {first, end - first}};
        columns.first -= padded_columns(gemm);
    }
    return slab;
}

struct upcoming strand_bytes(const struct slab *slab, int index)
{
    const struct strand *strand = &slab->strands[index];
    if (index >= slab->count || slab->depth.first >= strand->gemm->k)
        return (struct upcoming){0};
    struct block depth = slab->depth;
    depth.size = MIN(depth.size, strand->gemm->k - depth.first);
    return strand->gemm->b_transposed ? box_bytes(&strand->matrix, strand->columns, depth)
                                      : box_bytes(&strand->matrix, depth, strand->columns);
}

void pack_thin(const struct gemm_job *job, const struct strand *strand, struct block depth,
               float *panels)
{
    const struct thin_product *thin = &strand->gemm->thin;
    struct stored_matrix matrix =
        matrix_of(&(struct gemm){.b = thin->b, .b_stride = thin->b_stride});
    pack_panels(
        &(struct packing){job->kernels, matrix, thin->b_transposed, NULL, panels, job->panel_step},
        depth, strand->columns);
}

/* A depth of 0 still takes one turn, which clears the result. */
static void multiply_by_slabs(const struct gemm_job *job, const struct workspace *workspace,
                              struct block rows, struct block columns)
{
    int64_t most = workspace->panel_floats / job->panel_step * PANEL_WIDTH;
    struct blocks widths = blocks_of_units(columns.size, ceil_div(columns.size, most), PANEL_WIDTH);
    struct blocks depths = {job->whole_depth, job->depth,
                            MAX(ceil_div(job->whole_depth, job->depth), 1)};
    struct slab slab = {0};
    for (int64_t i = 0, count = widths.count * depths.count; i <= count; i++) {
        struct slab next = {0};
        if (i < count) {
            struct block part = block_at(&widths, i / depths.count);
            part.first += columns.first;
            next = slab_of(job, block_at(&depths, i % depths.count), part);
        }
        if (slab.count > 0)
            (job->integers ? multiply_integer_slab : multiply_float_slab)(job, workspace, rows,
                                                                          &slab, &next);
        slab = next;
    }
}

static bool takes_dots(const struct gemm *gemm)
{
    return gemm->m <= DOTTED_ROWS && gemm->b_transposed && !gemm->a_transposed &&
           gemm->k >= GROUP_ELEMENTS;
}

static void multiply_block(const struct gemm_job *job, size_t item, float *memory,
                           int64_t panel_floats)
{
    struct workspace workspace = {memory, memory + WORKSPACE_STAGE_FLOATS, panel_floats};
    struct block rows = block_take(&job->rows, &item), columns = block_take(&job->columns, &item);
    if (!takes_dots(job->parts)) {
        multiply_by_slabs(job, &workspace, rows, columns);
        return;
    }
    struct slab slab = slab_of(job, (struct block){0, job->whole_depth}, columns);
    for (int i = 0; i < slab.count; i++)
        multiply_by_dots(job, &workspace, &slab.strands[i]);
}

/* Outside a pool, as when constants are folded, one panel at a time gives the same bits. */
__attribute__((noinline)) static void multiply_on_stack(const struct gemm_job *job, size_t item)
{
    _Alignas(64) float memory[WORKSPACE_STAGE_FLOATS + LEAST_PANEL_FLOATS];
    multiply_block(job, item, memory, LEAST_PANEL_FLOATS);
}

static void multiply_item(void *context, size_t item, int worker)
{
    (void)worker;
    const struct gemm_job *job = context;
    if (pool_workspace())
        multiply_block(job, item, pool_workspace(), panels_cached_floats(job->isa));
    else
        multiply_on_stack(job, item);
}

/* ---- Sharing C out ---- */

/*
 * Each block packs its own part of B, and stages its own rows of A. This takes the grid with which
 * the last thread ends soonest. Columns are cut down to what is packed at once, which costs
 * nothing more and lets a thread that is held up leave work to the others.
 */
static void share_out(struct gemm_job *job, int64_t n, int threads)
{
    const struct gemm *gemm = job->parts;
    if ((double)gemm->m * (double)n * (double)gemm->k < LEAST_SHARED_WORK)
        threads = 1;
    int64_t most = panels_cached_floats(job->isa) / job->panel_step * PANEL_WIDTH;
    int64_t strip_rows = job->integers ? job->integers->strip_rows : job->kernels->strip_rows;
    double packing = job->integers ? 4 * PACKING_COST : PACKING_COST, best = INFINITY;
    for (int down = 1; down <= (takes_dots(gemm) ? 1 : threads); down++) {
        if (threads % down)
            continue;
        int64_t across = threads / down, rounds = threads > 1 ? ceil_div(n, across * most) : 1;
        struct blocks rows = blocks_of_units(gemm->m, down, strip_rows);
        struct blocks columns = blocks_of_units(n, across * rounds, PANEL_WIDTH);
        double cost = ((double)rows.size + packing) * ((double)columns.size + packing) *
                      (double)ceil_div(rows.count * columns.count, threads);
        if (cost < best) {
            best = cost;
            job->rows = rows;
            job->columns = columns;
        }
    }
}

void gemm_run_joined(const struct gemm *parts, int count, enum instruction_set isa,
                     struct pool *pool)
{
    assert(count <= GEMM_MAX_JOINED && parts->thin.k <= GEMM_MAX_THIN_DEPTH);
    int64_t n = 0;
    for (int i = 0; i < count; i++)
        n += padded_columns(&parts[i]);
    if (n == 0 || parts->m == 0)
        return;
    struct gemm_job job = {parts, count, isa, gemm_kernels_for(isa)};
    if (parts->in_integers && parts->k > 0) {
        job.integers = integer_kernels_for(isa);
        plan_integer_slabs(&job);
    } else {
        plan_float_slabs(&job);
    }
    share_out(&job, n, pool_threads(pool));
    pool_run(pool, (size_t)(job.rows.count * job.columns.count), multiply_item, &job);
}

/*
 * OpenBLAS's kernels for ARM are tuned on each core, which ours are not, and on old x86 it has
 * wider ones. With AVX2 and AVX-512 ours are faster at every size.
 */
static bool suits_blas(const struct gemm *gemm, enum instruction_set isa)
{
    return isa == ISA_BASELINE && !gemm->stored.dtype &&
           MIN(MIN(gemm->m, gemm->n), gemm->k) >= LEAST_BLAS_SIDE;
}

void gemm_run(const struct gemm *gemm, enum instruction_set isa, struct pool *pool)
{
    if (suits_blas(gemm, isa))
        blas_multiply(gemm, pool);
    else
        gemm_run_joined(gemm, 1, isa, pool);
}

void gemm_parallel(const struct gemm *gemm, struct pool *pool)
{
    gemm_run(gemm, simd_best(), pool);
}

void gemm_serial(const struct gemm *gemm)
{
    gemm_run(gemm, simd_best(), NULL);
}

bool gemm_uses_blas(void)
{
    return simd_best() == ISA_BASELINE;
}

uint64_t gemm_bytes_per_thread(void)
{
    uint64_t bytes =
        (uint64_t)(WORKSPACE_STAGE_FLOATS + panels_cached_floats(simd_best())) * sizeof(float);
    assert(bytes <= POOL_WORKSPACE_BYTES);
    return round_up(bytes, 16 * KIB) + (gemm_uses_blas() ? blas_bytes_per_thread() : 0);
}

void gemm_finish(const struct gemm *gemm, struct block rows, struct block columns)
{
    for (int64_t row = rows.first; gemm->epilogue && row < rows.first + rows.size; row++) {
        struct epilogue epilogue = epilogue_at(gemm->epilogue, row, 0);
        epilogue_apply(&epilogue, gemm->c + row * gemm->c_stride, (struct block){0, 1}, columns);
    }
}

struct gemm gemm_block(const struct gemm *gemm, struct block rows, struct block columns)
{
    struct gemm block = *gemm;
    block.m = rows.size;
    block.n = columns.size;
    block.a += rows.first * (gemm->a_transposed ? 1 : gemm->a_stride);
    block.b += columns.first * (gemm->b_transposed ? gemm->b_stride : 1);
    block.c += rows.first * gemm->c_stride + columns.first;
    return block;
}

void gemm_balance(struct blocks *rows, struct blocks *columns, int64_t k, int64_t products,
                  int threads)
{
    while (threads > 1 && rows->size * columns->size * k >= LEAST_BALANCED_WORK) {
        int64_t items = products * rows->count * columns->count;
        if (items >= 6 * threads || (items >= 2 * threads && items % threads == 0))
            return;
        struct blocks *longer = rows->size >= columns->size ? rows : columns;
        if (longer->size <= 32)
            return;
        int64_t size = ceil_div(ceil_div(longer->extent, longer->count + 1), 16) * 16;
        *longer = blocks_within(longer->extent, MIN(size, longer->size - 1));
    }
}
