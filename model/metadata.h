/* What ebbtrain notes in a model's metadata, on its way through formats that are not ONNX. */
#ifndef MODEL_METADATA_H
#define MODEL_METADATA_H

#include "model/model.h"

/* Whether the key is one of ebbtrain's that belongs with the weights in any layout. */
bool is_own_metadata_key(const char *key);

/* ebb_model_set_metadata(), with its limits. */
ebb_status model_take_metadata(struct model *model, const char *key, const char *value,
                               ebb_error *error);

#endif
