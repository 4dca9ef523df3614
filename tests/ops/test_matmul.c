/* Matrix products against plain sums: every transposition, broadcasting, and blocking. */
#include "base/sizes.h"
#include "ops/blas.h"
#include "ops/nn/nn.h"
#include "tests/support/op_check.h"
#include "tests/support/test.h"

#include <stdlib.h>

struct transpositions {
    bool a, b;
};

static struct value *build_product(struct graph *graph, struct value *const *inputs,
                                   const void *context)
{
    const struct transpositions *transposed = context;
    return make_matmul(graph, inputs[0], transposed->a, inputs[1], transposed->b, inputs[2]);
}

/* An element of the matrix of `operand` that broadcasting pairs with matrix `matrix` of y. */
static float element(const struct tensor *operand, bool transposed, const struct shape *y,
                     int64_t matrix, int64_t row, int64_t column)
{
    const struct shape *shape = &operand->shape;
    int64_t width = shape->dims[shape->rank - 1];
    int64_t at = transposed ? column * width + row : row * width + column;
    for (int axis = shape->rank - 3; axis >= 0; axis--) {
        int64_t extent = y->dims[axis + y->rank - shape->rank];
        at += matrix % extent % shape->dims[axis] * shape_product(shape, axis + 1, shape->rank);
        matrix /= extent;
    }
    return ((const float *)operand->data)[at];
}

static void plain_product(const struct tensor *inputs, const struct tensor *output,
                          const void *context)
{
    const struct transpositions *transposed = context;
    const struct shape *a = &inputs[0].shape, *y = &output->shape;
    int64_t rows = y->dims[y->rank - 2], columns = y->dims[y->rank - 1];
    for (int64_t i = 0; i < shape_elements(y); i++) {
        int64_t matrix = i / (rows * columns), row = i / columns % rows, column = i % columns;
        double sum = ((const float *)inputs[2].data)[column];
        for (int64_t k = 0; k < a->dims[a->rank - (transposed->a ? 2 : 1)]; k++)
            sum += element(&inputs[0], transposed->a, y, matrix, row, k) *
                   element(&inputs[1], transposed->b, y, matrix, k, column);
        ((float *)output->data)[i] = (float)sum;
    }
}

static struct shape swapped_if(bool transposed, struct shape shape)
{
    struct shape result = shape;
    result.dims[shape.rank - 1 - transposed] = shape.dims[shape.rank - 1];
    result.dims[shape.rank - 2 + transposed] = shape.dims[shape.rank - 2];
    return result;
}

static void products(void)
{
    const struct {
        const char *name;
        struct shape a, b;
    } cases[] = {
        {"matrices", SHAPE(7, 19), SHAPE(19, 5)},
        {"a row by a column", SHAPE(1, 9), SHAPE(9, 1)},
        {"no depth", SHAPE(3, 0), SHAPE(0, 2)},
        {"a shared weight", SHAPE(2, 3, 5, 6), SHAPE(6, 7)},
        {"a shared left factor", SHAPE(4, 6), SHAPE(3, 6, 5)},
        {"batches", SHAPE(2, 3, 4, 5), SHAPE(2, 3, 5, 6)},
        {"broadcast both ways", SHAPE(3, 1, 2, 4, 5), SHAPE(2, 1, 5, 3)},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (int bits = 0; bits < 4; bits++) {
            struct transpositions transposed = {bits & 1, bits & 2};
            struct shape a = cases[i].a, b = cases[i].b;
            check_op(&(struct op_case){cases[i].name,
                                       3,
                                       {{swapped_if(transposed.a, a)},
                                        {swapped_if(transposed.b, b)},
                                        {SHAPE(b.dims[b.rank - 1])}},
                                       build_product,
                                       plain_product,
                                       &transposed});
        }
}

/* Small whole numbers make every sum exact, in whatever order it is taken. */
static float *whole_numbers(int64_t count, int period)
{
    float *numbers = malloc((size_t)count * sizeof *numbers);
    REQUIRE(numbers);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = (float)(i % period + i % 11 - 8);
    return numbers;
}

/* Bit 0 of `variant` transposes A and adds to C. Bit 1 transposes B and adds an epilogue. */
static void check_large_product(int variant, enum instruction_set isa, struct pool *pool)
{
    bool is_tall = variant % 3 == 0, a_transposed = variant & 1, b_transposed = variant & 2;
    int64_t m = is_tall ? 517 : 101, n = is_tall ? 97 : 601, k = 401;
    float *a = whole_numbers(m * k, 7), *b = whole_numbers(k * n, 5), *c = whole_numbers(m * n, 3);
    float *before = whole_numbers(m * n, 3), *terms = whole_numbers(m * n, 13);
    const struct epilogue epilogue = {terms + 1, terms, {-INFINITY, 5000}, n};
    gemm_run(&(struct gemm){m, n, k, a, b, c, a_transposed ? m : k, b_transposed ? k : n, n,
                            a_transposed, b_transposed, .accumulate = a_transposed, .alpha = 2,
                            .epilogue = b_transposed ? &epilogue : NULL},
             isa, pool);
    int wrong = 0;
    for (int64_t i = 0; i < m * n; i += 31) {
        int64_t row = i / n, column = i % n;
        float sum = a_transposed ? before[i] : 0;
        for (int64_t j = 0; j < k; j++)
            sum += 2 * a[a_transposed ? j * m + row : row * k + j] *
                   b[b_transposed ? column * k + j : j * n + column];
        if (b_transposed)
            sum = clamped(sum + epilogue.bias[column] + terms[i], epilogue.clamp);
        wrong += c[i] != sum;
    }
    CHECK(wrong == 0, "variant %d, %s: %d elements are wrong", variant, simd_name(isa), wrong);
    free(a);
    free(b);
    free(c);
    free(before);
    free(terms);
}

/* On the baseline they go to OpenBLAS, in several blocks and ranges of the depth. */
static void products_larger_than_one_call(void)
{
    struct pool *pool;
    REQUIRE_OK(pool_create(3, NULL, &pool, &test_error));
    REQUIRE_OK(blas_prepare(3, &test_error));
    for (int isa = ISA_BASELINE; isa <= (int)simd_best(); isa++)
        for (int variant = 0; variant < 4; variant++)
            check_large_product(variant, isa, pool);
    pool_destroy(pool);
}

static void mismatches_are_refused(void)
{
    const struct shape a = SHAPE(2, 3, 4), wrong[] = {SHAPE(5, 6), SHAPE(3, 4, 6), SHAPE(4)};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        struct graph graph = {0};
        make_matmul(&graph, graph_state(&graph, (struct state_key){0}, DTYPE_F32, &a, false), false,
                    graph_state(&graph, (struct state_key){1}, DTYPE_F32, &wrong[i], false), false,
                    NULL);
        CHECK_FAILS(graph_status(&graph, &test_error), EBB_INVALID, "cannot multiply [2, 3, 4]");
        graph_free(&graph);
    }
}

TEST_MAIN(TEST(products), TEST(products_larger_than_one_call), TEST(mismatches_are_refused))
