/* Finding out what an imported model's stored tensors are, which ONNX does not record. */
#ifndef IO_MODEL_ROLES_ROLES_H
#define IO_MODEL_ROLES_ROLES_H

#include "io/model/roles/hints.h"

/*
 * Undoes the exporter's merging and copying of weights, gives each stored tensor a role, a reason
 * and PyTorch's name, loads the small constants, and adds the notes. The nodes are in order.
 */
ebb_status roles_decide(struct model *model, const struct export_hints *hints, ebb_error *error);

#endif
