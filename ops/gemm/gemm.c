/*
 * A thread takes a block of C. For each range of the depth it packs B into panels, which stay in
 * its second-level cache while the rows of A pass through the first. The ranges depend on the
 * product alone, so the order of every sum is the same however C is shared out.
 */
#include "ops/blas.h"
#include "ops/gemm/pack.h"

#include <assert.h>

/* Multiply-adds. A smaller product is not worth sharing between threads. */
#define LEAST_SHARED_WORK (1 << 16)
#define LEAST_BALANCED_WORK (1 << 19)

/* Up to this many rows of A, a transposed B is multiplied without being packed. */
#define DOTTED_ROWS 4

/* With one strip of A, B passes only once. So few of its rows can be followed by the prefetcher. */
#define SHALLOW_DEPTH 16

/* A transposed A is turned this many strips at a time, which uses its cache lines whole. */
#define TURNED_STRIPS 4
#define MOST_TURNED_ROWS 48

/* For so few columns of C it is read where it lies instead. */
#define UNTURNED_COLUMNS 64

/* Packing an element takes about as long as multiplying it by this many others. */
#define PACKING_COST 16

/* From this size each way, OpenBLAS's own overheads are small. */
#define LEAST_BLAS_SIDE 96

struct workspace {
    float *stage; /* for decoded rows of B, and then for turned rows of A */
    int64_t turned_rows;
    float *panels;
    int64_t panel_floats;
};

struct job {
    const struct gemm *gemm;
    const struct gemm_kernels *kernels;
    struct stored_matrix matrix;
    struct blocks rows, columns; /* of the threads' blocks */
    int64_t depth;               /* of a range */
};

/* ---- One block of C ---- */

/* Some columns of B, over a range of the depth. */
struct slab {
    struct block depth, columns;
};

static struct upcoming slab_bytes(const struct job *job, struct slab slab)
{
    if (slab.columns.size <= 0)
        return (struct upcoming){0};
    return job->gemm->b_transposed ? box_bytes(&job->matrix, slab.columns, slab.depth)
                                   : box_bytes(&job->matrix, slab.depth, slab.columns);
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

/* The same product for `rows` of C, which it keeps an epilogue for. */
static void move_down(struct panel_product *product, struct epilogue *epilogue, int64_t rows)
{
    product->c += rows * product->c_stride;
    *epilogue = epilogue_at(epilogue, rows, 0);
}

/* `product.a` is stored as [depth, rows]. */
static void multiply_turned(const struct job *job, const struct workspace *workspace,
                            struct panel_product product, struct epilogue *epilogue)
{
    const float *a = product.a;
    int64_t rows = product.rows, stride = product.a_stride, most = workspace->turned_rows;
    struct upcoming next_slab = product.upcoming[0];
    product.a = workspace->stage;
    product.a_stride = STAGE_STRIDE;
    for (int64_t first = 0; first < rows; first += most) {
        product.rows = MIN(rows - first, most);
        int64_t end = first + product.rows;
        job->kernels->transpose(a + first, stride, product.depth, product.rows, workspace->stage,
                                STAGE_STRIDE);
        product.upcoming[0] = share_of(next_slab, (struct block){first, product.rows}, rows);
        product.upcoming[1] =
            (struct upcoming){a + end, product.depth, MIN(rows - end, most) * (int64_t)sizeof *a,
                              stride * (int64_t)sizeof *a};
        job->kernels->multiply(&product);
        if (end < rows)
            move_down(&product, epilogue, product.rows);
    }
}

static void multiply_slab(const struct job *job, const struct workspace *workspace,
                          struct block rows, struct slab slab, struct slab next)
{
    const struct gemm *gemm = job->gemm;
    struct block depth = slab.depth, columns = slab.columns;
    struct epilogue epilogue = epilogue_at(gemm->epilogue, rows.first, columns.first);
    struct panel_product product = {
        .rows = rows.size,
        .columns = columns.size,
        .depth = depth.size,
        .a = gemm->a + (gemm->a_transposed ? depth.first * gemm->a_stride + rows.first
                                           : rows.first * gemm->a_stride + depth.first),
        .c = gemm->c + rows.first * gemm->c_stride + columns.first,
        .a_stride = gemm->a_stride,
        .c_stride = gemm->c_stride,
        .accumulate = gemm->accumulate || depth.first > 0,
        .alpha = gemm->alpha,
        .epilogue = gemm->epilogue && depth.first + depth.size == gemm->k ? &epilogue : NULL,
        .upcoming = {slab_bytes(job, next)},
    };
    bool passes_once = rows.size <= job->kernels->strip_rows;
    if (passes_once && !gemm->b_transposed && columns.size % PANEL_WIDTH == 0)
        product.panels = floats_at(&job->matrix, depth.first, columns.first);
    if (product.panels) {
        product.panel_step = PANEL_WIDTH;
        product.line_step = job->matrix.row_bytes / (int64_t)sizeof(float);
    } else {
        product.panels = workspace->panels;
        product.panel_step = panel_step_for(job->depth);
        pack_panels(&(struct packing){job->kernels, job->matrix, gemm->b_transposed,
                                      workspace->stage, workspace->panels, product.panel_step},
                    depth, columns);
    }
    product.a_transposed = gemm->a_transposed && (passes_once || columns.size <= UNTURNED_COLUMNS);
    if (gemm->a_transposed && !product.a_transposed)
        multiply_turned(job, workspace, product, &epilogue);
    else
        job->kernels->multiply(&product);
}

/* A depth of 0 still takes one turn, which clears the result. */
static void multiply_by_panels(const struct job *job, const struct workspace *workspace,
                               struct block rows, struct block columns)
{
    int64_t k = job->gemm->k, end = columns.first + columns.size;
    int64_t panels = ceil_div(columns.size, PANEL_WIDTH);
    int64_t most = workspace->panel_floats / panel_step_for(job->depth);
    int64_t width = ceil_div(panels, ceil_div(panels, most)) * PANEL_WIDTH;
    struct slab slab = {{0, MIN(job->depth, k)}, {columns.first, MIN(width, columns.size)}};
    while (slab.columns.size > 0) {
        struct slab next = slab;
        next.depth.first += job->depth;
        if (next.depth.first >= k) {
            next.depth.first = 0;
            next.columns.first += width;
            next.columns.size = MIN(width, end - next.columns.first);
        }
        next.depth.size = MIN(job->depth, k - next.depth.first);
        multiply_slab(job, workspace, rows, slab, next);
        slab = next;
    }
}

/* Adds to `sums` what the depth from `first` on gives for one column, by way of decoded floats. */
static void add_staged_dots(const struct job *job, int64_t column, int64_t first, float *stage,
                            float *sums)
{
    const struct gemm *gemm = job->gemm;
    for (; first < gemm->k; first += DECODED_FLOATS) {
        int64_t count = MIN(DECODED_FLOATS, gemm->k - first);
        const float *weights = floats_at(&job->matrix, column, first);
        if (!weights) {
            decode_box(job->kernels, &job->matrix, (struct block){column, 1},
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

/* One row of A takes the weights straight from the registers that they are decoded into. */
static void multiply_by_dots(const struct job *job, struct block columns, float *stage)
{
    const struct gemm *gemm = job->gemm;
    struct decoding fused =
        decoding_of(&job->matrix, columns, (struct block){0, gemm->m == 1 ? gemm->k : 0});
    for (int64_t column = columns.first; column < columns.first + columns.size; column++) {
        float sums[DOTTED_ROWS] = {fused.groups > 0 ? job->kernels->dot(&fused, gemm->a) : 0};
        fused.data += fused.row_bytes;
        add_staged_dots(job, column, fused.groups * GROUP_ELEMENTS, stage, sums);
        for (int64_t row = 0; row < gemm->m; row++) {
            float *c = gemm->c + row * gemm->c_stride + column;
            *c = gemm->alpha * sums[row] + (gemm->accumulate ? *c : 0);
        }
    }
    gemm_finish(gemm, (struct block){0, gemm->m}, columns);
}

static bool takes_dots(const struct gemm *gemm)
{
    return gemm->m <= DOTTED_ROWS && gemm->b_transposed && !gemm->a_transposed &&
           gemm->k >= GROUP_ELEMENTS;
}

static void multiply_block(const struct job *job, const struct workspace *workspace, size_t item)
{
    struct block rows = block_take(&job->rows, &item), columns = block_take(&job->columns, &item);
    if (takes_dots(job->gemm))
        multiply_by_dots(job, columns, workspace->stage);
    else
        multiply_by_panels(job, workspace, rows, columns);
}

/* Outside a pool, as when constants are folded, one panel at a time gives the same bits. */
__attribute__((noinline)) static void multiply_on_stack(const struct job *job, size_t item)
{
    _Alignas(64) float stage[DECODED_FLOATS], panel[(PANEL_MAX_DEPTH + 1) * PANEL_WIDTH];
    multiply_block(
        job, &(struct workspace){stage, job->kernels->strip_rows, panel, COUNT_OF(panel)}, item);
}

static int64_t workspace_floats(const struct gemm_kernels *kernels)
{
    return MOST_TURNED_ROWS * STAGE_STRIDE +
           kernels->cached_panels * panel_step_for(PANEL_MAX_DEPTH);
}

static void multiply_item(void *context, size_t item, int worker)
{
    (void)worker;
    const struct job *job = context;
    float *memory = pool_workspace();
    if (!memory) {
        multiply_on_stack(job, item);
        return;
    }
    int64_t stage_floats = (int64_t)MOST_TURNED_ROWS * STAGE_STRIDE;
    multiply_block(job,
                   &(struct workspace){memory, TURNED_STRIPS * job->kernels->strip_rows,
                                       memory + stage_floats,
                                       workspace_floats(job->kernels) - stage_floats},
                   item);
}

/* ---- Sharing C out ---- */

static struct blocks blocks_of_units(int64_t extent, int64_t parts, int64_t unit)
{
    int64_t size = ceil_div(ceil_div(extent, unit), parts) * unit;
    return (struct blocks){extent, size, ceil_div(extent, size)};
}

/*
 * Each block packs its own part of B, and stages its own rows of A. This takes the grid with which
 * the last thread ends soonest. Columns are then cut down to what is packed at once, which costs
 * nothing more and lets a thread that is held up leave work to the others.
 */
static void share_out(struct job *job, int threads)
{
    const struct gemm *gemm = job->gemm;
    if ((double)gemm->m * (double)gemm->n * (double)gemm->k < LEAST_SHARED_WORK)
        threads = 1;
    int64_t most = job->kernels->cached_panels * PANEL_WIDTH * PANEL_MAX_DEPTH / job->depth;
    double best = INFINITY;
    for (int down = 1; down <= (takes_dots(gemm) ? 1 : threads); down++) {
        if (threads % down)
            continue;
        int64_t across = threads / down,
                rounds = threads > 1 ? ceil_div(gemm->n, across * most) : 1;
        struct blocks rows = blocks_of_units(gemm->m, down, job->kernels->strip_rows);
        struct blocks columns = blocks_of_units(gemm->n, across * rounds, PANEL_WIDTH);
        double cost = (double)(rows.size + PACKING_COST) * (double)(columns.size + PACKING_COST) *
                      (double)ceil_div(rows.count * columns.count, threads);
        if (cost < best) {
            best = cost;
            job->rows = rows;
            job->columns = columns;
        }
    }
}

/* Ranges of the depth are even, and start at a group of a quantized matrix. */
static int64_t depth_for(const struct gemm *gemm, const struct gemm_kernels *kernels)
{
    int64_t k = MAX(gemm->k, 1);
    if (gemm->m <= kernels->strip_rows && !gemm->b_transposed && gemm->n > 4 * PANEL_WIDTH)
        return MIN(k, SHALLOW_DEPTH);
    return MIN(k, blocks_of_units(k, ceil_div(k, PANEL_MAX_DEPTH), GROUP_ELEMENTS).size);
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
    if (gemm->m <= 0 || gemm->n <= 0)
        return;
    if (suits_blas(gemm, isa)) {
        blas_multiply(gemm, pool);
        return;
    }
    struct job job = {gemm, gemm_kernels_for(isa), matrix_of(gemm)};
    job.depth = depth_for(gemm, job.kernels);
    share_out(&job, pool_threads(pool));
    pool_run(pool, (size_t)(job.rows.count * job.columns.count), multiply_item, &job);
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
    uint64_t bytes = (uint64_t)workspace_floats(gemm_kernels_for(simd_best())) * sizeof(float);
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
