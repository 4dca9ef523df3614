/*
 * Cross-entropy against a probability for each class. As in PyTorch, the mean is over the rows,
 * whatever the classes weigh. These operators take whole rows.
 */
#include "ops/rows.h"
#include "ops/training/cross_entropy.h"

#include <string.h>

enum { LOGITS, TARGETS, STATISTICS, LABELS, WEIGHTS, COUNTED };

/* ---- (targets) -> the likeliest class of each row. Repeats that fill a batch are ignored. ---- */

static ebb_status likeliest_infer(struct node *node, ebb_error *error)
{
    (void)error;
    struct shape rows = node->inputs[0]->shape;
    rows.dims[--rows.rank] = 0;
    node->outputs[0]->dtype = DTYPE_I64;
    node->outputs[0]->shape = rows;
    return EBB_OK;
}

static void likeliest_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *rows = &node->outputs[0]->shape;
    nest_add_axes(nest, rows, 0, rows->rank);
    axes_follow(nest->inputs[0], rows->rank, 0);
    axes_follow(nest->outputs[0], rows->rank, 0);
}

static ebb_status likeliest_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct tensor *targets = &call->inputs[0];
    int64_t *labels = call->outputs[0].data;
    int64_t classes = row_length(&targets->shape), rows = row_count(&targets->shape);
    int64_t real_samples = call->step ? call->step->real_samples : 0;
    for (int64_t r = 0; r < rows; r++) {
        const float *y = (const float *)targets->data + r * classes;
        int64_t top = 0, sample = targets->origin[0] + r / (rows / targets->shape.dims[0]);
        for (int64_t i = 1; i < classes; i++)
            top = y[i] > y[top] ? i : top;
        labels[r] = real_samples && sample >= real_samples ? IGNORED_LABEL : top;
    }
    return EBB_OK;
}

static const struct op_def op_likeliest = {
    .name = "LikeliestClass",
    .infer = likeliest_infer,
    .loops = likeliest_loops,
    .run = likeliest_run,
    .reads_step = true,
};

/* ---- The summary and the gradient, whose inputs are as the enum has them ---- */

static void loop_over_rows(const struct node *node, struct loop_nest *nest)
{
    const struct shape *rows = &node->inputs[LABELS]->shape;
    nest_add_axes(nest, rows, 0, rows->rank);
    for (int i = LOGITS; i <= LABELS; i++)
        axes_follow(nest->inputs[i], rows->rank, 0);
}

static float weighted(const float *weights, const float *y, int64_t i)
{
    return weights ? weights[i] * y[i] : y[i];
}

static ebb_status summary_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct shape *shape = &call->inputs[LOGITS].shape;
    const struct row_statistics *rows = call->inputs[STATISTICS].data;
    const int64_t *labels = call->inputs[LABELS].data, classes = row_length(shape);
    const float *weights = optional_input(call, WEIGHTS);
    double *summary = call->outputs[0].data;
    if (!call->accumulate[0])
        memset(summary, 0, SUMMARY_LENGTH * sizeof *summary);
    for (int64_t r = 0; r < row_count(shape); r++) {
        if (labels[r] == IGNORED_LABEL)
            continue;
        const float *x = (const float *)call->inputs[LOGITS].data + r * classes;
        const float *y = (const float *)call->inputs[TARGETS].data + r * classes;
        double normalizer = (double)rows[r].max + logf(rows[r].sum);
        for (int64_t i = 0; i < classes; i++)
            if (y[i] != 0) /* its logit may be minus infinity */
                summary[SUMMARY_LOSS] += weighted(weights, y, i) * (normalizer - x[i]);
        summary[SUMMARY_LABELS]++;
        summary[SUMMARY_CORRECT] += rows[r].correct;
    }
    return EBB_OK;
}

static const struct op_def op_summary = {
    .name = "SoftCrossEntropySummary",
    .infer = loss_summary_infer,
    .loops = loop_over_rows,
    .run = summary_run,
    .sums = always_sums,
};

static void gradient_loops(const struct node *node, struct loop_nest *nest)
{
    loop_over_rows(node, nest);
    axes_follow(nest->outputs[0], node->inputs[LABELS]->shape.rank, 0);
}

static ebb_status gradient_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct shape *shape = &call->inputs[LOGITS].shape;
    const struct row_statistics *rows = call->inputs[STATISTICS].data;
    const int64_t *labels = call->inputs[LABELS].data, classes = row_length(shape);
    const float *weights = optional_input(call, WEIGHTS);
    const double *counted = call->inputs[COUNTED].data;
    float scale = (float)(batch_factor(call->step) / fmax(counted[SUMMARY_LABELS], 1));
    for (int64_t r = 0; r < row_count(shape); r++) {
        const float *x = (const float *)call->inputs[LOGITS].data + r * classes;
        const float *y = (const float *)call->inputs[TARGETS].data + r * classes;
        float *dx = (float *)call->outputs[0].data + r * classes, mass = 0;
        if (labels[r] == IGNORED_LABEL) {
            memset(dx, 0, (size_t)classes * sizeof *dx);
            continue;
        }
        for (int64_t i = 0; i < classes; i++)
            mass += weighted(weights, y, i);
        for (int64_t i = 0; i < classes; i++)
            dx[i] =
                scale * (expf(x[i] - rows[r].max) / rows[r].sum * mass - weighted(weights, y, i));
    }
    return EBB_OK;
}

static const struct op_def op_gradient = {
    .name = "SoftCrossEntropyGradient",
    .infer = infer_like_input,
    .loops = gradient_loops,
    .run = gradient_run,
    .reads_step = true,
};

struct loss make_soft_cross_entropy(struct graph *graph, struct value *logits,
                                    struct value *targets, struct value *weights)
{
    struct value *labels = graph_add(graph, &op_likeliest, NULL, INPUTS(targets));
    struct value *counted = make_label_count(graph, labels, NULL);
    struct value *rows = make_row_statistics(graph, logits, labels);
    struct value *inputs[] = {logits, targets, rows, labels, weights, counted};
    struct loss loss = {.labels = labels, .statistics = rows};
    loss.summary = graph_add(graph, &op_summary, NULL, inputs, weights ? COUNTED : WEIGHTS);
    loss.gradient = graph_add(graph, &op_gradient, NULL, inputs, COUNTED + 1);
    return loss;
}
