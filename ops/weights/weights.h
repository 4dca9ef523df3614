/* Frozen weights that kernels read in their stored type: F16, BF16 or a quantized float type. */
#ifndef OPS_WEIGHTS_WEIGHTS_H
#define OPS_WEIGHTS_WEIGHTS_H

#include "ops/gemm/gemm.h"

static inline bool weight_is_narrow(enum dtype dtype)
{
    return dtype_is_float(dtype) && dtype != DTYPE_F32 && dtype != DTYPE_F64;
}

/* The frozen weight that `value` is the Cast of, if kernels can read it. Else `value`. */
struct value *weight_behind_cast(struct value *value);

#endif
