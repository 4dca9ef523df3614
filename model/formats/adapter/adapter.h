/* A saved LoRA adapter, whatever its format: a PEFT folder, or a GGUF file for llama.cpp. */
#ifndef MODEL_FORMATS_ADAPTER_ADAPTER_H
#define MODEL_FORMATS_ADAPTER_ADAPTER_H

#include "model/formats/gguf/layout.h"
#include "model/formats/pretrained.h"

#define LORA_A_SUFFIX ".lora_A.weight"
#define LORA_B_SUFFIX ".lora_B.weight"

/* All zeros is an empty one. Free `contents` whatever happens. */
struct adapter_file {
    /*
     * A tensor is a module's name with one of those suffixes, or takes the place of the model's
     * tensor of that name. PEFT's prefix may be in front. The configuration is PEFT's, or NULL.
     */
    struct pretrained contents;
    struct weight_layout layout; /* of its tensors, as far as the file tells */
    int64_t rank;                /* or 0 if only the shapes tell */
    double alpha;                /* 0 is the rank */
    bool is_rank_stabilized;     /* alpha is divided by the root of the rank */
};

/* Each adds the weights' file to the model's, and gives the model the metadata that it holds. */
ebb_status peft_adapter_read(const char *folder, struct model *model, struct adapter_file *adapter,
                             ebb_error *error);
ebb_status gguf_adapter_read(const char *path, struct model *model, struct adapter_file *adapter,
                             ebb_error *error);

/* Whether PEFT gives the module that holds this tensor a copy of it, which breaks any tie. */
bool peft_copies_module_of(const struct adapter_file *adapter, const char *name);

#endif
