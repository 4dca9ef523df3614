/* Builders for arithmetic, reductions and data movement. Each adds a node, or folds it. */
#ifndef OPS_BASIC_BASIC_H
#define OPS_BASIC_BASIC_H

#include "graph/graph.h"

/* ---- Elementwise, with NumPy's broadcasting ---- */

/* Each is a row of the table in functions.c. Operands are of one type, but for a condition. */
enum function {
    /* Of one operand */
    FN_NEGATE,
    FN_ABS,
    FN_SIGN,
    FN_FLOOR,
    FN_CEIL,
    FN_ROUND,
    FN_SQUARE,
    FN_CUBE,
    FN_SQRT,
    FN_RECIPROCAL,
    FN_EXP,
    FN_LOG,
    FN_SIN,
    FN_COS,
    FN_ERF,
    FN_TANH,
    FN_SIGMOID,
    FN_GELU,
    FN_GELU_TANH,
    FN_SOFTPLUS,
    FN_SOFTSIGN,
    FN_MISH,
    FN_HARD_SWISH,
    FN_IS_NAN,
    FN_NOT, /* bitwise on integers, as are And, Or and Xor */

    /* Of one operand and the parameters alpha and beta */
    FN_CLAMP,        /* to [alpha, beta] */
    FN_HARD_SIGMOID, /* alpha x + beta, clamped to [0, 1] */
    FN_LEAKY_RELU,   /* alpha x below 0 */
    FN_SELU,         /* beta x above 0, and beta alpha (e^x - 1) below */
    FN_CELU,         /* alpha (e^(x / alpha) - 1) below 0 */
    FN_SWISH,        /* x sigmoid(alpha x) */

    /* Of two operands. An integer divided by 0 gives 0. */
    FN_ADD,
    FN_SUBTRACT,
    FN_MULTIPLY,
    FN_DIVIDE,
    FN_POWER,
    FN_REMAINDER, /* with the sign of the dividend */
    FN_MODULO,    /* with the sign of the divisor */
    FN_MIN,
    FN_MAX,
    FN_EQUAL,
    FN_LESS,
    FN_LESS_OR_EQUAL,
    FN_AND,
    FN_OR,
    FN_XOR,

    FN_WHERE,
    FN_COUNT,
};

struct value *make_unary(struct graph *graph, enum function function, struct value *x);
struct value *make_activation(struct graph *graph, enum function function, struct value *x,
                              float alpha, float beta);
struct value *make_binary(struct graph *graph, enum function function, struct value *a,
                          struct value *b);
struct value *make_where(struct graph *graph, struct value *condition, struct value *if_true,
                         struct value *if_false);

struct value *make_add(struct graph *graph, struct value *a, struct value *b);
struct value *make_subtract(struct graph *graph, struct value *a, struct value *b);
struct value *make_multiply(struct graph *graph, struct value *a, struct value *b);
struct value *make_divide(struct graph *graph, struct value *a, struct value *b);
struct value *make_scale(struct graph *graph, struct value *x, float factor);
struct value *make_cast(struct graph *graph, struct value *x, enum dtype dtype);

/* A constant scalar of any type. */
struct value *make_integer(struct graph *graph, enum dtype dtype, int64_t number);

/* Relu is a clamp to [0, INFINITY]. The gradient passes where low < y < high, and reads only y. */
struct value *make_clamp(struct graph *graph, struct value *x, float low, float high);
struct value *make_clamp_gradient(struct graph *graph, struct value *dy, struct value *y, float low,
                                  float high);

struct activation {
    enum function function;
    float alpha, beta;
};

/* activation(x) times `gate`, of the same shape, for an activation that is_activation() gives. */
struct value *make_gated(struct graph *graph, struct activation activation, struct value *x,
                         struct value *gate);

/* For rewrite rules: whether a node is one of the above. `node` may be NULL. */
bool is_elementwise(const struct node *node);
bool is_function(const struct node *node, enum function function);
bool is_add(const struct node *node);
bool is_clamp(const struct node *node, float *low, float *high);
bool is_cast(const struct node *node);

/* The same for any function of one float operand whose gradient reads that operand. */
bool is_activation(const struct node *node, struct activation *activation);

/* Whether the node is the gradient of any function of one operand, from dy and what that saves. */
bool is_activation_gradient(const struct node *node, struct activation *activation);

/* ---- Reductions. `axes` has bit i set for axis i, which stays with length 1. ---- */

enum reduction { REDUCE_SUM, REDUCE_MEAN, REDUCE_PRODUCT, REDUCE_MIN, REDUCE_MAX, REDUCE_COUNT };

/* Of F32 or I64; the mean is of F32 alone. */
struct value *make_reduce(struct graph *graph, enum reduction reduction, struct value *x,
                          unsigned axes);
struct value *make_sum(struct graph *graph, struct value *x, unsigned axes);
struct value *make_mean(struct graph *graph, struct value *x, unsigned axes);

/* `node` may be NULL. */
bool is_reduction(const struct node *node, enum reduction reduction);

/* Whether `node`, which may be NULL, is a mean over the last axis alone. */
bool is_row_mean(const struct node *node);

/* Sums over what broadcasting `shape` would spread: the gradient of a broadcast. */
struct value *make_sum_to_shape(struct graph *graph, struct value *x, const struct shape *shape);

/* Running sums from the start of the axis or from its end, with or without the element itself. */
struct value *make_running_sum(struct graph *graph, struct value *x, int axis, bool from_end,
                               bool exclusive);

/* Whether the node is such a sum, from the start. */
bool is_running_sum(const struct node *node);

/* 0, 1, ... as I64 along one axis of a tensor whose other axes have length 1. */
struct value *make_indices(struct graph *graph, int rank, int axis, int64_t count);

/* ---- Movement. Each returns `x` itself if there is nothing to do. ---- */

struct value *make_reshape(struct graph *graph, struct value *x, const struct shape *shape);
struct value *make_broadcast(struct graph *graph, struct value *x, const struct shape *shape);

/* `node` may be NULL. */
bool is_broadcast(const struct node *node);

/* Axis i of the result is axis permutation[i] of `x`. */
struct value *make_transpose(struct graph *graph, struct value *x, const int *permutation);
struct value *make_flip(struct graph *graph, struct value *x, int axis);

/* `node` may be NULL. */
bool is_flip(const struct node *node, int *axis);

/* NULL unless `node`, which may be NULL, is a transposition. */
const int *transpose_permutation(const struct node *node);

/* Indices [first, end) of one axis. */
struct value *make_slice(struct graph *graph, struct value *x, int axis, int64_t first,
                         int64_t end);
struct value *make_concat(struct graph *graph, struct value *const *parts, int count, int axis);

/* `node` may be NULL. */
bool is_concat(const struct node *node, int *axis);

/* Whether the node takes one index of one longer axis, and all of the other axes. */
bool is_single_index(const struct node *node, int *axis, int64_t *index);

/* Where a small tensor lies in a large one: its index i is first + i * step there, axis by axis. */
struct lattice {
    int64_t first[MAX_RANK];
    int64_t step[MAX_RANK]; /* from 1 */
};

/* Steps of 1, from 0 on every axis but this one. */
struct lattice lattice_from(int axis, int64_t first);

/* The first takes the small tensor out. The second puts it among copies of the scalar `fill`. */
struct value *make_extract(struct graph *graph, struct value *x, const struct lattice *lattice,
                           const struct shape *shape);
struct value *make_embed(struct graph *graph, struct value *x, const struct lattice *lattice,
                         const struct shape *shape, struct value *fill);

/* NULL unless make_extract() or make_slice() gave `node`, which may be NULL. */
const struct lattice *extract_lattice(const struct node *node);

/*
 * make_add() for two gradients of one tensor. Those of neighbouring slices are joined instead, so
 * that a split tensor's gradient is one Concat, and no sum of mostly zeros.
 */
struct value *make_gradient_sum(struct graph *graph, struct value *a, struct value *b);

/* Axes [first, end) of a reshape's two shapes, which hold the same elements. */
struct axis_group {
    int from_first, from_end, to_first, to_end;
};

/*
 * The smallest such groups for two shapes of the same size, which is not 0, and their number. None
 * starts or ends with an axis of length 1.
 */
int reshape_groups(const struct shape *from, const struct shape *to,
                   struct axis_group groups[MAX_RANK]);

#endif
