/* The JSON of a saved folder: the source's, brought into line with what was trained and scored. */
#ifndef MODEL_FORMATS_WRITE_FOLDER_CONFIG_H
#define MODEL_FORMATS_WRITE_FOLDER_CONFIG_H

#include "model/model.h"

#include <jansson.h>

/* The caller releases each. Refuses a model that no class of transformers could hold. */
ebb_status folder_config(const struct model *model, json_t **config, ebb_error *error);

/* preprocessor_config.json; NULL if the model takes no photos, or is timm's. */
ebb_status folder_preprocessor(const struct model *model, json_t **preprocessor, ebb_error *error);

#endif
