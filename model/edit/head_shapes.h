/* The shapes that hold the number of classes, in the nodes after a model's head. */
#ifndef MODEL_EDIT_HEAD_SHAPES_H
#define MODEL_EDIT_HEAD_SHAPES_H

#include "model/layers.h"

/* A computed tensor whose name starts with `stem`, and is new. NULL if memory ran out. */
struct model_tensor *model_add_unique(struct model *model, const char *stem);

/*
 * Writes `classes` where targets of a Reshape, Expand or Resize, and declared shapes, have
 * `old_classes`. If the two are equal it changes nothing. `needs_one_score` tells whether those
 * nodes drop or move the class axis in a way that only works while its length is 1.
 */
ebb_status head_update_shapes(struct model *model, const struct head *head, int64_t old_classes,
                              int64_t classes, bool *needs_one_score, ebb_error *error);

#endif
