#include "graph/tensor.h"

#include "base/sizes.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* An empty axis counts as 1 here, so that no partial product of a valid shape overflows. */
bool shape_is_valid(const struct shape *shape)
{
    if (shape->rank < 0 || shape->rank > MAX_RANK)
        return false;
    uint64_t elements = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t dim = shape->dims[axis];
        if (dim < 0 || !checked_multiply(elements, (uint64_t)MAX(dim, 1), &elements))
            return false;
    }
    return elements <= MAX_ELEMENTS;
}

bool shape_equal(const struct shape *a, const struct shape *b)
{
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

int64_t shape_product(const struct shape *shape, int first, int end)
{
    int64_t product = 1;
    for (int axis = first; axis < end; axis++)
        product *= shape->dims[axis];
    return product;
}

void shape_strides(const struct shape *shape, int64_t strides[MAX_RANK])
{
    int64_t stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= shape->dims[axis];
    }
}

bool shape_broadcast(const struct shape *a, const struct shape *b, struct shape *result)
{
    struct shape joint = {.rank = MAX(a->rank, b->rank)};
    for (int back = 1; back <= joint.rank; back++) {
        int64_t in_a = back <= a->rank ? a->dims[a->rank - back] : 1;
        int64_t in_b = back <= b->rank ? b->dims[b->rank - back] : 1;
        if (in_a != in_b && in_a != 1 && in_b != 1)
            return false;
        joint.dims[joint.rank - back] = in_a == 1 ? in_b : in_a;
    }
    *result = joint;
    return true;
}

struct shape_text format_shape(const struct shape *shape)
{
    struct shape_text result;
    char *end = stpcpy(result.text, "[");
    for (int axis = 0; axis < MIN(shape->rank, MAX_RANK); axis++) {
        end = stpcpy(end, axis ? ", " : "");
        if (shape->dims[axis] < 0)
            end = stpcpy(end, "?");
        else
            end += sprintf(end, "%" PRId64, shape->dims[axis]);
    }
    stpcpy(end, "]");
    return result;
}

/* Where element `index` of a box of `shape` at `origin` lies in the dense box `within`. */
static int64_t index_within(const struct shape *within, const int64_t *within_origin,
                            const struct shape *shape, const int64_t *origin, int64_t index)
{
    int64_t result = 0, stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        int64_t length = MAX(shape->dims[axis], 1);
        result += (index % length + origin[axis] - within_origin[axis]) * stride;
        index /= length;
        stride *= within->dims[axis];
    }
    return result;
}

static int64_t run_length_within(const struct shape *within, const struct shape *shape)
{
    int axis = shape->rank - 1;
    while (axis > 0 && shape->dims[axis] == within->dims[axis])
        axis--;
    return shape_product(shape, MAX(axis, 0), shape->rank);
}

int64_t tensor_run_length(const struct tensor *tensor)
{
    return run_length_within(tensor->whole, &tensor->shape);
}

int64_t tensor_whole_index(const struct tensor *tensor, int64_t index)
{
    static const int64_t zeros[MAX_RANK];
    return index_within(tensor->whole, zeros, &tensor->shape, tensor->origin, index);
}

int64_t tensor_offset_within(const struct tensor *outer, const struct tensor *inner)
{
    if (run_length_within(&outer->shape, &inner->shape) != shape_elements(&inner->shape))
        return -1;
    return index_within(&outer->shape, outer->origin, &inner->shape, inner->origin, 0);
}

void tensor_copy_overlap(const struct tensor *to, const struct tensor *from)
{
    struct shape shape = {.rank = to->shape.rank};
    int64_t origin[MAX_RANK] = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        origin[axis] = MAX(to->origin[axis], from->origin[axis]);
        int64_t end = MIN(to->origin[axis] + to->shape.dims[axis],
                          from->origin[axis] + from->shape.dims[axis]);
        if (end <= origin[axis])
            return;
        shape.dims[axis] = end - origin[axis];
    }
    int64_t elements = shape_elements(&shape);
    int64_t run =
        MIN(run_length_within(&to->shape, &shape), run_length_within(&from->shape, &shape));
    for (int64_t done = 0; done < elements; done += run) {
        int64_t target = index_within(&to->shape, to->origin, &shape, origin, done);
        int64_t source = index_within(&from->shape, from->origin, &shape, origin, done);
        memcpy((char *)to->data + dtype_span_bytes(to->dtype, (uint64_t)target),
               (const char *)from->data + dtype_span_bytes(to->dtype, (uint64_t)source),
               dtype_span_bytes(to->dtype, (uint64_t)run));
    }
}
