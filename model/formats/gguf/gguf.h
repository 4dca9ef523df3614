/* Reading a language model from a GGUF file. */
#ifndef MODEL_FORMATS_GGUF_GGUF_H
#define MODEL_FORMATS_GGUF_GGUF_H

#include "model/formats/gguf/layout.h"
#include "model/formats/pretrained.h"

/* Whether a model's source is meant as such a file, by its name or by its first bytes. */
bool gguf_is_meant(const char *path);

/* Reads the header alone: the weights stay in the file, which becomes the model's first. */
ebb_status gguf_read(const char *path, struct model *model, struct pretrained *pretrained,
                     ebb_error *error);

/* Reads the header of one of the model's files. Needs gguf_close() whatever happens. */
ebb_status gguf_open_in_model(const struct model *model, uint32_t file, struct gguf *gguf,
                              ebb_error *error);

/* Refuses an architecture that we do not have. */
ebb_status gguf_find_family(const struct gguf *gguf, const struct gguf_family **family,
                            ebb_error *error);

/* Gives the model what ebbtrain has noted in the file, such as the texts that it was trained on. */
ebb_status gguf_read_own_metadata(const struct gguf *gguf, struct model *model, ebb_error *error);

#endif
