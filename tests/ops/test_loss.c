/* Each loss against its definition, and its gradient against finite differences of that. */
#include "base/random.h"
#include "base/sizes.h"
#include "ops/nn/nn.h"
#include "ops/simd.h"
#include "ops/training/frozen_head.h"
#include "ops/training/loss.h"
#include "tests/support/evaluate.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

#define ROWS 300
#define COLUMNS 70
#define ELEMENTS (ROWS * COLUMNS)

static struct problem {
    enum ebb_loss kind;
    float x[ELEMENTS], targets[ELEMENTS];
    int64_t labels[ROWS];
} problem;

static struct result {
    double summary[SUMMARY_LENGTH];
    float gradient[ELEMENTS];
} result;

/* Scores repeat, so that many rows have a tie for the top, and some are far from 0. */
static void pose(enum ebb_loss kind)
{
    problem.kind = kind;
    for (uint64_t i = 0; i < ELEMENTS; i++) {
        float offset = i / COLUMNS % 7 ? 0 : 120;
        problem.x[i] = floorf(random_uniform(1, i) * 6) - 3 + offset;
        problem.targets[i] = 0.1f + 0.8f * random_uniform(2, i);
    }
    for (uint64_t r = 0; r < ROWS; r++)
        problem.labels[r] =
            r % 5 ? (int64_t)(random_bits(3, r) % (r % 2 ? COLUMNS : 4)) : IGNORED_LABEL;
    for (int r = 1; r < ROWS; r += 4)
        problem.x[r * COLUMNS + problem.labels[r] * (r % 5 != 0)] += 4;
}

/* Adds one row to a summary, with `shift` added to the score in `column`. */
static void add_row(int row, int column, double shift, double *summary)
{
    const float *x = problem.x + row * COLUMNS, *t = problem.targets + row * COLUMNS;
    double exponentials = 0;
    int top = 0;
    for (int c = 0; c < COLUMNS; c++) {
        double score = x[c] + (c == column ? shift : 0);
        exponentials += exp(score);
        top = x[c] > x[top] ? c : top;
        if (problem.kind == EBB_LOSS_MSE)
            summary[SUMMARY_LOSS] += pow(score - t[c], 2);
        else if (problem.kind == EBB_LOSS_L1)
            summary[SUMMARY_LOSS] += fabs(score - t[c]);
        else if (problem.kind == EBB_LOSS_BCE)
            summary[SUMMARY_LOSS] += t[c] * log1p(exp(-score)) + (1 - t[c]) * log1p(exp(score));
        if (problem.kind == EBB_LOSS_BCE)
            summary[SUMMARY_CORRECT] += (1 / (1 + exp(-score)) > 0.5) == (t[c] > 0.5);
    }
    int64_t label = problem.labels[row];
    if (problem.kind != EBB_LOSS_CROSS_ENTROPY) {
        summary[SUMMARY_LABELS] += COLUMNS;
    } else if (label != IGNORED_LABEL) {
        summary[SUMMARY_LOSS] += log(exponentials) - x[label] - (label == column ? shift : 0);
        summary[SUMMARY_LABELS]++;
        summary[SUMMARY_CORRECT] += top == label;
    }
}

static ebb_status solve(struct evaluation evaluation)
{
    struct graph graph = {0};
    bool classes = problem.kind == EBB_LOSS_CROSS_ENTROPY;
    struct shape shape = SHAPE(3, ROWS / 3, COLUMNS), rows = SHAPE(3, ROWS / 3);
    struct value *x = graph_state(&graph, (struct state_key){0}, DTYPE_F32, &shape, true);
    struct value *labels =
        graph_state(&graph, (struct state_key){1}, classes ? DTYPE_I64 : DTYPE_F32,
                    classes ? &rows : &shape, false);
    struct loss loss = classes ? make_cross_entropy(&graph, x, labels, NULL)
                               : make_pointwise_loss(&graph, problem.kind, x, labels);
    evaluation.state = (struct binding[]){
        {x, problem.x}, {labels, classes ? (void *)problem.labels : (void *)problem.targets}};
    evaluation.results =
        (struct binding[]){{loss.summary, result.summary}, {loss.gradient, result.gradient}};
    evaluation.state_count = evaluation.result_count = 2;
    ebb_status status = evaluate_graph(&graph, &evaluation, &test_error);
    graph_free(&graph);
    return status;
}

static void check_loss(enum ebb_loss kind)
{
    static struct result wanted;
    memset(&wanted, 0, sizeof wanted);
    pose(kind);
    for (int r = 0; r < ROWS; r++)
        add_row(r, 0, 0, wanted.summary);
    for (int i = 0; i < ELEMENTS; i++) {
        double up[SUMMARY_LENGTH] = {0}, down[SUMMARY_LENGTH] = {0}, step = 1e-4;
        add_row(i / COLUMNS, i % COLUMNS, step, up);
        add_row(i / COLUMNS, i % COLUMNS, -step, down);
        wanted.gradient[i] = (float)((up[SUMMARY_LOSS] - down[SUMMARY_LOSS]) / (2 * step) /
                                     wanted.summary[SUMMARY_LABELS]);
    }
    /* The last is less than a row, and so slices the classes. */
    const struct evaluation variants[] = {{0},
                                          {0, 2, MIN(ISA_AVX2, simd_best())},
                                          {0, 3, simd_best()},
                                          {4096, 1, simd_best()},
                                          {128, 1, simd_best()}};
    for (size_t v = 0; v < COUNT_OF(variants); v++) {
        REQUIRE_OK(solve(variants[v]));
        for (int i = 0; i < SUMMARY_LENGTH; i++)
            CHECK(fabs(result.summary[i] - wanted.summary[i]) <= 1e-6 * wanted.summary[i],
                  "variant %zu: summary %d is %g, not %g", v, i, result.summary[i],
                  wanted.summary[i]);
        double difference = relative_difference(result.gradient, wanted.gradient, ELEMENTS);
        CHECK(difference < 1e-5, "variant %zu: the gradient differs by %g", v, difference);
    }
}

static void cross_entropy(void)
{
    check_loss(EBB_LOSS_CROSS_ENTROPY);
}

static void pointwise_losses(void)
{
    check_loss(EBB_LOSS_MSE);
    check_loss(EBB_LOSS_L1);
    check_loss(EBB_LOSS_BCE);
}

static void all_labels_ignored(void)
{
    static const float zeros[ELEMENTS];
    pose(EBB_LOSS_CROSS_ENTROPY);
    for (int r = 0; r < ROWS; r++)
        problem.labels[r] = IGNORED_LABEL;
    REQUIRE_OK(solve((struct evaluation){4096}));
    CHECK(result.summary[SUMMARY_LOSS] == 0 && result.summary[SUMMARY_LABELS] == 0, "a loss");
    CHECK(relative_difference(result.gradient, zeros, ELEMENTS) == 0, "a gradient");
}

static void label_out_of_range(void)
{
    pose(EBB_LOSS_CROSS_ENTROPY);
    problem.labels[ROWS - 1] = COLUMNS;
    CHECK_FAILS(solve((struct evaluation){4096}), EBB_INVALID,
                "label 70 is out of range: the model's classes are 0 to 69");
    problem.labels[ROWS - 1] = -1;
    CHECK_FAILS(solve((struct evaluation){0}), EBB_INVALID, "label -1 is out of range");
}

/* ---- A frozen head, against the same loss on its logits ---- */

enum { WIDTH = 32, MOST_CLASSES = 700, HEAD_ROWS = 42 };

struct head_case {
    enum dtype dtype;
    int64_t classes; /* with many, their loop is the outer one */
    bool has_bias, has_weights, in_integers;
};

static struct head_result {
    double summary[WEIGHTED_SUMMARY_LENGTH];
    float gradient[HEAD_ROWS * WIDTH];
} head_results[2];

static ebb_status solve_head(const struct head_case *head, struct evaluation evaluation)
{
    static float numbers[MOST_CLASSES * WIDTH], table[MOST_CLASSES * WIDTH], factors[MOST_CLASSES];
    random_normals(5, 0, COUNT_OF(numbers), numbers);
    for (uint64_t i = 0; i < COUNT_OF(factors); i++)
        factors[i] = 0.1f + random_uniform(6, i);
    dtype_convert(head->dtype, table, DTYPE_F32, numbers, COUNT_OF(numbers));
    struct graph graph = {.in_integers = head->in_integers};
    struct value *x = graph_state(&graph, (struct state_key){0}, DTYPE_F32,
                                  &SHAPE(2, HEAD_ROWS / 2, WIDTH), true);
    struct value *labels =
        graph_state(&graph, (struct state_key){1}, DTYPE_I64, &SHAPE(2, HEAD_ROWS / 2), false);
    struct value *matrix = graph_state(&graph, (struct state_key){2}, head->dtype,
                                       &SHAPE(head->classes, WIDTH), false);
    matrix->is_frozen = true;
    struct value *vector = graph_constant(&graph, DTYPE_F32, &SHAPE(head->classes), factors);
    struct value *weights = head->has_weights ? vector : NULL;
    struct value *logits =
        make_matmul(&graph, x, false, matrix, true, head->has_bias ? vector : NULL);
    REQUIRE(frozen_head_features(logits) == x);
    struct loss plain = make_cross_entropy(&graph, logits, labels, weights);
    struct loss fused = make_frozen_head_loss(&graph, logits, labels, weights);
    plain.gradient = make_matmul(&graph, plain.gradient, false, matrix, false, NULL);
    /* The features are rows of the table, so that some labels have the top score. */
    evaluation.state =
        (struct binding[]){{x, numbers + WIDTH}, {labels, problem.labels}, {matrix, table}};
    evaluation.results = (struct binding[]){{plain.summary, head_results[0].summary},
                                            {plain.gradient, head_results[0].gradient},
                                            {fused.summary, head_results[1].summary},
                                            {fused.gradient, head_results[1].gradient}};
    evaluation.state_count = 3;
    evaluation.result_count = 4;
    ebb_status status = evaluate_graph(&graph, &evaluation, &test_error);
    graph_free(&graph);
    return status;
}

static void check_head(const struct head_case *head, struct evaluation evaluation)
{
    REQUIRE_OK(solve_head(head, evaluation));
    for (int i = 0; i < SUMMARY_LENGTH; i++)
        CHECK(fabs(head_results[1].summary[i] - head_results[0].summary[i]) <=
                  1e-5 * head_results[0].summary[i],
              "summary %d is %g, not %g", i, head_results[1].summary[i],
              head_results[0].summary[i]);
    double difference = relative_difference(head_results[1].gradient, head_results[0].gradient,
                                            COUNT_OF(head_results[0].gradient));
    CHECK(difference < (head->in_integers ? 0.03 : 2e-5), "%s: the gradient differs by %g",
          dtype_name(head->dtype), difference);
}

static void frozen_head(void)
{
    const struct head_case heads[] = {{DTYPE_F32, MOST_CLASSES},
                                      {DTYPE_F16, 50, .has_bias = true},
                                      {DTYPE_Q8_0, 333, .has_weights = true}};
    const struct evaluation variants[] = {{0}, {8192, 3, simd_best()}, {1024, 1, simd_best()}};
    for (size_t i = 0; i < COUNT_OF(heads) * COUNT_OF(variants); i++) {
        const struct head_case *head = &heads[i / COUNT_OF(variants)];
        for (uint64_t r = 0; r < HEAD_ROWS; r++)
            problem.labels[r] = r % 5 == 1 || (r > 20 && r < 30) ? IGNORED_LABEL
                                : r % 3 ? (int64_t)(random_bits(7, r) % (uint64_t)head->classes)
                                        : (int64_t)r + 1;
        check_head(head, variants[i % COUNT_OF(variants)]);
        CU_ASSERT(head_results[1].summary[SUMMARY_CORRECT] > 0);
    }
    for (int r = 0; r < HEAD_ROWS; r++)
        problem.labels[r] = IGNORED_LABEL;
    check_head(heads, variants[1]);
}

/* Each label has nearly all of its row's probability, so the gradient is far smaller than a row. */
static void integers_keep_a_small_gradient(void)
{
    const struct head_case head = {DTYPE_Q8_0, 50, .in_integers = true};
    for (int r = 0; r < HEAD_ROWS; r++)
        problem.labels[r] = r + 1;
    for (int isa = ISA_BASELINE; isa <= (int)simd_best(); isa++) {
        check_head(&head, (struct evaluation){isa ? 0 : 2048, 1, isa});
        CU_ASSERT(head_results[1].summary[SUMMARY_LOSS] < 0.01 * HEAD_ROWS);
    }
}

TEST_MAIN(TEST(cross_entropy), TEST(pointwise_losses), TEST(all_labels_ignored),
          TEST(label_out_of_range), TEST(frozen_head), TEST(integers_keep_a_small_gradient))
