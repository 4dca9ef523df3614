/* `train --cluster` on ranks of this machine, over loopback, against one process. */
#include "tests/tools/ranks.h"
#include "tests/tools/runs.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define TOLERANCE 1e-4
#define MOST_RANKS 4

/* Ten samples leave a last batch that is smaller than a cluster of four. */
#define JOB(fixture)                                                                               \
    "fixtures/" fixture "/model.onnx --data fixtures/" fixture "/data.npz --threads 1 --json"
#define SHORT_RUN " --batch 4 --steps 5 --lr 0.01 --momentum 0.9"

static bool agrees(double got, double wanted)
{
    return fabs(got - wanted) <= TOLERANCE * fmax(1, fabs(wanted));
}

static void check_weights(const char *context)
{
    json_t *tensors = read_safetensors_header("one.safetensors");
    size_t compared = 0;
    for (void *item = json_object_iter(tensors); item;
         item = json_object_iter_next(tensors, item)) {
        const char *name = json_object_iter_key(item);
        const char *type =
            json_string_value(json_object_get(json_object_iter_value(item), "dtype"));
        if (!type || strcmp(type, "F32") != 0)
            continue;
        struct floats got = read_safetensor("all.safetensors", name);
        struct floats wanted = read_safetensor("one.safetensors", name);
        size_t i = 0;
        while (i < got.count &&
               (got.values[i] == wanted.values[i] || agrees(got.values[i], wanted.values[i])))
            i++;
        CHECK(i == wanted.count, "%s: %s differs at %zu", context, name, i);
        compared += i;
        free(got.values);
        free(wanted.values);
    }
    CHECK(compared > 0, "%s: no weight was compared", context);
    json_decref(tensors);
}

/* Equal lines also show that one rank alone prints. */
static void check_events(const json_t *wanted, const struct outcome *run)
{
    static const char *const keys[] = {"loss", "validation_loss", "validation_accuracy"};
    REQUIRE(CHECK(json_array_size(run->lines) == json_array_size(wanted), "`%s` printed:\n%s",
                  run->line, run->out));
    for (size_t i = 0; i < json_array_size(wanted) * COUNT_OF(keys); i++) {
        const char *key = keys[i % COUNT_OF(keys)];
        const json_t *one = json_object_get(json_array_get(wanted, i / COUNT_OF(keys)), key);
        const json_t *all = json_object_get(json_array_get(run->lines, i / COUNT_OF(keys)), key);
        CHECK(!one == !all && agrees(json_number_value(all), json_number_value(one)),
              "`%s`: %s is %.7g, not %.7g", run->line, key, json_number_value(all),
              json_number_value(one));
    }
}

static const struct outcome *check_layout(const char *job, int ranks, const char *layout)
{
    json_t *wanted = json_incref(ebbtrain_ok("train %s --out one.safetensors", job)->lines);
    remove("all.safetensors");
    const struct outcome *run = finish_ok(start_ranks(
        "-n %d ./command train %s --out all.safetensors --cluster %s", ranks, job, layout));
    check_events(wanted, run);
    check_weights(run->line);
    json_decref(wanted);
    return run;
}

static void check_says(const struct outcome *run, const char *words)
{
    CHECK(strstr(run->err, words), "`%s` did not say \"%s\":\n%s", run->line, words, run->err);
}

static void check_kind(const char *layout, const char *const jobs[MOST_RANKS - 1][2],
                       const char *words)
{
    for (int ranks = 2; ranks <= MOST_RANKS && has_mpi(); ranks++)
        for (int i = 0; i < 2; i++)
            check_says(check_layout(jobs[ranks - 2][i], ranks, layout), words);
}

static void data_parallelism_matches(void)
{
    static const char *const jobs[][2] = {
        {JOB("resnet") SHORT_RUN " --val 0.3", JOB("bert_lengths") SHORT_RUN},
        {JOB("mobilenet") SHORT_RUN, JOB("gpt2") SHORT_RUN " --loss causal-lm --clip-norm 0.1"},
        {JOB("resnet") SHORT_RUN " --accumulate 2", JOB("vit") SHORT_RUN},
    };
    check_kind("--layout data", jobs, " of 4 samples");
}

/* Factors and blocks are never divided, so a layout by tensors holds those weights whole. */
static void small_optimizers_match(void)
{
    static const char *const layouts[] = {"--layout data", "--layout pipeline", "--layout tensor"};
    for (size_t i = 0; i < COUNT_OF(layouts) && has_mpi(); i++)
        check_layout(JOB("adafactor") " --batch 4 --steps 3 --optimizer adafactor --clip-norm 0.3",
                     2, layouts[i]);
}

static void pipeline_parallelism_matches(void)
{
    static const char *const jobs[][2] = {
        {JOB("resnet") SHORT_RUN " --freeze-norm", JOB("gpt2") SHORT_RUN " --loss causal-lm"},
        {JOB("unet") SHORT_RUN, JOB("bert") SHORT_RUN " --clip-norm 0.1 --val 0.3"},
        {JOB("mobilenet") SHORT_RUN " --freeze-norm",
         JOB("llama") SHORT_RUN " --loss causal-lm --lora 2"},
    };
    check_kind("--layout pipeline", jobs, "layers 1 to ");
}

static void tensor_parallelism_matches(void)
{
    static const char *const jobs[][2] = {
        {JOB("resnet") SHORT_RUN, JOB("bert") SHORT_RUN " --clip-norm 0.1"},
        {JOB("mobilenet") SHORT_RUN " --val 0.3", JOB("llama") SHORT_RUN " --loss causal-lm"},
        {JOB("vgg") SHORT_RUN, JOB("vit") SHORT_RUN},
    };
    check_kind("--layout tensor", jobs, "% of each split weight");
}

static void a_tensor_layout_matches_with_frozen_weights(void)
{
    if (has_mpi())
        check_layout(JOB("llama") SHORT_RUN " --loss causal-lm --lora 2", 2, "--layout tensor");
}

static void several_outputs_and_a_models_own_loss_match(void)
{
    static const char *const layouts[] = {"--layout data", "--layout tensor"};
    for (size_t i = 0; i < COUNT_OF(layouts) && has_mpi(); i++) {
        check_layout(JOB("two_heads") SHORT_RUN " --accumulate 2", 2, layouts[i]);
        check_layout(JOB("own_loss") SHORT_RUN, 2, layouts[i]);
    }
}

/* Which layout it is depends on the times measured, and any must match. */
static void the_layout_that_the_search_chooses_matches(void)
{
    if (has_mpi())
        check_says(check_layout(JOB("bert") SHORT_RUN, 3, "--explain"), "A step takes");
}

static void mixtures_with_uneven_shares_match(void)
{
    if (!has_mpi())
        return;
    check_says(
        check_layout(JOB("resnet") SHORT_RUN " --tile 1500", 4, "--layout 2x2 --shares 3,1,1,1"),
        "3 of 4 samples, 75% of each split weight");
    check_says(check_layout(JOB("vit") SHORT_RUN " --clip-norm 0.1", 4,
                            "--layout 1x2,1 --shares 0,1,2,2 --micro-batches 3"),
               "left out");
}

#define ZOO_BERT "zoo:bert-base,layers=2,heads=4,vocabulary=300,"

/* The fixtures have no dropout. This embedding is also large enough to be gathered, not summed. */
static void dropout_draws_the_same_masks(void)
{
    if (has_mpi())
        check_layout(ZOO_BERT "width=32,length=8 --data synthetic --threads 1 --json" SHORT_RUN, 4,
                     "--layout 2,1x2 --micro-batches 2");
}

/* Sums, sends and receives of many parcels each, which wrap around the ring and share a link. */
static void large_tensors_travel_in_chunks(void)
{
    if (has_mpi())
        check_layout("zoo:bert-base,layers=1,heads=4,vocabulary=6000,width=128,length=128 --data "
                     "synthetic --threads 1 --json --batch 8 --steps 2 --lr 0.1 --momentum 0.9",
                     3, "--layout 2,1 --micro-batches 2");
}

#define LARGE_JOB                                                                                  \
    ZOO_BERT "width=384,length=32 --data synthetic --threads 1 --json --batch 4 --steps 2 "        \
             "--lr 0.01 --momentum 0.9 --search off"

static unsigned long least_mib_of_large_job(void)
{
    static const char advice[] = "Try --budget ";
    const struct outcome *run =
        launch_finish(start_ranks("-n 2 ./command train " LARGE_JOB " --cluster --budget 1M"));
    REQUIRE(run->status == 3 && strstr(run->err, advice));
    return strtoul(strstr(run->err, advice) + strlen(advice), NULL, 10);
}

/* The peak is the largest among the launcher and its ranks, and the launcher's own is small. */
static void each_rank_pages_within_the_budget_that_a_refusal_names(void)
{
    if (!has_mpi())
        return;
    unsigned long mib = least_mib_of_large_job();
    char flags[64];
    snprintf(flags, sizeof flags, "--layout data --budget %luM", mib);
    const struct outcome *run = check_layout(LARGE_JOB, 2, flags);
    CHECK(number_of(run->last, "paged_in_bytes") > 0, "nothing paged");
    check_peak_rss(run, mib * MIB);
}

/* At 1 MiB a day, the second step is weeks away. */
static void a_paced_board_is_named_and_the_time_limit_holds(void)
{
    if (!has_mpi())
        return;
    char line[700];
    snprintf(line, sizeof line,
             "-n 1 ./command train " LARGE_JOB " --cluster --layout data --max-time 4 : "
             "-n 1 ./command train " LARGE_JOB " --cluster --budget %luM --max-writes 1M",
             least_mib_of_large_job() + 2);
    const struct outcome *run = finish_ok(start_ranks("%s", line));
    check_says(run, "note: board 1: a step writes ");
    CHECK(number_of(run->last, "steps") == 1, "it did not stop at the wait:\n%s", run->out);
}

/* ---- Failures ---- */

static size_t count_messages(const char *text)
{
    size_t count = 0;
    for (; (text = strstr(text, "ebbtrain: ")); text++)
        count++;
    return count;
}

static void check_stopped(const struct outcome *run, int status, const char *words)
{
    CHECK(run->status == status && count_messages(run->err) == 1 && strstr(run->err, words),
          "`%s`: wanted status %d and one message with \"%s\", got %d and:\n%s", run->line, status,
          words, run->status, run->err);
}

static const struct outcome *run_odd_rank(const char *program, const char *job)
{
    return launch_finish(
        start_ranks("-n 2 ./command train " JOB("regressor") " --cluster --layout data : "
                                                             "-n 1 %s train %s --cluster",
                    program, job));
}

static void ranks_that_disagree_stop_with_one_message(void)
{
    if (!has_mpi())
        return;
    ebbtrain_ok("train " JOB("regressor") " --out other.onnx");
    check_stopped(run_odd_rank("./command", "other.onnx --data fixtures/regressor/data.npz"), 2,
                  "has another model than board 0");
    write_noise("noise", 10, 3, 1);
    check_stopped(run_odd_rank("./command", "fixtures/regressor/model.onnx --data noise"), 2,
                  "has other data than board 0");
    check_stopped(run_odd_rank("./command", "absent.onnx --data noise"), 2, "board 2 (");

    char release[32];
    snprintf(release, sizeof release, "X%s", ebb_version() + 1);
    copy_replacing("command", "other-release", ebb_version(), release);
    REQUIRE(chmod("other-release", 0755) == 0);
    check_stopped(run_odd_rank("./other-release", JOB("regressor")), 2, "runs ebbtrain X");
}

static bool is_running(pid_t launcher)
{
    siginfo_t ended = {0};
    return waitid(P_PID, (id_t)launcher, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && !ended.si_pid;
}

static void wait_for_file(pid_t launcher, const char *pattern)
{
    for (; count_matches(pattern) == 0; usleep(1000))
        REQUIRE(is_running(launcher));
}

static void wait_for_growth(pid_t launcher, const char *path, off_t bytes)
{
    struct stat before, now;
    REQUIRE(stat(path, &before) == 0);
    for (; stat(path, &now) == 0 && now.st_size < before.st_size + bytes; usleep(1000))
        REQUIRE(is_running(launcher));
}

/* mpirun starts the ranks in order. */
static pid_t process_of_rank(pid_t launcher, int rank)
{
    char path[64], line[256] = "", *next = line;
    snprintf(path, sizeof path, "/proc/%d/task/%d/children", launcher, launcher);
    FILE *children = fopen(path, "re");
    REQUIRE(children && fgets(line, sizeof line, children));
    fclose(children);
    long child = 0;
    for (int i = 0; i <= rank; i++)
        child = strtol(next, &next, 10);
    REQUIRE(child > 0);
    return (pid_t)child;
}

/* Lets the rank run for a part of the time, as if its board were throttled. */
static void hinder_until_said(pid_t launcher, pid_t rank, const char *path, const char *words)
{
    while (is_running(launcher) && !file_holds(path, words)) {
        kill(rank, SIGSTOP);
        usleep(12000);
        kill(rank, SIGCONT);
        usleep(1000);
    }
}

#define STEADY_JOB                                                                                 \
    ZOO_BERT "width=64,length=16 --data synthetic --threads 1 --json --batch 12 --lr 0.001"

/* Hinders rank 1 until the note comes. The steps before and after it must be those of one board. */
static void check_slowed_run(const char *job, const char *leader_flags, const char *words)
{
    static int runs;
    char line[1024], metrics[32];
    snprintf(metrics, sizeof metrics, "slowed%d/metrics.jsonl", ++runs);
    snprintf(line, sizeof line,
             "-n 1 ./command train %s %s --steps 3000 --max-time 200 --run-dir slowed%d "
             "--checkpoint-every 1h --cluster : "
             "-n 1 ./command train %s --cluster",
             job, leader_flags, runs, job);
    FILE *notes = fopen("notes", "we");
    REQUIRE(notes);
    pid_t launcher = launch_ranks(line, fileno(notes));
    fclose(notes);
    wait_for_file(launcher, metrics);
    hinder_until_said(launcher, process_of_rank(launcher, 1), "notes", words);
    REQUIRE(file_holds("notes", words));
    wait_for_growth(launcher, metrics, 500);
    REQUIRE(kill(launcher, SIGINT) == 0);
    launch_finish(launcher);
    json_t *steps = read_metrics(metrics);
    size_t count = json_array_size(steps);
    const json_t *wanted = ebbtrain_ok("train %s --steps %zu", job, count)->lines;
    for (size_t i = 0; i < count; i++)
        CHECK(agrees(number_of(json_array_get(steps, i), "loss"),
                     number_of(json_array_get(wanted, i), "loss")),
              "step %zu of %zu differs", i + 1, count);
    json_decref(steps);
}

#define FOLLOWING "--layout data --shares auto "

static void a_board_that_slows_down_gives_up_samples(void)
{
    if (has_mpi())
        check_slowed_run(STEADY_JOB, FOLLOWING, "they now take");
}

/*
 * A stage's work must outlast its turns between two stops, or it is only ever stopped in a wait.
 * With six layers it does so wherever a busy machine's timings put the cut.
 */
#define LONGER_JOB                                                                                 \
    "zoo:bert-base,layers=6,heads=4,vocabulary=300,width=128,length=64 --data synthetic "          \
    "--threads 1 --json --batch 8 --lr 0.001"

static void a_stage_that_slows_down_is_named(void)
{
    if (!has_mpi())
        return;
    check_slowed_run(LONGER_JOB, "--layout pipeline", "without --layout");
    CU_ASSERT(file_holds("notes", "times slower"));
}

/* A sample keeps some 4 MiB of activations. */
#define ROOMY_JOB                                                                                  \
    "zoo:bert-base,layers=4,heads=4,vocabulary=300,width=64,length=256 --data synthetic "          \
    "--threads 1 --json --batch 8 --lr 0.001 --search off"

/* The budget in which rank 0 just holds half of the samples. */
static unsigned long least_mib_of_half(void)
{
    static const char advice[] = "Try --budget ";
    for (unsigned long mib = 1;;) {
        const struct outcome *run = launch_finish(start_ranks(
            "-n 1 ./command train " ROOMY_JOB " --steps 1 --cluster --layout data --no-paging "
            "--no-remat --budget %luM : -n 1 ./command train " ROOMY_JOB " --cluster",
            mib));
        if (run->status == 0)
            return mib;
        REQUIRE(run->status == 3 && strstr(run->err, advice));
        unsigned long advised_mib = strtoul(strstr(run->err, advice) + strlen(advice), NULL, 10);
        REQUIRE(advised_mib > mib);
        mib = advised_mib;
    }
}

static void a_board_refuses_samples_that_it_could_neither_hold_nor_page(void)
{
    if (!has_mpi())
        return;
    unsigned long mib = least_mib_of_half();
    char flags[128];
    snprintf(flags, sizeof flags, FOLLOWING "--no-remat --no-paging --budget %luM", mib + 1);
    check_slowed_run(ROOMY_JOB, flags, "no room for more samples");
    snprintf(flags, sizeof flags, FOLLOWING "--no-remat --max-writes 1M --budget %luM", mib + 5);
    check_slowed_run(ROOMY_JOB, flags, "no room for more samples");
}

#define LONG_RUN JOB("bert") " --batch 4 --steps 150 --lr 0.002 --momentum 0.5"

static void a_run_that_loses_a_rank_resumes_on_fewer(void)
{
    if (!has_mpi())
        return;
    pid_t launcher = start_ranks("-n 4 ./command train " LONG_RUN
                                 " --run-dir lost --checkpoint-every 1 --cluster --layout 1x2,2");
    wait_for_file(launcher, "lost/last.ckpt.previous");
    REQUIRE(kill(process_of_rank(launcher, 3), SIGKILL) == 0);
    CHECK(launch_finish(launcher)->status != 0, "the run outlived its rank");

    const struct outcome *run = finish_ok(start_ranks(
        "-n 3 ./command train " LONG_RUN " --run-dir lost --out all.safetensors --cluster "
        "--layout 1,1x2 --shares 1,1,3"));
    double done = number_of(run->last, "resumed_steps");
    CHECK(done > 0 && done < 150, "it went on from step %g", done);
    ebbtrain_ok("train " LONG_RUN " --out one.safetensors");
    check_weights("resumed");
}

/* mpirun notices a process that ends. A board that loses its power only falls silent. */
static void a_silent_rank_leaves_none_hanging(void)
{
    if (!has_mpi())
        return;
    pid_t launcher = start_ranks("-n 3 ./command train " JOB(
        "regressor") " --steps 100000 --run-dir silent --checkpoint-every 5 "
                     "--cluster --layout data --cluster-timeout 2");
    wait_for_file(launcher, "silent/last.ckpt");
    REQUIRE(kill(process_of_rank(launcher, 2), SIGSTOP) == 0);
    check_stopped(launch_finish(launcher), 1, "has not answered for 2 s");
}

static void a_rank_that_never_starts_mpi_leaves_none_hanging(void)
{
    if (has_mpi())
        check_stopped(launch_finish(start_ranks("-n 1 ./command train " JOB(
                          "regressor") " --cluster --cluster-timeout 0.25 : -n 1 sleep 600")),
                      1, "did not answer while MPI started");
}

/* Not every launcher ends the others when one rank fails. */
static void ranks_end_by_themselves_after_a_failure(void)
{
    if (!has_mpi())
        return;
    const char *lenient = open_mpi_release() < 5 ? "--mca orte_abort_on_non_zero_status 0"
                                                 : "--runtime-options error-nonzero-status=false";
    const struct outcome *run = launch_finish(start_ranks(
        "%s -n 4 ./command train " JOB("regressor") " --cluster --layout 3x2 --cluster-timeout 5",
        lenient));
    check_says(run, "needs more boards");
    CHECK(count_messages(run->err) == 1 && !strstr(run->err, "MPI_ERRORS_ARE_FATAL") &&
              !strstr(run->err, "terminated"),
          "a rank was ended by force:\n%s", run->err);
}

#define ENDLESS_RUN                                                                                \
    "-n 2 ./command train " JOB("regressor") " --steps 10000000 --cluster --layout data"

/*
 * mpirun reads no more output from then on, and quick steps soon fill what rank 0 writes to.
 * Open MPI 5 kills the ranks a quarter of a second later, so only earlier checkpoints are certain.
 */
static void ctrl_c_leaves_a_checkpoint_to_resume(void)
{
    if (!has_mpi())
        return;
    bool allows_time = open_mpi_release() < 5;
    pid_t launcher = start_ranks("%s" ENDLESS_RUN " --run-dir stopped --checkpoint-every %s",
                                 allows_time ? "--mca odls_base_sigkill_timeout 2 " : "",
                                 allows_time ? "1h" : "20");
    wait_for_file(launcher, allows_time ? "stopped/metrics.jsonl" : "stopped/last.ckpt");
    REQUIRE(kill(launcher, SIGINT) == 0);
    launch_finish(launcher);
    ebbtrain_ok("export stopped --out stopped.onnx");
}

static void sigterm_to_rank_0_saves_a_checkpoint(void)
{
    if (!has_mpi())
        return;
    pid_t launcher = start_ranks(ENDLESS_RUN " --run-dir told --checkpoint-every 1h");
    wait_for_file(launcher, "told/metrics.jsonl");
    wait_for_growth(launcher, "told/metrics.jsonl", 1);
    REQUIRE(kill(process_of_rank(launcher, 0), SIGTERM) == 0);
    check_stopped(launch_finish(launcher), 1, "interrupted");
    CU_ASSERT(exists("told/last.ckpt"));
}

static void a_note_on_the_data_is_printed_once(void)
{
    if (!has_mpi())
        return;
    FILE *table = fopen("rows.csv", "we");
    REQUIRE(table && fputs("a,b,kind\n1,2,x\n2,1,y\n3,5,x\n", table) >= 0 && fclose(table) == 0);
    const struct outcome *run = finish_ok(start_ranks(
        "-n 2 ./command train zoo:mlp --data rows.csv --label kind --threads 1 --cluster"));
    const char *note = strstr(run->err, "note: rows.csv: 3 rows");
    CHECK(note && !strstr(note + 1, "note: rows.csv: 3 rows"), "it said:\n%s", run->err);
}

static void ranks_without_the_flag_say_that_they_work_alone(void)
{
    if (has_mpi())
        check_says(finish_ok(start_ranks(
                       "-n 2 ./command train zoo:mlp --data synthetic --steps 1 --threads 1")),
                   "each works alone");
}

static void what_cannot_be_shared_is_refused(void)
{
    if (!has_mpi())
        return;
    check_stopped(
        launch_finish(start_ranks("-n 2 ./command train " JOB("resnet") " --cluster --layout 2x2")),
        2, "needs more boards than the 2 here");
    check_stopped(launch_finish(start_ranks("-n 2 ./command train " JOB(
                      "resnet") " --cluster --layout pipeline --micro-batches 2")),
                  2, "Try --freeze-norm");
    check_stopped(
        launch_finish(start_ranks("-n 2 ./command train " JOB("conditional") " --cluster")), 2,
        "trains on one board alone");
}

TEST_MAIN(TEST(data_parallelism_matches), TEST(small_optimizers_match),
          TEST(pipeline_parallelism_matches), TEST(tensor_parallelism_matches),
          TEST(a_tensor_layout_matches_with_frozen_weights),
          TEST(mixtures_with_uneven_shares_match), TEST(the_layout_that_the_search_chooses_matches),
          TEST(dropout_draws_the_same_masks), TEST(large_tensors_travel_in_chunks),
          TEST(several_outputs_and_a_models_own_loss_match),
          TEST(each_rank_pages_within_the_budget_that_a_refusal_names),
          TEST(a_paced_board_is_named_and_the_time_limit_holds),
          TEST(ranks_that_disagree_stop_with_one_message),
          TEST(a_run_that_loses_a_rank_resumes_on_fewer), TEST(a_silent_rank_leaves_none_hanging),
          TEST(a_board_that_slows_down_gives_up_samples), TEST(a_stage_that_slows_down_is_named),
          TEST(a_board_refuses_samples_that_it_could_neither_hold_nor_page),
          TEST(a_rank_that_never_starts_mpi_leaves_none_hanging),
          TEST(ranks_end_by_themselves_after_a_failure), TEST(ctrl_c_leaves_a_checkpoint_to_resume),
          TEST(sigterm_to_rank_0_saves_a_checkpoint), TEST(a_note_on_the_data_is_printed_once),
          TEST(ranks_without_the_flag_say_that_they_work_alone),
          TEST(what_cannot_be_shared_is_refused))
