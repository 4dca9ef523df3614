/* Whether padding at the end of a model's sequences can be left out without changing its result. */
#ifndef MODEL_STEP_PADDING_PROOF_H
#define MODEL_STEP_PADDING_PROOF_H

#include "model/model.h"

/*
 * Judges by the graph alone, so the answer holds for any weights and at any budget. What cannot be
 * shown counts as no. `trains` asks for the training mode too.
 */
ebb_status prove_padding_ignored(const struct model *model, int mask_slot, bool trains,
                                 bool *is_ignored, ebb_error *error);

#endif
