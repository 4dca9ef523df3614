/* Shapes, boxes within them, and the dense piece of a tensor that a kernel sees. */
#ifndef GRAPH_TENSOR_H
#define GRAPH_TENSOR_H

#include "base/status.h"
#include "graph/dtype.h"

#include <stdint.h>

#define MAX_RANK 8
#define MAX_ELEMENTS (INT64_C(1) << 40)

struct shape {
    int rank;
    int64_t dims[MAX_RANK];
};

#define SHAPE(...)                                                                                 \
    ((struct shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

/* True if the rank and every dimension are in range and there are at most MAX_ELEMENTS. */
bool shape_is_valid(const struct shape *shape);
bool shape_equal(const struct shape *a, const struct shape *b);

/* The product of dims [first, end). */
int64_t shape_product(const struct shape *shape, int first, int end);

static inline int64_t shape_elements(const struct shape *shape)
{
    return shape_product(shape, 0, shape->rank);
}

/* Row-major, in elements. */
void shape_strides(const struct shape *shape, int64_t strides[MAX_RANK]);

/* NumPy's rule. False if the two do not broadcast. */
bool shape_broadcast(const struct shape *a, const struct shape *b, struct shape *result);

/* "[32, 3, 224, 224]", with "?" for an open dimension. */
struct shape_text {
    char text[MAX_RANK * 22 + 4];
};
struct shape_text format_shape(const struct shape *shape);

/* A box of a larger tensor, dense and row-major. An absent operand has no `whole`. */
struct tensor {
    void *data; /* aligned to its element, and no more */
    enum dtype dtype;
    struct shape shape;       /* of the box */
    int64_t origin[MAX_RANK]; /* of the box within the whole */
    const struct shape *whole;
};

static inline uint64_t tensor_bytes(const struct tensor *tensor)
{
    return dtype_span_bytes(tensor->dtype, (uint64_t)shape_elements(&tensor->shape));
}

/* All of a tensor, as a box. */
static inline struct tensor tensor_whole(enum dtype dtype, const struct shape *shape, void *data)
{
    return (struct tensor){.data = data, .dtype = dtype, .shape = *shape, .whole = shape};
}

/* The element of `outer` at which a box inside it starts, or -1 if the box is not contiguous there.
 */
int64_t tensor_offset_within(const struct tensor *outer, const struct tensor *inner);

/* Copies what two boxes of the same tensor have in common. */
void tensor_copy_overlap(const struct tensor *to, const struct tensor *from);

/*
 * A box is a series of runs of equal length, each contiguous in the whole tensor too. Run r is
 * elements [r * length, (r + 1) * length) of the box.
 */
int64_t tensor_run_length(const struct tensor *tensor);

/* The row-major index in the whole tensor of element `index` of the box. */
int64_t tensor_whole_index(const struct tensor *tensor, int64_t index);

#endif
