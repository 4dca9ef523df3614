/* The kernels of a recurrence and of its gradient, and the operands that they expect. */
#ifndef OPS_RECURRENT_CELLS_H
#define OPS_RECURRENT_CELLS_H

#include "ops/recurrent/recurrence.h"

struct recurrence_attributes {
    int32_t cell, is_reversed;
};

/* The inputs of both. The gradient has GATES in the place of SUMS, and BEFORE in that of START. */
enum { IN_SUMS, IN_START, IN_WEIGHT, IN_EXTRA, IN_LENGTHS, IN_D_HIDDEN, IN_D_FINAL };

/* GATES is [B, T, cell_kept() H], after activation. BEFORE is [B, T, S H], each step's state. */
enum { OUT_HIDDEN, OUT_FINAL, OUT_GATES, OUT_BEFORE };
enum { OUT_D_SUMS, OUT_D_START };

/* A GRU keeps a fourth part: what the reset gate multiplied, or else that product. */
static inline int64_t cell_kept(enum cell cell)
{
    return cell >= CELL_LSTM ? 4 : 1;
}

ebb_status cells_forward(const struct kernel_call *call, ebb_error *error);

/* Takes H floats of scratch for each sample. */
ebb_status cells_backward(const struct kernel_call *call, ebb_error *error);

#endif
