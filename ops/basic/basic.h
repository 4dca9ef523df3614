/* Builders for arithmetic, reductions and data movement. Each adds a node, or folds it. */
#ifndef OPS_BASIC_BASIC_H
#define OPS_BASIC_BASIC_H

#include "graph/graph.h"

/* ---- Elementwise, with NumPy's broadcasting ---- */

struct value *make_add(struct graph *graph, struct value *a, struct value *b);
struct value *make_subtract(struct graph *graph, struct value *a, struct value *b);
struct value *make_multiply(struct graph *graph, struct value *a, struct value *b);
struct value *make_divide(struct graph *graph, struct value *a, struct value *b);
struct value *make_scale(struct graph *graph, struct value *x, float factor);
struct value *make_cast(struct graph *graph, struct value *x, enum dtype dtype);

/* Relu is a clamp to [0, INFINITY]. The gradient passes where low < y < high, and reads only y. */
struct value *make_clamp(struct graph *graph, struct value *x, float low, float high);
struct value *make_clamp_gradient(struct graph *graph, struct value *dy, struct value *y, float low,
                                  float high);

/* For rewrite rules: whether a node is one of the above. */
bool is_add(const struct node *node);
bool is_clamp(const struct node *node, float *low, float *high);

/* ---- Reductions. `axes` has bit i set for axis i, which stays with length 1. ---- */

struct value *make_sum(struct graph *graph, struct value *x, unsigned axes);
struct value *make_mean(struct graph *graph, struct value *x, unsigned axes);

/* Sums over what broadcasting `shape` would spread: the gradient of a broadcast. */
struct value *make_sum_to_shape(struct graph *graph, struct value *x, const struct shape *shape);

/* ---- Movement. Each returns `x` itself if there is nothing to do. ---- */

struct value *make_reshape(struct graph *graph, struct value *x, const struct shape *shape);
struct value *make_broadcast(struct graph *graph, struct value *x, const struct shape *shape);

/* Axis i of the result is axis permutation[i] of `x`. */
struct value *make_transpose(struct graph *graph, struct value *x, const int *permutation);

/* Indices [first, end) of one axis. */
struct value *make_slice(struct graph *graph, struct value *x, int axis, int64_t first,
                         int64_t end);
struct value *make_concat(struct graph *graph, struct value *const *parts, int count, int axis);

#endif
