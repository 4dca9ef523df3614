/*
 * What the lowering of one ONNX operator works with. Failures go to the graph's sticky error, which
 * already names the node, so a lowering states only the reason.
 */
#ifndef MODEL_LOWER_LOWERING_H
#define MODEL_LOWER_LOWERING_H

#include "model/lower/lower.h"

struct blend;

struct lowering {
    struct graph *graph;
    const struct model *model;
    const struct model_node *node;
    const struct onnx_op *op;
    bool training;
    struct lowering_tables *tables; /* the driver's own */
    const struct instruction *instruction;
    uint64_t trips; /* unrolled so far: each draws random numbers of its own */
    int64_t batch;  /* as requested */
};

#define ANY_NUMBER MAX_NODE_OPERANDS

/* The driver refuses a node that lacks a required input or an output, or has more than its row. */
struct onnx_op {
    const char *op_type;
    void (*lower)(struct lowering *lowering);
    int required_inputs;
    int variant; /* for a function that serves several operators */
    bool has_optional_first_output;
    int optional_inputs;  /* after the required ones */
    int optional_outputs; /* after the first */
    int first_opset;      /* if the operator meant something else before it */
    /*
     * Those that `lower` follows, or that change nothing here, separated by spaces. "mode>=11" came
     * with opset 11, and "axes<13" went with opset 13, where it became an input.
     */
    const char *attributes;
};

/* Each family's table ends with a row of zeros, and is listed in registry.c. */
extern const struct onnx_op onnx_elementwise_ops[], onnx_reduction_ops[], onnx_shape_ops[],
    onnx_part_ops[], onnx_generator_ops[], onnx_einsum_ops[], onnx_convolution_ops[],
    onnx_pooling_ops[], onnx_matmul_ops[], onnx_norm_ops[], onnx_indexing_ops[], onnx_control_ops[],
    onnx_selection_ops[], onnx_recurrent_ops[], onnx_loss_ops[], onnx_quantization_ops[];

/* All of those, and then NULL. */
extern const struct onnx_op *const onnx_op_families[];

/* Of no family, since it is not ONNX's. */
extern const struct onnx_op cached_attention_op;

/* NULL if the operator is not supported. */
const struct onnx_op *find_onnx_op(const char *op_type);

/* Fails for an attribute, an input or an output that the row does not have. */
ebb_status schema_check_node(const struct onnx_op *op, const struct model_node *node, int opset,
                             ebb_error *error);

/* Zeroed, and freed when the model is lowered. NULL, after failing the graph, if memory ran out. */
void *lowering_scratch(struct lowering *lowering, size_t count, size_t item_bytes);

/* ---- Inputs. Floats arrive as F32, integers as I64. An absent one gives NULL. ---- */

struct lowered input_as_held(struct lowering *lowering, size_t index);
struct value *input_plain(struct lowering *lowering, size_t index);

/* [N, C, ...] as [N, ..., C]. It serves a convolution's weight too. */
struct value *input_channels_last(struct lowering *lowering, size_t index);

/* In ONNX's axis order. */
struct shape input_shape(struct lowering *lowering, size_t index);

/* A stored tensor that the node does not name, such as a LoRA adapter, as input_plain() gives. */
struct value *stored_tensor_value(struct lowering *lowering, const struct model_tensor *tensor);

/*
 * The elements of an input that must be known before running, such as a shape; `count` may be NULL.
 * NULL if the input is absent, and also, after failing the graph, if it is not such a constant.
 */
const int64_t *input_constant_ints(struct lowering *lowering, size_t index, size_t *count);
const float *input_constant_floats(struct lowering *lowering, size_t index, size_t *count);

/* ---- Outputs. Setting one that the node does not name does nothing. ---- */

bool output_is_named(const struct lowering *lowering, size_t index);
bool output_is_needed(const struct lowering *lowering, size_t index); /* something reads it */
void output_as_held(struct lowering *lowering, size_t index, const struct lowered *tensor);
void output_plain(struct lowering *lowering, size_t index, struct value *value);
void output_channels_last(struct lowering *lowering, size_t index, struct value *value);

/*
 * Has the step update the running statistic that `input` is, or stands for, after any earlier
 * node's blend. From now on `output` stands for it too. Does nothing unless it is state.
 */
void blend_into_statistic(struct lowering *lowering, size_t input, size_t output,
                          const struct blend *blend);

/* The current node is a training-mode BatchNorm that has too few values to take statistics of. */
void note_lone_value(struct lowering *lowering);

/* How much of x's axis 0 holds samples rather than repeats that fill the batch. 0 if unknown. */
int64_t real_length(const struct lowering *lowering, const struct value *x);

/* ---- Working in the order that tensors are held in ---- */

/* Axis i of a value in this layout is the tensor's axis order[i]. */
struct layout {
    int rank;
    int order[MAX_RANK];
};

/* That of the largest tensor, at the highest rank among them. */
struct layout common_layout(const struct lowered *tensors, size_t count);

/* Where the tensor's `axis` lies in the value. */
int layout_position(const struct layout *layout, int axis);

/* A tensor of a lower rank broadcasts against the layout afterwards as it did before. */
struct value *value_in_layout(struct lowering *lowering, const struct lowered *tensor,
                              const struct layout *layout);
struct lowered lowered_from_layout(const struct layout *layout, struct value *value);
void output_in_layout(struct lowering *lowering, size_t index, const struct layout *layout,
                      struct value *value);

/* Moves no data unless it joins axes that are held apart. */
struct lowered lowered_reshape(struct lowering *lowering, const struct lowered *tensor,
                               const struct shape *shape);

/* ---- Sequences, which exist only while lowering ---- */

struct sequence {
    struct lowered *items; /* from lowering_scratch() */
    size_t count, capacity;
};

struct sequence sequence_empty(struct lowering *lowering);

/* Copies of the sequence stay as they were. */
void sequence_append(struct lowering *lowering, struct sequence *sequence,
                     const struct lowered *item);

/* Fails the graph, and is empty, if the input is a tensor. */
struct sequence input_sequence(struct lowering *lowering, size_t index);
void output_sequence(struct lowering *lowering, size_t index, struct sequence sequence);

/* ---- Attributes. One of another type fails the graph. ---- */

int64_t attribute_int(struct lowering *lowering, const char *name, int64_t absent);
float attribute_float(struct lowering *lowering, const char *name, float absent);
const char *attribute_text(struct lowering *lowering, const char *name, const char *absent);

/* NULL, and a count of 0, if absent. */
const int64_t *attribute_ints(struct lowering *lowering, const char *name, size_t *count);

/* A constant of the graph, or NULL if absent. */
struct value *attribute_tensor(struct lowering *lowering, const char *name);

/* A list that was the attribute `name` in early opsets, and is a constant input in later ones. */
const int64_t *input_or_attribute_ints(struct lowering *lowering, size_t index, const char *name,
                                       size_t *count);

/* Counts a negative axis from the end. One out of range fails the graph and gives 0. */
int resolve_axis(struct lowering *lowering, int64_t axis, int rank);

/* The same for a list, as a set of bits. An axis that is named twice fails the graph. */
unsigned resolve_axes(struct lowering *lowering, const int64_t *axes, size_t count, int rank);

/* The result of the current Add or Sub, with the gradient of a straight-through estimator if so. */
struct value *pass_straight_through(struct lowering *lowering, const struct layout *layout,
                                    struct value *result);

#endif
