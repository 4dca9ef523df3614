/* The optimizers against the algorithms that torch.optim documents, in double precision. */
#include "base/random.h"
#include "base/sizes.h"
#include "ops/basic/basic.h"
#include "ops/simd.h"
#include "ops/training/moment_codes.h"
#include "ops/training/optimizer.h"
#include "tests/support/evaluate.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

/* Two weights, which lie one after the other in each array. */
#define FIRST_ELEMENTS 17000
#define ELEMENTS (FIRST_ELEMENTS + 35)
#define RATE 0.05

static const struct weight_form forms[] = {{{2, {170, 100}}, 0}, {{1, {35}}, NOT_FACTORED}};
static float state[SLOT_COUNT][ELEMENTS], gradient[ELEMENTS];
static double wanted[SLOT_COUNT][ELEMENTS];

static void reference_update(const struct optimizer_settings *settings, int update)
{
    double *w = wanted[SLOT_WEIGHT], *m = wanted[SLOT_MOMENT], *v = wanted[SLOT_SECOND_MOMENT];
    double *sum = wanted[SLOT_ACCUMULATOR], norm = 0;
    for (int i = 0; i < ELEMENTS; i++)
        norm += sum[i] * sum[i];
    double clip = settings->clip_norm ? fmin(settings->clip_norm / (sqrt(norm) + 1e-6), 1) : 1;
    for (int i = 0; i < ELEMENTS; i++) {
        double g = clip * sum[i];
        sum[i] = 0;
        if (settings->kind == EBB_ADAMW)
            w[i] -= RATE * settings->weight_decay * w[i];
        else
            g += settings->weight_decay * w[i];
        if (settings->kind == EBB_SGD) {
            m[i] = settings->momentum * m[i] + g;
            w[i] -= RATE * m[i];
            continue;
        }
        m[i] = 0.9 * m[i] + 0.1 * g;
        v[i] = 0.999 * v[i] + 0.001 * g * g;
        double mean = m[i] / (1 - pow(0.9, update)), square = v[i] / (1 - pow(0.999, update));
        w[i] -= RATE * mean / (sqrt(square) + 1e-8);
    }
}

static bool splits_updates;

static void run_batch(struct optimizer optimizer, struct evaluation evaluation, int update)
{
    enum { GRADIENT_SLOT = SLOT_COUNT };
    const struct shape shapes[] = {forms[0].shape, forms[1].shape};
    optimizer.forms = forms;
    struct graph graph = {0};
    for (uint32_t t = 0; t < COUNT_OF(shapes); t++) {
        struct value *weight =
            graph_state(&graph, (struct state_key){t, SLOT_WEIGHT}, DTYPE_F32, &shapes[t], true);
        struct value *slope =
            graph_state(&graph, (struct state_key){t, GRADIENT_SLOT}, DTYPE_F32, &shapes[t], false);
        optimizer_add_weight(&graph, weight, slope, &optimizer);
    }
    optimizer_finish(&graph, &optimizer);
    if (splits_updates && !optimizer.only_accumulates) {
        /* It stands for the gradients of activations, beside which the weights must be small. */
        make_broadcast(&graph, graph_scalar(&graph, 0), &SHAPE(16 * ELEMENTS));
        size_t nodes = graph.nodes.count;
        optimizer_change_weights_last(&graph);
        CU_ASSERT(graph.nodes.count == nodes + COUNT_OF(shapes));
    }
    struct binding bindings[2 * (SLOT_COUNT + 1)];
    FOR_EACH (value, &graph.values) {
        struct state_key key = (*value)->key;
        float *array = key.slot == GRADIENT_SLOT ? gradient : state[key.slot];
        if ((*value)->kind == VALUE_STATE)
            bindings[evaluation.state_count++] =
                (struct binding){*value, array + key.tensor * FIRST_ELEMENTS};
    }
    evaluation.state = bindings;
    evaluation.step = &(struct step_context){.update = (uint64_t)update, .learning_rate = RATE};
    REQUIRE_OK(evaluate_graph(&graph, &evaluation, &test_error));
    graph_free(&graph);
}

static void check_settings(const struct optimizer_settings *settings, struct evaluation evaluation)
{
    memset(state, 0, sizeof state);
    memset(wanted, 0, sizeof wanted);
    for (uint64_t i = 0; i < ELEMENTS; i++)
        wanted[SLOT_WEIGHT][i] = state[SLOT_WEIGHT][i] = random_uniform(0, i);
    for (int update = 1; update <= 3; update++) {
        for (unsigned batch = 1; batch <= settings->accumulate; batch++) {
            /* Only the second update is large enough to be clipped. */
            for (uint64_t i = 0; i < ELEMENTS; i++) {
                float size = 1 + random_uniform(10u * (unsigned)update + batch, i);
                gradient[i] = size * (i % 3 ? 1.0f : -2.0f) * (update == 2 ? 10.0f : 1.0f);
                wanted[SLOT_ACCUMULATOR][i] += gradient[i] / (double)settings->accumulate;
            }
            run_batch((struct optimizer){*settings, batch < settings->accumulate}, evaluation,
                      update);
        }
        reference_update(settings, update);
    }
    for (enum state_slot slot = 0; slot <= SLOT_ACCUMULATOR; slot++) {
        static float narrowed[ELEMENTS];
        for (int i = 0; i < ELEMENTS; i++)
            narrowed[i] =
                optimizer_uses_slot(settings, &forms[0], slot) ? (float)wanted[slot][i] : 0;
        double difference = relative_difference(state[slot], narrowed, ELEMENTS);
        CHECK(difference < 2e-6, "optimizer %d, clip %g, %u batches: slot %d differs by %g",
              settings->kind, settings->clip_norm, settings->accumulate, slot, difference);
    }
}

static void updates_match_the_algorithms(void)
{
    const struct optimizer_settings cases[] = {
        {EBB_SGD, .accumulate = 1},
        {EBB_SGD, .momentum = 0.9, .weight_decay = 0.1, .accumulate = 1},
        {EBB_SGD, .weight_decay = 0.1, .accumulate = 2},
        {EBB_SGD, .momentum = 0.5, .clip_norm = 500, .accumulate = 1},
        {EBB_ADAM, .weight_decay = 0.1, .accumulate = 1},
        {EBB_ADAMW, .weight_decay = 0.1, .accumulate = 1},
        {EBB_ADAMW, .weight_decay = 0.1, .clip_norm = 500, .accumulate = 3},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (enum instruction_set isa = ISA_BASELINE; isa <= simd_best(); isa++)
            check_settings(&cases[i], (struct evaluation){0, 2, isa});
        check_settings(&cases[i], (struct evaluation){2048});
    }
}

static void a_split_update_changes_no_bit(void)
{
    static float whole[SLOT_COUNT][ELEMENTS];
    const struct optimizer_settings cases[] = {
        {EBB_SGD, .momentum = 0.9, .weight_decay = 0.1, .accumulate = 1},
        {EBB_ADAM, .weight_decay = 0.1, .accumulate = 2},
        {EBB_ADAMW, .weight_decay = 0.1, .accumulate = 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (enum instruction_set isa = ISA_BASELINE; isa <= simd_best(); isa++) {
            const struct evaluation evaluation = {32768, 1, isa};
            check_settings(&cases[i], evaluation);
            memcpy(whole, state, sizeof state);
            splits_updates = true;
            check_settings(&cases[i], evaluation);
            splits_updates = false;
            for (int slot = 0; slot < SLOT_COUNT; slot++)
                CU_ASSERT(relative_difference(state[slot], whole[slot], ELEMENTS) == 0);
        }
    }
}

static void idle_moments_reach_zero(void)
{
    memset(gradient, 0, sizeof gradient);
    state[SLOT_MOMENT][0] = state[SLOT_SECOND_MOMENT][0] = 1e-37f;
    run_batch((struct optimizer){{EBB_ADAM, .accumulate = 1}}, (struct evaluation){0}, 1000);
    CHECK(state[SLOT_MOMENT][0] == 0 && state[SLOT_SECOND_MOMENT][0] == 0, "a moment lingers");
}

/* ---- Moments in 8 bits ---- */

static void codes_follow_the_dynamic_map(void)
{
    CU_ASSERT(code_value(0) == 0 && value_code(0, 0.99f, LARGEST_CODE) == 0);
    for (int decade = 0, code = 1; decade < 8; decade++) {
        for (int step = 0; step < 1 << decade; step++, code++) {
            double value = pow(10, decade) * (0.1 + 0.9 * (step + 0.5) / (1 << decade));
            CHECK(fabs(code_value(code) / value - 1) < 1e-5, "code %d is %g", code,
                  code_value(code));
            CHECK(value_code((float)value, 0.01f, LARGEST_CODE) == code &&
                      value_code((float)value, 0.99f, LARGEST_CODE) == code,
                  "code %d does not come back", code);
        }
    }
    float between = 0.75f * code_value(200) + 0.25f * code_value(201);
    CU_ASSERT(value_code(between, 0.7f, LARGEST_CODE) == 200);
    CU_ASSERT(value_code(between, 0.8f, LARGEST_CODE) == 201);
}

#define CODED_ELEMENTS 4500 /* in each of the shapes below */

/* Rows differ in size a hundredfold, and the gradients shrink midway, as they do in training. */
static float noisy_gradient(int update, uint64_t i)
{
    float size = powf(10, -(float)(i / 45 % 3)) * (update > 20 ? 0.2f : 1);
    return size * (random_uniform(1, i) + 2 * random_uniform(1 + (uint64_t)update, i) - 1.5f);
}

/* Leaves the weight, which starts at 0, in `trained`. */
static void train_alone(enum ebb_optimizer kind, struct shape shape, struct evaluation evaluation,
                        int updates, float *trained)
{
    struct graph graph = {0};
    struct optimizer optimizer = {{kind, .weight_decay = 0.1, .accumulate = 1},
                                  .forms = &(struct weight_form){shape, NOT_FACTORED}};
    optimizer_add_weight(
        &graph, graph_state(&graph, (struct state_key){0, SLOT_WEIGHT}, DTYPE_F32, &shape, true),
        graph_state(&graph, (struct state_key){0, SLOT_COUNT}, DTYPE_F32, &shape, false),
        &optimizer);
    struct binding bindings[SLOT_COUNT + 1];
    uint64_t bytes = 0;
    memset(state, 0, sizeof state);
    FOR_EACH (value, &graph.values) {
        uint32_t slot = (*value)->key.slot;
        if ((*value)->kind != VALUE_STATE)
            continue;
        bindings[evaluation.state_count++] =
            (struct binding){*value, slot == SLOT_COUNT ? gradient : state[slot]};
        bytes += slot == SLOT_WEIGHT || slot == SLOT_COUNT ? 0 : value_bytes(*value);
    }
    CU_ASSERT(kind != EBB_ADAMW_8BIT || bytes < 2.1 * CODED_ELEMENTS);
    evaluation.state = bindings;
    for (int update = 1; update <= updates; update++) {
        for (uint64_t i = 0; i < CODED_ELEMENTS; i++)
            gradient[i] = noisy_gradient(update, i);
        struct step_context step = {.update = (uint64_t)update, .learning_rate = RATE};
        evaluation.step = &step;
        REQUIRE_OK(evaluate_graph(&graph, &evaluation, &test_error));
    }
    memcpy(trained, state[SLOT_WEIGHT], CODED_ELEMENTS * sizeof *trained);
    graph_free(&graph);
}

static double relative_distance(const float *got, const float *exact)
{
    double error = 0, length = 0;
    for (int i = 0; i < CODED_ELEMENTS; i++) {
        error += pow(got[i] - exact[i], 2);
        length += pow(exact[i], 2);
    }
    return sqrt(error / length);
}

static void coded_moments_follow_adamw(void)
{
    const struct shape shapes[] = {SHAPE(100, 45), SHAPE(900, 5), SHAPE(4500), SHAPE(5, 3, 3, 100)};
    static float exact[CODED_ELEMENTS], coded[CODED_ELEMENTS], sliced[CODED_ELEMENTS];
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        train_alone(EBB_ADAMW, shapes[i], (struct evaluation){0}, 1, exact);
        train_alone(EBB_ADAMW_8BIT, shapes[i], (struct evaluation){0}, 1, coded);
        CHECK(relative_distance(coded, exact) < 1e-6, "shape %zu: the first step differs", i);

        train_alone(EBB_ADAMW, shapes[i], (struct evaluation){0}, 60, exact);
        for (enum instruction_set isa = ISA_BASELINE; isa <= simd_best(); isa++) {
            train_alone(EBB_ADAMW_8BIT, shapes[i], (struct evaluation){0, 2, isa}, 60, coded);
            double distance = relative_distance(coded, exact);
            CHECK(distance > 1e-4 && distance < 0.06, "shape %zu is %g away", i, distance);
        }
        train_alone(EBB_ADAMW_8BIT, shapes[i], (struct evaluation){2048, 1, simd_best()}, 60,
                    sliced);
        CHECK(relative_distance(sliced, coded) == 0, "shape %zu: the tile size matters", i);
    }
}

/* The blocks of 8-bit moments rely on this, for every shape. */
static void tiles_hold_whole_blocks(void)
{
    for (uint64_t trial = 0; trial < 2000; trial++) {
        struct shape shape = {1 + (int)(trial % 5)};
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = 1 + (int64_t)(random_bits(trial, (uint64_t)axis) %
                                             (2u << random_bits(trial, 9u + (unsigned)axis) % 8));
        struct grid blocks = moment_blocks(&shape);
        struct grid tiles = grid_of_state(&shape, DTYPE_F32, 2048 + trial % 3 * trial * 40);
        for (int axis = 0; axis < shape.rank; axis++)
            CHECK(tiles.lengths[axis] == shape.dims[axis] ||
                      tiles.lengths[axis] % blocks.lengths[axis] == 0,
                  "a tile of %s cuts a block", format_shape(&shape).text);
    }
}

TEST_MAIN(TEST(updates_match_the_algorithms), TEST(a_split_update_changes_no_bit),
          TEST(idle_moments_reach_zero), TEST(codes_follow_the_dynamic_map),
          TEST(coded_moments_follow_adamw), TEST(tiles_hold_whole_blocks))
