/* Runs that are killed, stopped, damaged or changed, and started again. EBB_KILLS=N kills more. */
#include "base/clock.h"
#include "base/random.h"
#include "tests/tools/runs.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MODEL "fixtures/regressor/model.onnx"
#define PLAIN "train " MODEL " --data fixtures/regressor/data.npz --batch 4 --threads 1 --tile 1M"

/* BatchNorm, shuffled epochs with a short last batch, a schedule, and updates of two batches. */
#define BUSY                                                                                       \
    "train fixtures/resnet/model.onnx --data fixtures/resnet/data.npz --batch 4 --accumulate 2 "   \
    "--val fixtures/vgg/data.npz --lr 0.01 --lr-schedule cosine --warmup 3 --threads 1 --tile 1M " \
    "--json"

#define START "\"start\""

/* Only a run with --control tells of its start and its checkpoints. This channel never ends. */
static pid_t supervise_until(const char *arguments, const char *words, int *out)
{
    int ends[2];
    char line[600];
    REQUIRE(pipe(ends) == 0);
    snprintf(line, sizeof line, "%s --control %d", arguments, ends[0]);
    pid_t child = launch_until(line, words, out);
    close(ends[0]);
    close(ends[1]);
    return child;
}

static double first_step(const struct outcome *run)
{
    return number_of(run->last, "resumed_steps");
}

static void check_same_run(const char *folder, const char *other)
{
    char path[2][64];
    snprintf(path[0], sizeof path[0], "%s/model.onnx", folder);
    snprintf(path[1], sizeof path[1], "%s/model.onnx", other);
    CU_ASSERT(same_contents(path[0], path[1]));
    snprintf(path[0], sizeof path[0], "%s/metrics.jsonl", folder);
    snprintf(path[1], sizeof path[1], "%s/metrics.jsonl", other);
    CU_ASSERT(same_metrics(path[0], path[1]));
}

/*
 * With a checkpoint after each step, most of a run's time is in saves. Each signal comes a random
 * time after the run has reported its start or a step, so that it falls anywhere in the loop.
 */
static void disturb(const char *folder, int signal_number, unsigned count, const char *flags)
{
    unsigned steps = 30 * count, landed = 0;
    double start_seconds = clock_seconds();
    ebbtrain_ok(BUSY " %s --steps %u --run-dir %s-whole", flags, steps, folder);
    double step_seconds = (clock_seconds() - start_seconds) / steps;
    char line[512], whole[64];
    for (unsigned i = 0; i < count; i++) {
        int out;
        snprintf(line, sizeof line, BUSY " %s --steps %u --run-dir %s --budget %uM", flags, steps,
                 folder, 200 + 100 * (i % 3));
        pid_t child = supervise_until(line, i % 4 == 3 ? START : "\"step\"", &out);
        usleep((useconds_t)(4e6 * step_seconds * random_uniform(count, i)));
        kill(child, signal_number);
        const struct outcome *run = launch_drain(child, out);
        landed += run->status != 0;
        CHECK(run->status == (signal_number == SIGKILL ? 128 + SIGKILL : 1) || run->status == 0,
              "status %d:\n%s", run->status, run->err);
        CHECK(!strstr(run->err, "damaged") && !strstr(run->err, "cut short"), "%s", run->err);
    }
    printf("%u of %u signals landed ... ", landed, count);
    CU_ASSERT(landed > count / 2 && first_step(ebbtrain_ok("%s", line)) > 0);
    snprintf(whole, sizeof whole, "%s-whole", folder);
    check_same_run(folder, whole);
}

static void kills_change_no_bit(void)
{
    const char *count = getenv("EBB_KILLS");
    disturb("killed", SIGKILL, count ? (unsigned)strtoul(count, NULL, 10) : 5,
            "--checkpoint-every 1");
    CU_ASSERT(count_matches("killed/*partial") == 0);
}

/* These land between the batches of an update, and in validations, too. */
static void stops_change_no_bit(void)
{
    disturb("stopped", SIGTERM, 6, "");
}

static void a_paged_run_resumes_in_another_budget(void)
{
    const char *train = "train zoo:smallcnn --data synthetic --batch 48 --threads 1 --search off";
    char fixed[256];
    snprintf(fixed, sizeof fixed, "%s --tile 256K --json", train);
    uint64_t least_bytes = named_least_budget(fixed);
    ebbtrain_ok("%s --steps 3 --run-dir roomy", fixed);
    ebbtrain_ok("%s --steps 1 --run-dir paged", fixed);
    const struct outcome *run =
        ebbtrain_ok("%s --steps 2 --run-dir paged --budget %" PRIu64, fixed, least_bytes);
    CU_ASSERT(first_step(run) == 1);
    check_paged_within(run, least_bytes);
    ebbtrain_ok("%s --steps 3 --run-dir paged", fixed);
    check_same_run("paged", "roomy");
    CU_ASSERT(first_step(ebbtrain_ok("%s --json --steps 4 --run-dir paged --threads 2", train)) ==
              3);
}

static void a_finished_run_trains_nothing(void)
{
    ebbtrain_ok(PLAIN " --steps 4 --lr 0.01 --run-dir done");
    REQUIRE(rename("done/model.onnx", "done.onnx") == 0);
    const struct outcome *run =
        ebbtrain_ok(PLAIN " --steps 4 --lr=1e-2 --seed 0 --run-dir done --json");
    CU_ASSERT(first_step(run) == 4 && json_array_size(run->lines) == 1);
    CU_ASSERT(number_of(run->last, "steps") == 4 && same_contents("done/model.onnx", "done.onnx"));
}

static void a_default_may_be_spelled_out_or_not(void)
{
    const char *log = "a,y\n1,0.5\n2,1.5\n3,2\n4,2.5\n5,3\n";
    write_file("log.csv", log, strlen(log));
    const char *
        train =
           "train zoo:mlp,width=4 --data log.csv --label y --json --threads 1 --lr 1e-3 --epochs 1",
       *spelled = "--lr 0.001 --optimizer adamw --weight-decay 0.01 --batch 32 --stride 1 "
                  "--epochs 1 --val 20%",
       *by_data = "--loss mse --window 1 --columns a --decimal point";
    ebbtrain_ok("%s --val 0.2 --run-dir terse", train);
    CU_ASSERT(first_step(ebbtrain_ok("%s %s %s --run-dir terse", train, spelled, by_data)) == 1);
    ebbtrain_ok("%s %s %s --run-dir wordy", train, spelled, by_data);
    CU_ASSERT(first_step(ebbtrain_ok("%s --val 0.2 --run-dir wordy", train)) == 1);
    ebbtrain_ok("%s %s", train, spelled);
    CU_ASSERT(first_step(ebbtrain_ok("%s --val .2", train)) == 1);

    static const char *const others[] = {"--momentum 0",     "--loss l1",  "--batch 2",
                                         "--weight-decay 0", "--stride 2", "--lr 1e-4"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        CHECK_REFUSED(ebbtrain("%s --val 0.2 --run-dir terse %s", train, others[i]), 2,
                      "the settings have changed from the default to");
    CHECK_REFUSED(ebbtrain("%s --val 100%%", train), 2, "a fraction between 0 and 1");
    const char *later = "a,y\n6,3.5\n7,4\n8,4.5\n9,5\n10,5.5\n";
    write_file("50%", later, strlen(later));
    CU_ASSERT(strstr(ebbtrain_ok("%s --val 50%%", train)->err, "5 to validate") != NULL);
}

static void a_run_is_never_shorter_than_what_it_has_done(void)
{
    ebbtrain_ok(PLAIN " --steps 5 --run-dir long");
    const struct outcome *run = ebbtrain_ok(PLAIN " --steps 2 --run-dir long");
    CHECK(strstr(run->err, "more than the 2 asked for") && strstr(run->err, "step 5 of 5"), "%s",
          run->err);
}

static void a_folder_takes_one_run(void)
{
    int out;
    pid_t child = launch_until(PLAIN " --steps 1000000000 --run-dir held --json", "\"step\"", &out);
    CHECK_REFUSED(ebbtrain(PLAIN " --steps 1 --run-dir held"), 2, "in use by another run");
    kill(child, SIGINT);
    CU_ASSERT(launch_drain(child, out)->status == 1);
    ebbtrain_ok(PLAIN " --steps 1 --run-dir held");
}

static void changes_are_noticed(void)
{
    const char *train = "train m.onnx --data noise --new-head --steps 2 --threads 1";
    copy_replacing(MODEL, "m.onnx", "Tanh", "Tanh");
    write_noise("noise", 9, 3, 1);
    ebbtrain_ok("%s --run-dir job", train);
    ebbtrain_ok("%s", train);
    CHECK_REFUSED(ebbtrain("%s --run-dir job --lr 0.5", train), 2, "from the default to --lr=0.5");
    CHECK_REFUSED(ebbtrain("%s --run-dir job --val noise", train), 2,
                  "validation data has changed");
    write_noise("noise", 9, 3, 2);
    CHECK_REFUSED(ebbtrain("%s --run-dir job", train), 2, "data set has changed");
    CU_ASSERT(strstr(ebbtrain_ok("%s", train)->err, "data set has changed") != NULL);
    CU_ASSERT(count_matches("ebbtrain-runs/m-*/model.onnx") == 2);
    write_noise("noise", 9, 3, 1);

    ebbtrain_ok(PLAIN " --steps 1 --out m.onnx");
    CHECK_REFUSED(ebbtrain("%s --run-dir job", train), 2, "model has changed");
    CHECK_REFUSED(ebbtrain("export job --out e.onnx"), 2, "--model");
    ebbtrain_ok("export job --out e.onnx --model " MODEL);
    CU_ASSERT(same_contents("e.onnx", "job/model.onnx"));
    REQUIRE(rename("noise", "moved") == 0);
    CU_ASSERT(first_step(ebbtrain_ok("train " MODEL " --data moved --new-head --steps 3 --json "
                                     "--run-dir job")) == 2);
}

static void a_damaged_checkpoint_falls_back_and_says_so(void)
{
    const char *train = PLAIN " --steps 6 --checkpoint-every 2 --json --run-dir";
    ebbtrain_ok("%s sound", train);
    ebbtrain_ok("%s torn", train);
    REQUIRE(truncate("torn/last.ckpt", 1000) == 0);
    const struct outcome *run = ebbtrain_ok("%s torn", train);
    CU_ASSERT(first_step(run) == 4 && strstr(run->err, "last.ckpt is damaged"));
    check_same_run("torn", "sound");

    REQUIRE(truncate("torn/last.ckpt", 0) == 0 && truncate("torn/last.ckpt.previous", 99) == 0);
    CHECK_REFUSED(ebbtrain("%s torn", train), 2, "no checkpoint is usable");
    check_same_run("torn", "sound");
}

static void divergence_leaves_a_good_checkpoint(void)
{
    const struct outcome *run =
        ebbtrain(PLAIN " --optimizer sgd --lr 1e12 --steps 20 --checkpoint-every 1 --run-dir nan");
    CHECK_REFUSED(run, 1, "not finite");
    CHECK(strstr(run->err, "step ") && strstr(run->err, "`ebbtrain export nan "), "%s", run->err);
    CU_ASSERT(!exists("nan/model.onnx"));
    ebbtrain_ok("export nan --out nan.onnx");
    struct floats weights = read_onnx_tensor("nan.onnx", "0.weight");
    CU_ASSERT(relative_difference(weights.values, weights.values, weights.count) == 0);
    free(weights.values);

    /* The last update has no loss after it, and this run no checkpoint. */
    copy_replacing(MODEL, "sound.onnx", "Tanh", "Tanh");
    CHECK_REFUSED(ebbtrain(PLAIN " --optimizer sgd --lr 1e60 --steps 1 --out sound.onnx"), 1,
                  "not finite");
    CU_ASSERT(same_contents("sound.onnx", MODEL));
}

static void a_run_with_only_out_resumes_and_tidies_up(void)
{
    int out;
    const char *train = PLAIN " --steps 1000 --checkpoint-every 20 --json --out alone.onnx";
    pid_t child = supervise_until(train, "\"checkpoint\"", &out);
    kill(child, SIGKILL);
    launch_drain(child, out);
    CU_ASSERT(first_step(ebbtrain_ok("%s", train)) >= 20 && count_matches("alone.onnx*") == 1);
    ebbtrain_ok(PLAIN " --steps 1000 --out unbroken.onnx");
    CU_ASSERT(same_contents("alone.onnx", "unbroken.onnx"));
}

TEST_MAIN(TEST(kills_change_no_bit), TEST(stops_change_no_bit),
          TEST(a_paged_run_resumes_in_another_budget), TEST(a_finished_run_trains_nothing),
          TEST(a_default_may_be_spelled_out_or_not),
          TEST(a_run_is_never_shorter_than_what_it_has_done), TEST(a_folder_takes_one_run),
          TEST(changes_are_noticed), TEST(a_damaged_checkpoint_falls_back_and_says_so),
          TEST(divergence_leaves_a_good_checkpoint),
          TEST(a_run_with_only_out_resumes_and_tidies_up))
