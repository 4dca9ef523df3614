/* Matrix products, as single-threaded OpenBLAS calls of bounded size. */
#include "ops/blas.h"

#include <cblas.h>
#include <stdio.h>
#include <string.h>

#define MAX_SIDE 512
#define MAX_DEPTH 384

/*
 * OpenBLAS packs at most all of each operand, whatever its blocking for the processor, so a limit
 * on the operands of one call bounds its two panels. The largest blocks get less depth, as it
 * would itself give them on a Cortex-A53 or A72.
 */
#define PANEL_FLOATS (MAX_SIDE * 224)
#define WIDEST_UNROLL 16
#define LARGEST_PAGE_BYTES (16 * KIB)

/* memset() can claim a cache line without reading it, which OpenBLAS's own loop cannot. */
static void clear_result(const struct gemm *gemm)
{
    int64_t runs = gemm->c_stride == gemm->n ? 1 : gemm->m;
    for (int64_t run = 0; run < runs; run++)
        memset(gemm->c + run * gemm->c_stride, 0,
               (size_t)(gemm->m / runs * gemm->n) * sizeof(float));
}

/* C is at most MAX_SIDE each way. */
static void multiply_block(const struct gemm *gemm)
{
    if (!gemm->accumulate)
        clear_result(gemm);
    int64_t side = ceil_div(MAX(MAX(gemm->m, gemm->n), 1), WIDEST_UNROLL) * WIDEST_UNROLL;
    struct blocks depths = blocks_within(gemm->k, MIN(MAX_DEPTH, PANEL_FLOATS / side));
    for (int64_t i = 0; i < depths.count; i++) {
        struct block depth = block_at(&depths, i);
        const float *a = gemm->a + depth.first * (gemm->a_transposed ? gemm->a_stride : 1);
        const float *b = gemm->b + depth.first * (gemm->b_transposed ? 1 : gemm->b_stride);
        cblas_sgemm(CblasRowMajor, gemm->a_transposed ? CblasTrans : CblasNoTrans,
                    gemm->b_transposed ? CblasTrans : CblasNoTrans, (blasint)gemm->m,
                    (blasint)gemm->n, (blasint)depth.size, gemm->alpha, a, (blasint)gemm->a_stride,
                    b, (blasint)gemm->b_stride, 1, gemm->c, (blasint)gemm->c_stride);
    }
}

struct shared_product {
    const struct gemm *gemm;
    struct blocks rows, columns;
};

static void multiply_item(void *context, size_t item, int worker)
{
    (void)worker;
    const struct shared_product *product = context;
    struct block columns = block_take(&product->columns, &item);
    struct block rows = block_take(&product->rows, &item);
    struct gemm block = gemm_block(product->gemm, rows, columns);
    multiply_block(&block);
    gemm_finish(product->gemm, rows, columns);
}

void blas_multiply(const struct gemm *gemm, struct pool *pool)
{
    struct shared_product product = {gemm, blocks_within(gemm->m, MAX_SIDE),
                                     blocks_within(gemm->n, MAX_SIDE)};
    gemm_balance(&product.rows, &product.columns, gemm->k, 1, pool_threads(pool));
    pool_run(pool, (size_t)(product.rows.count * product.columns.count), multiply_item, &product);
}

ebb_status blas_prepare(int threads, ebb_error *error)
{
    bool is_shared = threads > 1 && gemm_uses_blas();
    if (is_shared && openblas_get_parallel() == OPENBLAS_SEQUENTIAL)
        return fail(error, EBB_INVALID,
                    "this is OpenBLAS's serial build, which %d threads cannot call at once. "
                    "Install libopenblas0-pthread, or use one thread",
                    threads);
    /* There the count below binds one thread alone, and each worker would start a team of its own.
     */
    if (is_shared && openblas_get_parallel() == OPENBLAS_OPENMP)
        return fail(error, EBB_INVALID,
                    "this is OpenBLAS's OpenMP build, whose own threads the budget cannot cover. "
                    "Install libopenblas0-pthread, or use one thread");
    openblas_set_num_threads(1);
    return EBB_OK;
}

uint64_t blas_bytes_per_thread(void)
{
    /* Each panel may start and end inside a page. */
    return 2 * (PANEL_FLOATS * sizeof(float) + 2 * LARGEST_PAGE_BYTES);
}

void blas_describe(char *text, size_t capacity)
{
    char version[32] = "";
    (void)sscanf(openblas_get_config(), "OpenBLAS %31s", version);
    (void)snprintf(text, capacity, "OpenBLAS %s, %s", version, openblas_get_corename());
}
