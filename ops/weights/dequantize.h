#ifndef OPS_WEIGHTS_DEQUANTIZE_H
#define OPS_WEIGHTS_DEQUANTIZE_H

#include "graph/graph.h"

/*
 * (codes - zeros) * scales, as F32. `scales` and `zeros`, which may be NULL, are F32 and have the
 * rank of `codes`. An axis of theirs has length 1, or that of the codes; but along `axis` each of
 * them serves `block` codes in a row. Nothing gets a gradient.
 */
struct value *make_dequantize(struct graph *graph, struct value *codes, struct value *scales,
                              struct value *zeros, int axis, int64_t block);

#endif
