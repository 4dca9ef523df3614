/* Runs a forward graph on formulas in place of numbers: one for each position of a sequence. */
#ifndef MODEL_STEP_PADDING_TRACE_H
#define MODEL_STEP_PADDING_TRACE_H

#include "graph/graph.h"

/*
 * A hash of how the first `kept` positions of `output` follow from the inputs and the weights. It
 * leaves out the terms that a mask cancels, and holds the sequence's length wherever that matters.
 * `length` is a prime that divides no axis but those of positions. EBB_INVALID if it cannot tell.
 */
ebb_status trace_formula(const struct graph *graph, const struct value *output, int64_t length,
                         int64_t kept, uint64_t *formula, ebb_error *error);

#endif
