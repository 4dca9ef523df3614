/*
 * Convolution and its two gradients. The three are one sum over x, w and y, solved for a different
 * operand, so they share their attributes, their loops and their choice of method.
 */
#include "ops/nn/conv/conv.h"

#include "ops/nn/conv/node.h"

#include <inttypes.h>
#include <string.h>

/* Which input each of the three is. The one that is computed is OUTPUT. */
enum { OUTPUT = -1 };
static const struct roles {
    int x, w, y;
} roles_in_pass[CONV_PASSES] = {
    [CONV_FORWARD] = {.x = 0, .w = 1, .y = OUTPUT},
    [CONV_INPUT_GRADIENT] = {.y = 0, .w = 1, .x = OUTPUT},
    [CONV_WEIGHT_GRADIENT] = {.x = 0, .y = 1, .w = OUTPUT},
};

/* ---- Shapes ---- */

/* The shape of y. */
static ebb_status convolved_shape(const struct conv_attributes *conv, const struct shape *x,
                                  const struct shape *w, struct shape *y, ebb_error *error)
{
    TRY(window_infer(&conv->window, x, y, error));
    if (w->rank != 4 || shape_elements(w) == 0 || w->dims[1] != conv->window.rows.size ||
        w->dims[2] != conv->window.columns.size)
        return fail(error, EBB_INVALID,
                    "the weight is empty, or is not for a window of %" PRId64 " by %" PRId64,
                    conv->window.rows.size, conv->window.columns.size);
    if (conv->groups < 1 || w->dims[0] % conv->groups != 0)
        return fail(error, EBB_INVALID, "%" PRId64 " filters do not divide into %" PRId64 " groups",
                    w->dims[0], conv->groups);
    if (x->dims[AXIS_CHANNELS] != w->dims[3] * conv->groups)
        return fail(error, EBB_INVALID,
                    "the input has %" PRId64 " channels, and the weight is for %" PRId64,
                    x->dims[AXIS_CHANNELS], w->dims[3] * conv->groups);
    y->dims[AXIS_CHANNELS] = w->dims[0];
    return EBB_OK;
}

static ebb_status infer_forward(struct node *node, ebb_error *error)
{
    node->outputs[0]->dtype = DTYPE_F32;
    TRY(convolved_shape(node->attributes, &node->inputs[0]->shape, &node->inputs[1]->shape,
                        &node->outputs[0]->shape, error));
    return epilogue_check(node, error);
}

static ebb_status infer_input_gradient(struct node *node, ebb_error *error)
{
    const struct conv_attributes *conv = node->attributes;
    const struct value *y = node->inputs[0], *w = node->inputs[1];
    if (y->dtype != DTYPE_F32 || w->dtype != DTYPE_F32 || y->shape.rank != 4 || w->shape.rank != 4)
        return fail(error, EBB_INVALID, "the input and the weight must be floats with four axes");
    /* A count of groups that is out of range is refused below, and must not overflow here. */
    int64_t groups = MAX(MIN(conv->groups, w->shape.dims[0]), 0);
    struct shape x = SHAPE(y->shape.dims[0], conv->height, conv->width, w->shape.dims[3] * groups);
    struct shape expected;
    TRY(convolved_shape(conv, &x, &w->shape, &expected, error));
    if (!shape_equal(&y->shape, &expected))
        return fail(error, EBB_INVALID,
                    "with channels last the input is %s, and the weight and the window call for %s",
                    format_shape(&y->shape).text, format_shape(&expected).text);
    node->outputs[0]->dtype = DTYPE_F32;
    node->outputs[0]->shape = x;
    return EBB_OK;
}

static ebb_status infer_weight_gradient(struct node *node, ebb_error *error)
{
    (void)error;
    const struct conv_attributes *conv = node->attributes;
    node->outputs[0]->dtype = DTYPE_F32;
    node->outputs[0]->shape =
        SHAPE(node->inputs[1]->shape.dims[AXIS_CHANNELS], conv->window.rows.size,
              conv->window.columns.size, node->inputs[0]->shape.dims[AXIS_CHANNELS] / conv->groups);
    return EBB_OK;
}

/* ---- Gradients ---- */

/* The operands are in the order of roles_in_pass. */
static struct value *add_pass(struct graph *graph, struct conv_attributes conv, enum conv_pass pass,
                              struct value *first, struct value *second)
{
    conv.clamp = NO_CLAMP;
    conv.pass = pass;
    if (pass == CONV_FORWARD)
        return graph_add(graph, &op_conv, &conv, INPUTS(first, second, NULL, NULL));
    return graph_add(
        graph, pass == CONV_INPUT_GRADIENT ? &op_conv_input_gradient : &op_conv_weight_gradient,
        &conv, INPUTS(first, second));
}

static void forward_gradient(struct graph *graph, const struct node *node,
                             struct value *const *output_gradients, struct value **input_gradients)
{
    const struct conv_attributes *conv = node->attributes;
    struct value *x = node->inputs[0], *w = node->inputs[1];
    struct value *dy = unclamped_gradient(graph, node, output_gradients[0]);
    epilogue_gradient(graph, node, dy, input_gradients);
    if (x->needs_gradient)
        input_gradients[0] = add_pass(graph, *conv, CONV_INPUT_GRADIENT, dy, w);
    if (w->needs_gradient)
        input_gradients[1] = add_pass(graph, *conv, CONV_WEIGHT_GRADIENT, x, dy);
}

static void transposed_gradient(struct graph *graph, const struct node *node,
                                struct value *const *output_gradients,
                                struct value **input_gradients)
{
    const struct conv_attributes *conv = node->attributes;
    struct value *y = node->inputs[0], *w = node->inputs[1], *dx = output_gradients[0];
    if (y->needs_gradient)
        input_gradients[0] = add_pass(graph, *conv, CONV_FORWARD, dx, w);
    if (w->needs_gradient)
        input_gradients[1] = add_pass(graph, *conv, CONV_WEIGHT_GRADIENT, dx, y);
}

/* ---- Loops ---- */

static const struct shape *shape_in_role(const struct node *node, int role)
{
    return role == OUTPUT ? &node->outputs[0]->shape : &node->inputs[role]->shape;
}

static struct axis_map *axes_in_role(struct loop_nest *nest, int role)
{
    return role == OUTPUT ? nest->outputs[0] : nest->inputs[role];
}

/* The loop over rows becomes one over bands of them. */
static void group_rows(struct loop_nest *nest, struct axis_map *x, struct axis_map *y,
                       int64_t band_rows)
{
    struct loop *rows = &nest->loops[x->loop];
    rows->extent = ceil_div(rows->extent, band_rows);
    struct axis_map *maps[] = {x, y};
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        maps[i]->span += (band_rows - 1) * maps[i]->scale;
        maps[i]->scale *= band_rows;
    }
}

static void fused_loops(const struct node *node, struct loop_nest *nest, const struct axis_map *x)
{
    for (int i = CONV_GATE; i < node->input_count; i++) {
        if (node->inputs[i] && i >= CONV_MEAN)
            nest->inputs[i][0] = x[AXIS_CHANNELS];
        else if (node->inputs[i] && node->op == &op_conv_input_gradient)
            memcpy(nest->inputs[i], x, sizeof nest->inputs[i]);
    }
    if (node->output_count == 1)
        return;
    const struct axis_map *result = nest->outputs[0];
    nest->outputs[1][0] = result[AXIS_IMAGES];
    nest->outputs[1][1] = axis_follows(result[AXIS_ROWS].loop);
    nest->outputs[1][3] = result[AXIS_CHANNELS];
}

static void conv_loops(const struct node *node, struct loop_nest *nest)
{
    const struct conv_attributes *conv = node->attributes;
    const struct roles *roles = &roles_in_pass[conv->pass];
    const struct shape *x_shape = shape_in_role(node, roles->x);
    const struct shape *y_shape = shape_in_role(node, roles->y);
    struct axis_map *x = axes_in_role(nest, roles->x), *y = axes_in_role(nest, roles->y);
    if (conv->pass == CONV_INPUT_GRADIENT)
        window_loops_over_x(nest, &conv->window, x_shape, x, y);
    else
        window_loops_over_y(nest, &conv->window, x_shape, y_shape, x, y);
    if (conv->band_rows)
        group_rows(nest, &x[AXIS_ROWS], &y[AXIS_ROWS], conv->band_rows);

    int64_t filters = y_shape->dims[AXIS_CHANNELS];
    if (conv->groups == 1) {
        y[AXIS_CHANNELS] = axis_follows(nest_add_loop(nest, filters));
    } else {
        int groups = nest_add_loop(nest, conv->groups);
        x[AXIS_CHANNELS] = axis_in_groups(groups, x_shape->dims[AXIS_CHANNELS] / conv->groups);
        y[AXIS_CHANNELS] = axis_in_groups(groups, filters / conv->groups);
    }
    axes_in_role(nest, roles->w)[0] = y[AXIS_CHANNELS];
    if (conv->pass == CONV_FORWARD)
        epilogue_loops(node, nest);
    fused_loops(node, nest, x);
}

/* Only a clamp's gate may be applied to a sum again and again as it grows. */
static bool gates_once(const struct node *node)
{
    const struct conv_attributes *conv = node->attributes;
    return node->op == &op_conv_input_gradient && node->inputs[CONV_GATE] &&
           conv->gate.function != FN_CLAMP;
}

static bool conv_sums(const struct node *node)
{
    return !gates_once(node);
}

/* ---- Kernels ---- */

static const struct tensor *tensor_in_role(const struct kernel_call *call, int role)
{
    return role == OUTPUT ? &call->outputs[0] : &call->inputs[role];
}

static const float *optional_input(const struct kernel_call *call, int input)
{
    return call->inputs[input].whole ? call->inputs[input].data : NULL;
}

/* The filters may be cut. The first range then adds the residual, and each sums all that it has. */
static void set_ending(struct conv_task *task, const struct tensor *w)
{
    const struct kernel_call *call = task->call;
    const struct conv_attributes *conv = call->node->attributes;
    bool is_first = conv->groups > 1 || w->origin[0] == 0;
    bool is_last = conv->groups > 1 || w->origin[0] + w->shape.dims[0] == w->whole->dims[0];
    task->epilogue.stride = task->groups * task->inputs;
    task->epilogue.residual = is_first ? optional_input(call, INPUT_RESIDUAL) : NULL;
    task->gate = is_last || !gates_once(call->node) ? optional_input(call, CONV_GATE) : NULL;
    task->gate_map = conv->gates_norm ? task->map : (struct channel_map){0};
    task->gate_map.activation = conv->gate;
    task->norm_x = optional_input(call, CONV_NORM_X);
}

static struct conv_task task_of(const struct kernel_call *call)
{
    const struct conv_attributes *conv = call->node->attributes;
    const struct roles *roles = &roles_in_pass[conv->pass];
    const struct tensor *x = tensor_in_role(call, roles->x), *y = tensor_in_role(call, roles->y);
    const struct tensor *w = tensor_in_role(call, roles->w);
    int64_t groups = x->shape.dims[AXIS_CHANNELS] / w->shape.dims[3];
    /* Such large tiles mean that memory is ample, and Winograd's method then repeats less. */
    uint64_t scratch_bytes =
        call->tile_bytes >= 8 * MIB ? 16 * MIB : MAX(call->tile_bytes, 4 * KIB);
    struct conv_task task = {
        .call = call,
        .pass = (enum conv_pass)conv->pass,
        .sweep = sweep_of(&conv->window, x, y),
        .groups = groups,
        .inputs = w->shape.dims[3],
        .outputs = w->shape.dims[0] / groups,
        .x = x->data,
        .y = y->data,
        .w = w->data,
        .accumulate = call->accumulate[0],
        .epilogue =
            conv->pass == CONV_FORWARD ? epilogue_of(call) : (struct epilogue){.clamp = NO_CLAMP},
        .map = {conv->activation, optional_input(call, CONV_MEAN),
                optional_input(call, CONV_FACTOR), optional_input(call, CONV_SHIFT)},
        .has_prologue = conv->has_prologue,
        .parts = call->threads > 1 ? 4 * call->threads : 1,
        .scratch = call->scratch,
        .scratch_floats = (int64_t)(scratch_bytes / sizeof(float)),
    };
    if (conv->pass == CONV_INPUT_GRADIENT)
        set_ending(&task, w);
    if (conv->band_rows) {
        int64_t part_floats = 4 * conv_result_channels(&task);
        task.parts = MIN(task.parts, MAX(task.scratch_floats / 8 / part_floats, call->threads));
        task.sums_floats = (int64_t)round_up((uint64_t)(task.parts * part_floats), 16);
    }
    return task;
}

static const struct conv_method *method_for(const struct conv_task *task)
{
    static const struct conv_method *const special[] = {&conv_depthwise, &conv_winograd};
    for (size_t i = 0; i < COUNT_OF(special); i++)
        if (special[i]->suits(task))
            return special[i];
    return &conv_by_patches;
}

static size_t conv_scratch_bytes(const struct kernel_call *call)
{
    struct conv_task task = task_of(call);
    return (size_t)(task.sums_floats + method_for(&task)->scratch_floats(&task)) * sizeof(float);
}

/* Of the plain sum, whatever the method. */
static double conv_flops(const struct kernel_call *call)
{
    struct conv_task task = task_of(call);
    return 2.0 * conv_y_pixels(&task) * conv_taps(&task) * task.groups * task.inputs * task.outputs;
}

/* Any place in the box serves for the task's sums, since only the total is read. */
static void give_sums(const struct conv_task *task)
{
    const struct tensor *box = &task->call->outputs[1];
    double *total = box->data;
    int64_t count = 2 * conv_result_channels(task);
    memset(total, 0, tensor_bytes(box));
    for (int64_t part = 0; part < task->parts; part++) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            total[i] += task->sums[part * count + i];
    }
}

static ebb_status conv_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct conv_task task = task_of(call);
    if (task.sums_floats) {
        task.sums = memset(call->scratch, 0, (size_t)task.sums_floats * sizeof(float));
        task.scratch += task.sums_floats;
    }
    method_for(&task)->run[task.pass](&task);
    if (task.sums_floats)
        give_sums(&task);
    return EBB_OK;
}

#define CONV_KERNEL                                                                                \
    .attribute_bytes = sizeof(struct conv_attributes), .loops = conv_loops,                        \
    .scratch_bytes = conv_scratch_bytes, .flops = conv_flops, .run = conv_run, .sums = conv_sums,  \
    .is_heavy = true

const struct op_def op_conv = {
    .name = "Conv",
    .infer = infer_forward,
    .gradient = forward_gradient,
    CONV_KERNEL,
};

/* It is also the transposed convolution. */
const struct op_def op_conv_input_gradient = {
    .name = "ConvInputGradient",
    .infer = infer_input_gradient,
    .gradient = transposed_gradient,
    CONV_KERNEL,
};

const struct op_def op_conv_weight_gradient = {
    .name = "ConvWeightGradient",
    .infer = infer_weight_gradient,
    CONV_KERNEL,
};

struct value *make_conv(struct graph *graph, struct value *x, struct value *weight,
                        struct value *bias, const struct window *window, int64_t groups)
{
    struct conv_attributes conv = {
        NO_CLAMP,    *window, groups, x->shape.dims[AXIS_ROWS], x->shape.dims[AXIS_COLUMNS],
        CONV_FORWARD};
    return graph_add(graph, &op_conv, &conv, INPUTS(x, weight, bias, NULL));
}

struct value *make_conv_transposed(struct graph *graph, struct value *y, struct value *weight,
                                   const struct window *window, int64_t groups, int64_t height,
                                   int64_t width)
{
    struct conv_attributes conv = {
        .window = *window, .groups = groups, .height = height, .width = width};
    return add_pass(graph, conv, CONV_INPUT_GRADIENT, y, weight);
}
