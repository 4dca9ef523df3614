/* A GGUF file's metadata as the config.json of the model that llama.cpp would run. */
#ifndef MODEL_FORMATS_GGUF_CONFIG_H
#define MODEL_FORMATS_GGUF_CONFIG_H

#include "model/formats/gguf/layout.h"

#include <jansson.h>

/* Adds to the object `config`. Refuses a key of the architecture that it does not know. */
ebb_status gguf_fill_config(const struct gguf *gguf, const struct gguf_family *family,
                            json_t *config, ebb_error *error);

#endif
