/* Adding LoRA adapters to weights that are known already. */
#ifndef MODEL_EDIT_LORA_H
#define MODEL_EDIT_LORA_H

#include "model/model.h"

/* As ebb_model_add_lora(). `is_target` has a truth value for each of the model's tensors. */
ebb_status model_add_lora_to(struct model *model, int64_t rank, double alpha, const bool *is_target,
                             ebb_error *error);

#endif
