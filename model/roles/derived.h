/* Finds the weights that an exporter computed, and that so have no place in the PyTorch model. */
#ifndef MODEL_ROLES_DERIVED_H
#define MODEL_ROLES_DERIVED_H

#include "model/roles/hints.h"

/* Sets `is_derived`, once the names have been recovered. */
void mark_derived(struct model *model, const struct export_hints *hints);

#endif
