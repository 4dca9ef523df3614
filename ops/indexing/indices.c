/* Checks on indices, and the operators that turn them into flat positions or one-hot rows. */
#include "ops/basic/basic.h"
#include "ops/indexing/indexing.h"
#include "ops/rows.h"

#include <inttypes.h>
#include <string.h>

ebb_status check_index_type(const struct value *indices, ebb_error *error)
{
    if (indices->dtype == DTYPE_I64)
        return EBB_OK;
    return fail(error, EBB_INVALID, "the indices are %s, and must be integers",
                dtype_name(indices->dtype));
}

static ebb_status check_index(int64_t index, int64_t length, ebb_error *error)
{
    if (index >= -length && index < length)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "index %" PRId64 " is out of range: the entries are 0 to %" PRId64, index,
                length - 1);
}

ebb_status check_indices(const struct tensor *indices, int64_t length, ebb_error *error)
{
    const int64_t *index = indices->data;
    for (int64_t i = 0, count = shape_elements(&indices->shape); i < count; i++)
        TRY(check_index(index[i], length, error));
    return EBB_OK;
}

/* ---- Flat positions ---- */

struct flat_attributes {
    int64_t rank, first_axis;
    int64_t dims[MAX_RANK];
};

static ebb_status flat_infer(struct node *node, ebb_error *error)
{
    const struct flat_attributes *flat = node->attributes;
    const struct shape *indices = &node->inputs[0]->shape;
    TRY(check_index_type(node->inputs[0], error));
    if (indices->rank == 0 || flat->first_axis + row_length(indices) > flat->rank)
        return fail(error, EBB_INVALID, "indices of shape %s name more axes than the data has",
                    format_shape(indices).text);
    for (int axis = 0; axis < flat->rank; axis++) {
        bool given = axis >= flat->first_axis && axis < flat->first_axis + row_length(indices);
        if (!given && (axis >= indices->rank - 1 || indices->dims[axis] > flat->dims[axis]))
            return fail(error, EBB_INVALID, "the indices do not fit the data along axis %d", axis);
    }
    node->outputs[0]->dtype = DTYPE_I64;
    node->outputs[0]->shape = *indices;
    node->outputs[0]->shape.dims[--node->outputs[0]->shape.rank] = 0;
    return EBB_OK;
}

static void flat_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *shape = &node->outputs[0]->shape;
    nest_add_axes(nest, shape, 0, shape->rank);
    axes_follow(nest->inputs[0], shape->rank, 0);
    axes_follow(nest->outputs[0], shape->rank, 0);
}

static ebb_status flat_run(const struct kernel_call *call, ebb_error *error)
{
    const struct flat_attributes *flat = call->node->attributes;
    const struct tensor *output = &call->outputs[0];
    const int64_t *given = call->inputs[0].data;
    int64_t given_end = flat->first_axis + row_length(&call->inputs[0].shape);
    int64_t place[MAX_RANK] = {0}; /* within the box */
    for (int64_t i = 0, count = shape_elements(&output->shape); i < count; i++) {
        int64_t position = 0;
        for (int axis = 0; axis < flat->rank; axis++) {
            int64_t index = output->origin[axis] + place[axis];
            if (axis >= flat->first_axis && axis < given_end) {
                TRY(check_index(*given, flat->dims[axis], error));
                index = index_from_start(*given++, flat->dims[axis]);
            }
            position = position * flat->dims[axis] + index;
        }
        ((int64_t *)output->data)[i] = position;
        for (int axis = output->shape.rank;
             axis-- > 0 && ++place[axis] == output->shape.dims[axis];)
            place[axis] = 0;
    }
    return EBB_OK;
}

static const struct op_def op_flat_indices = {
    .name = "FlatIndices",
    .attribute_bytes = sizeof(struct flat_attributes),
    .infer = flat_infer,
    .loops = flat_loops,
    .run = flat_run,
};

struct value *make_flat_indices(struct graph *graph, struct value *indices,
                                const struct shape *shape, int first_axis)
{
    struct flat_attributes attributes = {shape->rank, first_axis};
    memcpy(attributes.dims, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
    return graph_add(graph, &op_flat_indices, &attributes, INPUTS(indices));
}

/* ---- One-hot ---- */

struct one_hot_attributes {
    int64_t axis, depth;
};

static ebb_status one_hot_infer(struct node *node, ebb_error *error)
{
    const struct one_hot_attributes *one_hot = node->attributes;
    TRY(check_index_type(node->inputs[0], error));
    if (shape_elements(&node->inputs[1]->shape) != 2 || one_hot->depth < 1)
        return fail(error, EBB_INVALID, "needs two values, and a depth of at least 1");
    node->outputs[0]->dtype = node->inputs[1]->dtype;
    node->outputs[0]->shape = node->inputs[0]->shape;
    node->outputs[0]->shape.dims[one_hot->axis] = one_hot->depth;
    return EBB_OK;
}

static void one_hot_loops(const struct node *node, struct loop_nest *nest)
{
    const struct one_hot_attributes *one_hot = node->attributes;
    const struct shape *shape = &node->outputs[0]->shape;
    nest_add_axes(nest, shape, 0, shape->rank);
    axes_follow(nest->outputs[0], shape->rank, 0);
    axes_follow(nest->inputs[0], shape->rank, 0);
    nest->inputs[0][one_hot->axis] = (struct axis_map){0};
}

static ebb_status one_hot_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct one_hot_attributes *one_hot = call->node->attributes;
    const struct tensor *output = &call->outputs[0];
    const int64_t *indices = call->inputs[0].data;
    const char *values = call->inputs[1].data;
    int axis = (int)one_hot->axis;
    int64_t inner = shape_product(&output->shape, axis + 1, output->shape.rank);
    int64_t count = shape_elements(&call->inputs[0].shape);
    int64_t first = output->origin[axis], end = first + output->shape.dims[axis];
    size_t bytes = dtype_bytes(output->dtype);
    char *to = output->data;
    for (int64_t start = 0; start < count; start += inner) {
        for (int64_t level = first; level < end; level++) {
            for (int64_t i = start; i < start + inner; i++, to += bytes) {
                bool hot = index_from_start(indices[i], one_hot->depth) == level;
                memcpy(to, hot ? values + bytes : values, bytes);
            }
        }
    }
    return EBB_OK;
}

static void one_hot_gradient(struct graph *graph, const struct node *node, struct value *const *dy,
                             struct value **dx)
{
    struct value *sums[2];
    for (int i = 0; i < 2; i++) {
        struct value *alone =
            graph_constant(graph, DTYPE_F32, &SHAPE(2), (float[]){i == 0, i == 1});
        struct value *places =
            graph_add(graph, node->op, node->attributes, INPUTS(node->inputs[0], alone));
        sums[i] = make_sum_to_shape(graph, make_multiply(graph, dy[0], places), &SHAPE(1));
    }
    dx[1] = make_reshape(graph, make_concat(graph, sums, 2, 0), &node->inputs[1]->shape);
}

static const struct op_def op_one_hot = {
    .name = "OneHot",
    .attribute_bytes = sizeof(struct one_hot_attributes),
    .infer = one_hot_infer,
    .gradient = one_hot_gradient,
    .loops = one_hot_loops,
    .run = one_hot_run,
};

struct value *make_one_hot(struct graph *graph, struct value *indices, struct value *values,
                           int axis, int64_t depth)
{
    struct one_hot_attributes attributes = {axis, depth};
    return graph_add(graph, &op_one_hot, &attributes, INPUTS(indices, values));
}
