/*
 * A product, a Softmax with its masks, any Dropout and a second product become one operator. It
 * reads and writes heads in place, so the scales, transpositions and repeats around it go too.
 */
#include "ops/nn/attention.h"
#include "ops/nn/epilogue.h"
#include "ops/nn/nn.h"
#include "ops/rules/rule.h"

/* Whether `node` multiplies matrices pair by pair, and does nothing else. */
static bool is_plain_product(const struct node *node)
{
    if (!node || node->op != &op_matmul || node->inputs[1]->dtype != DTYPE_F32 ||
        node->inputs[INPUT_BIAS] || node->inputs[INPUT_RESIDUAL] ||
        clamp_is_active(*node_clamp(node)))
        return false;
    const struct shape *a = &node->inputs[0]->shape, *b = &node->inputs[1]->shape;
    bool is_paired = a->rank == b->rank && a->rank <= HEAD_AXES;
    for (int axis = 0; is_paired && axis < a->rank - 2; axis++)
        is_paired = a->dims[axis] == b->dims[axis];
    return is_paired && shape_elements(a) > 0 && shape_elements(b) > 0;
}

/* `value` may be NULL. */
static struct value *with_four_axes(struct graph *graph, struct value *value)
{
    if (!value)
        return NULL;
    struct shape shape = SHAPE(1, 1, 1, 1);
    for (int axis = 0; axis < value->shape.rank; axis++)
        shape.dims[HEAD_AXES - value->shape.rank + axis] = value->shape.dims[axis];
    return make_reshape(graph, value, &shape);
}

/* Goes back through transpositions, and through scales, which it multiplies into any `scale`. */
static struct heads heads_behind(const struct rewriting *rewriting, struct value *value,
                                 bool width_first, float *scale)
{
    struct heads heads = {value, width_first ? (struct head_layout){{0, 1, 3, 2}} : HEADS_FIRST};
    for (;;) {
        const struct node *producer = sole_producer(rewriting, heads.value);
        const int *permutation = transpose_permutation(producer);
        float factor;
        struct value *unscaled = scale ? scaled_operand(producer, &factor) : NULL;
        if (unscaled && shape_equal(&unscaled->shape, &heads.value->shape)) {
            *scale *= factor;
            heads.value = unscaled;
            continue;
        }
        if (!permutation || heads.value->shape.rank != HEAD_AXES)
            break;
        struct heads earlier = {producer->inputs[0]};
        for (int axis = 0; axis < HEAD_AXES; axis++)
            earlier.layout.axes[axis] = permutation[heads.layout.axes[axis]];
        if (!head_layout_is_dense(earlier.layout))
            break;
        heads = earlier;
    }
    heads.value = with_four_axes(rewriting->graph, heads.value);
    return heads;
}

/* `value` is the heads with an `added` axis of length 1. Goes back through its transposition. */
static struct heads before_transposing(struct graph *graph, struct heads heads,
                                       const struct value *value, int added)
{
    const int *permutation = transpose_permutation(value->producer);
    if (!permutation || value->shape.rank != HEAD_AXES + 1)
        return heads;
    struct heads earlier = {0};
    struct shape shape = {HEAD_AXES};
    for (int axis = 0; axis < HEAD_AXES; axis++) {
        int held = heads.layout.axes[axis], wide = held + (held >= added);
        if (value->shape.dims[wide] != heads.value->shape.dims[held])
            return heads;
        earlier.layout.axes[axis] = permutation[wide] - (permutation[wide] > permutation[added]);
        shape.dims[earlier.layout.axes[axis]] = value->shape.dims[wide];
    }
    earlier.value = make_reshape(graph, value->producer->inputs[0], &shape);
    return head_layout_is_dense(earlier.layout) ? earlier : heads;
}

/* If a broadcast repeats each head, for a group of consecutive ones, gives the heads once each. */
static struct heads before_repeating(struct graph *graph, struct heads heads)
{
    const struct node *repeat = heads.value->producer;
    if (repeat && repeat->op->is_view)
        repeat = repeat->inputs[0]->producer;
    if (!repeat || !is_broadcast(repeat) ||
        repeat->inputs[0]->shape.rank != repeat->outputs[0]->shape.rank)
        return heads;
    const struct shape *once = &repeat->inputs[0]->shape, *many = &repeat->outputs[0]->shape;
    int axis = 0, head_axis = heads.layout.axes[AXIS_HEADS];
    while (once->dims[axis] == many->dims[axis])
        axis++;
    struct shape fewer = heads.value->shape;
    int64_t group = many->dims[axis];
    if (shape_elements(once) * group != shape_elements(many) || fewer.dims[head_axis] % group ||
        shape_product(many, axis + 1, many->rank) !=
            shape_product(&fewer, head_axis + 1, HEAD_AXES))
        return heads;
    fewer.dims[head_axis] /= group;
    heads.value = make_reshape(graph, repeat->inputs[0], &fewer);
    return before_transposing(graph, heads, repeat->inputs[0], axis);
}

static int64_t head_count(struct heads heads)
{
    return heads.value->shape.dims[heads.layout.axes[AXIS_HEADS]];
}

/* Grouped-query attention is spelled with copies of the keys and values, which it need not have. */
static void share_heads(struct graph *graph, struct attention *attention)
{
    struct heads keys = before_repeating(graph, attention->keys);
    struct heads values = before_repeating(graph, attention->values);
    if (head_count(keys) == head_count(values)) {
        attention->keys = keys;
        attention->values = values;
    }
}

static void fuse_products(struct rewriting *rewriting, struct node *node)
{
    if (!is_plain_product(node) || matmul_transposes(node, 0))
        return;
    struct attention attention = {0};
    struct masking *masking = &attention.masking;
    const struct node *softmax = sole_producer(rewriting, node->inputs[0]);
    if (is_dropout(softmax, &attention.dropout))
        softmax = sole_producer(rewriting, softmax->inputs[0]);
    if (!is_any_softmax(softmax))
        return;
    *masking = softmax_masking(softmax);
    const struct node *scores = sole_producer(rewriting, softmax->inputs[0]);
    if (!is_plain_product(scores) || (masking->added && masking->added->needs_gradient) ||
        !rule_fires(rewriting))
        return;

    struct graph *graph = rewriting->graph;
    attention.queries =
        heads_behind(rewriting, scores->inputs[0], matmul_transposes(scores, 0), &masking->scale);
    attention.keys =
        heads_behind(rewriting, scores->inputs[1], !matmul_transposes(scores, 1), &masking->scale);
    attention.values = heads_behind(rewriting, node->inputs[1], matmul_transposes(node, 1), NULL);
    share_heads(graph, &attention);
    masking->added = with_four_axes(graph, masking->added);
    masking->condition = with_four_axes(graph, masking->condition);
    struct value *result = make_attention(graph, &attention, HEADS_FIRST);
    replace_node(node, make_reshape(graph, result, &node->outputs[0]->shape));
}

static void fuse_transposition(const struct rewriting *rewriting, struct node *node)
{
    const int *permutation = transpose_permutation(node);
    struct head_layout before, after = {0};
    if (!permutation || !is_attention(sole_producer(rewriting, node->inputs[0]), &before))
        return;
    for (int axis = 0; axis < HEAD_AXES; axis++)
        for (int held = 0; held < HEAD_AXES; held++)
            if (permutation[held] == before.axes[axis])
                after.axes[axis] = held;
    if (!head_layout_is_dense(after))
        return;
    absorb_producer(node, node->inputs[0]->producer);
    attention_set_result_layout(node, after);
}

static void fuse_attention(struct rewriting *rewriting, struct node *node)
{
    fuse_products(rewriting, node);
    fuse_transposition(rewriting, node);
}

const struct rule rule_fuse_attention = {
    .name = "fuse-attention",
    .is_default = true,
    .flip_phrase = "store attention's weights instead of computing them twice",
    .effect = {.cpu = -1, .ram = +1, .storage = +1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_attention,
};
