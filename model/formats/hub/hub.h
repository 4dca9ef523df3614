/* A model's folder as Hugging Face or timm writes it: config.json, and weights in safetensors. */
#ifndef MODEL_FORMATS_HUB_HUB_H
#define MODEL_FORMATS_HUB_HUB_H

#include "model/formats/pretrained.h"

/*
 * Reads the configuration and the tensors' headers, and gives the model its origin and the metadata
 * that the folder holds. config.json becomes the model's first file, so it counts in its identity.
 */
ebb_status hub_folder_read(const char *folder, struct model *model, struct pretrained *pretrained,
                           ebb_error *error);

/* Adds the tensors of the model's `file`-th file, which is in the safetensors format. The model
 * gets any metadata that ebbtrain saved there. */
ebb_status safetensors_read(struct model *model, uint32_t file, struct pretrained *pretrained,
                            ebb_error *error);

/* The names of the classes, and how photos are prepared. `processor` may be NULL. */
ebb_status hub_take_metadata(const struct json_t *config, const struct json_t *processor,
                             struct model *model, ebb_error *error);

#endif
