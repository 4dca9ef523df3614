/*
 * Builders for operators that pick elements by index. Indices are I64; a negative one counts from
 * the end, and one out of range fails the step with EBB_INVALID.
 */
#ifndef OPS_INDEXING_INDEXING_H
#define OPS_INDEXING_INDEXING_H

#include "graph/graph.h"

/* The axes of `indices` take the place of `axis`. */
struct value *make_gather(struct graph *graph, struct value *table, struct value *indices,
                          int axis);

/* The same, but that `padding_row` gets no gradient, as with PyTorch's padding_idx. -1 is none. */
struct value *make_padded_gather(struct graph *graph, struct value *table, struct value *indices,
                                 int axis, int32_t padding_row);

/* Whether the node is such a Gather of a matrix's rows. */
bool gathers_rows(const struct node *node);

/*
 * Turns such a node, of a frozen table of floats, into a Lookup. That has no operand for the table,
 * and gets the picked rows from the step's `read_rows`.
 */
void gather_by_lookup(struct graph *graph, struct node *node);

bool is_lookup(const struct node *node);

/* What a Lookup's task reads at most. */
struct lookup_reads {
    uint32_t tensor;
    uint64_t rows, row_bytes;
};
struct lookup_reads lookup_reads_of(const struct kernel_call *call);

enum scatter_mode { SCATTER_REPLACE, SCATTER_ADD, SCATTER_MULTIPLY, SCATTER_MAX, SCATTER_MIN };

/*
 * `table` [rows, ...] with `updates` [picks..., ...] put into the rows that `indices` [picks...]
 * name.
 */
struct value *make_scatter(struct graph *graph, struct value *table, struct value *indices,
                           struct value *updates, enum scatter_mode mode);

/*
 * Row-major positions in a tensor of `shape`, for gathering from it or scattering into it once it
 * is flat. `indices` is [..., k]: each k give axes [first_axis, first_axis + k), and the other axes
 * take the coordinates of the indices themselves.
 */
struct value *make_flat_indices(struct graph *graph, struct value *indices,
                                const struct shape *shape, int first_axis);

/*
 * Widens `axis` of `indices`, which has length 1, to `depth`: values[1] at the index, and values[0]
 * elsewhere. Here an index may be out of range.
 */
struct value *make_one_hot(struct graph *graph, struct value *indices, struct value *values,
                           int axis, int64_t depth);

/* The indices of the `count` largest or smallest along the last axis, the best first. */
struct value *make_best_indices(struct graph *graph, struct value *x, int64_t count, bool largest);

/* The row-major positions of the first `count` true elements. The mask is never sliced. */
struct value *make_true_positions(struct graph *graph, struct value *mask, int64_t count);

/* ---- For the kernels ---- */

ebb_status check_index_type(const struct value *indices, ebb_error *error);

/* Fails unless the indices are in [-length, length). */
ebb_status check_indices(const struct tensor *indices, int64_t length, ebb_error *error);

static inline int64_t index_from_start(int64_t index, int64_t length)
{
    return index < 0 ? index + length : index;
}

#endif
