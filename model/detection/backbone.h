/* The maps of features in a convolutional network, found by their strides. */
#ifndef MODEL_DETECTION_BACKBONE_H
#define MODEL_DETECTION_BACKBONE_H

#include "model/model.h"

#define BACKBONE_STAGES 6

struct feature_map {
    struct model_tensor *tensor; /* [batch, width, rows, columns]; NULL if there is none */
    int64_t width;
};

struct backbone {
    struct feature_map stages[BACKBONE_STAGES]; /* stage i ends at a stride of 2^i */
    int deepest;                                /* the last stage that has a map */
    bool is_channels_last;                      /* the input is [batch, rows, columns, 3] */
};

/*
 * A mark for each tensor that `end`, which may be NULL, is made from. It counts the nodes that
 * lowering looks through, since those are saved too. To be freed; NULL if memory ran out.
 */
bool *sources_of(const struct model *model, const struct model_tensor *end);

/* Fails unless the model takes colour photos, and has a map after its input. */
ebb_status backbone_find(const struct model *model, struct backbone *backbone, ebb_error *error);

/* Fails if more than a classifier's few layers follow the deepest map, and so would be lost. */
ebb_status backbone_check_whole(const struct model *model, const struct backbone *backbone,
                                ebb_error *error);

/* The trained elements that a detector on the model would have after `stage`, but for new ones. */
ebb_status backbone_weights_after(const struct model *model, int stage, uint64_t *elements,
                                  ebb_error *error);

/*
 * The shape of each tensor, were the input one photo of that size.
 * A side of 0 keeps the model's own.
 */
ebb_status shapes_at_size(const struct model *model, int width, int height,
                          struct model_tensor *const *tensors, size_t count, struct shape *shapes,
                          ebb_error *error);

#endif
