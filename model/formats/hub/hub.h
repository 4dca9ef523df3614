/* A model's folder as Hugging Face or timm writes it: config.json, and weights in safetensors. */
#ifndef MODEL_FORMATS_HUB_HUB_H
#define MODEL_FORMATS_HUB_HUB_H

#include "model/formats/pretrained.h"

#define HUB_CONFIG_NAME "config.json"
#define HUB_PROCESSOR_NAME "preprocessor_config.json"
#define HUB_WEIGHTS_NAME "model.safetensors"
#define HUB_INDEX_NAME HUB_WEIGHTS_NAME ".index.json"

/* Each stays open, and a process may usually have 1,024 files. */
#define MAX_SHARDS 512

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
