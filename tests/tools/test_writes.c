/* The account of all that a run writes, the forecast of it, and runs that would wait. */
#include "base/clock.h"
#include "base/output.h"
#include "base/tally.h"
#include "io/account.h"
#include "tests/support/disks.h"
#include "tests/support/photo_files.h"
#include "tests/tools/daemon.h"
#include "tests/tools/runs.h"

#include <ebbtrain/fit.h>
#include <glob.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <sys/wait.h>

#define TABLE                                                                                      \
    " --data log.csv --label state --batch 50 --lr 1e-3 --threads 1 --search off --budget 64M"
#define TINY "zoo:mlp,width=8,layers=1" TABLE
#define WIDE "zoo:mlp,width=200" TABLE /* a checkpoint takes about 500 KB */
#define DAY_SECONDS 86400.0

static void write_table(void)
{
    char text[4096] = "a,b,state\n";
    for (int row = 0; row < 200; row++)
        snprintf(text + strlen(text), 20, "%d.%d,%d,%c\n", row % 3, row % 7, row % 5,
                 "xyz"[row % 3]);
    write_text("log.csv", text);
}

static void write_photos(const char *folder, int first, int count)
{
    for (int i = first; i < first + count; i++) {
        char name[64];
        snprintf(name, sizeof name, "%s/%s/%d.png", folder, i % 2 ? "dark" : "light", i);
        write_shade(name, i % 2 ? i : 255 - i);
    }
}

/* As of the file's last change, so that nothing has drained since. */
static double spent_in(const char *path)
{
    char *text = read_file(path, NULL), *field = strstr(text, "spent_bytes ");
    double bytes = field ? strtod(field + strlen("spent_bytes "), NULL) : -1;
    free(text);
    return bytes;
}

static void spend(const char *name, uint64_t bytes_per_day, uint64_t bytes)
{
    struct account account = {.bytes_per_day = bytes_per_day};
    REQUIRE_OK(account_open(&account, test_path(name), &test_error));
    REQUIRE_OK(account_add(&account, bytes, &test_error));
    account_close(&account);
}

static void check_near(double bytes, double wanted_bytes, double share, const char *what)
{
    CHECK(fabs(bytes - wanted_bytes) <= share * wanted_bytes, "%s is %.0f, and not %.0f", what,
          bytes, wanted_bytes);
}

/* ---- The account ---- */

static void writes_count_in_whole_blocks(void)
{
    static const char zeros[3 * TALLY_BLOCK_BYTES];
    struct output output;
    REQUIRE_OK(output_open(test_path("blocks"), 0, &output, &test_error));
    uint64_t before = tally_thread_bytes();
    for (uint64_t offset = 0; offset < 5000; offset += 100)
        REQUIRE_OK(file_write(&output.file, offset, zeros, 100, &test_error));
    CU_ASSERT(tally_thread_bytes() - before == 2 * TALLY_BLOCK_BYTES);

    /* The second block has gone to the device, and goes again with the next byte. */
    REQUIRE_OK(file_sync(&output.file, &test_error));
    REQUIRE_OK(file_write(&output.file, 5000, zeros, 1, &test_error));
    CU_ASSERT(tally_thread_bytes() - before == 3 * TALLY_BLOCK_BYTES);
    REQUIRE_OK(file_write(&output.file, 5001, zeros, sizeof zeros, &test_error));
    CU_ASSERT(tally_thread_bytes() - before == 6 * TALLY_BLOCK_BYTES);
    output_close(&output);
}

static void decoded_photos_are_booked_by_any_command(void)
{
    enter_test_folder();
    write_photos("photos", 0, 20);
    static const char job[] = "zoo:smallcnn,channels=3,classes=2,size=160 --data photos --batch 2 "
                              "--threads 1 --max-writes 10M --write-ledger photos.ledger";
    CHECK_REFUSED(ebbtrain("plan %s --plan missing.plan", job), 2, "missing.plan");
    CU_ASSERT(spent_in("photos.ledger") >= 20 * 160 * 160 * 3 - 10000);
}

static void arrays_are_unpacked_once_until_they_change(void)
{
    static float values[4000 * 11];
    enter_test_folder();
    REQUIRE(mkdir("packed", 0777) == 0);
    write_npy("packed/y.npy", "<f4", "4000, 3", values, sizeof values / 11 * 3);
    const struct launch gzip = {"gzip", .is_system = true};
    double losses[3];
    for (int run = 0; run < 3; run++) {
        if (run != 1) {
            for (size_t i = 0; i < COUNT_OF(values); i++)
                values[i] = (float)run;
            write_npy("packed/x.npy", "<f4", "4000, 11", values, sizeof values);
            REQUIRE(launch_finish(launch_start(&gzip, "-f packed/x.npy"))->status == 0);
        }
        losses[run] = number_of(ebbtrain_ok("eval " MODEL " --data packed --steps 1 --threads 1 "
                                            "--max-writes 10M --write-ledger packed.ledger --json")
                                    ->last,
                                "loss");
        CU_ASSERT(floor(spent_in("packed.ledger") / (0.95 * sizeof values)) == (run < 2 ? 1 : 2));
    }
    CU_ASSERT(losses[0] == losses[1] && losses[2] != losses[1]);
}

static size_t count_accounts(glob_t *found)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/ebbtrain/writes-*", getenv("XDG_STATE_HOME"));
    return glob(pattern, 0, NULL, found) == 0 ? found->gl_pathc : 0;
}

static void each_disk_keeps_an_account_across_runs(void)
{
    glob_t found;
    write_table();
    tree_start("no-disks");
    ebbtrain_ok("train " WIDE " --epochs 1 --out none.onnx");
    CU_ASSERT(count_accounts(&found) == 0);

    tree_start("cards");
    tree_write("sys/devices/mmc0/block/mmcblk0", "device/type=SD,device/cid=1,size=65536");
    tree_write("sys/devices/mmc1/block/mmcblk1", "device/type=SD,device/cid=2,size=65536");
    place_on_device(test_path(""), "mmc0/block/mmcblk0");
    double bytes = 0;
    for (int runs = 0; runs < 2; runs++)
        bytes +=
            number_of(ebbtrain_ok("train " WIDE " --epochs 1 --run-dir card%d --json", runs)->last,
                      "written_bytes");
    REQUIRE(count_accounts(&found) == 1);
    check_near(spent_in(found.gl_pathv[0]), bytes, 0.05, "the account");
    globfree(&found);

    place_on_device(test_path(""), "mmc1/block/mmcblk1");
    ebbtrain_ok("train " WIDE " --epochs 1 --out other.onnx --max-writes unlimited");
    CU_ASSERT(count_accounts(&found) == 2);
    bytes = spent_in(found.gl_pathv[0]) + spent_in(found.gl_pathv[1]);

    /* A program that makes no trainer books its writes as it exits. */
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        static const char zeros[MIB];
        exit(output_whole("saved", zeros, sizeof zeros, NULL));
    }
    REQUIRE(waitpid(child, NULL, 0) == child);
    check_near(spent_in(found.gl_pathv[0]) + spent_in(found.gl_pathv[1]) - bytes, MIB, 0.05,
               "the account's growth");
    globfree(&found);
    unsetenv("EBB_SENSOR_ROOT");
}

/* ---- The forecast ---- */

static void the_forecast_has_every_save(void)
{
    static const char job[] = WIDE " --val 0.25 --epochs 3 --checkpoint-every 4 --lr 1e-4 "
                                   "--run-dir whole --out whole.onnx --max-time 1h --json";
    write_table();
    double planned = number_of(ebbtrain_ok("plan %s", job)->last, "predicted_written_bytes");
    CU_ASSERT(!exists("whole") && !exists("whole.onnx"));
    const json_t *done = ebbtrain_ok("train %s", job)->last;
    CU_ASSERT(number_of(done, "checkpoints") == 6 && number_of(done, "predicted_checkpoints") == 6);
    check_near(planned, number_of(done, "written_bytes"), 0.1, "the plan's total");
    check_near(number_of(done, "predicted_written_bytes"), planned, 0.1, "the run's own total");

    const struct outcome *run = ebbtrain_ok("plan " TINY " --epochs 1 --html whole.html");
    char *page = read_file("whole.html", NULL), *total = strstr(page, "Total time");
    CU_ASSERT(strncmp(run->out, "total ", 6) == 0 && total && total < strstr(page, "Predicted"));
    free(page);
}

/* Every label of the validation set is wrong, so its loss soon rises. */
static void the_best_checkpoint_waits_in_ram(void)
{
    static const char job[] = "train " WIDE " --val wrong.csv --epochs 30 --patience 2 --json "
                              "--max-writes 8M --checkpoint-every 1000 --tile 256K";
    write_table();
    write_text("wrong.csv", "a,b,state\n0.0,0,z\n1.1,1,x\n2.2,2,x\n");
    const struct outcome *run = ebbtrain_ok("%s --write-ledger 1 --run-dir roomy", job);
    CU_ASSERT_STRING_EQUAL(text_of(run->last, "ending"), "early-stop");
    CU_ASSERT(number_of(run->last, "checkpoints") == 2);
    check_near(number_of(run->last, "predicted_written_bytes"),
               number_of(run->last, "written_bytes"), 0.1, "the forecast");
    uint64_t ram_bytes = (uint64_t)number_of(run->last, "predicted_ram_bytes");
    check_peak_rss(run, ram_bytes);
    ebbtrain_ok("export roomy --checkpoint best --out held.onnx");
    CU_ASSERT(same_contents("held.onnx", "roomy/model.onnx"));

    run = ebbtrain_ok("%s --write-ledger 2 --out unsaved.onnx", job);
    CU_ASSERT(number_of(run->last, "checkpoints") == 0);
    CU_ASSERT(same_contents("unsaved.onnx", "held.onnx"));

    /* Without room each best is written. Thirty would wait for a day, but it may stop before. */
    run = ebbtrain_ok("%s --write-ledger 3 --run-dir tight --budget %" PRIu64, job, ram_bytes);
    CU_ASSERT(number_of(run->last, "predicted_checkpoints") == 31);
    CU_ASSERT(same_contents("tight/model.onnx", "held.onnx"));
}

static void checkpoints_can_get_a_run_refused(void)
{
    static const char job[] = WIDE " --checkpoint-every 4 --max-writes 2M --run-dir best";
    write_table();
    const struct outcome *run = ebbtrain("train %s --epochs 10", job);
    CHECK_REFUSED(run, 3, "in 10 checkpoints");
    const char *way = strstr(run->err, "--epochs ");
    REQUIRE(way && strstr(run->err, "--wait-for-writes") && !exists("best"));
    long epochs = strtol(way + strlen("--epochs "), NULL, 10);
    run = ebbtrain_ok("train %s --epochs %ld --max-time 1m --json", job, epochs);
    CU_ASSERT_STRING_EQUAL(text_of(run->last, "ending"), "finished");
}

static void a_refusal_names_a_budget_that_does_not_wait(void)
{
    static const char job[] = "chain.onnx --data synthetic --steps 10000 --batch 128 --threads 1 "
                              "--optimizer sgd --search off --no-remat --max-writes 1G";
    save_chain("a");
    char line[256];
    snprintf(line, sizeof line, "train %s", job);
    uint64_t budget_bytes = named_least_budget(line) + 4 * MIB;
    const struct outcome *run = ebbtrain("%s --budget %" PRIu64, line, budget_bytes);
    CHECK_REFUSED(run, 3, "by paging");
    check_peak_rss(run, budget_bytes);
    const char *way = strstr(run->err, "ways out: --budget ");
    REQUIRE(way && strstr(run->err, "--batch ") && strstr(run->err, "SSD"));
    CU_ASSERT(!strstr(run->err, "e+0"));
    long mib = strtol(way + strlen("ways out: --budget "), NULL, 10);
    run = ebbtrain_ok("plan %s --budget %ldM --json", job, mib);
    CU_ASSERT(json_is_false(json_object_get(run->last, "mostly_waits")));
}

static double validating_seconds(const char *share)
{
    const json_t *plan = ebbtrain_ok("plan " WIDE " --epochs 3 --json --val %s", share)->last;
    const json_t *part = json_object_get(json_object_get(plan, "predicted_parts"), "validation");
    return number_of(part, "seconds") / number_of(plan, "compute_seconds");
}

static double saving_seconds(const char *output)
{
    const json_t *plan =
        ebbtrain_ok("plan zoo:mlp,width=2000,layers=3" TABLE " --lora 2 --steps 1 --json %s",
                    output)
            ->last;
    return number_of(json_object_get(json_object_get(plan, "predicted_parts"), "results"),
                     "seconds");
}

/* --max-time sets the same time aside. */
static void an_adapter_is_not_priced_as_its_model(void)
{
    write_table();
    CU_ASSERT(saving_seconds("--adapter-out a.safetensors") < 0.5 * saving_seconds("--out m.onnx"));
}

static void only_classes_take_a_pass_for_the_page(void)
{
    write_table();
    validating_seconds("0.5"); /* measures the tasks */
    double classes =
        validating_seconds("0.5 --run-dir unused") / validating_seconds("0.5 --out m.onnx");
    validating_seconds("0.5 --loss mse");
    double values = validating_seconds("0.5 --loss mse --run-dir unused") /
                    validating_seconds("0.5 --loss mse --out m.onnx");
    CHECK(fabs(classes - 4.0 / 3) < 0.1 && fabs(values - 1) < 0.1, "%g and %g", classes, values);
}

static void a_short_validation_batch_costs_its_share(void)
{
    write_table();
    CU_ASSERT(validating_seconds("0.05") < 0.5 * validating_seconds("0.2"));
}

static bool note_the_wait(void *seconds, const struct ebb_event *event)
{
    if (event->kind == EBB_EVENT_START)
        *(double *)seconds = event->waiting_seconds;
    return event->kind != EBB_EVENT_START;
}

static void the_library_refuses_too(void)
{
    write_table();
    const char *pairs[][2] = {{"data", "log.csv"}, {"label", "state"},   {"threads", "1"},
                              {"epochs", "99999"}, {"max-writes", "1M"}, {"out", "fit.onnx"}};
    ebb_settings *settings;
    REQUIRE_OK(ebb_settings_create(&settings, &test_error));
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        REQUIRE_OK(ebb_settings_set(settings, pairs[i][0], pairs[i][1], &test_error));
    CHECK_FAILS(ebb_fit("zoo:mlp", settings, NULL, NULL, &test_error), EBB_NO_PLAN, "wait_for_");
    double seconds = 0;
    REQUIRE_OK(ebb_settings_set(settings, "wait-for-writes", NULL, &test_error));
    CU_ASSERT(ebb_fit("zoo:mlp", settings, note_the_wait, &seconds, &test_error) == EBB_CANCELLED);
    CU_ASSERT(seconds > DAY_SECONDS);
    ebb_settings_destroy(settings);
}

/* ---- Waiting ---- */

static void metrics_make_a_run_wait_and_it_says_so(void)
{
    write_table();
    int out;
    pid_t child = launch_until("train " TINY " --steps 100000000 --max-writes 128K --run-dir long "
                               "--wait-for-writes --json",
                               "\"seconds_left\"", &out);
    struct stat about;
    CU_ASSERT(stat("long/metrics.jsonl", &about) == 0 && about.st_size < 132 * 1024);
    kill(child, SIGINT);
    const struct outcome *run = launch_drain(child, out);
    CHECK_REFUSED(run, 1, "interrupted after step");
    CU_ASSERT(strstr(run->err, "/100000000") && strstr(run->err, " for writes"));
}

static void a_stop_during_the_first_wait_writes_nothing(void)
{
    write_table();
    ebbtrain_ok("train " WIDE " --steps 2 --run-dir held");
    REQUIRE(unlink("held/model.onnx") == 0);
    spend("held.ledger", 2 * MIB, 6 * MIB);
    int out;
    pid_t child = launch_until("train " WIDE " --steps 4 --run-dir held --max-writes 2M "
                               "--write-ledger held.ledger --wait-for-writes --json",
                               "\"seconds_left\"", &out);
    kill(child, SIGINT);
    CHECK_REFUSED(launch_drain(child, out), 1, "interrupted after step 2 of 4");
    CU_ASSERT(!exists("held/model.onnx"));
    CU_ASSERT(number_of(ebbtrain_ok("train " WIDE " --steps 4 --run-dir held --json")->last,
                        "resumed_steps") == 2);
}

static void the_time_limit_ends_a_wait(void)
{
    write_table();
    spend("spent.ledger", 2 * MIB, 6 * MIB);
    static const char job[] = "train " WIDE " --epochs 100 --max-writes 2M --json";
    const struct outcome *run = ebbtrain("%s --write-ledger spent.ledger", job);
    CHECK_REFUSED(run, 3, "Earlier runs have spent");
    run = ebbtrain_ok("%s --write-ledger spent.ledger --max-time 10m --run-dir late", job);
    CU_ASSERT_STRING_EQUAL(text_of(run->last, "ending"), "max-time");
    CU_ASSERT(number_of(run->last, "steps") == 0 && !exists("late"));

    /* This wait comes in mid-run, and what was trained by then is kept. */
    run = ebbtrain_ok("%s --checkpoint-every 2 --max-time 10m --run-dir part", job);
    CU_ASSERT_STRING_EQUAL(text_of(run->last, "ending"), "max-time");
    CU_ASSERT(number_of(run->last, "steps") < 20 && exists("part/model.onnx"));
}

static void a_sustained_run_has_nothing_in_hand(void)
{
    static const char job[] =
        "plan " WIDE " --epochs 1 --checkpoint-every 1 --max-writes 100M --json";
    write_table();
    for (int sustained = 0; sustained < 2; sustained++) {
        const struct outcome *run = ebbtrain_ok("%s%s", job, sustained ? " --sustained" : "");
        const json_t *parts = json_object_get(run->last, "predicted_parts");
        double bytes = 0.75 * number_of(json_object_get(parts, "checkpoints"), "written_bytes");
        check_near(number_of(json_object_get(parts, "waiting"), "seconds"),
                   sustained * bytes / (100 * MIB) * DAY_SECONDS, 0.05, "the wait");
    }
}

static void durations_read_as_people_write_them(void)
{
    CU_ASSERT_STRING_EQUAL(format_seconds(1630).text, "27 min 10 s");
    CU_ASSERT_STRING_EQUAL(format_seconds(5.125 * DAY_SECONDS).text, "5 days 3 h");
    CU_ASSERT_STRING_EQUAL(format_seconds(1e9).text, "32 years");
}

/* ---- The daemon ---- */

static void a_standing_job_copies_and_decodes_only_new_photos(void)
{
    enter_test_folder();
    write_photos("door", 0, 6);
    write_photos("held", 50, 2);
    daemon_start("'max_writes':'100M', 'standing': [{'name':'door', 'watch':'@door', "
                 "'new_files':2, 'model':'zoo:smallcnn,channels=3,classes=2,size=16', "
                 "'deploy':'@door.onnx', 'validation':'@held', 'settle_seconds':0.05, "
                 "'args':['--threads=1','--search=off','--batch=2']}]");
    EVENTUALLY(job_now(1));
    ebbtrain_ok("job wait 1");
    CU_ASSERT(file_has("state/jobs/1/log", "decoding 6 of 6"));

    daemon_freeze();
    REQUIRE(unlink("door/dark/1.png") == 0);
    write_photos("door", 6, 2);
    daemon_thaw();
    EVENTUALLY(job_now(2));
    ebbtrain_ok("job wait 2");
    CU_ASSERT(file_has("state/jobs/2/log", "decoding 2 of 7"));
    CU_ASSERT(!file_has("state/jobs/2/log", "decoding 2 of 2"));
    daemon_stop(SIGTERM);

    daemon_configure("'max_writes':'100M'");
    daemon_restart();
    CU_ASSERT(count_matches("state/standing-*") == 0);
    daemon_stop(SIGTERM);
}

static void the_daemon_books_its_copies(void)
{
    static const float zeros[50000 * 11];
    enter_test_folder();
    write_npy("large.npy", "<f4", "50000, 11", zeros, sizeof zeros);
    daemon_start("'max_writes':'100M'");
    ebbtrain("job wait %d", submit(MODEL " --data large.npy" QUICKLY)); /* it has no labels */
    daemon_stop(SIGTERM);
    CU_ASSERT(spent_in("state/writes") > 0.95 * sizeof zeros);
}

TEST_MAIN(TEST(writes_count_in_whole_blocks), TEST(decoded_photos_are_booked_by_any_command),
          TEST(arrays_are_unpacked_once_until_they_change),
          TEST(each_disk_keeps_an_account_across_runs), TEST(the_forecast_has_every_save),
          TEST(the_best_checkpoint_waits_in_ram), TEST(checkpoints_can_get_a_run_refused),
          TEST(a_refusal_names_a_budget_that_does_not_wait),
          TEST(an_adapter_is_not_priced_as_its_model),
          TEST(a_short_validation_batch_costs_its_share),
          TEST(only_classes_take_a_pass_for_the_page), TEST(the_library_refuses_too),
          TEST(metrics_make_a_run_wait_and_it_says_so),
          TEST(a_stop_during_the_first_wait_writes_nothing), TEST(the_time_limit_ends_a_wait),
          TEST(a_sustained_run_has_nothing_in_hand), TEST(durations_read_as_people_write_them),
          TEST(a_standing_job_copies_and_decodes_only_new_photos),
          TEST(the_daemon_books_its_copies))
