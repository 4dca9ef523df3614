/* How each tensor of a model is read, looking through nodes that only rearrange it. */
#ifndef MODEL_ROLES_USES_H
#define MODEL_ROLES_USES_H

#include "model/model.h"

enum use_kind {
    USE_LAYER = 1 << 0,      /* the weight of a convolution, or the like */
    USE_LAYER_BIAS = 1 << 1, /* the bias of a convolution or a Gemm */
    USE_MATRIX = 1 << 2,     /* a factor of a matrix product */
    USE_NORM = 1 << 3,       /* the scale or shift of a norm */
    USE_STATISTIC = 1 << 4,
    USE_TABLE = 1 << 5, /* rows are gathered from it */
    USE_ADDED = 1 << 6,
    USE_MULTIPLIED = 1 << 7,
    USE_JOINED = 1 << 8,
    USE_SETTING = 1 << 9,   /* a bound, an exponent, a condition and the like */
    USE_ON_INPUT = 1 << 10, /* in arithmetic with an input of the model */
    USE_SOFTMAX = 1 << 11,  /* it is, or is added to, the scores of a softmax */
    USE_ANGLE = 1 << 12,    /* it is, or multiplies, the angle of a sine or cosine */
    USE_OTHER = 1 << 13,
    USE_EXPONENT = 1 << 14,
    USE_STANDARDISES = 1 << 15, /* the m or the s of (input - m) / s */
    USE_RECURRENT = 1 << 16,    /* all or part of a recurrent layer's weights or biases */
};

struct use {
    uint32_t kinds;
    uint32_t reader_count;    /* of nodes that read its elements directly */
    struct model_node *first; /* the first node that does more than rearrange it, or NULL */
    size_t first_slot;
};

/* One for each of model->tensors. The caller frees it. NULL if memory ran out. */
struct use *uses_find(const struct model *model);

/* What input `slot` of the node amounts to, given the uses of the node's output. */
struct use use_through(const struct use *uses, struct model_node *node, size_t slot);

#endif
