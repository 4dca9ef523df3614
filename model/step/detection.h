/* The part of a step that is a detector's own. */
#ifndef MODEL_STEP_DETECTION_H
#define MODEL_STEP_DETECTION_H

#include "model/step/step.h"
#include "ops/detection/loss.h"

/* Whether a target with that loss has boxes. A detector's has, unless it is given another. */
bool loss_is_detection(const struct model *model, enum ebb_loss loss);

/* Where the backward pass starts: the bins and logits that need a gradient. */
struct detection_seeds {
    size_t count;
    struct value *values[2 * MAX_DETECTION_LEVELS], *gradients[2 * MAX_DETECTION_LEVELS];
};

/*
 * Lowers the model up to its last convolutions, adds the loss, and sends its summary. A step that
 * does not train also sends the boxes that it finds, for mAP.
 */
ebb_status detection_build_loss(struct lower_request request, struct graph *graph,
                                struct detection_seeds *seeds, ebb_error *error);

/* Replaces the labels and classes of an interface that describes the output. */
ebb_status detection_describe(const struct model *model, struct step_interface *interface,
                              ebb_error *error);

#endif
