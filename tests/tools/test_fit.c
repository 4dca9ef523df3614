/* ebb_fit(), its settings and the table of options, against the command and the daemon. */
#include "tests/support/photo_files.h"
#include "tests/tools/daemon.h"
#include "tests/tools/runs.h"

#include <ebbtrain/fit.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define NETWORK "zoo:smallcnn,size=8"

/* What examples/fine_tune.c asks for: 13 photos to train on, and so 16 steps. */
#define RECIPE                                                                                     \
    "--data sky --new-head --val 0.25 --epochs 4 --lr-schedule cosine --batch 4 --budget 256M "    \
    "--threads 1 --tile 1M"

/* Leaves the photos in "sky", and the command's run on them in "command". */
static void train_by_command(void)
{
    enter_test_folder();
    if (exists("command/model.onnx"))
        return;
    for (int i = 0; i < 16; i++) {
        char name[32];
        snprintf(name, sizeof name, "sky/%s/%d.png", i % 2 ? "night" : "day", i);
        write_shade(name, i % 2 ? 20 + i : 220 + i);
    }
    ebbtrain_ok("train " NETWORK " --run-dir command " RECIPE);
}

static ebb_settings *recipe_in(const char *run_dir)
{
    static const char *const recipe[][2] = {
        {"data", "sky"},  {"new_head", NULL}, {"val", "25%"},
        {"epochs", "4"},  {"batch", "4"},     {"budget", "256M"},
        {"threads", "1"}, {"tile", "1M"},     {"lr_schedule", "cosine"}};
    ebb_settings *settings;
    REQUIRE_OK(ebb_settings_create(&settings, &test_error));
    for (size_t i = 0; i < COUNT_OF(recipe); i++)
        REQUIRE_OK(ebb_settings_set(settings, recipe[i][0], recipe[i][1], &test_error));
    REQUIRE_OK(ebb_settings_set(settings, "run-dir", run_dir, &test_error));
    return settings;
}

struct heard {
    uint64_t stop_step; /* the callback returns false from then on; 0 is never */
    uint64_t signal_step;
    uint64_t first_step, last_step, steps, validations, checkpoint_step;
    char ending[16];
};

static bool hear(void *context, const struct ebb_event *event)
{
    struct heard *heard = context;
    if (event->kind == EBB_EVENT_START)
        heard->first_step = event->step;
    if (event->kind == EBB_EVENT_CHECKPOINT)
        heard->checkpoint_step = event->step;
    if (event->kind == EBB_EVENT_DONE)
        snprintf(heard->ending, sizeof heard->ending, "%s", event->text);
    if (event->kind == EBB_EVENT_STEP) {
        heard->steps++;
        heard->last_step = event->step;
        heard->validations += !isnan(event->validation_loss);
        json_t *line = json_loads(event->json, 0, NULL);
        CU_ASSERT(number_of(line, "step") == (double)event->step);
        CU_ASSERT_DOUBLE_EQUAL(number_of(line, "loss"), event->loss, 1e-6);
        json_decref(line);
        if (event->step == heard->signal_step)
            raise(SIGUSR1);
    }
    return !heard->stop_step || heard->last_step < heard->stop_step;
}

static void the_example_gives_the_commands_weights(void)
{
    train_by_command();
    const struct outcome *run = launch_finish(
        launch_start(&(struct launch){.program = "fine_tune"}, NETWORK " sky example"));
    CHECK(run->status == 0 && !*run->err, "%s", run->err);
    CHECK(strstr(run->out, "Epoch 4: validation"), "%s", run->out);
    CU_ASSERT(same_contents("example/model.onnx", "command/model.onnx"));
    CU_ASSERT(same_metrics("example/metrics.jsonl", "command/metrics.jsonl"));
    CU_ASSERT(same_contents("example/labels.txt", "command/labels.txt"));
}

static ebb_settings *signalled;

static void stop_the_job(int signal_number)
{
    (void)signal_number;
    ebb_fit_stop(signalled); // NOLINT(bugprone-signal-handler): it is made for this
}

static void a_stopped_job_resumes_to_the_same_weights(void)
{
    train_by_command();
    ebb_settings *settings = signalled = recipe_in("stopped");
    struct heard first = {.stop_step = 3}, second = {.signal_step = 8}, third = {0};
    CU_ASSERT(ebb_fit(NETWORK, settings, hear, &first, NULL) == EBB_CANCELLED);
    CU_ASSERT(first.last_step == 3 && first.checkpoint_step == 3);
    CU_ASSERT_STRING_EQUAL(first.ending, "interrupted");
    CU_ASSERT_FALSE(same_contents("stopped/model.onnx", "command/model.onnx"));

    signal(SIGUSR1, stop_the_job);
    CU_ASSERT(ebb_fit(NETWORK, settings, hear, &second, &test_error) == EBB_CANCELLED);
    signal(SIGUSR1, SIG_DFL);
    CU_ASSERT(second.first_step == 3 && second.checkpoint_step == 8);

    REQUIRE_OK(ebb_fit(NETWORK, settings, hear, &third, &test_error));
    ebb_settings_destroy(settings);
    CU_ASSERT(third.first_step == 8 && third.steps == 8);
    CU_ASSERT(first.validations + second.validations + third.validations == 4);
    CU_ASSERT_STRING_EQUAL(third.ending, "finished");
    CU_ASSERT(same_contents("stopped/model.onnx", "command/model.onnx"));
    CU_ASSERT(same_metrics("stopped/metrics.jsonl", "command/metrics.jsonl"));
}

static void the_command_resumes_a_programs_run(void)
{
    train_by_command();
    ebb_settings *settings = recipe_in("shared");
    REQUIRE_OK(ebb_settings_set(settings, "augment", "true", &test_error));
    REQUIRE_OK(ebb_settings_set(settings, "augment", "false", &test_error));
    CU_ASSERT(ebb_settings_set(settings, "epochs", "many", NULL) == EBB_INVALID);
    CU_ASSERT(ebb_settings_set(settings, "lr", "0.5x", NULL) == EBB_INVALID);
    mode_t mask = umask(0022);
    CU_ASSERT(ebb_fit(NETWORK, settings, hear, &(struct heard){5}, NULL) == EBB_CANCELLED);
    CU_ASSERT(umask(mask) == 0022);
    ebb_settings_destroy(settings);
    struct stat about;
    CU_ASSERT(stat("shared/model.onnx", &about) == 0 && (about.st_mode & ACCESSPERMS) == 0600);
    CU_ASSERT(signal(SIGTERM, SIG_DFL) == SIG_DFL);

    const struct outcome *run = ebbtrain_ok("train " NETWORK " --run-dir shared --json " RECIPE);
    CU_ASSERT(number_of(run->last, "resumed_steps") == 5);
    CU_ASSERT(same_contents("shared/model.onnx", "command/model.onnx"));
}

static void the_budget_covers_the_host_only_if_asked(void)
{
#ifdef EBB_SANITIZED
    test_skip("RSS under sanitizers");
    return;
#endif
    train_by_command();
    volatile char *held = malloc(288 * MIB);
    REQUIRE(held);
    for (size_t i = 0; i < 288 * MIB; i += 4 * KIB)
        held[i] = 1;
    ebb_settings *settings = recipe_in("host");
    REQUIRE_OK(ebb_settings_set(settings, "budget_includes_host", NULL, &test_error));
    CU_ASSERT(ebb_fit(NETWORK, settings, NULL, NULL, NULL) == EBB_NO_PLAN);
    REQUIRE_OK(ebb_settings_set(settings, "budget_includes_host", "false", &test_error));
    CU_ASSERT(ebb_fit(NETWORK, settings, NULL, NULL, NULL) == EBB_OK);
    ebb_settings_destroy(settings);
    free((void *)held);
}

static bool stop_at_kind(void *kind, const struct ebb_event *event)
{
    return event->kind != *(enum ebb_event_kind *)kind;
}

static void a_stop_before_the_first_step_is_obeyed_once(void)
{
    train_by_command();
    ebb_settings *settings = recipe_in("early");
    enum ebb_event_kind kinds[] = {EBB_EVENT_PLANNED, EBB_EVENT_START};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        CU_ASSERT(ebb_fit(NETWORK, settings, stop_at_kind, &kinds[i], NULL) == EBB_CANCELLED);
    struct heard stopped = {0}, whole = {0};
    ebb_fit_stop(settings);
    CU_ASSERT(ebb_fit(NETWORK, settings, hear, &stopped, NULL) == EBB_CANCELLED);
    REQUIRE_OK(ebb_fit(NETWORK, settings, hear, &whole, &test_error));
    ebb_settings_destroy(settings);
    CU_ASSERT(stopped.steps == 0 && whole.steps == 16);
    CU_ASSERT(same_contents("early/model.onnx", "command/model.onnx"));
}

static void *fit_and_destroy(void *settings)
{
    ebb_fit(NETWORK, settings, NULL, NULL, NULL);
    ebb_settings_destroy(settings);
    return NULL;
}

static void two_jobs_run_side_by_side(void)
{
    train_by_command();
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, fit_and_destroy, recipe_in("left")) == 0);
    fit_and_destroy(recipe_in("right"));
    pthread_join(thread, NULL);
    CU_ASSERT(same_contents("left/model.onnx", "command/model.onnx"));
    CU_ASSERT(same_contents("right/model.onnx", "command/model.onnx"));
}

static bool stop_and_keep_summary(void *summary, const struct ebb_event *event)
{
    if (event->kind == EBB_EVENT_SUMMARY && strstr(event->text, "peak RSS"))
        snprintf(summary, 64, "%s", strstr(event->text, "peak RSS"));
    return event->kind != EBB_EVENT_STEP;
}

static void a_program_gets_advice_that_it_can_follow(void)
{
    train_by_command();
    ebb_settings *settings = recipe_in("advised");
    ebb_error error;
    char summary[64] = "";
    REQUIRE(ebb_fit(NETWORK, settings, stop_and_keep_summary, summary, &error) == EBB_CANCELLED);
    CHECK(strstr(error.message, "the same call goes on"), "%s", error.message);
    CHECK(*summary && !strstr(summary, " of "), "%s", summary);
    REQUIRE_OK(ebb_settings_set(settings, "momentum", "0.9", &error));
    REQUIRE_OK(ebb_settings_set(settings, "optimizer", "adam", &error));
    REQUIRE(ebb_fit(NETWORK, settings, NULL, NULL, &error) == EBB_INVALID);
    CHECK(strstr(error.message, "optimizer=sgd"), "%s", error.message);
    REQUIRE_OK(ebb_settings_set(settings, "solver", "milp", &error));
    REQUIRE(ebb_fit(NETWORK, settings, NULL, NULL, &error) == EBB_INVALID);
    CHECK(strstr(error.message, "set plan=FILE") && !strstr(error.message, "--"), "%s",
          error.message);
    ebb_settings_destroy(settings);
}

static bool stop_and_note_folder(void *has_folder, const struct ebb_event *event)
{
    if (event->kind == EBB_EVENT_DONE)
        *(bool *)has_folder = event->run_dir != NULL;
    return event->kind != EBB_EVENT_STEP || event->step > 1;
}

static void the_last_event_names_a_temporary_folder_only_if_it_stays(void)
{
    static const char *const recipe[][2] = {
        {"data", "synthetic"}, {"steps", "3"}, {"threads", "1"}, {"out", "brief.onnx"}};
    enter_test_folder();
    ebb_settings *settings;
    REQUIRE_OK(ebb_settings_create(&settings, &test_error));
    for (size_t i = 0; i < COUNT_OF(recipe); i++)
        REQUIRE_OK(ebb_settings_set(settings, recipe[i][0], recipe[i][1], &test_error));
    bool has_folder = false;
    CU_ASSERT(ebb_fit(NETWORK, settings, stop_and_note_folder, &has_folder, NULL) == EBB_CANCELLED);
    CU_ASSERT(has_folder);
    CU_ASSERT(ebb_fit(NETWORK, settings, stop_and_note_folder, &has_folder, NULL) == EBB_OK);
    CU_ASSERT_FALSE(has_folder);
    ebb_settings_destroy(settings);
}

static void bad_settings_are_refused_by_name(void)
{
    static const char *const cases[][3] = {{"rate", "1", "unknown setting \"rate\""},
                                           {"--lr", "1", "leading dashes"},
                                           {"json", NULL, "command alone"},
                                           {"augment", "yes", "true or false"},
                                           {"lr", NULL, "needs a value"},
                                           {"batch", "0", "whole number"},
                                           {"optimizer", "lion", "adamw"}};
    ebb_settings *settings;
    ebb_error error;
    REQUIRE_OK(ebb_settings_create(&settings, &error));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        REQUIRE(ebb_settings_set(settings, cases[i][0], cases[i][1], &error) == EBB_INVALID);
        CHECK(strstr(error.message, cases[i][2]), "%s", error.message);
    }
    REQUIRE(ebb_fit(NETWORK, settings, NULL, NULL, &error) == EBB_INVALID);
    CHECK(strstr(error.message, "\"data\""), "%s", error.message);
    REQUIRE_OK(ebb_settings_set(settings, "data", "synthetic", &error));
    REQUIRE_OK(ebb_settings_set(settings, "no-flip", NULL, &error));
    REQUIRE(ebb_fit(NETWORK, settings, NULL, NULL, &error) == EBB_INVALID);
    CHECK(strstr(error.message, "needs") && strstr(error.message, "augment"), "%s", error.message);
    ebb_settings_destroy(settings);
}

static void the_table_agrees_with_the_help_and_the_planner(void)
{
    const char *help = ebbtrain_ok("train --help")->out;
    struct ebb_option_info info = {sizeof info};
    size_t solvers = 0;
    for (size_t i = 0; ebb_option_describe(i, &info); i++) {
        char start[64];
        snprintf(start, sizeof start, "\n  --%s ", info.name);
        CHECK(!strstr(help, start) == !(info.uses & EBB_FOR_TRAIN), "%s", info.name);
        if (strcmp(info.name, "epochs") == 0)
            CU_ASSERT(info.type == EBB_OPTION_COUNT && strstr(info.default_text, "or 1"));
        for (; strcmp(info.name, "solver") == 0 && info.choices[solvers]; solvers++) {
            REQUIRE(ebb_plan_solver_name(solvers));
            CU_ASSERT_STRING_EQUAL(info.choices[solvers], ebb_plan_solver_name(solvers));
        }
    }
    CU_ASSERT(solvers > 0 && !ebb_plan_solver_name(solvers));
}

static void the_daemon_refuses_at_submission_what_train_refuses(void)
{
    static const char *const cases[][3] = {
        {"--momentum=0.9", "--optimizer=adam", "--momentum is for --optimizer sgd"},
        {"--val=1.5", "--seed=1", "a fraction between 0 and 1"},
        {"--solver=best", "--seed=1", "there is no solver"},
        {"--tile=8", "--seed=1", "the tile size"},
        {"--batch=2000000", "--seed=1", "the limit is"},
        {"--power=1,200000", "--seed=1", "under load"},
        {"--numa=all", "--seed=1", "interleave"},
        {"--lora=2", "--lora-alpha=1e9", "LoRA's alpha"},
        {"--image-size=big", "--seed=1", "WIDTHxHEIGHT"},
        {"--normalize=cifar", "--seed=1", "expected imagenet"},
        {"--trace=step", "--html=step", "another use"},
    };
    daemon_start("");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *const *words = cases[i];
        CHECK_DENIED(daemon_ask(-1, "'op':'submit','args':['zoo:mlp','--data=synthetic','%s','%s']",
                                words[0], words[1]),
                     words[2]);
        CHECK_REFUSED(ebbtrain("train zoo:mlp --data=synthetic %s %s", words[0], words[1]), 2,
                      words[2]);
    }
    CU_ASSERT(json_array_size(json_object_get(daemon_ask(-1, "'op':'list'"), "jobs")) == 0);
    daemon_stop(SIGTERM);
}

TEST_MAIN(TEST(the_example_gives_the_commands_weights),
          TEST(a_stopped_job_resumes_to_the_same_weights), TEST(the_command_resumes_a_programs_run),
          TEST(the_budget_covers_the_host_only_if_asked),
          TEST(a_stop_before_the_first_step_is_obeyed_once), TEST(two_jobs_run_side_by_side),
          TEST(a_program_gets_advice_that_it_can_follow),
          TEST(the_last_event_names_a_temporary_folder_only_if_it_stays),
          TEST(bad_settings_are_refused_by_name),
          TEST(the_table_agrees_with_the_help_and_the_planner),
          TEST(the_daemon_refuses_at_submission_what_train_refuses))
