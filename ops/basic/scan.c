/*
 * Operators that work along one axis: running sums, Flip, and the indices themselves.
 *
 * In the first two an output may depend on any index of the axis. A second loop, over the input's
 * axis, keeps them sliceable there. It multiplies the tasks, so the two are cut last.
 */
#include "base/sizes.h"
#include "ops/basic/basic.h"
#include "ops/basic/strided.h"

struct scan {
    int32_t axis, from_end, exclusive;
};

static void scan_loops(const struct node *node, struct loop_nest *nest)
{
    const struct scan *scan = node->attributes;
    loops_over_output(node, nest);
    int across_input = nest_add_loop(nest, nest->loops[scan->axis].extent);
    nest->inputs[0][scan->axis] = axis_follows(across_input);
    nest->loops[scan->axis].order = nest->loops[across_input].order;
}

/* ---- Running sums ---- */

/* One line of the input's box into one of the output's. Both have elements `stride` apart. */
static void sum_line(const struct kernel_call *call, int64_t x_start, int64_t y_start,
                     int64_t stride)
{
    const struct scan *scan = call->node->attributes;
    const struct tensor *x = &call->inputs[0], *y = &call->outputs[0];
    int64_t x_count = x->shape.dims[scan->axis], y_count = y->shape.dims[scan->axis];
    int64_t lead = y->origin[scan->axis] - x->origin[scan->axis];
    if (scan->from_end) {
        x_start += (x_count - 1) * stride;
        y_start += (y_count - 1) * stride;
        stride = -stride;
        lead = x_count - y_count - lead;
    }
    double real = 0;
    uint64_t integer = 0;
    for (int64_t i = 0, taken = 0; i < y_count; i++) {
        int64_t wanted = MIN(lead + i + !scan->exclusive, x_count);
        if (x->dtype == DTYPE_F32) {
            for (; taken < wanted; taken++)
                real += ((const float *)x->data)[x_start + taken * stride];
            ((float *)y->data)[y_start + i * stride] += (float)real;
        } else {
            for (; taken < wanted; taken++)
                integer += ((const uint64_t *)x->data)[x_start + taken * stride];
            ((uint64_t *)y->data)[y_start + i * stride] += integer;
        }
    }
}

static ebb_status running_sum_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    int axis = ((const struct scan *)call->node->attributes)->axis;
    const struct shape *x = &call->inputs[0].shape, *y = &call->outputs[0].shape;
    int64_t outer = shape_product(y, 0, axis), inner = shape_product(y, axis + 1, y->rank);
    if (!call->accumulate[0])
        fill_output(call, &(int64_t){0});
    for (int64_t i = 0; i < outer; i++)
        for (int64_t j = 0; j < inner; j++)
            sum_line(call, i * x->dims[axis] * inner + j, i * y->dims[axis] * inner + j, inner);
    return EBB_OK;
}

static ebb_status running_sum_infer(struct node *node, ebb_error *error)
{
    enum dtype dtype = node->inputs[0]->dtype;
    if (dtype != DTYPE_F32 && dtype != DTYPE_I64)
        return fail(error, EBB_INVALID, "a running sum is not defined on %s", dtype_name(dtype));
    return infer_like_input(node, error);
}

static void running_sum_gradient(struct graph *graph, const struct node *node,
                                 struct value *const *output_gradients,
                                 struct value **input_gradients)
{
    const struct scan *scan = node->attributes;
    input_gradients[0] =
        make_running_sum(graph, output_gradients[0], scan->axis, !scan->from_end, scan->exclusive);
}

static const struct op_def op_running_sum = {
    .name = "RunningSum",
    .attribute_bytes = sizeof(struct scan),
    .infer = running_sum_infer,
    .gradient = running_sum_gradient,
    .loops = scan_loops,
    .run = running_sum_run,
};

bool is_running_sum(const struct node *node)
{
    return node->op == &op_running_sum && !((const struct scan *)node->attributes)->from_end;
}

struct value *make_running_sum(struct graph *graph, struct value *x, int axis, bool from_end,
                               bool exclusive)
{
    return graph_add(graph, &op_running_sum, &(struct scan){axis, from_end, exclusive}, INPUTS(x));
}

/* ---- Flip ---- */

static ebb_status flip_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    int axis = ((const struct scan *)call->node->attributes)->axis;
    const struct tensor *x = &call->inputs[0], *y = &call->outputs[0];
    int64_t x_count = x->shape.dims[axis], y_count = y->shape.dims[axis];

    /* Index i of the output's box is index mirror - i of the input's. */
    int64_t mirror = x->whole->dims[axis] - 1 - x->origin[axis] - y->origin[axis];
    int64_t first = MAX(mirror - x_count + 1, 0), end = MIN(mirror + 1, y_count);
    if (!call->accumulate[0] && end - first < y_count)
        fill_output(call, &(int64_t){0});
    if (first >= end)
        return EBB_OK;

    int64_t inner = shape_product(&y->shape, axis + 1, y->shape.rank);
    struct walk walk = {0};
    walk_add_axis(&walk, shape_product(&y->shape, 0, axis), x_count * inner, y_count * inner);
    walk_add_axis(&walk, end - first, -inner, inner);
    walk_add_axis(&walk, inner, 1, 1);
    copy_walk(call, element_at(y, first * inner), element_at(x, (mirror - first) * inner), walk);
    return EBB_OK;
}

static void flip_gradient(struct graph *graph, const struct node *node,
                          struct value *const *output_gradients, struct value **input_gradients)
{
    const struct scan *scan = node->attributes;
    input_gradients[0] = make_flip(graph, output_gradients[0], scan->axis);
}

static const struct op_def op_flip = {
    .name = "Flip",
    .attribute_bytes = sizeof(struct scan),
    .infer = infer_like_input,
    .gradient = flip_gradient,
    .loops = scan_loops,
    .run = flip_run,
};

struct value *make_flip(struct graph *graph, struct value *x, int axis)
{
    if (x->shape.dims[axis] <= 1)
        return x;
    return graph_add(graph, &op_flip, &(struct scan){axis}, INPUTS(x));
}

bool is_flip(const struct node *node, int *axis)
{
    if (!node || node->op != &op_flip)
        return false;
    *axis = ((const struct scan *)node->attributes)->axis;
    return true;
}

/* ---- Indices. The attribute is their number. ---- */

static ebb_status indices_infer(struct node *node, ebb_error *error)
{
    (void)error;
    node->outputs[0]->dtype = DTYPE_I64;
    node->outputs[0]->shape = SHAPE(*(const int64_t *)node->attributes);
    return EBB_OK;
}

static ebb_status indices_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct tensor *y = &call->outputs[0];
    for (int64_t i = 0; i < y->shape.dims[0]; i++)
        ((int64_t *)y->data)[i] = y->origin[0] + i;
    return EBB_OK;
}

static const struct op_def op_indices = {
    .name = "Indices",
    .attribute_bytes = sizeof(int64_t),
    .infer = indices_infer,
    .loops = loops_elementwise,
    .run = indices_run,
};

struct value *make_indices(struct graph *graph, int rank, int axis, int64_t count)
{
    struct shape shape = {rank};
    for (int i = 0; i < rank; i++)
        shape.dims[i] = i == axis ? count : 1;
    return make_reshape(graph, graph_add(graph, &op_indices, &count, NULL, 0), &shape);
}
