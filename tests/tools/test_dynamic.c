/* The command on models whose path depends on the data. */
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <stdlib.h>
#include <string.h>

#define SMALL "--data synthetic --threads 1 --batch 3 --json"

static void the_zoo_trains_saves_and_scores_alike(void)
{
    static const char *const models[] = {"zoo:skipnet,size=8,width=4,layers=3",
                                         "zoo:moe,size=8,width=4,layers=2,experts=3",
                                         "zoo:looprnn,size=8,width=8"};
    enter_test_folder();
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        ebbtrain_ok("train %s " SMALL " --steps 1 --lr 0 --out saved.onnx", models[i]);
        double built =
            number_of(ebbtrain_ok("eval %s " SMALL " --steps 4", models[i])->last, "loss");
        double saved = number_of(ebbtrain_ok("eval saved.onnx " SMALL " --steps 4")->last, "loss");
        CHECK(built == saved, "%s scores %g, and %g once saved", models[i], built, saved);
    }
}

static void inspect_and_plan_tell_the_worst_case(void)
{
    enter_test_folder();
    ebbtrain_ok("inspect fixtures/looping/model.onnx");
    const char *plan = "plan fixtures/looping/model.onnx --batch 1 --threads 1";
    double few = number_of(ebbtrain_ok("%s --json --max-trips 4", plan)->last, "tasks");
    double many = number_of(ebbtrain_ok("%s --json --max-trips 8", plan)->last, "tasks");
    CHECK(many > 2 * few && many < 4 * few, "nested loops have %g tasks, and %g at twice the bound",
          few, many);
    CHECK(strstr(ebbtrain_ok("%s", plan)->out, "worst case"),
          "the forecast does not say what it is");
    CHECK_REFUSED(ebbtrain("%s --out loop.plan", plan), 2, "no one plan");
    CHECK_REFUSED(ebbtrain("%s --trace loop.json", plan), 2, "no one timeline");
    CHECK_REFUSED(ebbtrain("plan fixtures/conditional/model.onnx --batch 2"), 2, "--accumulate");
}

static void a_loop_past_its_bound_stops_the_run(void)
{
    enter_test_folder();
    const struct outcome *run =
        ebbtrain("train fixtures/looping/model.onnx --data fixtures/looping/data.npz "
                 "--batch 1 --threads 1 --no-shuffle --max-trips 4");
    CHECK(run->status != 0 && strstr(run->err, "node '/Loop_1' (Loop): it has made 4 trips"), "%s",
          run->err);
}

/* 32 experts with Adam's state take 184 MiB. Fetching everything makes most reads wrong ones. */
static void state_of_eight_times_the_budget_trains_inside_it(void)
{
#ifdef EBB_SANITIZED
    test_skip("RSS under sanitizers");
    return;
#endif
    /* Some MiB above the least, so that the cache has room to fetch ahead. */
    const uint64_t budget_bytes = 26 * MIB;
    enter_test_folder();
    const char *job =
        "zoo:moe,size=8,width=128,layers=2,experts=16 --data synthetic --threads 1 --batch 1 "
        "--budget 26M --tile 128K --json";
    double state_bytes = number_of(ebbtrain_ok("plan %s", job)->last, "page_file_bytes");
    CHECK(state_bytes >= 8.0 * (double)budget_bytes, "the state is only %g bytes", state_bytes);
    const struct outcome *run =
        ebbtrain_ok("train %s --steps 6 --prefetch all --max-writes unlimited", job);
    check_peak_rss(run, budget_bytes);
    CHECK(number_of(run->last, "wasted_read_bytes") > 0, "no read was a wrong one");
    CHECK(number_of(run->last, "paged_in_bytes") < state_bytes / 4,
          "a step reads idle experts too");
}

/* Each expert is larger than the cache. */
static void a_run_that_would_mostly_wait_is_refused(void)
{
#ifdef EBB_SANITIZED
    test_skip("RSS under sanitizers");
    return;
#endif
    enter_test_folder();
    CHECK_REFUSED(ebbtrain("train zoo:moe,size=8,width=128,layers=3,experts=2 --data synthetic "
                           "--threads 1 --batch 1 --budget 24M --tile 256K --steps 100000 "
                           "--max-writes 8G --write-ledger ledger"),
                  3, "for its write allowance");
}

TEST_MAIN(TEST(the_zoo_trains_saves_and_scores_alike), TEST(inspect_and_plan_tell_the_worst_case),
          TEST(a_loop_past_its_bound_stops_the_run), TEST(a_run_that_would_mostly_wait_is_refused),
          TEST(state_of_eight_times_the_budget_trains_inside_it))
