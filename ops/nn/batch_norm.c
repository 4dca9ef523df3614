/*
 * BatchNorm over the last axis. Each direction is a reduction to two F64 sums for each channel,
 * which is exact over the whole batch however that is sliced, and then an elementwise pass. The
 * backward passes read x and not y: they recompute where the clamp cut.
 */
#include "ops/nn/batch_norm.h"

#include "ops/nn/nn.h"
#include "ops/rows.h"

#include <inttypes.h>
#include <string.h>

/* A loop for each axis of input 0. An operand of its shape follows all, and the rest the last. */
static void norm_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *x = &node->inputs[NORM_X]->shape;
    bool of_sums = node->inputs[NORM_X]->dtype == DTYPE_F64;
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

static float inverse_deviation(float variance, float epsilon)
{
    return (float)(1 / sqrt((double)variance + epsilon));
}

/* One pass over a task's x, in blocks of rows. */
struct job {
    void (*run)(enum instruction_set isa, const struct channel_pass *pass);
    enum instruction_set isa;
    struct channel_pass pass; /* with sums, each block has its own */
    struct blocks rows;
};

static struct job job_of(const struct kernel_call *call,
                         void (*run)(enum instruction_set, const struct channel_pass *))
{
    const struct tensor *inputs = call->inputs;
    int64_t channels = row_length(&inputs[NORM_X].shape);
    struct job job = {run, call->isa,
                      .pass = {.channels = channels,
                               .x = inputs[NORM_X].data,
                               .x_stride = channels,
                               .result_stride = channels,
                               .sums_stride = channels},
                      blocks_of_rows(row_count(&inputs[NORM_X].shape), channels, call->threads)};
    if (call->node->input_count > 1) {
        job.pass.map = (struct channel_map){norm_activation(call->node), inputs[NORM_MEAN].data,
                                            inputs[NORM_FACTOR].data, inputs[NORM_SHIFT].data};
        job.pass.beside = inputs[NORM_DY].whole ? inputs[NORM_DY].data : NULL;
    }
    if (call->outputs[0].dtype == DTYPE_F32)
        job.pass.result = call->outputs[0].data;
    return job;
}

static void run_block(void *context, size_t item, int worker)
{
    (void)worker;
    const struct job *job = context;
    struct channel_pass pass = job->pass;
    struct block rows = block_at(&job->rows, (int64_t)item);
    int64_t offset = rows.first * pass.channels;
    pass.rows = rows.size;
    pass.x += offset;
    pass.beside = pass.beside ? pass.beside + offset : NULL;
    pass.result = pass.result ? pass.result + offset : NULL;
    if (pass.sums) {
        pass.sums += (int64_t)item * 2 * pass.channels;
        memset(pass.sums, 0, 2 * (size_t)pass.channels * sizeof *pass.sums);
    }
    job->run(job->isa, &pass);
}

static ebb_status run_job(const struct kernel_call *call, struct job job)
{
    pool_run(call->pool, (size_t)job.rows.count, run_block, &job);
    return EBB_OK;
}

/* ---- The reductions: of x and x * x, or of dy and dy * (x - mean) ---- */

static ebb_status sums_infer(struct node *node, ebb_error *error)
{
    (void)error;
    node->outputs[0]->dtype = DTYPE_F64;
    node->outputs[0]->shape = SHAPE(2, row_length(&node->inputs[NORM_X]->shape));
    return EBB_OK;
}

/* Each block of rows has sums of its own, so there are no more than a tile has room for. */
static struct blocks summed_rows(const struct kernel_call *call)
{
    const struct shape *x = &call->inputs[NORM_X].shape;
    int64_t room = (int64_t)(call->tile_bytes / (2 * sizeof(double))) / MAX(row_length(x), 1);
    return blocks_at_most(blocks_of_rows(row_count(x), row_length(x), call->threads), room);
}

static size_t sums_scratch_bytes(const struct kernel_call *call)
{
    int64_t count = summed_rows(call).count * 2 * row_length(&call->inputs[NORM_X].shape);
    return (size_t)count * sizeof(double);
}

static void add_parts(const struct kernel_call *call, const double *parts, int64_t part_count)
{
    double *total = call->outputs[0].data;
    int64_t count = shape_elements(&call->outputs[0].shape);
    if (!call->accumulate[0])
        memset(total, 0, (size_t)count * sizeof *total);
    for (int64_t part = 0; part < part_count; part++) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            total[i] += parts[part * count + i];
    }
}

static ebb_status sums_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct job job = job_of(call, channels_sum);
    job.rows = summed_rows(call);
    job.pass.sums = call->scratch;
    run_job(call, job);
    add_parts(call, call->scratch, job.rows.count);
    return EBB_OK;
}

#define SUMS_KERNEL                                                                                \
    .infer = sums_infer, .loops = norm_loops, .scratch_bytes = sums_scratch_bytes,                 \
    .run = sums_run, .sums = always_sums

/* The norm's own gradient includes that of the batch's statistics. */
const struct op_def op_norm_sums = {
    .name = "BatchNormSums", SUMS_KERNEL, .inputs_without_gradient = 1};
const struct op_def op_norm_gradient_sums = {.name = "BatchNormGradientSums",
                                             .attribute_bytes = sizeof(struct norm_attributes),
                                             SUMS_KERNEL};

static void totals_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *parts = &node->inputs[0]->shape;
    axes_follow(nest->inputs[0], 2, nest_add_axes(nest, parts, 0, 2));
    nest->inputs[0][3] = nest->outputs[0][1] = axis_follows(nest_add_loop(nest, parts->dims[3]));
}

static ebb_status totals_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    add_parts(call, call->inputs[0].data, shape_product(&call->inputs[0].shape, 0, 2));
    return EBB_OK;
}

static const struct op_def op_totals = {
    .name = "BatchNormTotals",
    .infer = sums_infer,
    .loops = totals_loops,
    .run = totals_run,
    .never_merges = true,
    .sums = always_sums,
};

/* ---- Two floats for each channel ---- */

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

static ebb_status factors_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    float epsilon = *(const float *)call->node->attributes;
    const float *scale = call->inputs[0].data, *bias = call->inputs[1].data;
    const float *variance = call->inputs[2].data;
    float *factor = call->outputs[0].data, *shift = call->outputs[1].data;
    for (int64_t c = 0; c < row_length(&call->inputs[0].shape); c++) {
        factor[c] = scale[c] * inverse_deviation(variance[c], epsilon);
        shift[c] = bias[c];
    }
    return EBB_OK;
}

/*
 * From the scale, the bias and the variance, gives the factor and the shift. The shift is a copy,
 * so that its readers can be replayed once the bias is updated. Its attribute is epsilon.
 */
static const struct op_def op_factors = {
    .name = "BatchNormFactors",
    .attribute_bytes = sizeof(float),
    .infer = pair_infer,
    .inputs_without_gradient = 7,
    .loops = norm_loops,
    .run = factors_run,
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

static ebb_status gate_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    return run_job(call, job_of(call, channels_gate));
}

const struct op_def op_norm_gate = {
    .name = "BatchNormActivationGradient",
    .attribute_bytes = sizeof(struct norm_attributes),
    .infer = infer_like_input,
    .loops = norm_loops,
    .run = gate_run,
};

/* For the offsets and the slopes. */
static size_t coefficient_bytes(const struct kernel_call *call)
{
    return 2 * sizeof(float) * (size_t)row_length(&call->inputs[NORM_X].shape);
}

static ebb_status input_gradient_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct norm_attributes *norm = call->node->attributes;
    struct job job = job_of(call, channels_differentiate);
    float *offset = call->scratch, *slope = offset + job.pass.channels;
    memset(offset, 0, coefficient_bytes(call));
    const float *factor = call->inputs[NORM_FACTOR].data;
    const float *variance = call->inputs[NORM_VARIANCE].data;
    const float *of_scale = call->inputs[NORM_SCALE].data, *of_bias = call->inputs[NORM_BIAS].data;
    float rows = (float)row_count(call->inputs[NORM_X].whole);
    for (int64_t c = 0; norm->of_batch && c < job.pass.channels; c++) {
        float share = factor[c] / rows;
        offset[c] = share * of_bias[c];
        slope[c] = share * of_scale[c] * inverse_deviation(variance[c], norm->epsilon);
    }
    job.pass.offset = offset;
    job.pass.slope = slope;
    return run_job(call, job);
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
    TRY(infer_like_input(node, error));
    return epilogue_check(node, error);
}

/* For a given mean and variance that are computed or trained, from those of the bias and scale. */
static void statistic_gradients(struct graph *graph, const struct node *node,
                                struct value *of_scale, struct value *of_bias,
                                struct value **input_gradients)
{
    const struct norm_attributes *norm = node->attributes;
    struct value *variance =
        make_add(graph, node->inputs[NORM_VARIANCE], graph_scalar(graph, norm->epsilon));
    struct value *negated = make_scale(graph, node->inputs[NORM_SCALE], -1);
    struct value *of_mean = make_multiply(graph, negated, of_bias);
    struct value *of_variance = make_multiply(graph, negated, of_scale);
    input_gradients[NORM_MEAN] = make_divide(graph, of_mean, make_unary(graph, FN_SQRT, variance));
    input_gradients[NORM_VARIANCE] =
        make_divide(graph, of_variance, make_scale(graph, variance, 2));
}

static void norm_gradient(struct graph *graph, const struct node *node,
                          struct value *const *output_gradients, struct value **input_gradients)
{
    struct norm_attributes norm = *(const struct norm_attributes *)node->attributes;
    struct value *inputs[MAX_INPUTS] = {0};
    memcpy(inputs, node->inputs, (NORM_VARIANCE + 1) * sizeof *inputs);
    inputs[NORM_DY] = output_gradients[0];
    if (node->inputs[INPUT_RESIDUAL]) {
        /* x alone does not say where the clamp cut, and the residual needs this gradient anyway. */
        inputs[NORM_DY] = unclamped_gradient(graph, node, output_gradients[0]);
        norm.clamp = NO_CLAMP;
        if (node->inputs[INPUT_RESIDUAL]->needs_gradient)
            input_gradients[INPUT_RESIDUAL] = inputs[NORM_DY];
    } else if (norm.activation.function != FN_CLAMP) {
        /* Such a slope costs too much to be worked out in both passes. */
        inputs[NORM_DY] = graph_add(graph, &op_norm_gate, &norm, inputs, NORM_MEAN + 1);
        norm.activation = NO_ACTIVATION;
    }
    bool needs_dx = inputs[NORM_X]->needs_gradient;
    bool moves_statistics =
        inputs[NORM_MEAN]->needs_gradient || inputs[NORM_VARIANCE]->needs_gradient;
    if (node->inputs[NORM_SCALE]->needs_gradient || node->inputs[NORM_BIAS]->needs_gradient ||
        moves_statistics || (needs_dx && norm.of_batch)) {
        struct value *sums = graph_add(graph, &op_norm_gradient_sums, &norm, inputs, NORM_MEAN + 1);
        graph_add_node(graph, &op_parameter_gradients, &norm.epsilon,
                       INPUTS(sums, inputs[NORM_VARIANCE]), &inputs[NORM_SCALE], 2);
    }
    if (needs_dx)
        input_gradients[NORM_X] = graph_add(graph, &op_input_gradient, &norm, inputs,
                                            norm.of_batch ? MAX_INPUTS : NORM_MEAN + 1);
    for (int i = NORM_SCALE; i <= NORM_BIAS; i++)
        if (node->inputs[i]->needs_gradient)
            input_gradients[i] = inputs[i];
    if (moves_statistics)
        statistic_gradients(graph, node, inputs[NORM_SCALE], inputs[NORM_BIAS], input_gradients);
}

static ebb_status norm_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    return run_job(call, job_of(call, channels_apply));
}

/* The scale and the bias are its inputs only so that they get their gradients. */
const struct op_def op_batch_norm = {
    .name = "BatchNorm",
    .attribute_bytes = sizeof(struct norm_attributes),
    .infer = norm_infer,
    .gradient = norm_gradient,
    .loops = norm_loops,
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
    struct value *given[] = {norm->scale, norm->bias, norm->variance, norm->mean}, *factors[2];
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        if (!shape_equal(&given[i]->shape, &SHAPE(row_length(&x->shape))))
            return graph_fail(graph, EBB_INVALID,
                              "the input has %" PRId64
                              " channels, and a parameter or a statistic is %s",
                              row_length(&x->shape), format_shape(&given[i]->shape).text);
        if (given[i]->dtype != DTYPE_F32)
            return graph_fail(graph, EBB_INVALID,
                              "an input is of type %s, and only floats are supported",
                              dtype_name(given[i]->dtype));
    }
    graph_add_node(graph, &op_factors, &norm->epsilon, given, 3, factors, 2);
    struct norm_attributes attributes = {NO_CLAMP, NO_ACTIVATION, norm->epsilon, of_batch};
    return graph_add(graph, &op_batch_norm, &attributes,
                     INPUTS(x, factors[0], factors[1], NULL, norm->mean, norm->variance,
                            norm->scale, norm->bias));
}

struct value *make_norm_totals(struct graph *graph, struct value *partial_sums)
{
    return graph_add(graph, &op_totals, NULL, INPUTS(partial_sums));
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
    struct value *sums = graph_add(graph, &op_norm_sums, NULL, INPUTS(x)), *moments[2];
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
    *norm = (struct batch_norm){inputs[NORM_SCALE], inputs[NORM_BIAS], inputs[NORM_MEAN],
                                inputs[NORM_VARIANCE], attributes->epsilon};
    return !attributes->of_batch && !inputs[INPUT_RESIDUAL] &&
           !clamp_is_active(attributes->clamp) && attributes->activation.function == FN_CLAMP;
}
