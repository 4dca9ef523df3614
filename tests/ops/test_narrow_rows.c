/* The rule that computes only the position that is read. */
#include "ops/basic/basic.h"
#include "ops/nn/nn.h"
#include "ops/norm/norm.h"
#include "ops/rules.h"
#include "ops/training/dropout.h"
#include "tests/ops/rule_check.h"
#include "tests/support/test.h"

enum { PLAIN, DROPS, READ_WHOLE_TOO, MIXES_POSITIONS };

/* The second half of a transformer's block, and its third position. */
static struct value *spell_block(struct graph *graph, struct value *const *inputs, int variant)
{
    struct value *x = make_layer_norm(graph, inputs[0], inputs[3], NULL, 1e-5F, true);
    struct value *y =
        make_unary(graph, FN_GELU, make_matmul(graph, x, false, inputs[1], false, NULL));
    y = make_matmul(graph, y, false, inputs[2], true, inputs[3]);
    if (variant == DROPS)
        y = make_dropout(graph, y, 0.5F, 1);
    y = make_layer_norm(graph, make_add(graph, y, x), NULL, NULL, 1e-5F, true);
    if (variant == MIXES_POSITIONS)
        y = make_running_sum(graph, y, 1, false, false);
    struct value *third = make_slice(graph, y, 1, 2, 3);
    return variant == READ_WHOLE_TOO ? make_add(graph, third, make_mean(graph, y, 2)) : third;
}

static struct rule_case block_case(int variant, size_t nodes)
{
    return (struct rule_case){"narrow-rows",
                              spell_block,
                              {{SHAPE(2, 5, 4)}, {SHAPE(4, 6)}, {SHAPE(4, 6)}, {SHAPE(4)}},
                              variant,
                              nodes};
}

static void one_position_gives_the_same(void)
{
    check_rule(block_case(PLAIN, 7));
    check_rule(block_case(DROPS, 12));
}

static void positions_that_are_read_stay(void)
{
    check_rule(block_case(READ_WHOLE_TOO, 0));
    check_rule(block_case(MIXES_POSITIONS, 0));
}

TEST_MAIN(TEST(one_position_gives_the_same), TEST(positions_that_are_read_stay))
