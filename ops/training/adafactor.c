/*
 * Adafactor, as torch.optim has it. A matrix keeps the running means of its squared gradient along
 * its rows and its columns, and their product over the mean of either stands for the second moment.
 * That is symmetric, so a matrix may be held transposed. A vector keeps the moment itself.
 *
 * The step's length depends on sums over the whole weight, so an update is three passes over the
 * gradient: its squares, the norms of the weight and of the direction, and the step. Only the last
 * nodes change state, and all before them can be replayed.
 */
#include "ops/basic/basic.h"
#include "ops/training/update.h"

#include <float.h>
#include <string.h>

#define BETA2_DECAY (-0.8)
#define LEAST_DEVIATION FLT_EPSILON /* torch's eps[0] */
#define LEAST_WEIGHT_RMS 1e-3       /* and eps[1] */

struct adafactor_attributes {
    double weight_decay, clip_norm, batch_weight;
    int64_t axis;   /* that is summed, or the first of the two that are factored; or NOT_FACTORED */
    int64_t summed; /* how many squares are in each sum */
};

static const struct adafactor_attributes *attributes_of(const struct node *node)
{
    return node->attributes;
}

static const float *floats_or_null(const struct tensor *box)
{
    return box->whole ? box->data : NULL;
}

/* Each axis follows the loop of its number, but for one that is summed away or broadcast. */
static void follow_weight(struct axis_map *axes, const struct value *value,
                          const struct shape *weight)
{
    for (int axis = 0; value && axis < weight->rank; axis++)
        if (value->shape.dims[axis] == weight->dims[axis])
            axes[axis] = axis_follows(axis);
}

/* ---- (gradient, accumulator or none) -> the sums of its squares along an axis ---- */

/* The gradient is [outer, summed, inner], and the blocks are of the sums. */
struct squares_job {
    const float *gradient, *accumulator;
    float *sums;
    float batch_weight;
    int64_t summed, inner;
    struct blocks blocks;
};

static ebb_status squares_infer(struct node *node, ebb_error *error)
{
    TRY(infer_like_input(node, error));
    if (attributes_of(node)->axis != NOT_FACTORED)
        node->outputs[0]->shape.dims[attributes_of(node)->axis] = 1;
    return EBB_OK;
}

static void squares_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *shape = &node->inputs[0]->shape;
    nest_add_axes(nest, shape, 0, shape->rank);
    follow_weight(nest->inputs[0], node->inputs[0], shape);
    follow_weight(nest->inputs[1], node->inputs[1], shape);
    follow_weight(nest->outputs[0], node->outputs[0], shape);
}

SIMD_INLINE void read_gradient(const struct squares_job *job, float *g, int64_t first,
                               int64_t count)
{
    sum_gradient(g, job->gradient + first, job->batch_weight,
                 job->accumulator ? job->accumulator + first : NULL, count);
}

SIMD_INLINE void squares_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct squares_job *job = context;
    float g[CHUNK_ELEMENTS];
    int64_t end = block_end(&job->blocks, item), summed = job->summed, inner = job->inner;
    for (int64_t first = block_first(&job->blocks, item), count; first < end; first += count) {
        count = MIN(MIN(CHUNK_ELEMENTS, inner - first % inner), end - first);
        int64_t start = first / inner * summed * inner + first % inner;
        float *sums = job->sums + first;
        for (int64_t done = 0; inner == 1 && done < summed; done += CHUNK_ELEMENTS) {
            read_gradient(job, g, start + done, MIN(CHUNK_ELEMENTS, summed - done));
            *sums += row_dot(g, g, MIN(CHUNK_ELEMENTS, summed - done));
        }
        for (int64_t done = 0; inner > 1 && done < summed; done++) {
            read_gradient(job, g, start + done * inner, count);
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                sums[i] += g[i] * g[i];
        }
    }
}
SIMD_VARIANTS(squares_job);

static ebb_status squares_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct shape *shape = &call->inputs[0].shape;
    int axis = (int)attributes_of(call->node)->axis;
    struct squares_job job = {
        .gradient = call->inputs[0].data,
        .accumulator = floats_or_null(&call->inputs[1]),
        .sums = call->outputs[0].data,
        .batch_weight = (float)attributes_of(call->node)->batch_weight,
        .summed = axis == NOT_FACTORED ? 1 : shape->dims[axis],
        .inner = shape_product(shape, axis + 1, shape->rank),
    };
    int64_t count = shape_elements(&call->outputs[0].shape);
    /* Columns go in wide strips, so that each row's part is several cache lines. */
    job.blocks = job.inner == 1
                     ? fixed_blocks_of_rows(count, job.summed)
                     : blocks_at_most(blocks_within(count, CHUNK_ELEMENTS / 2), MAX_FIXED_BLOCKS);
    if (!call->accumulate[0])
        memset(job.sums, 0, tensor_bytes(&call->outputs[0]));
    simd_run(call, (size_t)job.blocks.count, squares_job, &job);
    return EBB_OK;
}

static const struct op_def op_squares = {
    .name = "GradientSquares",
    .attribute_bytes = sizeof(struct adafactor_attributes),
    .infer = squares_infer,
    .loops = squares_loops,
    .run = squares_run,
    .sums = always_sums,
};

/* ---- (a variance, its sums of squares, the squared norm or none) -> its next value ---- */

static ebb_status blend_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct adafactor_attributes *attributes = attributes_of(call->node);
    double scale = gradient_scale(call, 2, attributes->clip_norm);
    double share = pow((double)MAX(update_number(call), 1), BETA2_DECAY);
    float keep = (float)(1 - share);
    float factor = (float)(share * scale * scale / (double)attributes->summed);
    const float *variance = call->inputs[0].data, *sums = call->inputs[1].data;
    float *next = call->outputs[0].data;
    int64_t count = shape_elements(&call->outputs[0].shape);
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        next[i] = flush_moment(keep * variance[i] + factor * sums[i]);
    return EBB_OK;
}

static const struct op_def op_blend = {
    .name = "AdafactorVariance",
    .attribute_bytes = sizeof(struct adafactor_attributes),
    .infer = infer_like_input,
    .loops = loops_elementwise,
    .run = blend_run,
    .reads_step = true,
};

/* ---- (a variance, its next value) -> the variance ---- */

static ebb_status assign_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    memcpy(call->outputs[0].data, call->inputs[1].data, tensor_bytes(&call->outputs[0]));
    return EBB_OK;
}

static const struct op_def op_assign = {
    .name = "Assign",
    .infer = infer_like_input,
    .loops = loops_elementwise,
    .run = assign_run,
    .is_update = true,
};

/* ---- The norms and the step ---- */

/* The norms take the first six. Without factors, ROWS is the variance of each element. */
enum operand { WEIGHT, ACCUMULATOR, GRADIENT, ROWS, COLUMNS, MEAN, NORMS, SQUARED_NORM };

/* The weight is [outer, rows, columns, inner]; `inner` is a convolution's input channels. */
struct step_job {
    float *weight, *accumulator;
    const float *gradient, *rows, *columns, *mean;
    int64_t row_count, column_count, inner;
    float batch_weight, shrink, rate;
    struct blocks blocks;
    double norms[MAX_FIXED_BLOCKS][2]; /* squared: the weight's, and the direction's */
};

static void step_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *shape = &node->inputs[WEIGHT]->shape;
    nest_add_axes(nest, shape, 0, shape->rank);
    for (int i = WEIGHT; i <= MEAN; i++)
        follow_weight(nest->inputs[i], node->inputs[i], shape);
    for (int i = 0; node->op->is_update && i < node->output_count; i++)
        follow_weight(nest->outputs[i], node->outputs[i], shape);
}

static struct step_job step_job_of(const struct kernel_call *call)
{
    const struct shape *shape = &call->inputs[WEIGHT].shape;
    int axis = (int)attributes_of(call->node)->axis;
    bool is_factored = axis != NOT_FACTORED;
    return (struct step_job){
        .weight = call->inputs[WEIGHT].data,
        .accumulator = call->inputs[ACCUMULATOR].whole ? call->inputs[ACCUMULATOR].data : NULL,
        .gradient = call->inputs[GRADIENT].data,
        .rows = call->inputs[ROWS].data,
        .columns = floats_or_null(&call->inputs[COLUMNS]),
        .mean = floats_or_null(&call->inputs[MEAN]),
        .row_count = is_factored ? shape->dims[axis] : 1,
        .column_count = is_factored ? shape->dims[axis + 1] : 1,
        .inner = shape_product(shape, is_factored ? axis + 2 : 0, shape->rank),
        .batch_weight = (float)attributes_of(call->node)->batch_weight,
        .blocks = fixed_blocks_of_rows(shape_elements(shape), 1),
    };
}

/* A NaN stays, so that the weight shows it. */
SIMD_INLINE float at_least(float value, float least)
{
    return value < least ? least : value;
}

SIMD_INLINE float over_deviation(float gradient, float variance)
{
    return gradient / sqrtf(at_least(variance, LEAST_DEVIATION * LEAST_DEVIATION));
}

/* The gradient over its deviation, from `first` to `end` or a line's end. Returns how many. */
SIMD_INLINE int64_t find_direction(const struct step_job *job, int64_t first, int64_t end, float *u)
{
    int64_t inner = job->inner, width = job->column_count, within = first % inner;
    int64_t column = first / inner % width, row = first / inner / width;
    int64_t outer = row / job->row_count;
    int64_t count =
        MIN(MIN(CHUNK_ELEMENTS, end - first), inner > 1 ? inner - within : width - column);
    sum_gradient(u, job->gradient + first, job->batch_weight,
                 job->accumulator ? job->accumulator + first : NULL, count);
    const float *rows = job->rows + row * inner + within;
    if (!job->columns) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            u[i] = over_deviation(u[i], rows[i]);
        return count;
    }
    const float *columns = job->columns + (outer * width + column) * inner + within;
    const float *mean = job->mean + outer * inner + within;
    if (inner == 1) {
        float share = *rows / at_least(*mean, LEAST_DEVIATION);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            u[i] = over_deviation(u[i], share * columns[i]);
        return count;
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        u[i] = over_deviation(u[i], rows[i] / at_least(mean[i], LEAST_DEVIATION) * columns[i]);
    return count;
}

SIMD_INLINE void norms_job(void *context, size_t item, int worker)
{
    (void)worker;
    struct step_job *job = context;
    double weight_norm = 0, direction_norm = 0;
    int64_t end = block_end(&job->blocks, item);
    for (int64_t first = block_first(&job->blocks, item), count; first < end; first += count) {
        float u[CHUNK_ELEMENTS];
        count = find_direction(job, first, end, u);
        weight_norm += row_dot(job->weight + first, job->weight + first, count);
        direction_norm += row_dot(u, u, count);
    }
    job->norms[item][0] = weight_norm;
    job->norms[item][1] = direction_norm;
}
SIMD_VARIANTS(norms_job);

static ebb_status norms_infer(struct node *node, ebb_error *error)
{
    (void)error;
    node->outputs[0]->dtype = DTYPE_F64;
    node->outputs[0]->shape = SHAPE(2);
    return EBB_OK;
}

static ebb_status norms_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct step_job job = step_job_of(call);
    simd_run(call, (size_t)job.blocks.count, norms_job, &job);
    double *norms = call->outputs[0].data;
    if (!call->accumulate[0])
        norms[0] = norms[1] = 0;
    for (int64_t item = 0; item < job.blocks.count; item++) {
        norms[0] += job.norms[item][0];
        norms[1] += job.norms[item][1];
    }
    return EBB_OK;
}

static const struct op_def op_norms = {
    .name = "AdafactorNorms",
    .attribute_bytes = sizeof(struct adafactor_attributes),
    .infer = norms_infer,
    .loops = step_loops,
    .run = norms_run,
    .sums = always_sums,
};

SIMD_INLINE void step_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct step_job *job = context;
    float shrink = job->shrink, rate = job->rate;
    int64_t end = block_end(&job->blocks, item);
    for (int64_t first = block_first(&job->blocks, item), count; first < end; first += count) {
        float u[CHUNK_ELEMENTS], *w = job->weight + first;
        count = find_direction(job, first, end, u);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            w[i] = shrink * w[i] - rate * u[i];
        if (job->accumulator)
            memset(job->accumulator + first, 0, (size_t)count * sizeof *job->accumulator);
    }
}
SIMD_VARIANTS(step_job);

/* The step is relative to the weight's root mean square, and the direction's is clipped to 1. */
static ebb_status step_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct adafactor_attributes *attributes = attributes_of(call->node);
    const double *norms = call->inputs[NORMS].data;
    double elements = (double)shape_elements(call->inputs[WEIGHT].whole);
    double scale = gradient_scale(call, SQUARED_NORM, attributes->clip_norm);
    double rate = call->step->learning_rate;
    double length = fmax(LEAST_WEIGHT_RMS, sqrt(norms[0] / elements)) *
                    fmin(rate, 1 / sqrt((double)update_number(call)));

    struct step_job job = step_job_of(call);
    job.weight = call->outputs[WEIGHT].data;
    job.accumulator = job.accumulator ? call->outputs[ACCUMULATOR].data : NULL;
    job.shrink = (float)(1 - rate * attributes->weight_decay);
    job.rate = (float)(length * scale / fmax(1, scale * sqrt(norms[1] / elements)));
    simd_run(call, (size_t)job.blocks.count, step_job, &job);
    return EBB_OK;
}

static const struct op_def op_adafactor = {
    .name = "Adafactor",
    .attribute_bytes = sizeof(struct adafactor_attributes),
    .infer = infer_like_input,
    .loops = step_loops,
    .run = step_run,
    .is_update = true,
    .reads_step = true,
};

/* ---- Building ---- */

static struct value *next_variance(struct graph *graph, const struct weight_update *update,
                                   struct adafactor_attributes attributes, struct value *variance,
                                   int axis, struct value *squared_norm)
{
    attributes.axis = axis;
    attributes.summed = axis == NOT_FACTORED ? 1 : update->gradient->shape.dims[axis];
    struct value *sums = graph_add(graph, &op_squares, &attributes,
                                   INPUTS(update->gradient, update->state[SLOT_ACCUMULATOR]));
    return graph_add(graph, &op_blend, &attributes, INPUTS(variance, sums, squared_norm));
}

void adafactor_add_update(struct graph *graph, const struct weight_update *update,
                          const struct update_attributes *settings, struct value *squared_norm)
{
    int axis = update->factored_axis;
    bool is_factored = axis > NOT_FACTORED;
    struct adafactor_attributes attributes = {settings->weight_decay, settings->clip_norm,
                                              settings->batch_weight, axis};
    struct value *rows = update->state[is_factored ? SLOT_ROW_VARIANCE : SLOT_SECOND_MOMENT];
    struct value *columns = update->state[SLOT_COLUMN_VARIANCE];
    struct value *inputs[MAX_INPUTS] = {
        [WEIGHT] = update->state[SLOT_WEIGHT],
        [ACCUMULATOR] = update->state[SLOT_ACCUMULATOR],
        [GRADIENT] = update->gradient,
        [SQUARED_NORM] = squared_norm,
    };
    inputs[ROWS] = next_variance(graph, update, attributes, rows,
                                 is_factored ? axis + 1 : NOT_FACTORED, squared_norm);
    if (is_factored) {
        inputs[COLUMNS] = next_variance(graph, update, attributes, columns, axis, squared_norm);
        inputs[MEAN] = make_mean(graph, inputs[ROWS], 1u << axis);
    }
    inputs[NORMS] = graph_add(graph, &op_norms, &attributes, inputs, NORMS);

    struct value *outputs[MAX_OUTPUTS];
    graph_add_node(graph, &op_adafactor, &attributes, inputs, MAX_INPUTS, outputs,
                   inputs[ACCUMULATOR] ? 2 : 1);
    graph_add(graph, &op_assign, NULL, INPUTS(rows, inputs[ROWS]));
    if (is_factored)
        graph_add(graph, &op_assign, NULL, INPUTS(columns, inputs[COLUMNS]));
}
