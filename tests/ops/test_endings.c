/* The losses on outputs that a softmax or a sigmoid has squashed, however that is written. */
#include "base/random.h"
#include "base/sizes.h"
#include "tests/ops/model_text.h"
#include "tests/ops/small_model.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdio.h>

/* Each gives logits z. Every axis of the square ones is as long as the batch and the classes. */
#define DENSE "x input [3,4]; w weight [4,3]; z MatMul x w;"
#define SINGLE "x input [3,4]; w weight [4,1]; z MatMul x w;"
#define SEQUENCE "x input [3,3,4]; w weight [4,3]; z MatMul x w;"
#define SIGNAL "x input [3,2,3]; w weight [3,2,1]; z Conv x w;"
#define IMAGE "x input [3,2,3,3]; w weight [3,2,1,1]; z Conv x w;"
#define VOLUME "x input [3,2,3,3,3]; w weight [3,2,1,1,1]; z Conv x w;"
#define PIXEL "x input [3,4,1,1]; w weight [3,4,1,1]; z Conv x w;"

/* Wide weights saturate the probabilities, so that only the logits themselves give the right loss.
 */
static struct small_model *create(const char *start, const char *ending, enum ebb_loss loss,
                                  float spread)
{
    char text[1024];
    snprintf(text, sizeof text, "%s%s", start, ending);
    struct small_model *small = calloc(1, sizeof *small);
    REQUIRE(small);
    small->model = model_from_text(text);
    small->model.source = "small";
    small->loss = loss;
    float *w = small->state[model_find(&small->model, "w")->index];
    for (uint64_t i = 0; i < SMALL_ELEMENTS; i++) {
        w[i] = spread * (2 * random_uniform(1, i) - 1);
        small->x[i] = 2 * random_uniform(2, i) - 1;
        small->labels[i] = (int64_t)(random_bits(3, i) % 3);
        small->targets[i] = (float)(random_bits(4, i) % 2);
    }
    return small;
}

struct same_case {
    const char *start, *ending;
    int opset;
};

static void check_like_logits(const struct same_case *cases, size_t count, enum ebb_loss loss)
{
    for (const struct same_case *one = cases; one < cases + count; one++) {
        struct small_model *bare = create(one->start, " y Identity z", loss, 40);
        struct small_model *ended = create(one->start, one->ending, loss, 40);
        if (one->opset)
            ended->model.opset = one->opset;
        REQUIRE_OK(small_model_step(bare, STEP_TRAIN, 10));
        REQUIRE_OK(small_model_step(ended, STEP_TRAIN, 10));
        CHECK(fabs(ended->summary[SUMMARY_LOSS] / bare->summary[SUMMARY_LOSS] - 1) < 1e-5 &&
                  ended->summary[SUMMARY_CORRECT] == bare->summary[SUMMARY_CORRECT],
              "%s has the loss %g, not %g", one->ending, ended->summary[SUMMARY_LOSS],
              bare->summary[SUMMARY_LOSS]);
        uint32_t w = model_find(&bare->model, "w")->index;
        CHECK(relative_difference(ended->state[w], bare->state[w], SMALL_ELEMENTS) < 1e-5,
              "%s has another gradient", one->ending);
        small_model_free(bare);
        small_model_free(ended);
    }
}

static void a_softmax_is_applied_once(void)
{
    static const struct same_case cases[] = {
        {DENSE, " y Softmax z"},
        {PIXEL, " y Softmax z", 11},
        {PIXEL, " p Softmax z axis=1; y Flatten p"},
        {DENSE, " p Softmax z; u Unsqueeze p [1]; c Cast u to=1; y Dropout c"},
        {DENSE, " p Softmax z; y Clip p 0.0000001 0.9999999"},
        {DENSE, " p Softmax z; q Add p 0.000000001; y Log q"},
        {DENSE, " l LogSoftmax z; y Exp l"},
        {DENSE, " e Exp z; s ReduceSum e [1]; y Div e s"},
        {DENSE, " e Exp z; f Exp z; s ReduceSum f [-1]; r Reciprocal s; y Mul r e"},
        {DENSE, " m ReduceMax z [1] keepdims=0; n Reshape m [3,1]; o Expand n [3,3]; d Sub z o;"
                " e Exp d; s ReduceSum e [1] keepdims=0; t Reshape s [3,1]; u Expand t [3,3];"
                " y Div e u"},
        {DENSE, " s ReduceLogSumExp z [1]; l Sub z s; y Exp l"},
        {SEQUENCE, " r Reshape z [9,3]; p Softmax r; y Reshape p [3,3,3]"},
        {SEQUENCE, " p Softmax z; y Transpose p perm=[0,2,1]"},
        {SIGNAL, " p Softmax z axis=1; y Transpose p perm=[0,2,1]"},
        {IMAGE, " t Transpose z perm=[0,2,3,1]; y Softmax t"},
        {IMAGE, " e Exp z; s ReduceSum e [1] keepdims=0; u Unsqueeze s [1]; y Div e u"},
        {DENSE, " y Sigmoid z"},
    };
    check_like_logits(cases, COUNT_OF(cases), EBB_LOSS_CROSS_ENTROPY);
    check_like_logits(&(struct same_case){SEQUENCE, " y Softmax z"}, 1, EBB_LOSS_CAUSAL_LM);
}

static void a_sigmoid_is_applied_once(void)
{
    static const struct same_case cases[] = {
        {SINGLE, " p Sigmoid z; y Squeeze p [1]"},
        {SINGLE, " p Sigmoid z; y Gather p 0 axis=1"},
        {DENSE, " n Neg z; e Exp n; d Add 1.0 e; y Div 1.0 d"},
        {DENSE, " n Mul z -1.0; e Exp n; d Add e 1.0; y Reciprocal d"},
        {DENSE, " e Exp z; d Add e 1.0; y Div e d"},
        {DENSE, " h Div z 2.0; t Tanh h; u Add t 1.0; y Mul u 0.5"},
        {DENSE, " n Neg z; p Sigmoid n; y Sub 1.0 p"},
        {DENSE, " n Neg z; s Softplus n; y Neg s"},
        {IMAGE, " p Sigmoid z; c Clip p 0.0000001 0.9999999; y Flatten c"},
    };
    check_like_logits(cases, COUNT_OF(cases), EBB_LOSS_BCE);
}

static void the_classes_are_where_the_last_layer_put_them(void)
{
    static const struct same_case cases[] = {
        {SIGNAL, " y Transpose z perm=[0,2,1]"},
        {IMAGE, " y Transpose z perm=[0,2,3,1]"},
        {IMAGE, " r Reshape z [3,3,9]; t Transpose r perm=[0,2,1]; y Reshape t [3,3,3,3]"},
        {VOLUME, " y Transpose z perm=[0,2,3,4,1]"},
        {SEQUENCE, " y Transpose z perm=[0,2,1]"},
    };
    check_like_logits(cases, COUNT_OF(cases), EBB_LOSS_CROSS_ENTROPY);
}

/* By the output as the model gives it. Cross-entropy's has its three classes on axis 1. */
static double loss_of_probabilities(const struct small_model *small, int places)
{
    double sum = 0;
    for (int i = 0; small->loss == EBB_LOSS_BCE && i < SMALL_BATCH * places; i++)
        sum -= log(small->targets[i] == 1 ? small->y[i] : 1 - (double)small->y[i]);
    for (int i = 0; small->loss != EBB_LOSS_BCE && i < SMALL_BATCH * places; i++)
        sum -= log((double)small->y[(i / places * 3 + small->labels[i]) * places + i % places]);
    return sum;
}

static void blended_probabilities_are_taken_as_they_are(void)
{
    static const struct {
        const char *start, *ending;
        enum ebb_loss loss;
        int places;
    } cases[] = {
        {IMAGE, " p Softmax z axis=1; y GlobalAveragePool p", EBB_LOSS_CROSS_ENTROPY, 1},
        {SEQUENCE, " p Softmax z; y ReduceMean p [1] keepdims=0", EBB_LOSS_CROSS_ENTROPY, 1},
        {IMAGE, " p Softmax z axis=1; y Resize p _ [1.0,1.0,2.0,2.0] mode=linear",
         EBB_LOSS_CROSS_ENTROPY, 36},
        {DENSE, " p Softmax z; d Mul z 3.0; q Softmax d; y Mean p q", EBB_LOSS_CROSS_ENTROPY, 1},
        {SINGLE, " p Sigmoid z; q Sub 1.0 p; h Mul q 0.5; y Concat h h p axis=1",
         EBB_LOSS_CROSS_ENTROPY, 1},
        {DENSE, " y Softmax z", EBB_LOSS_BCE, 3},
        {DENSE, " p Softmax z; y Gather p 1 axis=1", EBB_LOSS_BCE, 1},
        {SEQUENCE, " p Sigmoid z; y ReduceMean p [1]", EBB_LOSS_BCE, 3},
        {SEQUENCE,
         " a Abs x; m ReduceMax a [2]; p Softmax z; q Mul p m; s ReduceSum q [1] keepdims=0;"
         " n ReduceSum m [1] keepdims=0; y Div s n",
         EBB_LOSS_CROSS_ENTROPY, 1},
        {DENSE, " a Abs x; m ReduceMax a [1]; p Sigmoid z; y Mul m p", EBB_LOSS_BCE, 3},
        {DENSE, " y HardSigmoid z", EBB_LOSS_BCE, 3},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct small_model *small = create(cases[i].start, cases[i].ending, cases[i].loss, 1);
        REQUIRE_OK(small_model_step(small, STEP_PREDICT, 0));
        REQUIRE_OK(small_model_step(small, STEP_EVALUATE, 0));
        double wanted = loss_of_probabilities(small, cases[i].places);
        CHECK(fabs(small->summary[SUMMARY_LOSS] / wanted - 1) < 1e-5, "%s has the loss %g, not %g",
              cases[i].ending, small->summary[SUMMARY_LOSS], wanted);
        small_model_check_gradients(small);
        small_model_free(small);
    }
}

static void gates_and_soft_caps_leave_logits(void)
{
    static const char *const endings[] = {
        " p Sigmoid z; y Mul p z",
        " t Tanh z; y Mul t 30.0",
        " p Sigmoid z; y Mul p 30.0",
        " g Softmax z; u Unsqueeze g [2]; v Unsqueeze z [1]; m Mul u v; y ReduceSum m [1] "
        "keepdims=0",
    };
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        struct small_model *small = create(DENSE, endings[i], EBB_LOSS_CROSS_ENTROPY, 1);
        struct step_interface interface;
        REQUIRE_OK(step_describe(&small->model, small->loss, &interface, &test_error));
        CHECK(interface.ending.kind == EBB_OUTPUT_LOGITS, "%s gives no logits", endings[i]);
        small_model_free(small);
    }
}

static void what_no_loss_can_take_is_refused(void)
{
    static const struct {
        const char *start, *ending;
        enum ebb_loss loss;
        const char *words;
    } cases[] = {
        {DENSE, " y Softmax z axis=0", EBB_LOSS_CROSS_ENTROPY, "over the batch"},
        {IMAGE, " f Flatten z; p Softmax f; y Reshape p [3,3,3,3]", EBB_LOSS_CROSS_ENTROPY,
         "several axes"},
        {SEQUENCE, " y Softmax z axis=1", EBB_LOSS_CAUSAL_LM, "over the positions"},
        {SINGLE, " y Softmax z", EBB_LOSS_BCE, "always 1"},
        {DENSE, " p Softmax z; y Mul p z", EBB_LOSS_CROSS_ENTROPY, "comes from a softmax"},
        {DENSE, " p Sigmoid z; y Mul p 100.0", EBB_LOSS_BCE, "never negative"},
        {DENSE, " a ArgMax z axis=1; y Cast a to=1", EBB_LOSS_BCE, "ArgMax"},
        {DENSE, " y ArgMax z axis=1", EBB_LOSS_CROSS_ENTROPY, "float scores"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct small_model *small = create(cases[i].start, cases[i].ending, cases[i].loss, 1);
        CHECK_FAILS(small_model_step(small, STEP_EVALUATE, 0), EBB_INVALID, cases[i].words);
        small_model_free(small);
    }
}

TEST_MAIN(TEST(a_softmax_is_applied_once), TEST(a_sigmoid_is_applied_once),
          TEST(the_classes_are_where_the_last_layer_put_them),
          TEST(blended_probabilities_are_taken_as_they_are), TEST(gates_and_soft_caps_leave_logits),
          TEST(what_no_loss_can_take_is_refused))
