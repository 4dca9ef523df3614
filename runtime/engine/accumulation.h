/*
 * Makes the batches of one update count as one large batch would: each by its number of labels,
 * or with class weights by the sum of theirs.
 *
 * How many labels the later batches have is not known when the first one runs. So a batch's
 * gradient is weighed against that of the first, and the update divides by the sum of the weights.
 * If all batches have as many labels, both factors are exactly 1.
 */
#ifndef RUNTIME_ENGINE_ACCUMULATION_H
#define RUNTIME_ENGINE_ACCUMULATION_H

#include "graph/op.h"

/* The batches that the next update has had so far. All zeros is none. Checkpoints hold it. */
struct accumulation {
    double unit_labels; /* those of a batch that weighs 1; 0 until a batch has had any */
    double weight;      /* of all the batches */
    double labels, loss_sum;
};

/* Counts one more batch, of `batches` in a full update, and sets the step's two factors. */
void accumulation_add(struct accumulation *sum, double labels, unsigned batches,
                      struct step_context *step);

/* The same for a batch whose labels only the caller knows. It weighs 1. */
void accumulation_add_uncounted(struct accumulation *sum, unsigned batches,
                                struct step_context *step);

#endif
