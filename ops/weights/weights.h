/* What operators share that read a frozen weight in its stored type. */
#ifndef OPS_WEIGHTS_WEIGHTS_H
#define OPS_WEIGHTS_WEIGHTS_H

#include "ops/gemm/gemm.h"

static inline bool weight_is_narrow(enum dtype dtype)
{
    return dtype_is_float(dtype) && dtype != DTYPE_F32 && dtype != DTYPE_F64;
}

/* The frozen weight that `value` is the Cast of, if kernels can read it. Else `value`. */
struct value *weight_behind_cast(struct value *value);

/* Whether products with this matrix run in 8-bit integers. */
bool multiplies_in_integers(const struct graph *graph, const struct value *weight);

/*
 * The loops of a product of `x` with a frozen matrix. Those of the rows come first, one for each
 * leading axis. The input's rows, the columns and the depth each keep a length that makes decoding
 * pay, for as long as another loop can be cut.
 */
void add_row_loops(struct loop_nest *nest, const struct shape *x);
void follow_row_loops(struct axis_map *axes, const struct shape *x);
int add_weight_loop(struct loop_nest *nest, const struct shape *x, int64_t extent);

/* A task gets whole rows of the matrix, which are a tile as it lies in the file. */
void follow_weight_loops(struct axis_map *axes, const struct value *weight, int rows, int columns);

/* It picks its own columns from those: the ones that the last axis of the box `along` has. */
struct stored_matrix stored_weight(const struct tensor *weight, const struct tensor *along);

#endif
