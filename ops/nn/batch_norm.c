/*
 * BatchNorm over the last axis. Each direction is a reduction to two F64 sums for each channel,
 * which is exact over the whole batch however that is sliced, and then an elementwise pass. The
 * backward passes read x and not y: they recompute where the clamp cut.
 */
#include "ops/basic/basic.h"
#include "ops/nn/epilogue.h"
#include "ops/nn/nn.h"
#include "ops/rows.h"

#include <inttypes.h>
#include <string.h>

struct norm_attributes {
    struct clamp clamp;
    float epsilon;
    int32_t of_batch; /* the mean and the variance are those of x */
};

/* Every operator that reads x has its inputs in these places. */
enum {
    INPUT_X,
    INPUT_SCALE,
    INPUT_DY = INPUT_RESIDUAL,
    INPUT_MEAN,
    INPUT_VARIANCE,
    INPUT_SCALE_GRADIENT,
    INPUT_BIAS_GRADIENT,
};

/* A loop for each axis of input 0. An operand of its shape follows all, and the rest the last. */
static void norm_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *x = &node->inputs[INPUT_X]->shape;
    bool of_sums = node->inputs[INPUT_X]->dtype == DTYPE_F64;
    struct axis_map axes[MAX_RANK] = {0};
    for (int axis = of_sums ? 1 : 0; axis < x->rank; axis++)
        axes[axis] = axis_follows(nest_add_loop(nest, x->dims[axis]));
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        int output = i - node->input_count;
        const struct value *value = output < 0 ? node->inputs[i] : node->outputs[output];
        struct axis_map *own = output < 0 ? nest->inputs[i] : nest->outputs[output];
        if (value && value->dtype == DTYPE_F32 && value->shape.rank == x->rank)
            memcpy(own, axes, sizeof axes);
        else if (value)
            own[value->shape.rank - 1] = axes[x->rank - 1];
    }
}

/* One pass over x, seen as [rows, channels]. */
struct pass {
    int64_t channels;
    struct blocks rows;
    struct clamp clamp;
    const float *x, *bias, *mean;
    const float *beside;   /* the residual, or dy */
    float *factor;         /* y = (x - mean) * factor + bias */
    float *offset, *slope; /* dx = dy * factor - offset - (x - mean) * slope */
    double *sums;          /* [rows.count, 2, channels] */
    float *result;
};

static float inverse_deviation(float variance, float epsilon)
{
    return (float)(1 / sqrt((double)variance + epsilon));
}

/* The scratch starts with the factors, the offsets and the slopes. */
static size_t coefficient_bytes(const struct kernel_call *call)
{
    return round_up(3 * sizeof(float) * (size_t)row_length(&call->inputs[INPUT_X].shape), 64);
}

static struct pass bare_pass_of(const struct kernel_call *call)
{
    const struct tensor *x = &call->inputs[INPUT_X];
    int64_t channels = row_length(&x->shape);
    return (struct pass){
        .channels = channels,
        .rows = blocks_of_rows(row_count(&x->shape), channels, call->threads),
        .x = x->data,
        .result = call->outputs[0].data,
    };
}

/* Of a node that also takes the weights and the statistics. */
static struct pass pass_of(const struct kernel_call *call)
{
    const struct norm_attributes *norm = call->node->attributes;
    const struct tensor *inputs = call->inputs;
    struct pass pass = bare_pass_of(call);
    pass.clamp = norm->clamp;
    pass.bias = inputs[INPUT_BIAS].data;
    pass.mean = inputs[INPUT_MEAN].data;
    pass.beside = inputs[INPUT_DY].whole ? inputs[INPUT_DY].data : NULL;
    pass.factor = call->scratch;
    const float *scale = inputs[INPUT_SCALE].data, *variance = inputs[INPUT_VARIANCE].data;
    for (int64_t c = 0; c < pass.channels; c++)
        pass.factor[c] = scale[c] * inverse_deviation(variance[c], norm->epsilon);
    return pass;
}

/* dy, or 0 where the clamp cut y. */
SIMD_INLINE float passed_gradient(const struct pass *pass, float dy, float centred, int64_t c)
{
    float y = centred * pass->factor[c] + pass->bias[c];
    return (y <= pass->clamp.low) | (y >= pass->clamp.high) ? 0 : dy;
}

/* ---- The reductions: of x and x * x, or of dy and dy * (x - mean) ---- */

static ebb_status sums_infer(struct node *node, ebb_error *error)
{
    (void)error;
    node->outputs[0]->dtype = DTYPE_F64;
    node->outputs[0]->shape = SHAPE(2, row_length(&node->inputs[INPUT_X]->shape));
    return EBB_OK;
}

/* Each block of rows has sums of its own, so there are no more than a tile has room for. */
static struct blocks summed_rows(const struct kernel_call *call)
{
    const struct shape *x = &call->inputs[INPUT_X].shape;
    int64_t room = (int64_t)(call->tile_bytes / (2 * sizeof(double))) / MAX(row_length(x), 1);
    return blocks_at_most(blocks_of_rows(row_count(x), row_length(x), call->threads), room);
}

static size_t sums_scratch_bytes(const struct kernel_call *call)
{
    int64_t count = summed_rows(call).count * 2 * row_length(&call->inputs[INPUT_X].shape);
    return coefficient_bytes(call) + (size_t)count * sizeof(double);
}

/* `count` is a constant, so that the loop over the rows unrolls. */
SIMD_INLINE void add_rows(const struct pass *pass, int64_t first, int count, double *sums)
{
    int64_t channels = pass->channels;
    const float *x = pass->x + first * channels;
    if (!pass->beside) {
#pragma omp simd
        for (int64_t c = 0; c < channels; c++) {
            double sum = 0, squares = 0;
#pragma GCC unroll 4
            for (int i = 0; i < count; i++) {
                double value = x[i * channels + c];
                sum += value;
                squares += value * value;
            }
            sums[c] += sum;
            sums[channels + c] += squares;
        }
        return;
    }
    const float *dy = pass->beside + first * channels;
#pragma omp simd
    for (int64_t c = 0; c < channels; c++) {
        float sum = 0, products = 0;
#pragma GCC unroll 4
        for (int i = 0; i < count; i++) {
            float centred = x[i * channels + c] - pass->mean[c];
            float gradient = passed_gradient(pass, dy[i * channels + c], centred, c);
            sum += gradient;
            products += gradient * centred;
        }
        sums[c] += sum;
        sums[channels + c] += products;
    }
}

SIMD_INLINE void sum_rows(void *context, size_t item, int worker)
{
    (void)worker;
    const struct pass pass = *(const struct pass *)context;
    double *sums = pass.sums + (int64_t)item * 2 * pass.channels;
    memset(sums, 0, 2 * (size_t)pass.channels * sizeof *sums);
    struct block rows = block_at(&pass.rows, (int64_t)item);
    int64_t row = rows.first, end = rows.first + rows.size;
    for (; row + 4 <= end; row += 4)
        add_rows(&pass, row, 4, sums);
    for (; row < end; row++)
        add_rows(&pass, row, 1, sums);
}
SIMD_VARIANTS(sum_rows);

static ebb_status sums_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct pass pass = call->node->input_count == 1 ? bare_pass_of(call) : pass_of(call);
    pass.rows = summed_rows(call);
    pass.sums = (double *)((char *)call->scratch + coefficient_bytes(call));
    simd_run(call, (size_t)pass.rows.count, sum_rows, &pass);
    double *total = call->outputs[0].data;
    int64_t count = 2 * pass.channels;
    if (!call->accumulate[0])
        memset(total, 0, (size_t)count * sizeof *total);
    for (int64_t part = 0; part < pass.rows.count; part++)
        for (int64_t i = 0; i < count; i++)
            total[i] += pass.sums[part * count + i];
    return EBB_OK;
}

#define SUMS_KERNEL                                                                                \
    .infer = sums_infer, .loops = norm_loops, .scratch_bytes = sums_scratch_bytes,                 \
    .run = sums_run, .sums = always_sums

/* The norm's own gradient includes that of the batch's statistics. */
static const struct op_def op_sums = {
    .name = "BatchNormSums", SUMS_KERNEL, .inputs_without_gradient = 1};
static const struct op_def op_gradient_sums = {.name = "BatchNormGradientSums",
                                               .attribute_bytes = sizeof(struct norm_attributes),
                                               SUMS_KERNEL};

/* ---- From the sums to two floats for each channel ---- */

static ebb_status pair_infer(struct node *node, ebb_error *error)
{
    (void)error;
    for (int i = 0; i < 2; i++) {
        node->outputs[i]->dtype = DTYPE_F32;
        node->outputs[i]->shape = SHAPE(row_length(&node->inputs[0]->shape));
    }
    return EBB_OK;
}

static ebb_status moments_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    double rows = *(const double *)call->node->attributes;
    int64_t channels = row_length(&call->inputs[0].shape);
    const double *sums = call->inputs[0].data;
    float *means = call->outputs[0].data, *variances = call->outputs[1].data;
    for (int64_t c = 0; c < channels; c++) {
        double mean = sums[c] / rows, variance = sums[channels + c] / rows - mean * mean;
        means[c] = (float)mean;
        variances[c] = variance < 0 ? 0 : (float)variance;
    }
    return EBB_OK;
}

/* Gives the mean and the variance. Its attribute is the number of rows. */
static const struct op_def op_moments = {
    .name = "BatchNormMoments",
    .attribute_bytes = sizeof(double),
    .infer = pair_infer,
    .loops = norm_loops,
    .run = moments_run,
};

static ebb_status parameter_gradients_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    float epsilon = *(const float *)call->node->attributes;
    int64_t channels = row_length(&call->inputs[0].shape);
    const double *sums = call->inputs[0].data;
    const float *variance = call->inputs[1].data;
    float *of_scale = call->outputs[0].data, *of_bias = call->outputs[1].data;
    for (int64_t c = 0; c < channels; c++) {
        of_scale[c] = (float)(sums[channels + c] * inverse_deviation(variance[c], epsilon));
        of_bias[c] = (float)sums[c];
    }
    return EBB_OK;
}

/* From the sums and the variance, gives those of the scale and the bias. Its attribute is epsilon.
 */
static const struct op_def op_parameter_gradients = {
    .name = "BatchNormParameterGradients",
    .attribute_bytes = sizeof(float),
    .infer = pair_infer,
    .loops = norm_loops,
    .run = parameter_gradients_run,
};

/* ---- The input's gradient ---- */

SIMD_INLINE void differentiate_rows(void *context, size_t item, int worker)
{
    (void)worker;
    const struct pass pass = *(const struct pass *)context;
    struct block rows = block_at(&pass.rows, (int64_t)item);
    for (int64_t row = rows.first; row < rows.first + rows.size; row++) {
        int64_t at = row * pass.channels;
#pragma omp simd
        for (int64_t c = 0; c < pass.channels; c++) {
            float centred = pass.x[at + c] - pass.mean[c];
            float gradient = passed_gradient(&pass, pass.beside[at + c], centred, c);
            pass.result[at + c] =
                gradient * pass.factor[c] - pass.offset[c] - centred * pass.slope[c];
        }
    }
}
SIMD_VARIANTS(differentiate_rows);

static ebb_status input_gradient_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct norm_attributes *norm = call->node->attributes;
    struct pass pass = pass_of(call);
    pass.offset = pass.factor + pass.channels;
    pass.slope = pass.offset + pass.channels;
    memset(pass.offset, 0, 2 * (size_t)pass.channels * sizeof(float));
    const float *variance = call->inputs[INPUT_VARIANCE].data;
    const float *of_scale = call->inputs[INPUT_SCALE_GRADIENT].data;
    const float *of_bias = call->inputs[INPUT_BIAS_GRADIENT].data;
    float rows = (float)row_count(call->inputs[INPUT_X].whole);
    for (int64_t c = 0; norm->of_batch && c < pass.channels; c++) {
        float share = pass.factor[c] / rows;
        pass.offset[c] = share * of_bias[c];
        pass.slope[c] = share * of_scale[c] * inverse_deviation(variance[c], norm->epsilon);
    }
    simd_run(call, (size_t)pass.rows.count, differentiate_rows, &pass);
    return EBB_OK;
}

static const struct op_def op_input_gradient = {
    .name = "BatchNormInputGradient",
    .attribute_bytes = sizeof(struct norm_attributes),
    .infer = infer_like_input,
    .loops = norm_loops,
    .scratch_bytes = coefficient_bytes,
    .run = input_gradient_run,
};

/* ---- The norm itself ---- */

static ebb_status norm_infer(struct node *node, ebb_error *error)
{
    const struct shape *x = &node->inputs[INPUT_X]->shape;
    struct shape channels = SHAPE(row_length(x));
    for (int i = INPUT_SCALE; i <= INPUT_VARIANCE; i++)
        if (i != INPUT_RESIDUAL && !shape_equal(&node->inputs[i]->shape, &channels))
            return fail(error, EBB_INVALID,
                        "the input has %" PRId64 " channels, and a parameter or a statistic is %s",
                        row_length(x), format_shape(&node->inputs[i]->shape).text);
    TRY(infer_like_input(node, error));
    return epilogue_check(node, error);
}

/* For a given mean and variance that are computed or trained, from those of the bias and scale. */
static void statistic_gradients(struct graph *graph, struct value *const *inputs, float epsilon,
                                struct value **input_gradients)
{
    struct value *variance = make_add(graph, inputs[INPUT_VARIANCE], graph_scalar(graph, epsilon));
    struct value *negated = make_scale(graph, inputs[INPUT_SCALE], -1);
    struct value *of_mean = make_multiply(graph, negated, inputs[INPUT_BIAS_GRADIENT]);
    struct value *of_variance = make_multiply(graph, negated, inputs[INPUT_SCALE_GRADIENT]);
    input_gradients[INPUT_MEAN] = make_divide(graph, of_mean, make_unary(graph, FN_SQRT, variance));
    input_gradients[INPUT_VARIANCE] =
        make_divide(graph, of_variance, make_scale(graph, variance, 2));
}

static void norm_gradient(struct graph *graph, const struct node *node,
                          struct value *const *output_gradients, struct value **input_gradients)
{
    struct norm_attributes norm = *(const struct norm_attributes *)node->attributes;
    struct value *inputs[MAX_INPUTS] = {0};
    memcpy(inputs, node->inputs, (INPUT_VARIANCE + 1) * sizeof *inputs);
    inputs[INPUT_DY] = output_gradients[0];
    if (node->inputs[INPUT_RESIDUAL]) {
        /* x alone does not say where the clamp cut, and the residual needs this gradient anyway. */
        inputs[INPUT_DY] = unclamped_gradient(graph, node, output_gradients[0]);
        norm.clamp = NO_CLAMP;
        if (node->inputs[INPUT_RESIDUAL]->needs_gradient)
            input_gradients[INPUT_RESIDUAL] = inputs[INPUT_DY];
    }
    bool needs_dx = inputs[INPUT_X]->needs_gradient;
    bool moves_statistics =
        inputs[INPUT_MEAN]->needs_gradient || inputs[INPUT_VARIANCE]->needs_gradient;
    if (inputs[INPUT_SCALE]->needs_gradient || inputs[INPUT_BIAS]->needs_gradient ||
        moves_statistics || (needs_dx && norm.of_batch)) {
        struct value *sums = graph_add(graph, &op_gradient_sums, &norm, inputs, INPUT_VARIANCE + 1);
        graph_add_node(graph, &op_parameter_gradients, &norm.epsilon,
                       INPUTS(sums, inputs[INPUT_VARIANCE]), &inputs[INPUT_SCALE_GRADIENT], 2);
    }
    if (needs_dx)
        input_gradients[INPUT_X] = graph_add(graph, &op_input_gradient, &norm, inputs,
                                             norm.of_batch ? MAX_INPUTS : INPUT_VARIANCE + 1);
    if (inputs[INPUT_SCALE]->needs_gradient)
        input_gradients[INPUT_SCALE] = inputs[INPUT_SCALE_GRADIENT];
    if (inputs[INPUT_BIAS]->needs_gradient)
        input_gradients[INPUT_BIAS] = inputs[INPUT_BIAS_GRADIENT];
    if (moves_statistics)
        statistic_gradients(graph, inputs, norm.epsilon, input_gradients);
}

SIMD_INLINE void normalize_row(const struct pass *pass, int64_t at, bool has_residual)
{
#pragma omp simd
    for (int64_t c = 0; c < pass->channels; c++) {
        float y = (pass->x[at + c] - pass->mean[c]) * pass->factor[c] + pass->bias[c];
        pass->result[at + c] = clamped(has_residual ? y + pass->beside[at + c] : y, pass->clamp);
    }
}

SIMD_INLINE void normalize_rows(void *context, size_t item, int worker)
{
    (void)worker;
    const struct pass pass = *(const struct pass *)context;
    struct block rows = block_at(&pass.rows, (int64_t)item);
    for (int64_t row = rows.first; row < rows.first + rows.size; row++) {
        if (pass.beside)
            normalize_row(&pass, row * pass.channels, true);
        else
            normalize_row(&pass, row * pass.channels, false);
    }
}
SIMD_VARIANTS(normalize_rows);

static ebb_status norm_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct pass pass = pass_of(call);
    simd_run(call, (size_t)pass.rows.count, normalize_rows, &pass);
    return EBB_OK;
}

const struct op_def op_batch_norm = {
    .name = "BatchNorm",
    .attribute_bytes = sizeof(struct norm_attributes),
    .infer = norm_infer,
    .gradient = norm_gradient,
    .loops = norm_loops,
    .scratch_bytes = coefficient_bytes,
    .run = norm_run,
};

/* ---- Builders ---- */

static bool has_channels(struct graph *graph, const struct value *x)
{
    if (x->dtype != DTYPE_F32 || x->shape.rank < 2)
        graph_fail(graph, EBB_INVALID, "the input must be floats with a batch axis and channels");
    return !graph_failed(graph);
}

static struct value *add_norm(struct graph *graph, struct value *x, const struct batch_norm *norm,
                              bool of_batch)
{
    struct norm_attributes attributes = {NO_CLAMP, norm->epsilon, of_batch};
    return graph_add(graph, &op_batch_norm, &attributes,
                     INPUTS(x, norm->scale, norm->bias, NULL, norm->mean, norm->variance));
}

struct value *make_frozen_batch_norm(struct graph *graph, struct value *x,
                                     const struct batch_norm *norm)
{
    return has_channels(graph, x) ? add_norm(graph, x, norm, false) : &graph->failed;
}

struct value *make_training_batch_norm(struct graph *graph, struct value *x,
                                       struct batch_norm *norm)
{
    if (!has_channels(graph, x))
        return &graph->failed;
    double rows = (double)row_count(&x->shape);
    struct value *sums = graph_add(graph, &op_sums, NULL, INPUTS(x)), *moments[2];
    graph_add_node(graph, &op_moments, &rows, INPUTS(sums), moments, 2);
    norm->mean = moments[0];
    norm->variance = moments[1];
    return add_norm(graph, x, norm, true);
}

bool is_frozen_batch_norm(const struct node *node, struct batch_norm *norm)
{
    if (node->op != &op_batch_norm)
        return false;
    const struct norm_attributes *attributes = node->attributes;
    struct value *const *inputs = node->inputs;
    *norm = (struct batch_norm){inputs[INPUT_SCALE], inputs[INPUT_BIAS], inputs[INPUT_MEAN],
                                inputs[INPUT_VARIANCE], attributes->epsilon};
    return !attributes->of_batch && !inputs[INPUT_RESIDUAL] && !clamp_is_active(attributes->clamp);
}
