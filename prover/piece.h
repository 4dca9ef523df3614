/* The operators on one dense symbolic tensor. Each checks its operands, and fails the algebra. */
#ifndef PROVER_PIECE_H
#define PROVER_PIECE_H

#include "prover/term.h"

/* `b` is NULL for an operator of one operand. Two operands broadcast. */
struct piece piece_map(struct algebra *algebra, enum scalar_op op, const struct piece *a,
                       const struct piece *b);

/* Folds an axis, which stays with length 1. */
struct piece piece_fold(struct algebra *algebra, enum scalar_op op, const struct piece *x,
                        int64_t axis);

/* Indices first, first + step, and so on of one axis. Those outside it give zeros. */
struct piece piece_take(struct algebra *algebra, const struct piece *x, int64_t axis, int64_t first,
                        int64_t step, int64_t count);

struct piece piece_concat(struct algebra *algebra, const struct piece *a, const struct piece *b,
                          int64_t axis);
struct piece piece_transpose(struct algebra *algebra, const struct piece *x, int64_t axis,
                             int64_t other_axis);

/* [..., M, K] by [..., K, N]. The other axes broadcast. */
struct piece piece_matmul(struct algebra *algebra, const struct piece *a, const struct piece *b);

/* x [N, rows, C] by weight [O, taps, C], without padding. */
struct piece piece_conv(struct algebra *algebra, const struct piece *x, const struct piece *weight,
                        int64_t stride);

/* The length of an axis, or 0 and a failure if there is no such axis. */
int64_t piece_length(struct algebra *algebra, const struct piece *x, int64_t axis);

#endif
