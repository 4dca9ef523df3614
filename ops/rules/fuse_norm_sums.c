/*
 * A convolution takes BatchNorm's sums over its result while that is in the cache, and its input
 * gradient takes those of the norm before it. What is left is to add up the sums of its tasks.
 */
#include "ops/nn/batch_norm.h"
#include "ops/nn/conv/node.h"
#include "ops/nn/window.h"
#include "ops/rules/rule.h"

/* A band is never cut, so its size has a limit. With few pixels, its sums would rival it in size.
 */
#define MOST_BAND_BYTES (256 * KIB)
#define AMPLE_BAND_PIXELS 256
#define LEAST_BAND_PIXELS 48

/* 0 if no number of rows suits. */
static int64_t choose_band_rows(const struct node *conv)
{
    const struct value *result = conv->outputs[0];
    const int64_t *dims = result->shape.dims;
    uint64_t row_bytes = MAX(value_bytes(result), value_bytes(conv->inputs[0])) /
                         (uint64_t)(dims[AXIS_IMAGES] * dims[AXIS_ROWS]);
    int64_t rows = 1;
    while (rows < dims[AXIS_ROWS] && rows * dims[AXIS_COLUMNS] < AMPLE_BAND_PIXELS &&
           (uint64_t)MIN(2 * rows, dims[AXIS_ROWS]) * row_bytes <= MOST_BAND_BYTES)
        rows *= 2;
    return MIN(rows, dims[AXIS_ROWS]) * dims[AXIS_COLUMNS] >= LEAST_BAND_PIXELS ? rows : 0;
}

static bool can_sum_gradient(const struct node *conv, const struct node *sums)
{
    const struct value *factor = conv->inputs[CONV_FACTOR];
    return conv->op == &op_conv_input_gradient && conv->forward &&
           (!factor || factor == sums->inputs[NORM_FACTOR]);
}

static void fuse_norm_sums(struct rewriting *rewriting, struct node *node)
{
    bool of_gradient = node->op == &op_norm_gradient_sums;
    if (!of_gradient && node->op != &op_norm_sums)
        return;
    struct node *conv = node->inputs[of_gradient ? NORM_DY : NORM_X]->producer;
    if (!conv || conv->output_count != 1 ||
        !(of_gradient ? can_sum_gradient(conv, node) : conv->op == &op_conv))
        return;
    int64_t band_rows = choose_band_rows(conv);
    if (band_rows == 0 || !rule_fires(rewriting))
        return;
    struct conv_attributes *attributes = conv->attributes;
    attributes->band_rows = band_rows;
    if (of_gradient) {
        attributes->activation = norm_activation(node);
        conv->inputs[CONV_NORM_X] = node->inputs[NORM_X];
        conv_take_norm(conv, node);
    }
    const int64_t *dims = conv->outputs[0]->shape.dims;
    struct shape shape =
        SHAPE(dims[AXIS_IMAGES], ceil_div(dims[AXIS_ROWS], band_rows), 2, dims[AXIS_CHANNELS]);
    conv->outputs[conv->output_count++] = graph_new_value(
        rewriting->graph, (struct value){.dtype = DTYPE_F64, .shape = shape, .producer = conv});
    const struct value *forward = node->forward;
    replace_node(node, make_norm_totals(rewriting->graph, conv->outputs[1]));
    node->forward = forward;
}

const struct rule rule_fuse_norm_sums = {
    .name = "fuse-norm-sums",
    .is_default = true,
    .is_late = true,
    .flip_phrase = "take BatchNorm's sums apart from convolutions",
    .effect = {.cpu = +1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_norm_sums,
};
