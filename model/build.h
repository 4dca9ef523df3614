/* Making a model in code, inputs first. The public builder and the zoo both stand on this. */
#ifndef MODEL_BUILD_H
#define MODEL_BUILD_H

#include "model/model.h"

#define BUILD_OPSET 17

/* `shape` includes the batch axis. `open_dims` is copied, and its names are not. */
ebb_status model_add_input(struct model *model, const char *name, enum dtype dtype,
                           const struct shape *shape, const struct open_dims *open_dims,
                           ebb_error *error);

/* A float parameter with a fresh payload. */
ebb_status model_add_weight(struct model *model, const char *name, const struct shape *shape,
                            struct payload payload, ebb_error *error);

/* The values are copied. */
ebb_status model_add_constant(struct model *model, const char *name, enum dtype dtype,
                              const struct shape *shape, const void *values, ebb_error *error);

/*
 * The syntax is that of ebb_model_add_node(). The node takes the name of its first output. What a
 * BatchNormalization reads as its mean and variance becomes a running statistic.
 */
ebb_status model_add_node(struct model *model, const char *op_type, const char *inputs,
                          const char *outputs, const char *attributes, ebb_error *error);

/* As ebb_model_open_body() and ebb_model_close_body(). Stored tensors stay in the main graph. */
ebb_status model_open_body(struct model *model, const char *name, const char *inputs,
                           ebb_error *error);
ebb_status model_close_body(struct model *model, const char *outputs, ebb_error *error);

/* The caller may then declare the tensor's type and shape. */
ebb_status model_add_output(struct model *model, const char *name, ebb_error *error);

#endif
