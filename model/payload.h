/* What the model files' own code knows of payloads, beyond payload_read(). */
#ifndef MODEL_PAYLOAD_H
#define MODEL_PAYLOAD_H

#include "model/formats/formats.h"

/* The index of a PAYLOAD_VARINTS has the offset of every so many elements. */
#define VARINTS_PER_INDEX_ENTRY 4096

/* In the tensor's own type. */
static inline uint64_t payload_bytes(const struct model_tensor *tensor)
{
    return dtype_span_bytes(tensor->dtype, (uint64_t)shape_elements(&tensor->shape));
}

/* Makes a payload from a file a PAYLOAD_MEMORY. */
ebb_status payload_load(struct model *model, struct model_tensor *tensor, ebb_error *error);

#endif
