/*
 * Kernels that read a frozen weight in its stored type: F32, F16, BF16 or a quantized float type.
 * The weight may lie at any address.
 */
#ifndef OPS_WEIGHTS_WEIGHTS_H
#define OPS_WEIGHTS_WEIGHTS_H

#include "graph/graph.h"
#include "ops/nn/epilogue.h"

/* Whether it is one of those types other than F32. */
static inline bool weight_is_narrow(enum dtype dtype)
{
    return dtype_is_float(dtype) && dtype != DTYPE_F32 && dtype != DTYPE_F64;
}

/* The frozen weight that `value` is the Cast of, if these kernels can read it. Else `value`. */
struct value *weight_behind_cast(struct value *value);

/* Elements [first, first + count), with the bits that dtype_convert_range() gives. */
void weight_decode(enum instruction_set isa, enum dtype dtype, const void *weight, int64_t first,
                   int64_t count, float *values);

/* Whole rows of a stored matrix, of which the columns from `first_column` on are read. */
struct weight_matrix {
    enum dtype dtype;
    const uint8_t *data;
    int64_t row_bytes, first_column;
};

/* C [m, n] = A [m, k] W, where W is [k, n], or [n, k] if it is `transposed`. A and C are dense. */
struct weight_product {
    int64_t m, n, k;
    const float *a;
    struct weight_matrix weight;
    float *c;
    bool transposed, accumulate;
    struct epilogue epilogue;
};

/* `call` gives the threads, the instruction set, the tile size and the scratch. */
size_t weight_product_scratch_bytes(const struct weight_product *product,
                                    const struct kernel_call *call);
void weight_product_run(const struct weight_product *product, const struct kernel_call *call);

#endif
