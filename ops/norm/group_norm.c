/*
 * GroupNorm and InstanceNorm on x [N, ..., C]. Forward and backward each take two passes: one sums
 * over a sample's pixels, and the other is affine in each channel. So a sample can be sliced.
 */
#include "ops/norm/norm.h"
#include "ops/rows.h"

#include <inttypes.h>
#include <string.h>

struct group_norm_attributes {
    int64_t group_channels, pixels; /* of one whole sample */
    double epsilon;
};

/* Over the pixels of one sample and channel, of a weight w: x forward, and dy backward. */
enum { SUM_W, SUM_WX, SUM_COUNT };

/* One sample's part of the boxes. */
struct sample_job {
    const float *x, *w;
    float *result;
    void *scratch;
    int64_t channels;
    struct blocks blocks; /* of its pixels */
};

static struct sample_job job_of(const struct kernel_call *call)
{
    const struct shape *x = &call->inputs[0].shape;
    return (struct sample_job){
        .scratch = call->scratch,
        .channels = row_length(x),
        .blocks = fixed_blocks_of_rows(shape_product(x, 1, x->rank - 1), row_length(x)),
    };
}

static void *sample_of(const struct tensor *tensor, int64_t sample)
{
    int64_t elements = sample * shape_product(&tensor->shape, 1, tensor->shape.rank);
    return (char *)tensor->data + (size_t)elements * dtype_bytes(tensor->dtype);
}

/* Sums are the F64 operands, and follow the samples alone. Parameters follow nothing. */
static void follow_pixels(const struct value *operand, struct axis_map *axes)
{
    axes_follow(axes, operand->dtype == DTYPE_F64 ? 1 : operand->shape.rank - 1, 0);
}

static void loop_over_pixels(const struct node *node, struct loop_nest *nest)
{
    const struct value *first = node->inputs[0];
    nest_add_axes(nest, &first->shape, 0, first->dtype == DTYPE_F64 ? 1 : first->shape.rank - 1);
    for (int i = 0; i < node->input_count; i++)
        follow_pixels(node->inputs[i], nest->inputs[i]);
    for (int i = 0; i < node->output_count; i++)
        follow_pixels(node->outputs[i], nest->outputs[i]);
}

/* The normalised group is (x - mean) * factor. */
struct moments {
    double mean, factor;
};

/* Of the group that starts at channel `first`, from a sample's forward sums. */
static struct moments moments_of(const struct group_norm_attributes *norm, const double *sums,
                                 int64_t channels, int64_t first)
{
    double count = (double)(norm->group_channels * norm->pixels), mean = 0, square = 0;
    for (int64_t c = first; c < first + norm->group_channels; c++) {
        mean += sums[SUM_W * channels + c] / count;
        square += sums[SUM_WX * channels + c] / count;
    }
    return (struct moments){mean, 1 / sqrt(fmax(square - mean * mean, 0) + norm->epsilon)};
}

/* The sum of dy times the normalised x, from a sample's backward sums. */
static double normalised_sum(struct moments group, const double *sums, int64_t channels, int64_t c)
{
    return (sums[SUM_WX * channels + c] - group.mean * sums[SUM_W * channels + c]) * group.factor;
}

/* ---- (x, w) -> F64 sums [N, SUM_COUNT, C] ---- */

static ebb_status sums_infer(struct node *node, ebb_error *error)
{
    (void)error;
    const struct shape *x = &node->inputs[0]->shape;
    node->outputs[0]->dtype = DTYPE_F64;
    node->outputs[0]->shape = SHAPE(x->dims[0], SUM_COUNT, row_length(x));
    return EBB_OK;
}

static size_t sums_scratch(const struct kernel_call *call)
{
    struct sample_job job = job_of(call);
    return (size_t)job.blocks.count * SUM_COUNT * (size_t)job.channels * sizeof(double);
}

SIMD_INLINE void sums_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct sample_job *job = context;
    int64_t channels = job->channels;
    double *sums = (double *)job->scratch + (int64_t)item * SUM_COUNT * channels;
    memset(sums, 0, SUM_COUNT * (size_t)channels * sizeof *sums);
    for (int64_t p = block_first(&job->blocks, item); p < block_end(&job->blocks, item); p++) {
        const float *x = job->x + p * channels, *w = job->w + p * channels;
#pragma omp simd
        for (int64_t c = 0; c < channels; c++) {
            sums[SUM_W * channels + c] += w[c];
            sums[SUM_WX * channels + c] += (double)w[c] * x[c];
        }
    }
}
SIMD_VARIANTS(sums_job);

static ebb_status sums_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct sample_job job = job_of(call);
    if (!call->accumulate[0])
        memset(call->outputs[0].data, 0, (size_t)tensor_bytes(&call->outputs[0]));
    for (int64_t n = 0; n < call->inputs[0].shape.dims[0]; n++) {
        job.x = sample_of(&call->inputs[0], n);
        job.w = sample_of(&call->inputs[1], n);
        simd_run(call, (size_t)job.blocks.count, sums_job, &job);
        double *total = sample_of(&call->outputs[0], n);
        const double *part = call->scratch;
        for (size_t item = 0; item < (size_t)job.blocks.count; item++)
            for (int64_t i = 0; i < SUM_COUNT * job.channels; i++)
                total[i] += *part++;
    }
    return EBB_OK;
}

static const struct op_def op_sums = {
    .name = "GroupNormSums",
    .infer = sums_infer,
    .loops = loop_over_pixels,
    .scratch_bytes = sums_scratch,
    .run = sums_run,
    .inputs_without_gradient = 3, /* the norm's own gradient includes that of its statistics */
};

/* ---- The affine pass: result = (x - mean) * slope + shift, plus w * gain if there is a w ---- */

struct coefficients {
    float *mean, *slope, *shift, *gain; /* each [C] */
};

static size_t coefficients_scratch(const struct kernel_call *call)
{
    return 4 * (size_t)row_length(&call->inputs[0].shape) * sizeof(float);
}

SIMD_INLINE struct coefficients coefficients_of(const struct sample_job *job)
{
    float *rows = job->scratch;
    int64_t channels = job->channels;
    return (struct coefficients){rows, rows + channels, rows + 2 * channels, rows + 3 * channels};
}

SIMD_INLINE void affine_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct sample_job *job = context;
    struct coefficients k = coefficients_of(job);
    int64_t channels = job->channels;
    for (int64_t p = block_first(&job->blocks, item); p < block_end(&job->blocks, item); p++) {
        const float *x = job->x + p * channels;
        float *result = job->result + p * channels;
#pragma omp simd
        for (int64_t c = 0; c < channels; c++)
            result[c] = (x[c] - k.mean[c]) * k.slope[c] + k.shift[c];
        if (!job->w)
            continue;
        const float *w = job->w + p * channels;
#pragma omp simd
        for (int64_t c = 0; c < channels; c++)
            result[c] += w[c] * k.gain[c];
    }
}
SIMD_VARIANTS(affine_job);

/* ---- (x, scale, dy, forward sums, backward sums) -> dx ---- */

static void set_gradient_coefficients(const struct kernel_call *call, const struct sample_job *job,
                                      int64_t sample)
{
    const struct group_norm_attributes *norm = call->node->attributes;
    const float *scale = call->inputs[1].data;
    const double *forward = sample_of(&call->inputs[3], sample);
    const double *backward = sample_of(&call->inputs[4], sample);
    struct coefficients k = coefficients_of(job);
    double count = (double)(norm->group_channels * norm->pixels);
    for (int64_t first = 0; first < job->channels; first += norm->group_channels) {
        struct moments group = moments_of(norm, forward, job->channels, first);
        double shift = 0, slope = 0;
        for (int64_t c = first; c < first + norm->group_channels; c++) {
            shift -= scale[c] * backward[SUM_W * job->channels + c] / count;
            slope -= scale[c] * normalised_sum(group, backward, job->channels, c) / count;
        }
        for (int64_t c = first; c < first + norm->group_channels; c++) {
            k.mean[c] = (float)group.mean;
            k.slope[c] = (float)(slope * group.factor * group.factor);
            k.shift[c] = (float)(shift * group.factor);
            k.gain[c] = (float)(scale[c] * group.factor);
        }
    }
}

static ebb_status input_gradient_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct sample_job job = job_of(call);
    for (int64_t n = 0; n < call->inputs[0].shape.dims[0]; n++) {
        set_gradient_coefficients(call, &job, n);
        job.x = sample_of(&call->inputs[0], n);
        job.w = sample_of(&call->inputs[2], n);
        job.result = sample_of(&call->outputs[0], n);
        simd_run(call, (size_t)job.blocks.count, affine_job, &job);
    }
    return EBB_OK;
}

static const struct op_def op_input_gradient = {
    .name = "GroupNormGradient",
    .attribute_bytes = sizeof(struct group_norm_attributes),
    .infer = infer_like_input,
    .loops = loop_over_pixels,
    .scratch_bytes = coefficients_scratch,
    .run = input_gradient_run,
};

/* ---- (forward sums, backward sums) -> gradients of the scale and of the bias ---- */

static ebb_status parameter_gradient_infer(struct node *node, ebb_error *error)
{
    (void)error;
    for (int i = 0; i < node->output_count; i++) {
        node->outputs[i]->dtype = DTYPE_F32;
        node->outputs[i]->shape = SHAPE(row_length(&node->inputs[0]->shape));
    }
    return EBB_OK;
}

static ebb_status parameter_gradient_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct group_norm_attributes *norm = call->node->attributes;
    int64_t channels = row_length(&call->outputs[0].shape);
    float *scale = call->outputs[0].data, *bias = call->outputs[1].data;
    for (int i = 0; i < call->node->output_count; i++)
        if (!call->accumulate[i])
            memset(call->outputs[i].data, 0, (size_t)channels * sizeof(float));
    for (int64_t n = 0; n < call->inputs[0].shape.dims[0]; n++) {
        const double *forward = sample_of(&call->inputs[0], n);
        const double *backward = sample_of(&call->inputs[1], n);
        for (int64_t first = 0; first < channels; first += norm->group_channels) {
            struct moments group = moments_of(norm, forward, channels, first);
            for (int64_t c = first; c < first + norm->group_channels; c++) {
                scale[c] += (float)normalised_sum(group, backward, channels, c);
                bias[c] += (float)backward[SUM_W * channels + c];
            }
        }
    }
    return EBB_OK;
}

static const struct op_def op_parameter_gradient = {
    .name = "GroupNormParameterGradient",
    .attribute_bytes = sizeof(struct group_norm_attributes),
    .infer = parameter_gradient_infer,
    .loops = loop_over_pixels,
    .run = parameter_gradient_run,
    .sums = always_sums,
};

/* ---- (x, scale, bias, forward sums) -> y. Its gradient covers the way through the sums. ---- */

static ebb_status group_norm_infer(struct node *node, ebb_error *error)
{
    int64_t channels = row_length(&node->inputs[0]->shape);
    TRY(check_norm_parameter(node->inputs[1], channels, error));
    TRY(check_norm_parameter(node->inputs[2], channels, error));
    return infer_like_input(node, error);
}

static ebb_status group_norm_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct group_norm_attributes *norm = call->node->attributes;
    const float *scale = call->inputs[1].data;
    struct sample_job job = job_of(call);
    struct coefficients k = coefficients_of(&job);
    memcpy(k.shift, call->inputs[2].data, (size_t)job.channels * sizeof(float));
    for (int64_t n = 0; n < call->inputs[0].shape.dims[0]; n++) {
        const double *sums = sample_of(&call->inputs[3], n);
        for (int64_t first = 0; first < job.channels; first += norm->group_channels) {
            struct moments group = moments_of(norm, sums, job.channels, first);
            for (int64_t c = first; c < first + norm->group_channels; c++) {
                k.mean[c] = (float)group.mean;
                k.slope[c] = (float)(scale[c] * group.factor);
            }
        }
        job.x = sample_of(&call->inputs[0], n);
        job.result = sample_of(&call->outputs[0], n);
        simd_run(call, (size_t)job.blocks.count, affine_job, &job);
    }
    return EBB_OK;
}

static void group_norm_gradient(struct graph *graph, const struct node *node,
                                struct value *const *dy, struct value **dx)
{
    struct value *x = node->inputs[0], *scale = node->inputs[1], *forward = node->inputs[3];
    struct value *backward = graph_add(graph, &op_sums, NULL, INPUTS(x, dy[0]));
    if (x->needs_gradient)
        dx[0] = graph_add(graph, &op_input_gradient, node->attributes,
                          INPUTS(x, scale, dy[0], forward, backward));
    struct value *parameters[2];
    graph_add_node(graph, &op_parameter_gradient, node->attributes, INPUTS(forward, backward),
                   parameters, 2);
    for (int i = 1; i <= 2; i++)
        if (node->inputs[i]->needs_gradient)
            dx[i] = parameters[i - 1];
}

static const struct op_def op_group_norm = {
    .name = "GroupNorm",
    .attribute_bytes = sizeof(struct group_norm_attributes),
    .infer = group_norm_infer,
    .gradient = group_norm_gradient,
    .loops = loop_over_pixels,
    .scratch_bytes = coefficients_scratch,
    .run = group_norm_run,
};

struct value *make_group_norm(struct graph *graph, struct value *x, struct value *scale,
                              struct value *bias, int64_t groups, float epsilon)
{
    const struct shape *shape = &x->shape;
    if (x->dtype != DTYPE_F32 || shape->rank < 2)
        return graph_fail(graph, EBB_INVALID, "takes floats with a batch and channels, not %s %s",
                          dtype_name(x->dtype), format_shape(shape).text);
    if (groups < 1 || row_length(shape) % groups != 0)
        return graph_fail(graph, EBB_INVALID,
                          "%" PRId64 " channels do not divide into %" PRId64 " groups",
                          row_length(shape), groups);
    struct group_norm_attributes attributes = {row_length(shape) / groups,
                                               shape_product(shape, 1, shape->rank - 1), epsilon};
    struct value *sums = graph_add(graph, &op_sums, NULL, INPUTS(x, x));
    return graph_add(graph, &op_group_norm, &attributes, INPUTS(x, scale, bias, sums));
}
