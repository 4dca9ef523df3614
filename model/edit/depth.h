/* Choosing what trains by how near it is to the output. */
#ifndef MODEL_EDIT_DEPTH_H
#define MODEL_EDIT_DEPTH_H

#include "model/model.h"

/* The stored tensors of the last layer. Both are NULL if there is none, and `bias` may be alone. */
struct head_weights {
    struct model_tensor *weight, *bias;
    int64_t width; /* of the layer's output; 0 if the stored weight does not show it */
};
struct head_weights model_head_weights(const struct model *model);

/* Freezes all but the head and the last layers, as many as have `elements` trained weights in all.
 */
ebb_status model_train_last(struct model *model, uint64_t elements, ebb_error *error);

/* What model_hold_body() has changed. It is one allocation, for free() if the model is closed. */
struct held_body;

/* For a while, only the head trains, and BatchNorm keeps its running statistics. */
ebb_status model_hold_body(struct model *model, struct held_body **held, ebb_error *error);

/* Undoes that, and leaves NULL. It takes NULL too. */
void model_release_body(struct model *model, struct held_body **held);

#endif
