/* Going through a stored tensor's elements, a few at a time. */
#ifndef MODEL_ROLES_SCAN_H
#define MODEL_ROLES_SCAN_H

#include "model/model.h"

/* Set the first three members, and zero the rest. */
struct scan {
    const struct model *model;
    const struct model_tensor *tensor;
    ebb_error *error;
    ebb_status status;
    uint64_t first; /* the place of values[0] in the tensor */
    size_t count;
    float values[4096];
};

/* Reads the next elements. False at the end, and after a failure. */
bool scan_next(struct scan *scan);

/* Whether all elements are equal, as in a fresh bias. */
ebb_status scan_is_filled(const struct model *model, const struct model_tensor *tensor,
                          bool *is_filled, ebb_error *error);

#endif
