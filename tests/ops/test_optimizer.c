/* The optimizers against the algorithms that torch.optim documents, in double precision. */
#include "base/random.h"
#include "base/sizes.h"
#include "ops/simd.h"
#include "ops/training/optimizer.h"
#include "tests/support/evaluate.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

/* Two weights, which lie one after the other in each array. */
#define FIRST_ELEMENTS 17000
#define ELEMENTS (FIRST_ELEMENTS + 35)
#define RATE 0.05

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

static void run_batch(struct optimizer optimizer, struct evaluation evaluation, int update)
{
    enum { GRADIENT_SLOT = SLOT_COUNT };
    const struct shape shapes[] = {SHAPE(170, 100), SHAPE(35)};
    struct graph graph = {0};
    for (uint32_t t = 0; t < COUNT_OF(shapes); t++) {
        struct value *weight =
            graph_state(&graph, (struct state_key){t, SLOT_WEIGHT}, DTYPE_F32, &shapes[t], true);
        struct value *slope =
            graph_state(&graph, (struct state_key){t, GRADIENT_SLOT}, DTYPE_F32, &shapes[t], false);
        optimizer_add_weight(&graph, weight, slope, &optimizer);
    }
    optimizer_finish(&graph, &optimizer);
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
    for (enum state_slot slot = 0; slot < SLOT_COUNT; slot++) {
        static float narrowed[ELEMENTS];
        for (int i = 0; i < ELEMENTS; i++)
            narrowed[i] = optimizer_uses_slot(settings, slot) ? (float)wanted[slot][i] : 0;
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

static void idle_moments_reach_zero(void)
{
    memset(gradient, 0, sizeof gradient);
    state[SLOT_MOMENT][0] = state[SLOT_SECOND_MOMENT][0] = 1e-37f;
    run_batch((struct optimizer){{EBB_ADAM, .accumulate = 1}}, (struct evaluation){0}, 1000);
    CHECK(state[SLOT_MOMENT][0] == 0 && state[SLOT_SECOND_MOMENT][0] == 0, "a moment lingers");
}

TEST_MAIN(TEST(updates_match_the_algorithms), TEST(idle_moments_reach_zero))
