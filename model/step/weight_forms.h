/* How the optimizers see the model's weights. */
#ifndef MODEL_STEP_WEIGHT_FORMS_H
#define MODEL_STEP_WEIGHT_FORMS_H

#include "graph/slots.h"
#include "model/lower/lower.h"

struct weight_form weight_form_of(const struct model_tensor *tensor,
                                  const struct stored_layout *layout);

/* One for each of model->tensors, or NULL without memory. The caller frees them. */
struct weight_form *weight_forms_of(const struct model *model);

#endif
