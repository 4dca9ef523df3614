/*
 * The search, and what it may choose. Nothing here depends on how fast this machine is: the limits
 * are extreme, or the choices are made by the test.
 */
#include "base/random.h"
#include "base/sizes.h"
#include "runtime/engine/compile/moves.h"
#include "runtime/train/trainer.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

enum { BATCH = 8, PIXELS = 3 * 32 * 32 };

static const char model_name[] = "zoo:unet,size=32,layers=2,width=16";

static struct ebb_options tight_options(const ebb_model *model)
{
    struct ebb_options options = ebb_default_options();
    options.batch = BATCH;
    options.threads = 2;
    options.learning_rate = 0.05;
    options.search_seconds = 2;
    REQUIRE_OK(ebb_least_budget(model, &options, &options.budget_bytes, &test_error));
    options.budget_bytes += MIB;
    return options;
}

static double second_loss(ebb_trainer *trainer)
{
    static float images[BATCH * PIXELS];
    static int64_t labels[BATCH * PIXELS / 3];
    for (size_t i = 0; i < COUNT_OF(images); i++)
        images[i] = random_normal(1, i);
    for (size_t i = 0; i < COUNT_OF(labels); i++)
        labels[i] = images[i] > 0;
    struct ebb_batch batch = {sizeof batch, BATCH, (const void *[]){images}, labels};
    struct ebb_report report = {sizeof report};
    for (int step = 0; step < 2; step++)
        REQUIRE_OK(ebb_step(trainer, &batch, &report, &test_error));
    return report.loss;
}

static bool apply_everywhere(const struct move *move, const struct graph *graph,
                             struct configuration *configuration)
{
    if (move->apply)
        return move->apply(move, configuration);
    FOR_EACH (node, &graph->nodes) {
        struct piece_choice choice = {(*node)->op->is_heavy ? piece_name(*node) : 0};
        if (choice.piece && move->apply_to_piece(move, &choice))
            REQUIRE(choices_set(&configuration->choices, choice));
    }
    return true;
}

/* The trainer compiles its main program again from `configuration` once the cache has dropped it.
 */
static void no_move_changes_the_answer(void)
{
    ebb_model *model;
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_model_open(model_name, &model, &test_error));
    struct ebb_options options = tight_options(model);
    options.budget_bytes = GIB;
    options.tile_bytes = 32 * KIB;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    struct move moves[MAX_MOVES];
    size_t count = moves_list(&trainer->engine.programs[0]->graph, moves), changed = 0;
    uint64_t usual_tasks = tasks_fingerprint(&trainer->engine.programs[0]->tasks);
    double usual_loss = second_loss(trainer);
    for (const struct move *move = moves; move < moves + count; move++) {
        ebb_trainer_destroy(trainer);
        REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
        if (!apply_everywhere(move, &trainer->engine.programs[0]->graph,
                              &trainer->engine.configuration) ||
            trainer->engine.configuration.tile_bytes != options.tile_bytes)
            continue;
        engine_drop_programs(&trainer->engine);
        double loss = second_loss(trainer);
        changed += tasks_fingerprint(&trainer->engine.programs[0]->tasks) != usual_tasks;
        CHECK(move->keeps_bits ? loss == usual_loss : fabs(loss - usual_loss) < 1e-4 * usual_loss,
              "%s: the loss is %.9g, not %.9g", move->phrase, loss, usual_loss);
    }
    CHECK(changed >= 5, "only %zu moves changed the tasks", changed);
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

static struct ebb_forecast forecast_of(const ebb_model *model, const struct ebb_options *options,
                                       struct search_story *story)
{
    ebb_trainer *trainer;
    struct ebb_forecast forecast = {sizeof forecast};
    REQUIRE_OK(ebb_trainer_create(model, options, &trainer, &test_error));
    ebb_trainer_forecast(trainer, &forecast);
    CU_ASSERT(strstr(ebb_trainer_explanation(trainer, 0), forecast.bottleneck) != NULL);
    *story = trainer->engine.story;
    ebb_trainer_destroy(trainer);
    return forecast;
}

static void the_search_never_loses_and_is_cached(void)
{
    ebb_model *model;
    struct search_story first, second;
    REQUIRE_OK(ebb_model_open(model_name, &model, &test_error));
    struct ebb_options options = tight_options(model);
    options.io_limit_bytes_per_second = 20e6;
    struct ebb_forecast searched = forecast_of(model, &options, &first);
    CU_ASSERT(searched.ram_bytes <= options.budget_bytes);
    REQUIRE(first.count > 0);
    CU_ASSERT(strstr(first.lines[first.count - 1], "The search priced") != NULL);

    CU_ASSERT(forecast_of(model, &options, &second).step_seconds == searched.step_seconds);
    CU_ASSERT_STRING_EQUAL(second.lines[first.count - 1], first.lines[first.count - 1]);

    options.search = EBB_SEARCH_OFF;
    CU_ASSERT(forecast_of(model, &options, &second).step_seconds >= searched.step_seconds);
    CU_ASSERT(second.count == 0);
    ebb_model_close(model);
}

static void the_bottleneck_follows_the_limits(void)
{
    ebb_model *model;
    struct search_story story;
    REQUIRE_OK(ebb_model_open(model_name, &model, &test_error));
    struct ebb_options options = tight_options(model);
    options.search = EBB_SEARCH_OFF;
    options.io_limit_bytes_per_second = 1e4;
    options.no_remat = true;
    const char *name = forecast_of(model, &options, &story).bottleneck;
    CU_ASSERT(strcmp(name, "reads") == 0 || strcmp(name, "writes") == 0);
    options.budget_bytes = GIB;
    CU_ASSERT_STRING_EQUAL(forecast_of(model, &options, &story).bottleneck, "CPU");
    CU_ASSERT(bottleneck_of(&(struct usage){1, .replays = 0.3, .reading = 0.2}) == RESOURCE_RAM);
    CU_ASSERT(bottleneck_of(&(struct usage){1, .replays = 0.3, .writing = 1.2}) == RESOURCE_WRITES);
    ebb_model_close(model);
}

TEST_MAIN(TEST(no_move_changes_the_answer), TEST(the_search_never_loses_and_is_cached),
          TEST(the_bottleneck_follows_the_limits))
