/*
 * RMSNorm or LayerNorm, spelled out in arithmetic, becomes one operator, which keeps only its
 * input. A scale and a bias that follow join it when the rule comes to their nodes.
 */
#include "ops/norm/norm.h"
#include "ops/rules/rule.h"

/* x, if `value` is x less its mean. */
static struct value *before_centring(const struct value *value)
{
    struct value *x = argument_of(value, FN_SUBTRACT);
    const struct node *mean = x ? value->producer->inputs[1]->producer : NULL;
    return mean && is_row_mean(mean) && mean->inputs[0] == x ? x : NULL;
}

static struct value *before_squaring(const struct value *value)
{
    struct value *x = argument_of(value, FN_MULTIPLY);
    return x && x == value->producer->inputs[1] ? x : argument_of(value, FN_SQUARE);
}

/* x, if `root` is sqrt(mean(x x) + epsilon). */
static struct value *before_root(const struct value *root, float *epsilon)
{
    const struct value *sum = argument_of(root, FN_SQRT);
    const struct value *mean = sum ? beside_scalar(sum->producer, FN_ADD, epsilon) : NULL;
    return mean && is_row_mean(mean->producer) ? before_squaring(mean->producer->inputs[0]) : NULL;
}

/* What `node` divides one operand by, either directly or through a reciprocal. */
static struct value *divisor_of(const struct node *node, int side)
{
    if (side == 0 && is_function(node, FN_DIVIDE))
        return node->inputs[1];
    if (!is_function(node, FN_MULTIPLY))
        return NULL;
    const struct value *other = node->inputs[1 - side], *one = argument_of(other, FN_DIVIDE);
    return one && scalar_of(one) == 1 ? other->producer->inputs[1]
                                      : argument_of(other, FN_RECIPROCAL);
}

static bool fuse_division(struct rewriting *rewriting, struct node *node, int side)
{
    float epsilon = 0;
    struct value *measured = before_root(divisor_of(node, side), &epsilon);
    if (!measured)
        return false;
    /* Some models take the mean out twice, once for each use. */
    struct value *x = before_centring(measured);
    bool centred = x && x == before_centring(node->inputs[side]);
    x = centred ? x : measured;
    if ((!centred && x != node->inputs[side]) ||
        !shape_equal(&x->shape, &node->outputs[0]->shape) || !rule_fires(rewriting))
        return false;
    replace_node(node, make_layer_norm(rewriting->graph, x, NULL, NULL, epsilon, centred));
    return true;
}

static bool fuse_parameter(struct rewriting *rewriting, struct node *node, int side)
{
    enum { SCALE = 1, BIAS };
    int place = is_add(node) ? BIAS : SCALE;
    if (place == SCALE && !is_function(node, FN_MULTIPLY))
        return false;
    const struct node *norm = sole_producer(rewriting, node->inputs[side]);
    const struct shape *shape = &node->inputs[side]->shape;
    struct value *parameter = node->inputs[1 - side];
    if (!is_layer_norm(norm) || norm->inputs[place] || norm->inputs[BIAS] ||
        !shape_equal(&parameter->shape, &SHAPE(shape->dims[shape->rank - 1])) ||
        !rule_fires(rewriting))
        return false;
    absorb_producer(node, norm);
    node->inputs[place] = parameter;
    return true;
}

static void fuse_norm(struct rewriting *rewriting, struct node *node)
{
    for (int side = 0; side < 2; side++)
        if (fuse_division(rewriting, node, side) || fuse_parameter(rewriting, node, side))
            return;
}

const struct rule rule_fuse_norm = {
    .name = "fuse-norm",
    .is_default = true,
    .flip_phrase = "leave RMSNorm and LayerNorm spelled out",
    .effect = {.cpu = +1, .ram = +1, .storage = +1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_norm,
};
