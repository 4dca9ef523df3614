/* Whole steps of small models: the loss that they send, the order of their nodes, and refusals. */
#include "base/sizes.h"
#include "tests/ops/small_model.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

#define CLASSES 4

static const struct small_recipe dense = {
    .input = {1, {5}},
    .tensors = {{"w", {2, {5, CLASSES}}}},
    .nodes = {{"MatMul", "x,w", "y"}},
};

static const struct small_recipe tokens = {
    .input = {2, {6, 5}},
    .tensors = {{"w", {2, {5, CLASSES}}}},
    .nodes = {{"MatMul", "x,w", "y"}},
};

static const struct small_recipe signal = {
    .input = {2, {2, 6}},
    .tensors = {{"w", {3, {CLASSES, 2, 1}}}},
    .nodes = {{"Conv", "x,w", "y"}},
};

static const struct small_recipe pixels = {
    .input = {3, {2, 2, 3}},
    .tensors = {{"w", {4, {CLASSES, 2, 1, 1}}},
                {"scale", {1, {CLASSES}}},
                {"bias", {1, {CLASSES}}},
                {"mean", {1, {CLASSES}}},
                {"variance", {1, {CLASSES}}}},
    .nodes = {{"Conv", "x,w", "h"},
              {"BatchNormalization", "h,scale,bias,mean,variance", "y", "training_mode=1"}},
};

static struct small_model *create(const struct small_recipe *recipe, enum ebb_loss loss)
{
    struct small_model *small = small_model_create(recipe, loss);
    const struct model_tensor *variance = model_find(&small->model, "variance");
    for (int c = 0; variance && c < CLASSES; c++)
        small->state[variance->index][c] += 2;
    return small;
}

/* From the predictions, as [N, before, CLASSES, after]. */
static double cross_entropy_of(const struct small_model *small, int before, int after)
{
    int shift = small->loss == EBB_LOSS_CAUSAL_LM;
    double sum = 0;
    for (int i = 0; i < SMALL_BATCH * before * after; i++) {
        if ((shift && i % before == before - 1) || small->labels[i + shift] == IGNORED_LABEL)
            continue;
        const float *y = small->y + i / after * CLASSES * after + i % after;
        double exponentials = 0;
        for (int c = 0; c < CLASSES; c++)
            exponentials += exp((double)y[c * after]);
        sum += log(exponentials) - y[small->labels[i + shift] * after];
    }
    return sum;
}

static void classes_are_found(void)
{
    const struct {
        const struct small_recipe *recipe;
        enum ebb_loss loss;
        int before, after;
        struct shape labels;
    } cases[] = {
        {&dense, EBB_LOSS_AUTO, 1, 1, {0}},
        {&tokens, EBB_LOSS_CROSS_ENTROPY, 6, 1, SHAPE(6)},
        {&tokens, EBB_LOSS_CAUSAL_LM, 6, 1, SHAPE(6)},
        {&signal, EBB_LOSS_CROSS_ENTROPY, 1, 6, SHAPE(6)},
        {&pixels, EBB_LOSS_CROSS_ENTROPY, 1, 6, SHAPE(2, 3)},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct small_model *small = create(cases[i].recipe, cases[i].loss);
        struct step_interface interface;
        REQUIRE_OK(step_describe(&small->model, cases[i].loss, &interface, &test_error));
        CHECK(interface.classes == CLASSES && interface.label_dtype == DTYPE_I64 &&
                  shape_equal(&interface.labels, &cases[i].labels),
              "case %zu takes labels of shape %s", i, format_shape(&interface.labels).text);
        small->labels[1] = IGNORED_LABEL;
        REQUIRE_OK(small_model_step(small, STEP_PREDICT, 0));
        REQUIRE_OK(small_model_step(small, STEP_EVALUATE, 0));
        double wanted = cross_entropy_of(small, cases[i].before, cases[i].after);
        CHECK(fabs(small->summary[SUMMARY_LOSS] - wanted) < 1e-5 * wanted,
              "case %zu has loss %g, not %g", i, small->summary[SUMMARY_LOSS], wanted);
        small_model_check_gradients(small);
        small_model_free(small);
    }
}

static void targets_arrive_in_onnx_order(void)
{
    struct small_model *small = create(&pixels, EBB_LOSS_MSE);
    REQUIRE_OK(small_model_step(small, STEP_PREDICT, 0));
    REQUIRE_OK(small_model_step(small, STEP_EVALUATE, 0));
    double wanted = 0;
    for (int i = 0; i < SMALL_BATCH * CLASSES * 6; i++)
        wanted += pow(small->y[i] - small->targets[i], 2);
    CHECK(fabs(small->summary[SUMMARY_LOSS] - wanted) < 1e-5 * wanted, "the loss is %g, not %g",
          small->summary[SUMMARY_LOSS], wanted);
    small_model_check_gradients(small);
    small_model_free(small);
}

static void own_loss_matches_a_built_in_one(void)
{
    struct small_model *own = create(&signal, EBB_LOSS_MSE), *built_in = create(&signal, own->loss);
    REQUIRE_OK(small_model_step(built_in, STEP_TRAIN, 0.5));
    REQUIRE_OK(small_model_step(own, STEP_PREDICT, 0));
    int count = SMALL_BATCH * CLASSES * 6;
    for (int i = 0; i < count; i++)
        own->targets[i] = 2 * (own->y[i] - own->targets[i]) / (float)count;
    REQUIRE_OK(small_model_step(own, STEP_OWN_LOSS, 0.5));
    uint32_t w = model_find(&own->model, "w")->index;
    CHECK(relative_difference(own->state[w], built_in->state[w], SMALL_ELEMENTS) < 1e-6,
          "the weights differ");
    small_model_free(own);
    small_model_free(built_in);
}

static void check_not_applied_twice(const char *op_type, enum ebb_loss loss)
{
    struct small_recipe closed = dense;
    closed.nodes[0].outputs = "scores";
    closed.nodes[1] = (struct small_node){op_type, "scores", "y"};
    struct small_model *with = create(&closed, loss), *without = create(&dense, loss);
    REQUIRE_OK(small_model_step(with, STEP_TRAIN, 0));
    REQUIRE_OK(small_model_step(without, STEP_TRAIN, 0));
    CHECK(with->summary[SUMMARY_LOSS] == without->summary[SUMMARY_LOSS], "the losses differ");
    REQUIRE_OK(small_model_step(with, STEP_PREDICT, 0));
    for (int i = 0; i < SMALL_BATCH * CLASSES; i++)
        CHECK(with->y[i] > 0 && with->y[i] < 1, "predictions lack the %s", op_type);
    small_model_free(with);
    small_model_free(without);
}

static void losses_take_logits(void)
{
    check_not_applied_twice("Softmax", EBB_LOSS_CROSS_ENTROPY);
    check_not_applied_twice("Sigmoid", EBB_LOSS_BCE);
}

static void nothing_changes_before_the_loss_is_out(void)
{
    struct small_model *small = create(&pixels, EBB_LOSS_CROSS_ENTROPY);
    for (enum step_kind kind = STEP_TRAIN; kind <= STEP_OWN_LOSS; kind++) {
        REQUIRE_OK(small_model_step(small, kind, 0));
        size_t updates = 0;
        FOR_EACH (node, &small->graph.nodes) {
            bool meets_caller =
                (*node)->op->has_effect || node_receives(*node, PORT_OUTPUT_GRADIENT);
            CHECK(!meets_caller || updates == 0, "%s follows an update", (*node)->op->name);
            updates += (*node)->op->is_update;
        }
        CHECK(updates > 3, "%zu updates leave none for the running statistics", updates);
    }
    small_model_free(small);
}

static void dropout_follows_its_mode(void)
{
    static const uint8_t modes[] = {0, 1};
    const struct {
        const char *inputs;
        int opset;
        bool on;
    } cases[] = {{"h", 11, true}, {"h", 13, false}, {"h,,off", 13, false}, {"h,,on", 13, true}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct small_recipe recipe = tokens;
        recipe.opset = cases[i].opset;
        recipe.tensors[1] = (struct small_tensor){"off", {0}, DTYPE_BOOL, &modes[0]};
        recipe.tensors[2] = (struct small_tensor){"on", {0}, DTYPE_BOOL, &modes[1]};
        recipe.nodes[0].outputs = "h";
        recipe.nodes[1] = (struct small_node){"Dropout", cases[i].inputs, "y"};
        struct small_model *small = create(&recipe, EBB_LOSS_MSE);
        REQUIRE_OK(small_model_step(small, STEP_EVALUATE, 0));
        double evaluated = small->summary[SUMMARY_LOSS];
        REQUIRE_OK(small_model_step(small, STEP_TRAIN, 0));
        CHECK((small->summary[SUMMARY_LOSS] != evaluated) == cases[i].on, "case %zu", i);
        small_model_check_gradients(small);
        small_model_free(small);
    }
}

static void check_refusal(struct small_node last, enum ebb_loss loss, const char *words)
{
    struct small_recipe recipe = dense;
    recipe.nodes[0].outputs = "h";
    recipe.nodes[1] = last;
    struct small_model *small = create(&recipe, loss);
    CHECK_FAILS(small_model_step(small, STEP_TRAIN, 0), EBB_INVALID, words);
    small_model_free(small);
}

static void unfit_models_are_refused(void)
{
    check_refusal((struct small_node){"Relu", "x", "y"}, EBB_LOSS_AUTO, "nothing to train");
    check_refusal((struct small_node){"Cast", "h", "y", "to=7"}, EBB_LOSS_MSE, "float scores");
    check_refusal((struct small_node){"Transpose", "h", "y"}, EBB_LOSS_MSE, "batch as its axis 0");
    check_refusal((struct small_node){"Relu", "h", "y"}, EBB_LOSS_CAUSAL_LM, "positions");
    check_refusal((struct small_node){"ReduceMean", "h", "y", "axes=[1] keepdims=0"}, EBB_LOSS_AUTO,
                  "a score for each class");
}

TEST_MAIN(TEST(classes_are_found), TEST(targets_arrive_in_onnx_order),
          TEST(own_loss_matches_a_built_in_one), TEST(losses_take_logits),
          TEST(nothing_changes_before_the_loss_is_out), TEST(dropout_follows_its_mode),
          TEST(unfit_models_are_refused))
