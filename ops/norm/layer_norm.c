/*
 * LayerNorm and RMSNorm over the last axis. The gradients work a row's statistics out again while
 * the row is in cache, so nothing is kept but the input.
 */
#include "ops/basic/basic.h"
#include "ops/norm/norm.h"
#include "ops/rows.h"

#include <string.h>

struct layer_norm_attributes {
    float epsilon;
    uint32_t centred;
};

/* The normalised row is (x - mean) * factor. */
struct moments {
    float mean, factor;
};

SIMD_INLINE struct moments moments_of(const struct node *node, const float *x, int64_t count)
{
    const struct layer_norm_attributes *norm = node->attributes;
    float mean = norm->centred ? row_sum(x, count) / (float)count : 0, squares = 0;
    ROW_FOLD(squares, fold_sum, i, count, (x[i] - mean) * (x[i] - mean));
    return (struct moments){mean, 1 / sqrtf(squares / (float)count + norm->epsilon)};
}

static struct row_job job_of(const struct kernel_call *call)
{
    const struct shape *x = &call->inputs[0].shape;
    return (struct row_job){call, fixed_blocks_of_rows(row_count(x), row_length(x))};
}

/* Parameters and their gradients have no axis but the last, and so follow no loop. */
static void loop_over_rows(const struct node *node, struct loop_nest *nest)
{
    const struct shape *x = &node->inputs[0]->shape;
    nest_add_axes(nest, x, 0, x->rank - 1);
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            axes_follow(nest->inputs[i], node->inputs[i]->shape.rank - 1, 0);
    axes_follow(nest->outputs[0], node->outputs[0]->shape.rank - 1, 0);
}

/* ---- (x, dy, scale or none) -> dx ---- */

SIMD_INLINE void input_gradient_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct row_job *job = context;
    const struct kernel_call *call = job->call;
    const struct layer_norm_attributes *norm = call->node->attributes;
    const float *scale = call->inputs[2].whole ? call->inputs[2].data : NULL;
    int64_t length = row_length(&call->inputs[0].shape);
    for (int64_t r = block_first(&job->blocks, item); r < block_end(&job->blocks, item); r++) {
        const float *x = (const float *)call->inputs[0].data + r * length;
        const float *dy = (const float *)call->inputs[1].data + r * length;
        float *dx = (float *)call->outputs[0].data + r * length;
        if (scale) {
#pragma omp simd
            for (int64_t i = 0; i < length; i++)
                dx[i] = dy[i] * scale[i];
            dy = dx;
        }
        struct moments row = moments_of(call->node, x, length);
        float shift = norm->centred ? row_sum(dy, length) / (float)length : 0, slope = 0;
        ROW_FOLD(slope, fold_sum, i, length, dy[i] * (x[i] - row.mean));
        slope *= row.factor * row.factor / (float)length;
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            dx[i] = row.factor * (dy[i] - shift - slope * (x[i] - row.mean));
    }
}
SIMD_VARIANTS(input_gradient_job);

static ebb_status input_gradient_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct row_job job = job_of(call);
    simd_run(call, (size_t)job.blocks.count, input_gradient_job, &job);
    return EBB_OK;
}

static const struct op_def op_input_gradient = {
    .name = "LayerNormGradient",
    .attribute_bytes = sizeof(struct layer_norm_attributes),
    .infer = infer_like_input,
    .loops = loop_over_rows,
    .run = input_gradient_run,
};

/* ---- (x, dy) -> gradient of the scale. Each block sums into its own row of the scratch. ---- */

static ebb_status scale_gradient_infer(struct node *node, ebb_error *error)
{
    (void)error;
    node->outputs[0]->dtype = DTYPE_F32;
    node->outputs[0]->shape = SHAPE(row_length(&node->inputs[0]->shape));
    return EBB_OK;
}

static size_t scale_gradient_scratch(const struct kernel_call *call)
{
    return (size_t)job_of(call).blocks.count * (size_t)tensor_bytes(&call->outputs[0]);
}

SIMD_INLINE void scale_gradient_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct row_job *job = context;
    const struct kernel_call *call = job->call;
    int64_t length = row_length(&call->inputs[0].shape);
    float *sums = (float *)call->scratch + (int64_t)item * length;
    memset(sums, 0, (size_t)length * sizeof *sums);
    for (int64_t r = block_first(&job->blocks, item); r < block_end(&job->blocks, item); r++) {
        const float *x = (const float *)call->inputs[0].data + r * length;
        const float *dy = (const float *)call->inputs[1].data + r * length;
        struct moments row = moments_of(call->node, x, length);
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            sums[i] += dy[i] * (x[i] - row.mean) * row.factor;
    }
}
SIMD_VARIANTS(scale_gradient_job);

static ebb_status scale_gradient_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct row_job job = job_of(call);
    simd_run(call, (size_t)job.blocks.count, scale_gradient_job, &job);
    int64_t length = row_length(&call->outputs[0].shape);
    float *total = call->outputs[0].data;
    if (!call->accumulate[0])
        memset(total, 0, (size_t)length * sizeof *total);
    const float *sums = call->scratch;
    for (size_t item = 0; item < (size_t)job.blocks.count; item++, sums += length)
        for (int64_t i = 0; i < length; i++)
            total[i] += sums[i];
    return EBB_OK;
}

static const struct op_def op_scale_gradient = {
    .name = "LayerNormScaleGradient",
    .attribute_bytes = sizeof(struct layer_norm_attributes),
    .infer = scale_gradient_infer,
    .loops = loop_over_rows,
    .scratch_bytes = scale_gradient_scratch,
    .run = scale_gradient_run,
    .sums = always_sums,
};

/* ---- (x, scale or none, bias or none) -> y ---- */

static ebb_status layer_norm_infer(struct node *node, ebb_error *error)
{
    const struct value *x = node->inputs[0];
    if (x->dtype != DTYPE_F32 || x->shape.rank == 0)
        return fail(error, EBB_INVALID, "takes floats with at least one axis, not %s %s",
                    dtype_name(x->dtype), format_shape(&x->shape).text);
    for (int i = 1; i < node->input_count; i++)
        if (node->inputs[i])
            TRY(check_norm_parameter(node->inputs[i], row_length(&x->shape), error));
    return infer_like_input(node, error);
}

SIMD_INLINE void layer_norm_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct row_job *job = context;
    const struct kernel_call *call = job->call;
    const float *scale = call->inputs[1].whole ? call->inputs[1].data : NULL;
    const float *bias = call->inputs[2].whole ? call->inputs[2].data : NULL;
    int64_t length = row_length(&call->inputs[0].shape);
    for (int64_t r = block_first(&job->blocks, item); r < block_end(&job->blocks, item); r++) {
        const float *x = (const float *)call->inputs[0].data + r * length;
        float *y = (float *)call->outputs[0].data + r * length;
        struct moments row = moments_of(call->node, x, length);
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            y[i] = (x[i] - row.mean) * row.factor;
        if (scale) {
#pragma omp simd
            for (int64_t i = 0; i < length; i++)
                y[i] *= scale[i];
        }
        if (bias) {
#pragma omp simd
            for (int64_t i = 0; i < length; i++)
                y[i] += bias[i];
        }
    }
}
SIMD_VARIANTS(layer_norm_job);

static ebb_status layer_norm_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct row_job job = job_of(call);
    simd_run(call, (size_t)job.blocks.count, layer_norm_job, &job);
    return EBB_OK;
}

static void layer_norm_gradient(struct graph *graph, const struct node *node,
                                struct value *const *dy, struct value **dx)
{
    struct value *x = node->inputs[0], *scale = node->inputs[1], *bias = node->inputs[2];
    if (x->needs_gradient)
        dx[0] = graph_add(graph, &op_input_gradient, node->attributes, INPUTS(x, dy[0], scale));
    if (scale && scale->needs_gradient)
        dx[1] = graph_add(graph, &op_scale_gradient, node->attributes, INPUTS(x, dy[0]));
    if (bias && bias->needs_gradient)
        dx[2] = make_sum_to_shape(graph, dy[0], &bias->shape);
}

static const struct op_def op_layer_norm = {
    .name = "LayerNorm",
    .attribute_bytes = sizeof(struct layer_norm_attributes),
    .infer = layer_norm_infer,
    .gradient = layer_norm_gradient,
    .loops = loop_over_rows,
    .run = layer_norm_run,
};

ebb_status check_norm_parameter(const struct value *parameter, int64_t length, ebb_error *error)
{
    if (parameter->dtype == DTYPE_F32 && shape_equal(&parameter->shape, &SHAPE(length)))
        return EBB_OK;
    return fail(error, EBB_INVALID, "its scale and bias must be floats of shape %s, not %s %s",
                format_shape(&SHAPE(length)).text, dtype_name(parameter->dtype),
                format_shape(&parameter->shape).text);
}

struct value *make_layer_norm(struct graph *graph, struct value *x, struct value *scale,
                              struct value *bias, float epsilon, bool centred)
{
    struct layer_norm_attributes attributes = {epsilon, centred};
    return graph_add(graph, &op_layer_norm, &attributes, INPUTS(x, scale, bias));
}

bool is_layer_norm(const struct node *node)
{
    return node && node->op == &op_layer_norm;
}
