/* --precision int8 rounds the products with frozen weights, and nothing else. */
#include "tests/tools/command.h"

#include <math.h>
#include <string.h>

#define JOB                                                                                        \
    "train zoo:mlp,width=64,layers=3 --data synthetic --batch 8 --lr 0.01 --threads 2 --json "

static double loss_after(const char *flags)
{
    const struct outcome *outcome = ebbtrain_ok(JOB "--steps 4 %s", flags);
    size_t line = json_array_size(outcome->lines);
    while (line > 0 && !json_object_get(json_array_get(outcome->lines, line), "loss"))
        line--;
    return number_of(json_array_get(outcome->lines, line), "loss");
}

static void it_stays_near_float32_at_any_tile_size(void)
{
    double exact = loss_after("--lora 2");
    double rounded = loss_after("--lora 2 --precision int8");
    double sliced = loss_after("--lora 2 --precision int8 --tile 4K");
    CHECK(rounded != exact && fabs(rounded / exact - 1) < 0.02 && fabs(sliced / exact - 1) < 0.02,
          "the loss is %g in float32, and %g and %g in int8", exact, rounded, sliced);
}

static void trained_weights_are_not_rounded(void)
{
    CHECK(loss_after("--precision int8") == loss_after("--precision float32"), "the losses differ");
    CU_ASSERT(!strstr(ebbtrain_ok(JOB "--steps 1 --lora 2 --precision int8")->err, "has none"));
    CU_ASSERT(strstr(ebbtrain_ok(JOB "--steps 1 --precision int8")->err, "has none") != NULL);
}

static void evaluating_rounds_a_float_model(void)
{
    const char *job = "eval zoo:mlp,width=64,layers=3 --data synthetic --batch 8 --json";
    double exact = number_of(ebbtrain_ok("%s", job)->last, "loss");
    double rounded = number_of(ebbtrain_ok("%s --precision int8", job)->last, "loss");
    CHECK(rounded != exact && fabs(rounded / exact - 1) < 0.02,
          "the loss is %.9g in float32, and %.9g in int8", exact, rounded);
}

static void a_run_resumes_only_in_its_precision(void)
{
    ebbtrain_ok(JOB "--lora 2 --steps 2 --run-dir run --precision int8");
    CHECK_REFUSED(ebbtrain(JOB "--lora 2 --steps 4 --run-dir run"), 2, "--precision");
}

TEST_MAIN(TEST(it_stays_near_float32_at_any_tile_size), TEST(trained_weights_are_not_rounded),
          TEST(evaluating_rounds_a_float_model), TEST(a_run_resumes_only_in_its_precision))
