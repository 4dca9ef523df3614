/* Decides how each tensor that training changes reaches the model into which PEFT loads. */
#ifndef MODEL_FORMATS_WRITE_ADAPTER_LAYOUT_H
#define MODEL_FORMATS_WRITE_ADAPTER_LAYOUT_H

#include "model/model.h"

enum adapter_way {
    LEFT_OUT,
    AS_LORA,       /* its A and B, for a module of target_modules */
    IN_ITS_MODULE, /* of modules_to_save, which PEFT copies and then loads whole */
    /*
     * Under its own name. PEFT loads such a tensor into the base model where it lies, so a tie
     * holds, and so does code that reads the weight and never calls its module.
     */
    IN_PLACE,
    /* The same, for a target whose B is saved as zeros. PEFT insists on having a target. */
    IN_IDLE_TARGET,
};

/* A weight with an adapter is saved merged, unless AS_LORA. */
struct adapter_entry {
    const struct model_tensor *tensor;
    const char *name;     /* within the model that PEFT sees */
    size_t module_length; /* of the name up to its last dot; 0 if it has none */
    enum adapter_way way;
    bool is_in_target; /* its module is a target, which PEFT moves down to "base_layer" */
    bool is_called;    /* it is read by calls of its own module alone */
};

/* All zeros is an empty one. Free `entries` whatever happens. */
struct adapter_layout {
    VECTOR(struct adapter_entry) entries; /* the stored tensors, but for A and B */
    bool has_namesakes; /* some other module's name ends in a dot and a target's whole name */
};

/* Refuses a model of which PEFT could only load something else. */
ebb_status adapter_lay_out(const struct model *model, struct adapter_layout *layout,
                           ebb_error *error);

static inline bool adapter_is_target(const struct adapter_entry *entry)
{
    return entry->way == AS_LORA || entry->way == IN_IDLE_TARGET;
}

#endif
