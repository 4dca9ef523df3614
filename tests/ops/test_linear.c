/* Adapters fused into frozen layers, and layers joined, against the same graphs without the rules.
 */
#include "base/sizes.h"
#include "ops/basic/basic.h"
#include "ops/nn/nn.h"
#include "tests/ops/rule_check.h"
#include "tests/support/test.h"

enum { X, WIDE, NARROW, A, WIDE_B, NARROW_B, BIAS, RESIDUAL };
enum variant {
    ADAPTED = 1,
    BIASED = 2,
    BY_COLUMNS = 4, /* the weights are [in, out] */
    THREE_LAYERS = 8,
    WITH_RESIDUAL = 16,
    IS_SHARED = 32,
    TRAINS_WEIGHTS = 64,
};

static struct value *layer(struct graph *graph, struct value *const *inputs, int weight,
                           int variant)
{
    struct value *x = inputs[X];
    struct value *base =
        make_matmul(graph, x, false, inputs[weight], !(variant & BY_COLUMNS), NULL);
    struct value *y = base;
    if (variant & ADAPTED) {
        struct value *t =
            make_scale(graph, make_matmul(graph, x, false, inputs[A], true, NULL), 1.5F);
        y = make_add(graph, y,
                     make_matmul(graph, t, false, inputs[weight - WIDE + WIDE_B], true, NULL));
    }
    if (variant & BIASED)
        y = make_add(graph, y, inputs[BIAS]);
    if (variant & WITH_RESIDUAL)
        y = make_add(graph, inputs[RESIDUAL], y);
    return variant & IS_SHARED ? make_multiply(graph, y, base) : y;
}

static struct value *spell_one(struct graph *graph, struct value *const *inputs, int variant)
{
    return layer(graph, inputs, WIDE, variant);
}

/* The narrow layer comes first, and is read before the next is computed. */
static struct value *spell_several(struct graph *graph, struct value *const *inputs, int variant)
{
    struct value *parts[3] = {layer(graph, inputs, variant & BIASED ? WIDE : NARROW, variant)};
    parts[0] = make_multiply(graph, parts[0], parts[0]);
    parts[1] = layer(graph, inputs, WIDE, variant);
    parts[2] = variant & THREE_LAYERS ? layer(graph, inputs, NARROW, variant) : inputs[X];
    return make_concat(graph, parts, 3, 2);
}

static struct rule_case case_of(bool joins, int variant, size_t nodes)
{
    bool by_columns = variant & BY_COLUMNS, frozen = !(variant & TRAINS_WEIGHTS);
    return (struct rule_case){joins ? "join-layers" : "fuse-adapter",
                              joins ? spell_several : spell_one,
                              {{SHAPE(2, 7, 11)},
                               {by_columns ? SHAPE(11, 19) : SHAPE(19, 11), .frozen = frozen},
                               {by_columns ? SHAPE(11, 6) : SHAPE(6, 11), .frozen = frozen},
                               {SHAPE(3, 11)},
                               {SHAPE(19, 3)},
                               {SHAPE(6, 3)},
                               {SHAPE(19)},
                               {SHAPE(2, 7, 19)}},
                              variant,
                              nodes};
}

/* What is left is the adapter's first factor, and the layer. */
static void adapters_are_fused(void)
{
    check_rule(case_of(false, ADAPTED, 2));
    check_rule(case_of(false, ADAPTED | BIASED | WITH_RESIDUAL, 2));
    check_rule(case_of(false, ADAPTED | BY_COLUMNS | WITH_RESIDUAL, 2));
    check_rule(case_of(false, ADAPTED | IS_SHARED, 0));
    check_rule(case_of(false, ADAPTED | TRAINS_WEIGHTS, 0));
}

/* Beside the layers there are a square and a Concat, and adapters add two nodes. */
static void layers_are_joined(void)
{
    check_rule(case_of(true, THREE_LAYERS, 3));
    check_rule(case_of(true, BIASED | BY_COLUMNS, 3));
    check_rule(case_of(true, ADAPTED | THREE_LAYERS, 5));
    check_rule(case_of(true, ADAPTED | THREE_LAYERS | BY_COLUMNS, 5));
    check_rule(case_of(true, ADAPTED | BIASED, 5));
    check_rule(case_of(true, THREE_LAYERS | TRAINS_WEIGHTS, 0));
}

/* x has three readers, or two once the layers are joined. The Concat's gradient comes first. */
static void products_add_to_their_inputs_gradient(void)
{
    const int variants[] = {TRAINS_WEIGHTS, ADAPTED, BY_COLUMNS};
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        struct rule_case test = case_of(true, variants[i], i == 0 ? 2 : 1);
        test.rule = "fuse-gradient-sum";
        compare_late_rule(&test);
    }
}

TEST_MAIN(TEST(adapters_are_fused), TEST(layers_are_joined),
          TEST(products_add_to_their_inputs_gradient))
