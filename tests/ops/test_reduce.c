/* Reductions and running sums against plain loops. */
#include "base/sizes.h"
#include "ops/basic/basic.h"
#include "tests/support/evaluate.h"
#include "tests/support/op_check.h"
#include "tests/support/test.h"

#include <math.h>

static double get(const struct tensor *x, int64_t index)
{
    return x->dtype == DTYPE_F32 ? (double)((float *)x->data)[index]
                                 : (double)((int64_t *)x->data)[index];
}

static void set(const struct tensor *y, int64_t index, double number)
{
    dtype_convert(y->dtype, (char *)y->data + index * dtype_bytes(y->dtype), DTYPE_F64, &number, 1);
}

struct reducing {
    enum reduction reduction;
    unsigned axes;
};

static struct value *build_reduce(struct graph *graph, struct value *const *inputs,
                                  const void *context)
{
    const struct reducing *how = context;
    return make_reduce(graph, how->reduction, inputs[0], how->axes);
}

static void reduce_plainly(const struct tensor *x, const struct tensor *y, const void *context)
{
    static const double identities[REDUCE_COUNT] = {0, 0, 1, INFINITY, -INFINITY};
    enum reduction reduction = ((const struct reducing *)context)->reduction;
    int64_t count = shape_elements(&x->shape), outputs = shape_elements(&y->shape);
    double *totals = calloc(outputs + 1, sizeof *totals);
    REQUIRE(totals);
    for (int64_t i = 0; i < outputs; i++)
        totals[i] = identities[reduction];
    for (int64_t i = 0; i < count; i++) {
        int64_t at = 0, rest = i, stride = 1;
        for (int axis = x->shape.rank - 1; axis >= 0; axis--) {
            at += rest % x->shape.dims[axis] % y->shape.dims[axis] * stride;
            rest /= x->shape.dims[axis];
            stride *= y->shape.dims[axis];
        }
        double a = totals[at], b = get(x, i);
        double results[] = {a + b, a + b * outputs / count, a * b, fmin(a, b), fmax(a, b)};
        totals[at] = results[reduction];
    }
    for (int64_t i = 0; i < outputs; i++)
        set(y, i, totals[i]);
    free(totals);
}

static void check_reduce(enum reduction reduction, unsigned axes, struct case_input input)
{
    static const char *const names[REDUCE_COUNT] = {"sum", "mean", "product", "min", "max"};
    check_op(&(struct op_case){names[reduction],
                               1,
                               {input},
                               build_reduce,
                               reduce_plainly,
                               &(struct reducing){reduction, axes}});
}

static void every_reduction_over_every_set_of_axes(void)
{
    for (enum reduction reduction = 0; reduction < REDUCE_COUNT; reduction++) {
        for (unsigned axes = 0; axes < 16; axes++) {
            check_reduce(reduction, axes, (struct case_input){SHAPE(3, 2, 4, 3), 0, 0.5f, 1.5f});
            if (reduction != REDUCE_MEAN)
                check_reduce(reduction, axes,
                             (struct case_input){SHAPE(2, 3, 1, 4), DTYPE_I64, -3, 4});
        }
    }
}

static void long_axes_are_shared_between_threads(void)
{
    check_reduce(REDUCE_SUM, 1, (struct case_input){SHAPE(9000, 13)});
    check_reduce(REDUCE_MEAN, 1, (struct case_input){SHAPE(150, 700), .fixed = true});
    check_reduce(REDUCE_MEAN, 2, (struct case_input){SHAPE(700, 150), .fixed = true});
    check_reduce(REDUCE_SUM, 5, (struct case_input){SHAPE(70, 2, 1001), .fixed = true});
    check_reduce(REDUCE_MAX, 3, (struct case_input){SHAPE(100, 1001), .fixed = true});
    check_reduce(REDUCE_SUM, 1, (struct case_input){SHAPE(70000), DTYPE_I64, -9, 9});
}

static void empty_axes_give_the_identity(void)
{
    check_reduce(REDUCE_SUM, 2, (struct case_input){SHAPE(3, 0, 2)});
    check_reduce(REDUCE_PRODUCT, 2, (struct case_input){SHAPE(3, 0)});
    check_reduce(REDUCE_SUM, 1, (struct case_input){SHAPE(3, 0, 2)});
}

/* Finite differences of random numbers meet neither a zero nor a tie. */
static void gradients_at_zeros_and_ties(void)
{
    const float x[] = {2, 0, 3, 0, 0, 5, 4, 4, 1}, ones[] = {1, 1, 1};
    const float wanted[][9] = {{0, 6, 0, 0, 0, 0, 4, 4, 16}, {0, 0, 1, 0, 0, 1, 0.5f, 0.5f, 0}};
    for (int i = 0; i < 2; i++) {
        struct graph graph = {0};
        struct value *input =
            graph_state(&graph, (struct state_key){0}, DTYPE_F32, &SHAPE(3, 3), true);
        struct node *node =
            make_reduce(&graph, i ? REDUCE_MAX : REDUCE_PRODUCT, input, 2)->producer;
        struct value *dy = graph_constant(&graph, DTYPE_F32, &SHAPE(3, 1), ones), *dx = NULL;
        node->op->gradient(&graph, node, &dy, &dx);
        float got[9];
        struct evaluation evaluation = {.state = &(struct binding){input, (void *)x},
                                        .state_count = 1,
                                        .results = &(struct binding){dx, got},
                                        .result_count = 1};
        REQUIRE_OK(evaluate_graph(&graph, &evaluation, &test_error));
        CHECK(relative_difference(got, wanted[i], 9) == 0, "case %d is wrong", i);
        graph_free(&graph);
    }
}

struct running {
    int axis;
    bool from_end, exclusive;
};

static struct value *build_running_sum(struct graph *graph, struct value *const *inputs,
                                       const void *context)
{
    const struct running *how = context;
    return make_running_sum(graph, inputs[0], how->axis, how->from_end, how->exclusive);
}

static void running_sum_plainly(const struct tensor *x, const struct tensor *y, const void *context)
{
    const struct running *how = context;
    int64_t length = x->shape.dims[how->axis];
    int64_t stride = shape_product(&x->shape, how->axis + 1, x->shape.rank);
    for (int64_t i = 0; i < shape_elements(&y->shape); i++) {
        double sum = 0;
        for (int64_t own = i / stride % length, k = 0; k < length; k++)
            if (k == own ? !how->exclusive : (k > own) == how->from_end)
                sum += get(x, i + (k - own) * stride);
        set(y, i, sum);
    }
}

static void running_sums(void)
{
    const struct case_input inputs[] = {{SHAPE(3, 50)}, {SHAPE(19, 2), DTYPE_I64, -5, 5}};
    for (int i = 0; i < 16; i++)
        check_op(&(struct op_case){"running sum",
                                   1,
                                   {inputs[i / 8]},
                                   build_running_sum,
                                   running_sum_plainly,
                                   &(struct running){i & 1, i & 2, i & 4}});
}

TEST_MAIN(TEST(every_reduction_over_every_set_of_axes), TEST(long_axes_are_shared_between_threads),
          TEST(empty_axes_give_the_identity), TEST(gradients_at_zeros_and_ties), TEST(running_sums))
