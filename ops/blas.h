/* The one place that calls OpenBLAS. */
#ifndef OPS_BLAS_H
#define OPS_BLAS_H

#include "base/pool.h"
#include "ops/blocks.h"

#include <stdbool.h>
#include <stdint.h>

/* Row-major: C [m, n] = alpha * A [m, k] B [k, n], added to C if `accumulate`. */
struct gemm {
    int64_t m, n, k;
    const float *a, *b;
    float *c;
    int64_t a_stride, b_stride, c_stride; /* between rows as stored */
    bool a_transposed, b_transposed, accumulate;
    float alpha;
};

/* On the calling thread, which may be a worker of the pool. */
void gemm_serial(const struct gemm *gemm);
void gemm_parallel(const struct gemm *gemm, struct pool *pool);

/* The product that gives one block of C. */
struct gemm gemm_block(const struct gemm *gemm, struct block rows, struct block columns);

/* Cuts the blocks of C further, until `products` of depth `k` keep the threads evenly busy. */
void gemm_balance(struct blocks *rows, struct blocks *columns, int64_t k, int64_t products,
                  int threads);

/* OpenBLAS gets no more at once, which bounds its packing buffers. Larger products are cut. */
#define GEMM_MAX_SIDE 768
#define GEMM_MAX_DEPTH 384

/* Makes OpenBLAS single-threaded, process-wide. Fails if this build cannot serve `threads` callers.
 */
ebb_status blas_prepare(int threads, ebb_error *error);

/* At most this much of OpenBLAS's packing buffers becomes resident for each calling thread. */
uint64_t blas_bytes_per_thread(void);

/* The version, and the kernels chosen. */
void blas_describe(char *text, size_t capacity);

#endif
