/* The architectures that a downloaded model may have. */
#ifndef MODEL_ARCHITECTURES_ARCHITECTURE_H
#define MODEL_ARCHITECTURES_ARCHITECTURE_H

#include "model/formats/pretrained.h"

/*
 * Adds the inputs, nodes and output of the family that the configuration names, and binds its
 * weights. It refuses a tensor that no layer reads, and a key whose arithmetic is not implemented.
 */
ebb_status architecture_build(struct pretrained *pretrained, struct model *model, ebb_error *error);

/* Refuses what the configuration alone shows that architecture_build() would refuse. */
ebb_status architecture_check(const struct json_t *config, ebb_error *error);

#endif
