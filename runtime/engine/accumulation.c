#include "runtime/engine/accumulation.h"

static void add_weight(struct accumulation *sum, double weight, unsigned batches,
                       struct step_context *step)
{
    sum->weight += weight;
    step->batch_factor = weight;
    step->update_factor = sum->weight > 0 ? batches / sum->weight : 1;
}

void accumulation_add(struct accumulation *sum, double labels, unsigned batches,
                      struct step_context *step)
{
    if (sum->unit_labels == 0)
        sum->unit_labels = labels;
    add_weight(sum, labels > 0 ? labels / sum->unit_labels : 0, batches, step);
}

void accumulation_add_uncounted(struct accumulation *sum, unsigned batches,
                                struct step_context *step)
{
    add_weight(sum, 1, batches, step);
}
