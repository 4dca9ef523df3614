/* What the recipes read from a pretrained network's layers, to choose its learning rate. */
#ifndef RUNTIME_FIT_RECIPE_LAYERS_H
#define RUNTIME_FIT_RECIPE_LAYERS_H

#include "model/model.h"

/* Whether BatchNorm takes the batch's statistics, and whether its running ones keep up. */
enum norms { NORMS_FIXED, NORMS_SLOW, NORMS_LIVE };
enum norms norms_of(const struct model *model);

/* The median, over the convolutions, of the root mean square of their first weights. */
ebb_status measure_weights(const struct model *model, double *size, ebb_error *error);

#endif
