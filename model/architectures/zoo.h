/* The built-in architectures, with fresh weights. */
#ifndef MODEL_ARCHITECTURES_ZOO_H
#define MODEL_ARCHITECTURES_ZOO_H

#include "model/model.h"

#define ZOO_PREFIX "zoo:"
#define ZOO_MOST_CHANNELS (1 << 16)

/* `request` is like "resnet18,classes=10". Fills an empty model, which the caller frees. */
ebb_status zoo_build(const char *request, struct model *model, ebb_error *error);

/* Sizes that the data sets. Those at 0 are unknown. */
struct zoo_fit {
    long long length, channels, classes;
};

/* Whether `source`, like "zoo:mlp,width=32", is an architecture that takes them. */
bool zoo_fits_data(const char *source);

/* Such a source with those sizes before its own options, to be freed. NULL if memory ran out. */
char *zoo_fitted(const char *source, const struct zoo_fit *fit);

#endif
