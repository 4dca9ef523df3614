/*
 * GELU, spelled out with Erf or with Tanh, becomes one operator, which keeps only its input. Models
 * group the products in many ways, so the pattern is read as x / 2 times 1 + f(a polynomial in x).
 */
#include "base/sizes.h"
#include "ops/rules/rule.h"

#include <math.h>

#define MAX_DEPTH 6 /* of the nodes that a polynomial or a product is read through */
#define TERMS 4
#define ROUNDING 1e-6 /* by which a model's constant may differ from the true one, relatively */

#define ROOT_2_OVER_PI (M_2_SQRTPI * M_SQRT1_2)

/* terms[i] multiplies the i-th power. */
struct polynomial {
    double terms[TERMS];
};

static const struct form {
    enum function inner, whole;
    struct polynomial argument;
} forms[] = {
    {FN_ERF, FN_GELU, {{0, M_SQRT1_2}}},
    {FN_TANH, FN_GELU_TANH, {{0, ROOT_2_OVER_PI, 0, 0.044715 * ROOT_2_OVER_PI}}},
};

/* It equals nothing, and spreads through sums and products. */
static const struct polynomial not_polynomial = {{NAN}};

static struct polynomial product_of(struct polynomial a, struct polynomial b)
{
    struct polynomial product = {{0}};
    for (int i = 0; i < TERMS; i++)
        for (int j = 0; j < TERMS; j++) {
            if (i + j < TERMS)
                product.terms[i + j] += a.terms[i] * b.terms[j];
            else if (a.terms[i] * b.terms[j] != 0)
                return not_polynomial;
        }
    return product;
}

static struct polynomial polynomial_in(const struct value *x, const struct value *value, int depth)
{
    const struct node *node = value->producer;
    if (value == x)
        return (struct polynomial){{0, 1}};
    if (!node || depth == MAX_DEPTH)
        return (struct polynomial){{scalar_of(value)}};
    bool is_power = is_function(node, FN_SQUARE) || is_function(node, FN_CUBE);
    bool divides = is_function(node, FN_DIVIDE);
    if (!is_power && !divides && !is_add(node) && !is_function(node, FN_MULTIPLY))
        return not_polynomial;
    struct polynomial a = polynomial_in(x, node->inputs[0], depth + 1);
    if (is_power)
        return product_of(a, is_function(node, FN_CUBE) ? product_of(a, a) : a);
    if (divides)
        return product_of(a, (struct polynomial){{1.0 / scalar_of(node->inputs[1])}});
    struct polynomial b = polynomial_in(x, node->inputs[1], depth + 1);
    if (!is_add(node))
        return product_of(a, b);
    for (int i = 0; i < TERMS; i++)
        a.terms[i] += b.terms[i];
    return a;
}

static bool is_near(struct polynomial got, struct polynomial wanted)
{
    bool near = true;
    for (int i = 0; i < TERMS; i++)
        near &= fabs(got.terms[i] - wanted.terms[i]) <= ROUNDING * wanted.terms[i];
    return near;
}

/* Looks through constant factors, and multiplies them into `coefficient`. */
static struct value *unscaled(struct value *value, float *coefficient)
{
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        float factor;
        struct value *operand = scaled_operand(value->producer, &factor);
        if (!operand)
            break;
        *coefficient *= factor;
        value = operand;
    }
    return value;
}

/* The form in which `gate` is 1 + f(a polynomial in x), or NULL. */
static const struct form *form_of(const struct value *x, const struct value *gate)
{
    float one = 0;
    const struct value *curve = beside_scalar(gate->producer, FN_ADD, &one);
    for (size_t i = 0; one == 1 && i < COUNT_OF(forms); i++) {
        const struct value *argument = argument_of(curve, forms[i].inner);
        if (argument && is_near(polynomial_in(x, argument, 0), forms[i].argument))
            return &forms[i];
    }
    return NULL;
}

/* The half may be in either factor or outside both, and x itself may be a scaled value. */
static void fuse_gelu(struct rewriting *rewriting, struct node *node)
{
    float outer = 1;
    const struct node *product = unscaled(node->outputs[0], &outer)->producer;
    for (int side = 0; side < 2 && is_function(product, FN_MULTIPLY); side++) {
        float coefficient = outer, factor = 1;
        const struct value *gate = unscaled(product->inputs[1 - side], &coefficient);
        struct value *x = product->inputs[side], *inner = scaled_operand(x->producer, &factor);
        if (coefficient != 0.5F && inner) {
            x = inner;
            coefficient *= factor;
        }
        const struct form *form = coefficient == 0.5F ? form_of(x, gate) : NULL;
        if (!form || !shape_equal(&x->shape, &node->outputs[0]->shape))
            continue;
        if (rule_fires(rewriting))
            replace_node(node, make_unary(rewriting->graph, form->whole, x));
        return;
    }
}

const struct rule rule_fuse_gelu = {
    .name = "fuse-gelu",
    .is_default = true,
    .flip_phrase = "leave GELU spelled out",
    .effect = {.cpu = +1, .ram = +1, .storage = +1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_gelu,
};
