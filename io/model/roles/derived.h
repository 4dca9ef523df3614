/* Finds the weights that an exporter computed, and that so have no place in the PyTorch model. */
#ifndef IO_MODEL_ROLES_DERIVED_H
#define IO_MODEL_ROLES_DERIVED_H

#include "io/model/roles/hints.h"

/* Sets `is_derived`, once the names have been recovered. */
void mark_derived(struct model *model, const struct export_hints *hints);

#endif
