/* Matrix products of any size. None needs scratch: each thread packs into its pool's workspace. */
#ifndef OPS_GEMM_GEMM_H
#define OPS_GEMM_GEMM_H

#include "ops/gemm/panels.h"

/*
 * Whole rows of a matrix in its stored type, at any address: F32, F16, BF16 or a quantized float
 * type. The columns from `first_column` on are read.
 */
struct stored_matrix {
    enum dtype dtype;
    const uint8_t *data;
    int64_t row_bytes, first_column;
};

#define GEMM_MAX_THIN_DEPTH 96

/* Such as LoRA adds: scale * A [m, k] B [k, n]. */
struct thin_product {
    int64_t k;
    const float *a, *b;
    int64_t a_stride, b_stride;
    float scale;
    bool b_transposed;
};

/* Row-major: C [m, n] = alpha * A [m, k] B [k, n], added to C if `accumulate`. */
struct gemm {
    int64_t m, n, k;
    const float *a, *b;
    float *c;
    int64_t a_stride, b_stride, c_stride; /* between rows as stored */
    bool a_transposed, b_transposed, accumulate;
    float alpha;
    const struct epilogue *epilogue; /* or NULL. Its bias and residual start where C does */
    struct stored_matrix stored;     /* in place of `b` and its stride, if it has a type */
    struct upcoming upcoming;        /* what the caller reads next, where one thread multiplies */

    /* These need a stored B, and an A that is not transposed. */
    struct thin_product thin; /* added to A B in the same pass */
    bool in_integers;         /* both A and B are rounded to 8 bits: see integers.c */
};

/* With that instruction set. A NULL pool is the calling thread, which may be a worker of one. */
void gemm_run(const struct gemm *gemm, enum instruction_set isa, struct pool *pool);

#define GEMM_MAX_JOINED 3

/* Products that differ only in n, their stored B, C and what is added, and so pack A once. */
void gemm_run_joined(const struct gemm *parts, int count, enum instruction_set isa,
                     struct pool *pool);

/* One product, with the widest set that the processor has. */
void gemm_serial(const struct gemm *gemm);
void gemm_parallel(const struct gemm *gemm, struct pool *pool);

/* Applies the epilogue, if there is one, to a block of C. */
void gemm_finish(const struct gemm *gemm, struct block rows, struct block columns);

/* The product that gives one block of C, but for the epilogue. B is `b`. */
struct gemm gemm_block(const struct gemm *gemm, struct block rows, struct block columns);

/* Cuts the blocks of C further, until `products` of depth `k` keep the threads evenly busy. */
void gemm_balance(struct blocks *rows, struct blocks *columns, int64_t k, int64_t products,
                  int threads);

/* Blocks of this size keep packing a small part of a product's time. */
#define GEMM_MAX_SIDE 768
#define GEMM_MAX_DEPTH 384

/* The most that becomes resident for each thread that multiplies. */
uint64_t gemm_bytes_per_thread(void);

/* Whether some products go to OpenBLAS on this processor. */
bool gemm_uses_blas(void);

/* Elements [first, first + count), with the bits that dtype_convert_range() gives. */
void stored_decode(enum instruction_set isa, enum dtype dtype, const void *stored, int64_t first,
                   int64_t count, float *values);

#endif
