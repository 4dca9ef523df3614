/*
 * The operators on one dense symbolic tensor. Each checks its operands, and sets the algebra's
 * sticky error if they are wrong.
 */
#ifndef PROVER_DENSE_H
#define PROVER_DENSE_H

#include "prover/term.h"

/* `b` is NULL for an operator of one operand. Two operands broadcast. */
struct dense_tensor dense_map(struct algebra *algebra, enum scalar_op op,
                              const struct dense_tensor *a, const struct dense_tensor *b);

/* Folds an axis, which stays with length 1. */
struct dense_tensor dense_fold(struct algebra *algebra, enum scalar_op op,
                               const struct dense_tensor *x, int64_t axis);

/* Indices first, first + step, and so on of one axis. Those outside it give zeros. */
struct dense_tensor dense_take(struct algebra *algebra, const struct dense_tensor *x, int64_t axis,
                               int64_t first, int64_t step, int64_t count);

struct dense_tensor dense_concat(struct algebra *algebra, const struct dense_tensor *a,
                                 const struct dense_tensor *b, int64_t axis);
struct dense_tensor dense_transpose(struct algebra *algebra, const struct dense_tensor *x,
                                    int64_t axis, int64_t other_axis);

/* [..., M, K] by [..., K, N]. The other axes broadcast. */
struct dense_tensor dense_matmul(struct algebra *algebra, const struct dense_tensor *a,
                                 const struct dense_tensor *b);

/* x [N, rows, C] by weight [O, taps, C], without padding. */
struct dense_tensor dense_conv(struct algebra *algebra, const struct dense_tensor *x,
                               const struct dense_tensor *weight, int64_t stride);

/* The length of an axis, or 0 and a failure if there is no such axis. */
int64_t dense_length(struct algebra *algebra, const struct dense_tensor *x, int64_t axis);

#endif
