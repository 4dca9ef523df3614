/* The built-in architectures, with fresh weights. */
#ifndef IO_MODEL_ZOO_ZOO_H
#define IO_MODEL_ZOO_ZOO_H

#include "graph/model.h"

#define ZOO_PREFIX "zoo:"

/* `request` is like "resnet18,classes=10". Fills an empty model, which the caller frees. */
ebb_status zoo_build(const char *request, struct model *model, ebb_error *error);

#endif
