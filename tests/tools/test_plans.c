/* Saved plans, deadlines, wear and reports, through the command. */
#include "tests/tools/command.h"
#include "tests/tools/files.h"
#include "tests/tools/runs.h"

#include <ebbtrain/ebbtrain.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HOSTILE_NAME "</script><img src=x onerror=alert(\"x\")>'\\"
#define HOSTILE_AS_HTML "&#60;/script&#62;&#60;img src=x onerror=alert(&#34;x&#34;)&#62;&#39;\\"

#define CHAIN                                                                                      \
    "chain.onnx --batch 128 --tile 1M --threads 1 --optimizer sgd --search off "                   \
    "--profile fixed.json --json"
#define TRAIN "train " CHAIN " --data synthetic"

static json_t *load_json(const char *path)
{
    json_error_t failure;
    json_t *root = json_load_file(test_path(path), JSON_REJECT_DUPLICATES, &failure);
    REQUIRE(CHECK(root != NULL, "%s, line %d: %s", path, failure.line, failure.text));
    return root;
}

/* A task takes 10 ms and a transfer 1 ms a MB, so that no plan depends on what was measured. */
static void fix_costs(const char *path)
{
    json_t *profile = load_json(path), *seconds;
    const char *signature;
    json_object_foreach (json_object_get(profile, "task_seconds"), signature, seconds)
        json_real_set(seconds, 0.01);
    json_t *costs =
        json_pack("{s:[fff], s:[fff], s:f, s:f, s:f}", "read_bytes_per_second", 1e9, 1e9, 1e9,
                  "write_bytes_per_second", 1e9, 1e9, 1e9, "read_latency_seconds", 0.0,
                  "write_latency_seconds", 0.0, "cpu_seconds_per_byte", 0.0);
    REQUIRE(json_object_update_new(json_array_get(json_object_get(profile, "storage"), 0), costs) ==
            0);
    REQUIRE(json_dump_file(profile, test_path(path), 0) == 0);
    json_decref(profile);
}

/* Makes the chain and its profile. Returns a budget that holds most of its activations. */
static uint64_t tight_budget(void)
{
    static uint64_t budget_bytes;
    if (budget_bytes)
        return budget_bytes;
    save_chain(HOSTILE_NAME);
    budget_bytes = named_least_budget("plan " CHAIN) + MIB;
    ebbtrain_ok("plan " CHAIN " --budget %" PRIu64, budget_bytes);
    fix_costs("fixed.json");
    return budget_bytes;
}

static const struct outcome *run_tight(const char *command, const char *flags)
{
    return ebbtrain("%s --budget %" PRIu64 " %s", command, tight_budget(), flags);
}

static const json_t *answer_of(const struct outcome *run)
{
    REQUIRE(CHECK(run->status == 0, "`%s` exited %d:\n%s", run->line, run->status, run->err));
    return run->last;
}

/* ---- Saved plans ---- */

static void check_saved_plan_runs(const json_t *forecast)
{
    double written_bytes = number_of(forecast, "paged_out_bytes");
    double replays = number_of(forecast, "recomputed_tasks");
    CU_ASSERT(written_bytes + replays > 0);
    const struct outcome *run = run_tight(TRAIN, "--steps 2 --plan saved.plan --out saved.onnx");
    CU_ASSERT(number_of(answer_of(run), "paged_out_bytes") == written_bytes);
    CU_ASSERT(number_of(run->last, "recomputed_tasks") == replays);
    check_peak_rss(run, tight_budget());
    answer_of(run_tight(TRAIN, "--steps 2 --out solved.onnx"));
    CU_ASSERT(same_contents("saved.onnx", "solved.onnx"));
}

static void a_saved_plan_gives_the_same_bits(void)
{
    /* Solving would page, so replays show that it is the saved plan that runs. */
    const json_t *forecast =
        answer_of(run_tight("plan " CHAIN, "--max-writes 1M --out saved.plan"));
    CU_ASSERT(number_of(forecast, "recomputed_tasks") > 0);
    check_saved_plan_runs(forecast);
    CHECK_REFUSED(ebbtrain("train zoo:smallcnn --data synthetic --threads 1 --plan saved.plan"), 2,
                  "another model");
    CHECK_REFUSED(run_tight(TRAIN, "--plan chain.onnx"), 2, "not a plan");
    CHECK_REFUSED(run_tight("plan " CHAIN, "--out missing/saved.plan"), 2, "missing/saved.plan");
}

static void an_exact_plan_runs(void)
{
    CHECK_REFUSED(run_tight(TRAIN, "--solver milp"), 2, "train --plan");
    CHECK_REFUSED(run_tight(TRAIN, "--solver lp-round"), 2, "plan --out");
    const struct outcome *run =
        run_tight("plan " CHAIN, "--solver milp --no-paging --out saved.plan");
    if (strstr(run->err, "needs CBC"))
        test_skip("CBC is not built");
    else
        check_saved_plan_runs(answer_of(run));
}

/* ---- Problem files ---- */

/*
 * At 20 bytes tensor 0 must leave while task 2 runs. Replaying it takes 1 s and 10 J; paging it
 * stalls for 1.5 s, and takes 1.5 J.
 */
static void write_problem(void)
{
    json_t *problem = json_loads(
        "{\"version\":1,\"tensors\":[{\"bytes\":10},{\"bytes\":10},{\"bytes\":10}],\"tasks\":["
        "{\"seconds\":1,\"reads\":[],\"writes\":[0]},{\"seconds\":0.5,\"reads\":[0],\"writes\":[1]}"
        ","
        "{\"seconds\":1,\"reads\":[1],\"writes\":[2]},{\"seconds\":1,\"reads\":[0,2],\"writes\":[]}"
        "],"
        "\"storage\":{\"read_bytes_per_second\":10,\"write_bytes_per_second\":10},"
        "\"power\":{\"idle_watts\":1,\"compute_watts\":9}}",
        0, NULL);
    json_t *tensor = json_array_get(json_object_get(problem, "tensors"), 0);
    REQUIRE(json_object_set_new(tensor, "name", json_string(HOSTILE_NAME)) == 0);
    REQUIRE(json_dump_file(problem, test_path("problem.json"), 0) == 0);
    json_decref(problem);
}

static void a_problem_takes_an_objective_and_a_deadline(void)
{
    write_problem();
    const char *plan = "plan problem.json --budget 20 --json";
    CU_ASSERT(number_of(ebbtrain_ok("%s", plan)->last, "seconds") == 4.5);
    CU_ASSERT(number_of(ebbtrain_ok("%s --objective energy", plan)->last, "joules") == 36.5);
    const struct outcome *run = ebbtrain_ok("%s --objective energy --step-deadline 4.9", plan);
    CU_ASSERT(number_of(run->last, "joules") == 45);
    CHECK_REFUSED(ebbtrain("%s --step-deadline 4", plan), 3, "4.5");

    copy_replacing("problem.json", "malformed.json", "\"reads\"", "\"raeds\"");
    CHECK_REFUSED(ebbtrain("plan malformed.json --html malformed.html"), 2, "task 0");
    CU_ASSERT(count_matches("malformed.html*") == 0);
}

/* ---- Deadlines, energy and wear ---- */

static void an_impossible_deadline_names_one_that_works(void)
{
    const struct outcome *refusal = run_tight(TRAIN, "--objective energy --step-deadline 0.001");
    CHECK_REFUSED(refusal, 3, "--step-deadline ");
    const char *advice = strstr(refusal->err, "--step-deadline ");
    REQUIRE(advice != NULL);
    double seconds = strtod(strchr(advice, ' '), NULL);
    char flags[128];
    snprintf(flags, sizeof flags, "--steps 1 --objective energy --step-deadline %g", seconds);
    double predicted = number_of(answer_of(run_tight(TRAIN, flags)), "predicted_step_seconds");
    CU_ASSERT(predicted <= seconds * 1.000001 && predicted > seconds * 0.98);
}

static void energy_follows_the_power_given(void)
{
    const json_t *forecast = answer_of(run_tight("plan " CHAIN, "--power 2,7 --no-paging"));
    CU_ASSERT_DOUBLE_EQUAL(number_of(forecast, "joules"),
                           7 * number_of(forecast, "predicted_step_seconds"), 1e-6);
    CU_ASSERT_STRING_EQUAL(text_of(forecast, "energy"), "modelled");
    static const char *const bad[] = {"7", "7,2", "0,0", "2,7,", "2,7,1,1", "2,-7", "a,b"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        CHECK_REFUSED(ebbtrain("plan chain.onnx --power %s", bad[i]), 2, "IDLE,LOAD");
    CHECK_REFUSED(ebbtrain("plan chain.onnx --max-writes lots"), 2, "or unlimited");
}

static void the_allowance_turns_paging_into_recomputation(void)
{
    const json_t *forecast = answer_of(run_tight("plan " CHAIN, "--max-writes unlimited"));
    CU_ASSERT(number_of(forecast, "paged_out_bytes") > 0 &&
              number_of(forecast, "recomputed_tasks") == 0);

    /* A short run need not wait, and still spares the storage where it can. */
    double free_bytes = number_of(forecast, "paged_out_bytes");
    forecast = answer_of(run_tight("plan " CHAIN, "--max-writes 1G --steps 10"));
    CU_ASSERT(number_of(forecast, "paged_out_bytes") < free_bytes &&
              number_of(forecast, "recomputed_tasks") > 0);
    forecast = answer_of(run_tight("plan " CHAIN, "--max-writes 1G --steps 10 --no-remat"));
    CU_ASSERT(number_of(forecast, "paged_out_bytes") > 0);
    CU_ASSERT(number_of(forecast, "paced_seconds") == 0);

    static const char *const long_runs[] = {"--max-writes 1G", "--max-writes 1G --steps 10000",
                                            "--max-writes 1G --data synthetic --epochs 10000"};
    for (size_t i = 0; i < COUNT_OF(long_runs); i++) {
        forecast = answer_of(run_tight("plan " CHAIN, long_runs[i]));
        CU_ASSERT(number_of(forecast, "recomputed_tasks") > 0);
        CU_ASSERT(number_of(forecast, "paced_seconds") == 0);
        /* A run keeps to the daily rate, unless all of it writes less than a day's allowance. */
        double bytes = number_of(forecast, "written_bytes_per_day");
        if (!json_is_null(json_object_get(forecast, "steps")))
            bytes =
                MIN(bytes, number_of(forecast, "steps") * number_of(forecast, "paged_out_bytes"));
        CHECK(bytes <= (double)GIB, "%s writes %g bytes in a day", long_runs[i], bytes);
    }
}

/* The second step would wait for minutes, so the run is interrupted once the first has spoken. */
static void a_paced_run_says_so(void)
{
    char arguments[256];
    snprintf(arguments, sizeof arguments,
             TRAIN " --budget %" PRIu64
                   " --steps 10000 --no-remat --max-writes 1G --wait-for-writes",
             tight_budget());
    int out;
    pid_t child = launch_until(arguments, "\"step\"", &out);
    kill(child, SIGINT);
    const struct outcome *run = launch_drain(child, out);
    CHECK_REFUSED(run, 1, "interrupted after step 1 ");
    CU_ASSERT(strstr(run->err, "note: a step writes") && strstr(run->err, "each step is paced"));
}

/* ---- Reports ---- */

struct trace_totals {
    double replays, written_bytes, peak_bytes, end_microseconds;
    bool has_hostile_name;
};

static struct trace_totals sum_trace(const char *path, int process)
{
    struct trace_totals totals = {0};
    json_t *trace = load_json(path), *event;
    size_t index;
    json_array_foreach (json_object_get(trace, "traceEvents"), index, event) {
        const json_t *details = json_object_get(event, "args");
        if (number_of(event, "pid") != process)
            continue;
        if (strcmp(text_of(event, "name"), "memory") == 0)
            totals.peak_bytes = MAX(totals.peak_bytes, number_of(details, "bytes"));
        if (strcmp(text_of(event, "ph"), "X") != 0)
            continue;
        CU_ASSERT(number_of(event, "ts") >= 0 && number_of(event, "dur") >= 0);
        double end = number_of(event, "ts") + number_of(event, "dur");
        totals.end_microseconds = MAX(totals.end_microseconds, end);
        totals.replays += strcmp(text_of(event, "cat"), "replay") == 0;
        if (strcmp(text_of(event, "cat"), "write") == 0)
            totals.written_bytes += number_of(details, "bytes");
        totals.has_hostile_name |= strstr(text_of(details, "of"), HOSTILE_NAME) != NULL;
    }
    json_decref(trace);
    return totals;
}

static void check_page(const char *path, const char *wanted)
{
    char *page = read_file(path, NULL);
    CHECK(strstr(page, wanted) && strstr(page, "</html>"), "%s lacks %s", path, wanted);
    static const char *const forbidden[] = {"<script", "</script", "<img",
                                            "http:",   "https:",   "nan"};
    for (size_t i = 0; i < COUNT_OF(forbidden); i++)
        CHECK(!strstr(page, forbidden[i]), "%s holds %s", path, forbidden[i]);
    free(page);
}

static void a_problem_is_reported_with_its_names_as_text(void)
{
    write_problem();
    ebbtrain_ok("plan problem.json --budget 20 --objective energy --trace p.trace --html p.html");
    struct trace_totals planned = sum_trace("p.trace", 1);
    CU_ASSERT(planned.has_hostile_name && planned.end_microseconds == 5e6);
    CU_ASSERT(planned.peak_bytes == 20 && planned.written_bytes == 10 && planned.replays == 0);
    check_page("p.html", HOSTILE_AS_HTML);
    check_page("p.html", "<tr class=\"chosen\"><td>20<td>5 s<td>36.5 J<td>10 B");
    check_page("p.html", "<tr><td>30<td>3.5 s<td>35 J<td>0 B");

    ebbtrain_ok("plan problem.json --budget 20 --trace p.trace");
    CU_ASSERT(sum_trace("p.trace", 1).replays == 1);
}

static void a_model_is_reported_at_other_budgets(void)
{
    const json_t *forecast = answer_of(run_tight("plan " CHAIN, "--trace m.trace --html m.html"));
    CU_ASSERT(sum_trace("m.trace", 1).written_bytes == number_of(forecast, "paged_out_bytes"));
    char *page = read_file("m.html", NULL);
    CU_ASSERT(strstr(page, "<polyline") && !strstr(page, "no plan"));
    free(page);
    check_page("m.html", HOSTILE_AS_HTML);
    check_page("m.html", "<td>0 B<td>0 B<td>0 B<td>0 of ");
}

static void training_is_reported_inside_the_budget(void)
{
    const struct outcome *run = run_tight(TRAIN, "--steps 3 --trace t.trace --html t.html");
    const json_t *done = answer_of(run);
    check_peak_rss(run, tight_budget());
    for (int process = 1; process <= 2; process++) {
        struct trace_totals totals = sum_trace("t.trace", process);
        CU_ASSERT(totals.written_bytes > 0 && totals.has_hostile_name);
        CU_ASSERT(totals.written_bytes == number_of(done, "paged_out_bytes"));
        CU_ASSERT(totals.peak_bytes <= number_of(done, "predicted_ram_bytes"));
        CU_ASSERT(totals.peak_bytes > 0.8 * (double)tight_budget());
    }
    double second_step_seconds = number_of(json_array_get(run->lines, 1), "seconds");
    CU_ASSERT(sum_trace("t.trace", 2).end_microseconds <= second_step_seconds * 1e6);
    check_page("t.html", "Measured");
}

static void a_report_is_whole_or_absent(void)
{
    const struct outcome *run = run_tight(TRAIN, "--html missing/t.html");
    CHECK_REFUSED(run, 2, "missing/t.html");
    CU_ASSERT(run->last == NULL);
    CHECK_REFUSED(run_tight(TRAIN, "--trace ."), 2, "not a file");
    CHECK_REFUSED(run_tight(TRAIN, "--trace chain.onnx"), 2, "another use");

    write_problem();
    pid_t child = launch_start(&(struct launch){.most_file_bytes = 2 * KIB},
                               "plan problem.json --html cut.html");
    CHECK_REFUSED(launch_finish(child), 1, "cut.html");
    CU_ASSERT(count_matches("cut.html*") == 0);
}

static void a_result_never_replaces_an_input(void)
{
    write_file("board.json", "{}", 2);
    CHECK_REFUSED(ebbtrain("plan zoo:smallcnn --profile board.json --out ./board.json"), 2,
                  "another use here");
}

TEST_MAIN(TEST(a_result_never_replaces_an_input), TEST(a_saved_plan_gives_the_same_bits),
          TEST(an_exact_plan_runs), TEST(a_problem_takes_an_objective_and_a_deadline),
          TEST(an_impossible_deadline_names_one_that_works), TEST(energy_follows_the_power_given),
          TEST(the_allowance_turns_paging_into_recomputation), TEST(a_paced_run_says_so),
          TEST(a_problem_is_reported_with_its_names_as_text),
          TEST(a_model_is_reported_at_other_budgets), TEST(training_is_reported_inside_the_budget),
          TEST(a_report_is_whole_or_absent))
