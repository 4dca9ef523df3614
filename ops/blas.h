/* The one place that calls OpenBLAS. */
#ifndef OPS_BLAS_H
#define OPS_BLAS_H

#include "base/pool.h"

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

/* Makes OpenBLAS single-threaded, process-wide. Fails if this build cannot serve `threads` callers.
 */
ebb_status blas_prepare(int threads, ebb_error *error);

/* At most this much of OpenBLAS's packing buffers becomes resident for each calling thread. */
uint64_t blas_bytes_per_thread(void);

/* The version, and the kernels chosen. */
void blas_describe(char *text, size_t capacity);

#endif
