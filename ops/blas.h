/* The one place that calls OpenBLAS. */
#ifndef OPS_BLAS_H
#define OPS_BLAS_H

#include "ops/gemm/gemm.h"

/* B is `b`. gemm_run() sends here the products that suit OpenBLAS. */
void blas_multiply(const struct gemm *gemm, struct pool *pool);

/* Makes OpenBLAS single-threaded. Fails if `threads` will call a build that cannot serve them. */
ebb_status blas_prepare(int threads, ebb_error *error);

/* At most this much of OpenBLAS's packing buffers becomes resident for each calling thread. */
uint64_t blas_bytes_per_thread(void);

/* The version, and the kernels chosen. */
void blas_describe(char *text, size_t capacity);

#endif
