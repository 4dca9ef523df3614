/* What building a detector and changing its classes share. */
#ifndef MODEL_DETECTION_EDIT_H
#define MODEL_DETECTION_EDIT_H

#include "model/detection/detector.h"

/* Drops the nodes and stored tensors that `end` is not made from. */
ebb_status model_keep_only(struct model *model, const struct model_tensor *end, ebb_error *error);

/* A constant under a new name that starts with `stem`. NULL if memory ran out. */
struct model_tensor *model_add_unique_constant(struct model *model, const char *stem,
                                               enum dtype dtype, struct shape shape,
                                               const void *values);

/* The bias of a level's logits, at which a photo of 640 x 640 has five objects on that level. */
struct payload class_bias_start(int64_t classes, double stride);

ebb_status detector_change_classes(struct model *model, const struct detector *detector,
                                   int64_t classes, ebb_error *error);

#endif
