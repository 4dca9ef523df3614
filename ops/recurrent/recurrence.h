/*
 * One direction of a recurrent layer over a whole sequence, as one node. The inputs' share of the
 * gates is an ordinary product made beforehand, and so are the weights' gradients afterwards; only
 * the product with the state runs step by step. Gates are in ONNX's order.
 */
#ifndef OPS_RECURRENT_RECURRENCE_H
#define OPS_RECURRENT_RECURRENCE_H

#include "graph/graph.h"

enum cell {
    CELL_TANH,
    CELL_RELU,
    CELL_LSTM,            /* input, output, forget, candidate. Its state is h, then c */
    CELL_GRU,             /* update, reset, candidate. Resets after the product, as PyTorch does */
    CELL_GRU_RESET_FIRST, /* ONNX's default */
};

static inline int64_t cell_gates(enum cell cell)
{
    return cell == CELL_LSTM ? 4 : cell >= CELL_GRU ? 3 : 1;
}

static inline int64_t cell_states(enum cell cell)
{
    return cell == CELL_LSTM ? 2 : 1;
}

/* With B samples, T steps, H units, and G gates and S states of H each. */
struct recurrence {
    enum cell cell;
    bool is_reversed;
    struct value *sums;    /* [B, T, G H]: the inputs' share, with the biases */
    struct value *weight;  /* [G H, H] */
    struct value *start;   /* [B, S H] */
    struct value *extra;   /* an LSTM's peepholes [3 H], or CELL_GRU's inner bias [H]; or NULL */
    struct value *lengths; /* I64 [B], or NULL. Past its length a sample gives zeros, and rests */
};

/* Gives h at every step, [B, T, H], and the last state, [B, S H]. */
struct value *make_recurrence(struct graph *graph, const struct recurrence *recurrence,
                              struct value **final);

#endif
