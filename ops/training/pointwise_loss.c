/* The losses that compare each element with its own target: MSE, L1, and BCE on logits. */
#include "base/vector_math.h"
#include "ops/rows.h"
#include "ops/training/loss.h"

#include <string.h>

#define CHUNK_ELEMENTS 1024 /* summed in single precision; their sums are added in double */

struct pointwise_job {
    enum ebb_loss kind;
    const float *x, *targets;
    struct blocks blocks;
    double sums[MAX_FIXED_BLOCKS], correct[MAX_FIXED_BLOCKS]; /* the summary's */
    float *dx, weight;                                        /* the gradient's */
};

/* Of the tensor whose axis 0 is [origin, origin + dims[0]): the elements before any filling. */
static int64_t real_elements(const struct kernel_call *call, const struct shape *shape,
                             int64_t origin)
{
    int64_t samples = call->step ? call->step->real_samples : 0;
    if (samples == 0 || shape->rank == 0)
        return shape_elements(shape);
    return MIN(MAX(samples - origin, 0), shape->dims[0]) * shape_product(shape, 1, shape->rank);
}

static struct pointwise_job job_of(const struct kernel_call *call)
{
    const struct tensor *x = &call->inputs[0];
    return (struct pointwise_job){
        .kind = *(const enum ebb_loss *)call->node->attributes,
        .x = x->data,
        .targets = call->inputs[1].data,
        .blocks = fixed_blocks_of_rows(real_elements(call, &x->shape, x->origin[0]), 1),
    };
}

/* ---- (output, targets) -> summary ---- */

static ebb_status summary_infer(struct node *node, ebb_error *error)
{
    const struct value *x = node->inputs[0], *targets = node->inputs[1];
    if (x->dtype != DTYPE_F32 || targets->dtype != DTYPE_F32 ||
        !shape_equal(&x->shape, &targets->shape))
        return fail(error, EBB_INVALID, "an output of shape %s needs float targets of that shape",
                    format_shape(&x->shape).text);
    node->outputs[0]->dtype = DTYPE_F64;
    node->outputs[0]->shape = SHAPE(SUMMARY_LENGTH);
    return EBB_OK;
}

static void summary_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *shape = &node->inputs[0]->shape;
    nest_add_axes(nest, shape, 0, shape->rank);
    axes_follow(nest->inputs[0], shape->rank, 0);
    axes_follow(nest->inputs[1], shape->rank, 0);
}

SIMD_INLINE float chunk_loss(enum ebb_loss kind, const float *x, const float *t, int64_t count)
{
    float sum = 0;
    if (kind == EBB_LOSS_MSE)
        ROW_FOLD(sum, fold_sum, i, count, (x[i] - t[i]) * (x[i] - t[i]));
    else if (kind == EBB_LOSS_L1)
        ROW_FOLD(sum, fold_sum, i, count, fabsf(x[i] - t[i]));
    else
        ROW_FOLD(sum, fold_sum, i, count, vector_softplus(x[i]) - x[i] * t[i]);
    return sum;
}

/* The logits whose probability lies on their target's side of a half. */
SIMD_INLINE float chunk_correct(const float *x, const float *t, int64_t count)
{
    float sum = 0;
    ROW_FOLD(sum, fold_sum, i, count, (x[i] > 0) == (t[i] > 0.5f) ? 1.0f : 0.0f);
    return sum;
}

SIMD_INLINE void summary_job(void *context, size_t item, int worker)
{
    (void)worker;
    struct pointwise_job *job = context;
    double sum = 0, correct = 0;
    int64_t end = block_end(&job->blocks, item);
    for (int64_t i = block_first(&job->blocks, item); i < end; i += CHUNK_ELEMENTS) {
        int64_t count = MIN(CHUNK_ELEMENTS, end - i);
        sum += chunk_loss(job->kind, job->x + i, job->targets + i, count);
        if (job->kind == EBB_LOSS_BCE)
            correct += chunk_correct(job->x + i, job->targets + i, count);
    }
    job->sums[item] = sum;
    job->correct[item] = correct;
}
SIMD_VARIANTS(summary_job);

static ebb_status summary_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct pointwise_job job = job_of(call);
    simd_run(call, (size_t)job.blocks.count, summary_job, &job);
    double *summary = call->outputs[0].data;
    if (!call->accumulate[0])
        memset(summary, 0, SUMMARY_LENGTH * sizeof *summary);
    for (size_t item = 0; item < (size_t)job.blocks.count; item++) {
        summary[SUMMARY_LOSS] += job.sums[item];
        summary[SUMMARY_CORRECT] += job.correct[item];
    }
    summary[SUMMARY_LABELS] += (double)job.blocks.extent;
    return EBB_OK;
}

static const struct op_def op_summary = {
    .name = "PointwiseLoss",
    .attribute_bytes = sizeof(enum ebb_loss),
    .infer = summary_infer,
    .loops = summary_loops,
    .run = summary_run,
    .sums = always_sums,
    .reads_step = true,
};

/* ---- (output, targets) -> gradient ---- */

SIMD_INLINE float slope_of(enum ebb_loss kind, float x, float t)
{
    if (kind == EBB_LOSS_MSE)
        return 2 * (x - t);
    if (kind == EBB_LOSS_L1)
        return x == t ? 0 : copysignf(1, x - t);
    return vector_sigmoid(x) - t;
}

/* `kind` is a constant in each call, so that the loop has no branch. */
SIMD_INLINE void write_slopes(enum ebb_loss kind, const struct pointwise_job *job, size_t item)
{
    const float *x = job->x, *t = job->targets;
    float *dx = job->dx, weight = job->weight;
    int64_t first = block_first(&job->blocks, item), end = block_end(&job->blocks, item);
#pragma omp simd
    for (int64_t i = first; i < end; i++)
        dx[i] = weight * slope_of(kind, x[i], t[i]);
}

SIMD_INLINE void gradient_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct pointwise_job *job = context;
    if (job->kind == EBB_LOSS_MSE)
        write_slopes(EBB_LOSS_MSE, job, item);
    else if (job->kind == EBB_LOSS_L1)
        write_slopes(EBB_LOSS_L1, job, item);
    else
        write_slopes(EBB_LOSS_BCE, job, item);
}
SIMD_VARIANTS(gradient_job);

static ebb_status gradient_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct pointwise_job job = job_of(call);
    job.dx = call->outputs[0].data;
    job.weight =
        (float)(batch_factor(call->step) / (double)real_elements(call, call->inputs[0].whole, 0));
    int64_t filling = shape_elements(&call->outputs[0].shape) - job.blocks.extent;
    memset(job.dx + job.blocks.extent, 0, (size_t)filling * sizeof *job.dx);
    simd_run(call, (size_t)job.blocks.count, gradient_job, &job);
    return EBB_OK;
}

static const struct op_def op_gradient = {
    .name = "PointwiseLossGradient",
    .attribute_bytes = sizeof(enum ebb_loss),
    .infer = infer_like_input,
    .loops = loops_elementwise,
    .run = gradient_run,
    .reads_step = true,
};

struct loss make_pointwise_loss(struct graph *graph, enum ebb_loss kind, struct value *output,
                                struct value *targets)
{
    struct loss loss = {.summary = graph_add(graph, &op_summary, &kind, INPUTS(output, targets))};
    loss.gradient = graph_add(graph, &op_gradient, &kind, INPUTS(output, targets));
    return loss;
}
