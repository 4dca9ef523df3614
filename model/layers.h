/* Recognising the layers that fine-tuning works on, among a model's nodes. */
#ifndef MODEL_LAYERS_H
#define MODEL_LAYERS_H

#include "model/model.h"

/* A Gemm or MatMul by a stored matrix, or a convolution. */
struct layer {
    struct model_node *node;
    struct model_tensor *weight; /* its input 1, behind any Transpose, Cast or Identity */
    int out_axis;                /* of `weight`: the one as long as the layer's output is wide */
};

/* False unless the node is a Gemm or MatMul whose second factor is a stored matrix. */
bool layer_is_linear(struct model_node *node, struct layer *layer);

/* A linear layer whose weight comes from DequantizeLinear, or NULL. */
const struct model_node *first_quantized_layer(const struct model *model);

/* False unless the node is a convolution, plain or transposed, with a stored weight. */
bool layer_is_convolution(struct model_node *node, struct layer *layer);

/* The layer that makes the first output. */
struct head {
    struct layer layer;
    struct model_tensor **bias; /* the input of a node that takes it, or NULL */
    bool is_reshaped;           /* the stored weight's `out_axis` is not known */
    int class_axis;             /* of the weight as the node takes it */
};

/* The stored float tensor behind any casts, transpositions and reshapes; or NULL. */
struct model_tensor *stored_behind_moves(struct model_tensor *tensor);

/* False if that output does not come from one linear layer or ungrouped convolution. */
bool find_head(const struct model *model, struct head *head);

/* Whether the tensor is a norm's output before any scale and shift, written out in small nodes. */
bool is_normalised(const struct model_tensor *tensor);

/* The length of a name up to its last dot, and with it: 0 if there is none. */
size_t module_name_length(const char *name);

/* Whether the module that owns the tensor `name` has one called `leaf`. */
bool has_sibling(const struct model *model, const char *name, const char *leaf);

/* Whether it is a weight or bias beside running statistics, as in a FrozenBatchNorm2d. */
bool is_named_as_batch_norms(const struct model *model, const struct model_tensor *tensor);

/* Whether the tensor is one stored number, perhaps cast or repeated. False too if it is unreadable.
 */
bool is_repeated_number(const struct model *model, const struct model_tensor *tensor,
                        float *number);

/* Whether the node is a BatchNorm or a Dropout whose mode is set, and set to training. */
bool is_in_training_mode(const struct model *model, const struct model_node *node);

/*
 * Whether such a BatchNorm takes the batch's statistics in a step that trains. A fresh one has no
 * others, and a detector's frozen layers keep theirs, since its batches are small.
 */
bool norm_follows_batch(const struct model *model, const struct model_node *node);

#endif
