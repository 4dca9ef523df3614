/* Softmax, masked or not, and its logarithm. No gradient reads the input, so it can go early. */
#include "ops/basic/basic.h"
#include "ops/norm/softmax_rows.h"

/* The gradient has y in the place of x, and dy in that of the added mask. */
enum { INPUT_X, INPUT_ADDED, INPUT_CONDITION, INPUT_DY = INPUT_ADDED };

static ebb_status softmax_infer(struct node *node, ebb_error *error)
{
    const struct value *x = node->inputs[0];
    if (x->dtype != DTYPE_F32 || x->shape.rank == 0)
        return fail(error, EBB_INVALID, "takes floats with at least one axis, not %s %s",
                    dtype_name(x->dtype), format_shape(&x->shape).text);
    return infer_like_input(node, error);
}

static void softmax_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *shape = &node->inputs[0]->shape;
    nest_add_axes(nest, shape, 0, shape->rank - 1);
    for (int i = 0; i < node->input_count; i++) {
        const struct shape *own = node->inputs[i] ? &node->inputs[i]->shape : NULL;
        for (int axis = 0; own && axis < own->rank - 1; axis++) {
            int loop = axis + shape->rank - own->rank;
            if (own->dims[axis] == shape->dims[loop])
                nest->inputs[i][axis] = axis_follows(loop);
        }
    }
    axes_follow(nest->outputs[0], shape->rank - 1, 0);
}

/* The row of an input that broadcasts to row `r` of the output. NULL for an absent input. */
static const void *input_row(const struct kernel_call *call, int index, int64_t r)
{
    const struct tensor *input = &call->inputs[index];
    if (!input->whole)
        return NULL;
    const struct shape *own = &input->shape, *full = &call->outputs[0].shape;
    int64_t offset = 0, stride = row_length(own) * (int64_t)dtype_bytes(input->dtype);
    if (shape_equal(own, full))
        return (const char *)input->data + r * stride;
    for (int axis = own->rank - 2; axis >= 0; axis--) {
        int64_t length = full->dims[axis + full->rank - own->rank];
        offset += own->dims[axis] == 1 ? 0 : r % length * stride;
        stride *= own->dims[axis];
        r /= length;
    }
    return (const char *)input->data + offset;
}

static const struct op_def op_softmax;

SIMD_INLINE void softmax_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct row_job *job = context;
    const struct kernel_call *call = job->call;
    const struct softmax_attributes *softmax = call->node->attributes;
    int64_t length = row_length(&call->outputs[0].shape);
    for (int64_t r = block_first(&job->blocks, item); r < block_end(&job->blocks, item); r++) {
        const float *in = (const float *)call->inputs[INPUT_X].data + r * length;
        float *out = (float *)call->outputs[0].data + r * length;
        const void *condition = input_row(call, INPUT_CONDITION, r);
        if (call->node->op == &op_softmax) {
            struct mask_row mask = {condition, input_row(call, INPUT_ADDED, r)};
            softmax_row(*softmax, mask, in, out, length);
        } else {
            const float *dy = (const float *)call->inputs[INPUT_DY].data + r * length;
            softmax_gradient_row(*softmax, condition, in, dy, out, length);
        }
    }
}
SIMD_VARIANTS(softmax_job);

static ebb_status softmax_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct shape *shape = &call->inputs[0].shape;
    struct row_job job = {call, fixed_blocks_of_rows(row_count(shape), row_length(shape))};
    simd_run(call, (size_t)job.blocks.count, softmax_job, &job);
    return EBB_OK;
}

static const struct op_def op_softmax_gradient = {
    .name = "SoftmaxGradient",
    .attribute_bytes = sizeof(struct softmax_attributes),
    .infer = infer_like_input,
    .loops = softmax_loops,
    .run = softmax_run,
};

static void softmax_gradient(struct graph *graph, const struct node *node, struct value *const *dy,
                             struct value **dx)
{
    struct softmax_attributes softmax = *(const struct softmax_attributes *)node->attributes;
    struct value *y = node->outputs[0], *condition = node->inputs[INPUT_CONDITION];
    const struct value *added = node->inputs[INPUT_ADDED];
    dx[INPUT_X] = graph_add(graph, &op_softmax_gradient, &softmax, INPUTS(y, dy[0], condition));
    if (!added || !added->needs_gradient)
        return;
    struct value *of_sum = dx[INPUT_X];
    if (condition || softmax.scale != 1) {
        softmax.scale = 1;
        of_sum = graph_add(graph, &op_softmax_gradient, &softmax, INPUTS(y, dy[0], NULL));
    }
    dx[INPUT_ADDED] = make_sum_to_shape(graph, of_sum, &added->shape);
}

static const struct op_def op_softmax = {
    .name = "Softmax",
    .attribute_bytes = sizeof(struct softmax_attributes),
    .infer = softmax_infer,
    .gradient = softmax_gradient,
    .loops = softmax_loops,
    .run = softmax_run,
};

struct value *make_masked_softmax(struct graph *graph, struct value *x,
                                  const struct masking *masking)
{
    struct softmax_attributes softmax = softmax_of(masking);
    return graph_add(graph, &op_softmax, &softmax, INPUTS(x, masking->added, masking->condition));
}

struct value *make_softmax(struct graph *graph, struct value *x)
{
    return make_masked_softmax(graph, x, &(struct masking){.scale = 1});
}

struct value *make_log_softmax(struct graph *graph, struct value *x)
{
    struct softmax_attributes softmax = {.scale = 1, .logarithm = true, .is_plain = true};
    return graph_add(graph, &op_softmax, &softmax, INPUTS(x, NULL, NULL));
}

bool is_any_softmax(const struct node *node)
{
    return node && node->op == &op_softmax &&
           !((const struct softmax_attributes *)node->attributes)->logarithm;
}

bool is_log_softmax(const struct node *node)
{
    return node && node->op == &op_softmax && !is_any_softmax(node);
}

bool is_softmax(const struct node *node)
{
    const struct softmax_attributes *softmax = is_any_softmax(node) ? node->attributes : NULL;
    return softmax && softmax->is_plain && !softmax->hides_nan;
}

struct masking softmax_masking(const struct node *node)
{
    const struct softmax_attributes *softmax = node->attributes;
    return (struct masking){softmax->scale, node->inputs[INPUT_CONDITION], softmax->fills_if,
                            softmax->fill,  node->inputs[INPUT_ADDED],     softmax->hides_nan};
}

void softmax_hide_nan(struct node *node)
{
    ((struct softmax_attributes *)node->attributes)->hides_nan = true;
}
