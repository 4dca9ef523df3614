/* Softmax and its logarithm. Each gradient needs only the output, so the input can go early. */
#include "ops/norm/norm.h"
#include "ops/rows.h"
#include "ops/vector_math.h"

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
    for (int i = 0; i < node->input_count; i++)
        axes_follow(nest->inputs[i], shape->rank - 1, 0);
    axes_follow(nest->outputs[0], shape->rank - 1, 0);
}

SIMD_INLINE void softmax_row(const float *x, float *y, int64_t count, bool logarithm)
{
    float max = row_max(x, count), shift = max == -INFINITY ? 0 : max;
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        y[i] = vector_exp(x[i] - shift);
    float sum = row_sum(y, count);
    sum = sum == 0 ? 1 : sum;
    if (logarithm) {
        float log_sum = logf(sum);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            y[i] = x[i] - shift - log_sum;
    } else {
        float scale = 1 / sum;
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            y[i] *= scale;
    }
}

SIMD_INLINE void gradient_row(const float *y, const float *dy, float *dx, int64_t count,
                              bool logarithm)
{
    if (logarithm) {
        float sum = row_sum(dy, count);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            dx[i] = dy[i] - vector_exp(y[i]) * sum;
    } else {
        float dot = row_dot(y, dy, count);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            dx[i] = y[i] * (dy[i] - dot);
    }
}

/* Serves (x) -> y and (y, dy) -> dx. The attribute says whether y is the logarithm. */
SIMD_INLINE void softmax_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct row_job *job = context;
    const struct kernel_call *call = job->call;
    bool logarithm = *(const bool *)call->node->attributes;
    int64_t length = row_length(&call->inputs[0].shape);
    for (int64_t r = share_first(&job->shares, item); r < share_end(&job->shares, item); r++) {
        const float *in = (const float *)call->inputs[0].data + r * length;
        float *out = (float *)call->outputs[0].data + r * length;
        if (call->node->input_count == 1)
            softmax_row(in, out, length, logarithm);
        else
            gradient_row(in, (const float *)call->inputs[1].data + r * length, out, length,
                         logarithm);
    }
}
SIMD_VARIANTS(softmax_job);

static ebb_status softmax_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct shape *shape = &call->inputs[0].shape;
    struct row_job job = {call, shares_of(row_count(shape), row_length(shape))};
    simd_run(call, job.shares.count, softmax_job, &job);
    return EBB_OK;
}

static const struct op_def op_softmax_gradient = {
    .name = "SoftmaxGradient",
    .attribute_bytes = sizeof(bool),
    .infer = infer_like_input,
    .loops = softmax_loops,
    .run = softmax_run,
};

static void softmax_gradient(struct graph *graph, const struct node *node, struct value *const *dy,
                             struct value **dx)
{
    dx[0] =
        graph_add(graph, &op_softmax_gradient, node->attributes, INPUTS(node->outputs[0], dy[0]));
}

static const struct op_def op_softmax = {
    .name = "Softmax",
    .attribute_bytes = sizeof(bool),
    .infer = softmax_infer,
    .gradient = softmax_gradient,
    .loops = softmax_loops,
    .run = softmax_run,
};

struct value *make_softmax(struct graph *graph, struct value *x)
{
    return graph_add(graph, &op_softmax, &(bool){false}, INPUTS(x));
}

struct value *make_log_softmax(struct graph *graph, struct value *x)
{
    return graph_add(graph, &op_softmax, &(bool){true}, INPUTS(x));
}

bool is_softmax(const struct node *node)
{
    return node && node->op == &op_softmax && !*(const bool *)node->attributes;
}
