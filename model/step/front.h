/*
 * A model's frozen front: its first layers, as far as training never changes their output for a
 * sample. Trained weights, Dropout and whatever mixes samples, as a training BatchNorm does, end
 * it.
 */
#ifndef MODEL_STEP_FRONT_H
#define MODEL_STEP_FRONT_H

#include "model/model.h"

/* Figures are for one sample, and for the forward pass. */
struct front {
    struct model_tensor *output; /* all that later layers take from it; NULL if there is no front */
    uint64_t output_bytes, weight_bytes;
    double flops, later_flops;
};

/*
 * The longest one whose output has at most `most_output_bytes`. It goes by the graph alone, and a
 * model that does not lower at any batch size has none.
 */
ebb_status front_find(const struct model *model, const struct targets *targets,
                      uint64_t most_output_bytes, struct front *front, ebb_error *error);

#endif
