/*
 * What a downloaded model holds, whatever its format: a configuration, and tensors by name. A
 * reader of a folder or of a GGUF file fills it, and architecture_build() makes the model's nodes
 * from it.
 */
#ifndef MODEL_FORMATS_PRETRAINED_H
#define MODEL_FORMATS_PRETRAINED_H

#include "model/model.h"

#define MAX_PRETRAINED_TENSORS 20000

/* If there is a tensor of this name, its elements divide the rotary frequencies. */
#define ROPE_FREQS_NAME "rope_freqs.weight"

struct pretrained_tensor {
    const char *name; /* Hugging Face's or timm's */
    enum dtype dtype;
    struct shape shape;     /* in PyTorch's order */
    struct payload payload; /* a PAYLOAD_FILE, in one of the model's files */
    bool is_used;
};

/* All zeros is an empty one. */
struct pretrained {
    struct json_t *config; /* config.json, or a GGUF file's metadata under its keys; owned */
    VECTOR(struct pretrained_tensor *) tensors;
    struct table by_name;
    struct region region;
    bool rotary_interleaved; /* the rows of Q and K are ordered so that RoPE turns adjacent pairs */
    bool norms_include_one;  /* Gemma's norms hold 1 + w, and not w */
};

void pretrained_free(struct pretrained *pretrained);

/* Opens a file for as long as the model lives, and tells its place in `model->files`. */
ebb_status model_add_file(struct model *model, const char *path, uint32_t *file, ebb_error *error);

/* Copies the name. Refuses a repeated one, and elements that do not lie within their file. */
ebb_status pretrained_add(struct pretrained *pretrained, struct model *model, const char *name,
                          enum dtype dtype, const struct shape *shape, struct payload payload,
                          ebb_error *error);

/* Sets the model's `config_text`. */
ebb_status pretrained_keep_config(const struct pretrained *pretrained, struct model *model,
                                  ebb_error *error);

/* NULL if there is none. */
struct pretrained_tensor *pretrained_find(const struct pretrained *pretrained, const char *name);

#endif
