/*
 * Cross-entropy over the last axis. One pass reduces each row to a few numbers, a range of classes
 * at a time, and the gradient is elementwise given those. So not even a row need exist whole.
 */
#include "ops/training/cross_entropy.h"

#include <inttypes.h>
#include <string.h>

#define CLASS_GRAIN 16

#define STATISTICS_LENGTH ((int64_t)(sizeof(struct row_statistics) / sizeof(float)))

/* For the operators whose inputs start with the logits and the labels. */
static void loop_over_logits(const struct node *node, struct loop_nest *nest)
{
    const struct shape *logits = &node->inputs[0]->shape;
    nest_add_axes(nest, logits, 0, logits->rank);
    nest->loops[logits->rank - 1].grain = CLASS_GRAIN;
    axes_follow(nest->inputs[0], logits->rank, 0);
    axes_follow(nest->inputs[1], logits->rank - 1, 0);
}

static struct row_job job_over_logits(const struct kernel_call *call)
{
    const struct shape *logits = &call->inputs[0].shape;
    return (struct row_job){call, fixed_blocks_of_rows(row_count(logits), row_length(logits))};
}

/* The label's place in a box of logits, or -1. */
SIMD_INLINE int64_t column_of(const struct tensor *logits, int64_t label)
{
    int64_t first = logits->origin[logits->shape.rank - 1];
    return label >= first && label - first < row_length(&logits->shape) ? label - first : -1;
}

/* ---- (logits, labels) -> statistics [..., STATISTICS_LENGTH] ---- */

ebb_status infer_row_statistics(const struct shape *logits, const struct value *labels,
                                struct value *statistics, ebb_error *error)
{
    struct shape rows = *logits;
    rows.rank--;
    if (labels->dtype != DTYPE_I64 || rows.rank < 0 || !shape_equal(&rows, &labels->shape) ||
        row_length(logits) == 0)
        return fail(error, EBB_INVALID, "scores of shape %s do not go with labels of shape %s",
                    format_shape(logits).text, format_shape(&labels->shape).text);
    rows.dims[rows.rank++] = STATISTICS_LENGTH;
    statistics->dtype = DTYPE_F32;
    statistics->shape = rows;
    return EBB_OK;
}

static ebb_status statistics_infer(struct node *node, ebb_error *error)
{
    if (node->inputs[0]->dtype != DTYPE_F32)
        return fail(error, EBB_INVALID, "scores of type %s do not go with labels",
                    dtype_name(node->inputs[0]->dtype));
    return infer_row_statistics(&node->inputs[0]->shape, node->inputs[1], node->outputs[0], error);
}

static void statistics_loops(const struct node *node, struct loop_nest *nest)
{
    loop_over_logits(node, nest);
    axes_follow(nest->outputs[0], node->inputs[1]->shape.rank, 0);
}

SIMD_INLINE void statistics_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct row_job *job = context;
    const struct tensor *logits = &job->call->inputs[0];
    const int64_t *labels = job->call->inputs[1].data;
    struct row_statistics *rows = job->call->outputs[0].data;
    int64_t classes = row_length(&logits->shape);
    for (int64_t r = block_first(&job->blocks, item); r < block_end(&job->blocks, item); r++) {
        if (!job->call->accumulate[0])
            rows[r] = (struct row_statistics){.max = -INFINITY};
        if (labels[r] != IGNORED_LABEL)
            add_classes(&rows[r], (const float *)logits->data + r * classes, classes,
                        column_of(logits, labels[r]));
    }
}
SIMD_VARIANTS(statistics_job);

ebb_status check_labels(const struct tensor *box, int64_t classes, ebb_error *error)
{
    const int64_t *labels = box->data;
    for (int64_t r = 0, count = shape_elements(&box->shape); r < count; r++)
        if (labels[r] != IGNORED_LABEL && (labels[r] < 0 || labels[r] >= classes))
            return fail(error, EBB_INVALID,
                        "label %" PRId64 " is out of range: the model's classes are 0 to %" PRId64
                        ", and %d is ignored",
                        labels[r], classes - 1, IGNORED_LABEL);
    return EBB_OK;
}

static ebb_status statistics_run(const struct kernel_call *call, ebb_error *error)
{
    struct row_job job = job_over_logits(call);
    TRY(check_labels(&call->inputs[1], row_length(call->inputs[0].whole), error));
    simd_run(call, (size_t)job.blocks.count, statistics_job, &job);
    return EBB_OK;
}

static const struct op_def op_statistics = {
    .name = "CrossEntropy",
    .infer = statistics_infer,
    .loops = statistics_loops,
    .run = statistics_run,
};

/* ---- (labels, statistics, weights) -> summary. Without statistics it only counts labels. ---- */

static ebb_status summary_infer(struct node *node, ebb_error *error)
{
    (void)error;
    node->outputs[0]->dtype = DTYPE_F64;
    node->outputs[0]->shape =
        SHAPE(node->input_count > 2 ? WEIGHTED_SUMMARY_LENGTH : SUMMARY_LENGTH);
    return EBB_OK;
}

static void summary_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *labels = &node->inputs[0]->shape;
    nest_add_axes(nest, labels, 0, labels->rank);
    axes_follow(nest->inputs[0], labels->rank, 0);
    if (node->input_count > 1 && node->inputs[1])
        axes_follow(nest->inputs[1], labels->rank, 0);
}

static ebb_status summary_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const int64_t *labels = call->inputs[0].data;
    const struct row_statistics *rows = optional_input(call, 1);
    const float *weights = optional_input(call, 2);
    double *summary = call->outputs[0].data;
    if (!call->accumulate[0])
        memset(summary, 0, (size_t)call->outputs[0].shape.dims[0] * sizeof *summary);
    for (int64_t r = 0, count = shape_elements(&call->inputs[0].shape); r < count; r++) {
        if (labels[r] == IGNORED_LABEL)
            continue;
        summary[SUMMARY_LABELS]++;
        double weight = 1;
        if (weights) { /* the statistics refuse a label that is out of range, but may come later */
            bool is_class = labels[r] >= 0 && labels[r] < call->inputs[2].shape.dims[0];
            weight = is_class ? weights[labels[r]] : 0;
            summary[SUMMARY_WEIGHT] += weight;
        }
        if (rows) {
            summary[SUMMARY_LOSS] +=
                weight * ((double)rows[r].max - rows[r].picked + logf(rows[r].sum));
            summary[SUMMARY_CORRECT] += rows[r].correct;
        }
    }
    return EBB_OK;
}

static const struct op_def op_summary = {
    .name = "CrossEntropySummary",
    .infer = summary_infer,
    .loops = summary_loops,
    .run = summary_run,
    .sums = always_sums,
};

/* ---- (logits, labels, statistics, the summary that counts the labels, weights) -> gradient ----
 */

static void gradient_loops(const struct node *node, struct loop_nest *nest)
{
    int rank = node->inputs[0]->shape.rank;
    loop_over_logits(node, nest);
    axes_follow(nest->inputs[2], rank - 1, 0);
    axes_follow(nest->outputs[0], rank, 0);
}

SIMD_INLINE void gradient_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct row_job *job = context;
    const struct tensor *logits = &job->call->inputs[0];
    const int64_t *labels = job->call->inputs[1].data;
    const struct row_statistics *rows = job->call->inputs[2].data;
    const float *weights = optional_input(job->call, 4);
    double share = label_share(job->call->inputs[3].data, weights, job->call->step);
    int64_t classes = row_length(&logits->shape);
    for (int64_t r = block_first(&job->blocks, item); r < block_end(&job->blocks, item); r++) {
        const float *x = (const float *)logits->data + r * classes;
        float *dx = (float *)job->call->outputs[0].data + r * classes;
        if (labels[r] == IGNORED_LABEL) {
            memset(dx, 0, (size_t)classes * sizeof *dx);
            continue;
        }
        float weight = (float)(weights ? share * weights[labels[r]] : share);
        float max = rows[r].max, scale = weight / rows[r].sum;
#pragma omp simd
        for (int64_t i = 0; i < classes; i++)
            dx[i] = vector_exp(x[i] - max) * scale;
        int64_t column = column_of(logits, labels[r]);
        if (column >= 0)
            dx[column] -= weight;
    }
}
SIMD_VARIANTS(gradient_job);

static ebb_status gradient_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct row_job job = job_over_logits(call);
    simd_run(call, (size_t)job.blocks.count, gradient_job, &job);
    return EBB_OK;
}

static const struct op_def op_gradient = {
    .name = "CrossEntropyGradient",
    .infer = infer_like_input,
    .loops = gradient_loops,
    .run = gradient_run,
    .reads_step = true,
};

struct value *make_row_statistics(struct graph *graph, struct value *logits, struct value *labels)
{
    return graph_add(graph, &op_statistics, NULL, INPUTS(logits, labels));
}

struct value *make_summary(struct graph *graph, struct value *labels, struct value *statistics,
                           struct value *weights)
{
    struct value *inputs[] = {labels, statistics, weights};
    return graph_add(graph, &op_summary, NULL, inputs, weights ? 3 : statistics ? 2 : 1);
}

struct value *make_label_count(struct graph *graph, struct value *labels, struct value *weights)
{
    return make_summary(graph, labels, NULL, weights);
}

struct loss make_cross_entropy(struct graph *graph, struct value *logits, struct value *labels,
                               struct value *weights)
{
    struct value *counted = make_label_count(graph, labels, weights);
    struct value *rows = make_row_statistics(graph, logits, labels);
    struct value *differentiated[] = {logits, labels, rows, counted, weights};
    struct loss loss = {.labels = labels, .statistics = rows};
    loss.summary = make_summary(graph, labels, rows, weights);
    loss.gradient = graph_add(graph, &op_gradient, NULL, differentiated, weights ? 5 : 4);
    return loss;
}
