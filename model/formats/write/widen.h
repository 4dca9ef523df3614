/*
 * Saves a float16 or bfloat16 ONNX model that has been trained as one that computes in float32, as
 * training did. A weight that was stored as float32 and cast back would lose what it had learned.
 * Inputs, outputs and frozen matrices keep their types, and a Cast joins each to the graph.
 */
#ifndef MODEL_FORMATS_WRITE_WIDEN_H
#define MODEL_FORMATS_WRITE_WIDEN_H

#include "model/formats/onnx/wire.h"
#include "model/formats/write/emitter.h"
#include "model/formats/write/writer.h"

struct widening {
    bool *keeps_type;     /* by tensor */
    const char **aliases; /* by tensor: the name of its float32 form, or NULL */
    struct wire wire;     /* on the model's file, while the writer writes */
};

/* Leaves writer->widening NULL if the model needs none. */
ebb_status widening_plan(struct model_writer *writer, ebb_error *error);

/* The name by which nodes read and write it. */
const char *widened_name(const struct model_writer *writer, const struct model_tensor *tensor);

/* The type of a stored or declared tensor in the saved file. */
enum dtype widened_dtype(const struct model_writer *writer, const struct model_tensor *tensor);

/* Whether the attribute names a narrow type that is to become float32. */
bool widens_attribute(const struct model_writer *writer, const struct model_node *node,
                      const struct attribute *attribute);

/* The Casts that come before the main graph's nodes, or those of its outputs, which come after. */
void emit_casts(struct emitter *out, bool of_outputs);

/* Copies the fields of the tensor's ValueInfoProto, with the element type that it is saved in. */
void emit_declaration(struct emitter *out, const struct model_tensor *tensor,
                      const struct kept_bytes *fields);

#endif
