/* Jobs through a real daemon and the real command, and all that can be done to them meanwhile. */
#include "tests/tools/daemon.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define ENDLESS SMALL_JOB " --steps 1000000000"

static pid_t pid_of(int id)
{
    return (pid_t)job_figure(id, "pid");
}

/* A job without a process has the id 0, which would signal the whole group. */
static void send_signal(pid_t pid, int signal)
{
    REQUIRE(pid > 0);
    kill(pid, signal);
}

/* Returns once the job has made a step, and then stands still for the heat. */
static double advance(int id)
{
    double before = job_figure(id, "steps_done");
    board_set_celsius(40);
    EVENTUALLY(job_figure(id, "steps_done") > before && job_figure(id, "rss_bytes") > 0);
    board_set_celsius(95);
    EVENTUALLY(job_has(id, "waiting_for", "hot"));
    return job_figure(id, "steps_done");
}

static void a_job_gives_what_train_gives(void)
{
    daemon_start("");
    copy_file(MODEL, "mine.onnx");
    const struct outcome *run =
        ebbtrain_ok("job submit --socket socket --name first -- mine.onnx "
                    "--data " DATA QUICKLY " --steps 4 --page-dir /nowhere");
    CU_ASSERT(!strcmp(run->out, "1\n") && strstr(run->err, "--page-dir is the daemon's"));
    unlink("mine.onnx");
    CU_ASSERT(strstr(ebbtrain_ok("job logs 1 --follow")->out, "ebbtraind: done") != NULL);
    run = ebbtrain_ok("job wait 1 --json");
    CU_ASSERT(number_of(run->last, "steps_done") == 4 && number_of(run->last, "steps") == 4);
    CU_ASSERT(number_of(run->last, "loss") > 0 && number_of(run->last, "joules") > 0);
    CU_ASSERT(strstr(ebbtrain_ok("job status 1")->out, "steps     4/4") != NULL);
    CU_ASSERT(strstr(ebbtrain_ok("job list")->out, "first") != NULL);

    ebbtrain_ok("job fetch 1");
    ebbtrain_ok("train " SMALL_JOB " --steps 4 --out direct.onnx");
    CU_ASSERT(same_contents("ebbtrain-runs/job-1/model.onnx", "direct.onnx"));
    CU_ASSERT(exists("ebbtrain-runs/job-1/metrics.jsonl"));
    CU_ASSERT(!exists("state/jobs/1/in") && !exists("state/jobs/1/run"));

    ebbtrain_ok("job remove 1");
    EVENTUALLY(count_matches("state/*/[0-9]*") == 0);
    daemon_stop(SIGTERM);
    daemon_restart();
    CHECK_REFUSED(ebbtrain("job status 1"), 2, "no job 1");
    CU_ASSERT(submit(ENDLESS) == 2);
    daemon_stop(SIGTERM);
}

static void inputs_bring_the_files_that_they_need(void)
{
    static const float zeros[4 * 11];
    daemon_start("");
    REQUIRE(mkdir("arrays", 0777) == 0);
    write_npy("arrays/x.npy", "<f4", "4, 11", zeros, sizeof zeros);
    write_npy("arrays/y.npy", "<f4", "4, 3", zeros, sizeof *zeros * 4 * 3);
    int beside =
        submit(MODEL " --data arrays/x.npy --val arrays/x.npy --out /no/such/w.safetensors "
                     "--trace t.json --batch 4 --max-temperature 90" QUICKLY);
    int external = submit("fixtures/gpt2/model.onnx --data fixtures/gpt2/data.npz --steps 1 --lora "
                          "2 --adapter-out lora/ --val 0.5" QUICKLY);
    ebbtrain_ok("job wait %d", beside);
    ebbtrain_ok("job fetch %d --out got", beside);
    CU_ASSERT(exists("got/w.safetensors") && exists("got/t.json") && !exists("got/model.onnx"));
    ebbtrain_ok("job wait %d", external);
    ebbtrain_ok("job fetch %d --out got", external);
    CU_ASSERT(exists("got/lora/adapter_config.json"));

    REQUIRE(mkdir("mine", 0700) == 0);
    write_file("mine/w.safetensors", "mine", 4);
    CHECK_REFUSED(ebbtrain("job fetch %d --out mine", beside), 2, "mine/w.safetensors would be");
    CU_ASSERT(file_has("mine/w.safetensors", "mine") && count_matches("mine/[a-z]*") == 1 &&
              count_matches("mine/.ebb*") == 0);
    struct stat about;
    REQUIRE(chmod("got/metrics.jsonl", 0640) == 0);
    ebbtrain_ok("job fetch %d --out got", beside);
    CU_ASSERT(stat("got/metrics.jsonl", &about) == 0 && (about.st_mode & ACCESSPERMS) == 0640);

    board_set_celsius(95);
    submit(ENDLESS);
    CU_ASSERT(submit(MODEL " --data fixtures/photos --tokenizer fixtures/text/tokenizer.json") ==
              4);
    CU_ASSERT(count_matches("state/jobs/4/in/data*/photos/kinds/turned-*") == 7);
    CU_ASSERT(count_matches("state/jobs/4/in/tokenizer*/tokenizer.json") == 1);

    CHECK_REFUSED(ebbtrain("job submit -- " MODEL " --data absent.npz"), 2, "absent.npz");
    CHECK_REFUSED(ebbtrain("job submit -- " MODEL), 2, "--data");
    CHECK_REFUSED(ebbtrain("job submit -- " SMALL_JOB " --out m.pt"), 2, ".onnx or .safetensors");
    CHECK_DENIED(daemon_ask(-1, "'op':'submit','args':['m','--data','d','--out','m.pt']"), "m.pt");
    CHECK_REFUSED(ebbtrain("job set 1"), 2, "--budget SIZE");
    CHECK_REFUSED(ebbtrain("job pause 1 --follow"), 2, "--follow is not a flag");
    CHECK_REFUSED(ebbtrain("job list --socket absent"), 1, "cannot reach");
    daemon_stop(SIGTERM);
}

static void pause_resume_set_and_cancel(void)
{
    daemon_start("'budget': '512M'");
    int id = submit(ENDLESS " --budget 256M");
    double steps = advance(id);
    CU_ASSERT(job_figure(id, "seconds_left") > 0);
    CHECK_REFUSED(ebbtrain("job fetch %d", id), 2, "no result");
    CHECK_REFUSED(ebbtrain("job remove %d", id), 2, "cancel it first");

    pid_t pid = pid_of(id);
    CU_ASSERT(number_of(ebbtrain_ok("job set %d --budget 300M --json", id)->last, "budget_bytes") ==
              300 * MIB);
    CHECK_REFUSED(ebbtrain("job set %d --budget 1M", id), 3, "stays as it was");
    CHECK_REFUSED(ebbtrain("job set %d --budget 513M", id), 3, "512 MiB");
    CU_ASSERT(pid_of(id) == pid && job_figure(id, "steps_done") == steps);

    ebbtrain_ok("job pause %d", id);
    CU_ASSERT(kill(pid, 0) != 0 && job_has(id, "state", "paused"));
    daemon_stop(SIGTERM);
    daemon_restart();
    CU_ASSERT(job_has(id, "state", "paused") && job_figure(id, "checkpoint_step") == steps);
    ebbtrain_ok("job resume %d", id);
    EVENTUALLY(job_has(id, "waiting_for", "hot"));
    CU_ASSERT(job_figure(id, "steps_done") == steps && job_figure(id, "budget_bytes") == 300 * MIB);

    pid = pid_of(id);
    ebbtrain_ok("job cancel %d", id);
    CU_ASSERT(kill(pid, 0) != 0 && !exists("state/jobs/1/run"));
    CHECK_REFUSED(ebbtrain("job wait %d", id), 1, "was cancelled");
    CHECK_REFUSED(ebbtrain("job resume %d", id), 2, "cancelled");
    daemon_stop(SIGTERM);
}

static void a_failed_job_tells_why_and_can_be_put_right(void)
{
    daemon_start("");
    int id = submit(SMALL_JOB " --budget 1M");
    CHECK_REFUSED(ebbtrain("job wait %d", id), 3, "--budget");
    ebbtrain_ok("job set %d --budget 256M", id);
    ebbtrain_ok("job resume %d", id);
    ebbtrain_ok("job wait %d", id);
    daemon_stop(SIGTERM);
}

static void a_job_that_ends_short_tells_why_and_counts_its_last_checkpoint(void)
{
    daemon_start("");
    int id = submit(ENDLESS " --max-time 1ms");
    ebbtrain_ok("job wait %d", id);
    CU_ASSERT(job_has(id, "message", "--max-time") && job_figure(id, "written_bytes") > 0);
    const json_t *reply = daemon_ask(-1, "'op':'submit','name':null,'args':['m','--data','d']");
    CU_ASSERT(json_is_true(json_object_get(reply, "ok")));
    /* That upload never comes. */
    EVENTUALLY(strstr(ebbtrain_ok("job metrics")->out, "refused_requests_total 1"));
    daemon_stop(SIGTERM);
}

static bool is_started_with(int id, const char *word)
{
    char path[64], line[4096];
    snprintf(path, sizeof path, "/proc/%d/cmdline", pid_of(id));
    FILE *file = fopen(path, "r");
    REQUIRE(file);
    size_t length = fread(line, 1, sizeof line, file);
    fclose(file);
    return memmem(line, length, word, strlen(word) + 1);
}

static void jobs_share_one_budget_and_one_allowance(void)
{
    daemon_start("'budget': '512M', 'parallel_jobs': 3, 'max_writes': '1G'");
    board_set_celsius(95);
    CHECK_REFUSED(ebbtrain("job submit -- " ENDLESS " --budget 1G"), 3, "512 MiB");
    int first = submit(ENDLESS " --budget 200M --max-writes unlimited");
    int second = submit(ENDLESS " --budget 200M --max-writes 512M");
    int third = submit(ENDLESS " --budget 200M");
    EVENTUALLY(job_has(first, "waiting_for", "hot") && job_has(second, "waiting_for", "hot"));
    CU_ASSERT(job_has(third, "state", "queued"));
    CHECK_REFUSED(ebbtrain("job set %d --budget 400M", first), 3, "leave 312 MiB");

    CU_ASSERT(is_started_with(first, "--max-writes=1073741824"));
    CU_ASSERT(!is_started_with(second, "--max-writes=1073741824"));
    CU_ASSERT(is_started_with(first, "/state/writes") && is_started_with(second, "/state/writes"));
    ebbtrain_ok("job pause %d", first);
    CU_ASSERT(job_has(third, "state", "running"));
    daemon_stop(SIGTERM);
}

static void without_max_writes_a_job_chooses_its_allowance(void)
{
    daemon_start("");
    board_set_celsius(95);
    int id = submit(ENDLESS " --max-writes unlimited");
    EVENTUALLY(job_has(id, "waiting_for", "hot"));
    CU_ASSERT(is_started_with(id, "--max-writes=unlimited"));
    daemon_stop(SIGTERM);
}

static uint64_t spent_bytes(void)
{
    static const char key[] = "spent_bytes ";
    char *text = read_file("state/writes", NULL), *field = strstr(text, key);
    uint64_t bytes = field ? strtoull(field + strlen(key), NULL, 10) : 0;
    free(text);
    return bytes;
}

static void writes_add_up_across_jobs_and_restarts(void)
{
    daemon_start("'max_writes': '1M'");
    ebbtrain_ok("job wait %d", submit(SMALL_JOB));
    uint64_t first = spent_bytes();
    daemon_stop(SIGKILL);
    daemon_restart();
    ebbtrain_ok("job wait %d", submit(SMALL_JOB));
    CU_ASSERT(first > 0 && spent_bytes() > first * 3 / 2);
    daemon_stop(SIGTERM);
}

static bool sleeps_on_a_socket(pid_t pid)
{
    char path[64], text[256] = "";
    bool has_socket = false;
    for (int descriptor = 3; descriptor < 16; descriptor++) {
        snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, descriptor);
        has_socket |= readlink(path, text, sizeof text - 1) > 0 && strstr(text, "socket:");
    }
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    REQUIRE(file);
    bool sleeps = fgets(text, sizeof text, file) && strstr(text, ") S ");
    fclose(file);
    return has_socket && sleeps;
}

static void a_wait_outlasts_the_daemon(void)
{
    daemon_start("");
    board_set_celsius(95);
    submit(SMALL_JOB);
    pid_t waiter = launch_start(&(struct launch){0}, "job wait 1");
    EVENTUALLY(sleeps_on_a_socket(waiter));
    daemon_stop(SIGKILL);
    daemon_restart();
    board_set_celsius(40);
    CU_ASSERT(launch_finish(waiter)->status == 0 && job_has(1, "state", "done"));
    daemon_stop(SIGTERM);
}

static void a_killed_daemon_loses_nothing_and_runs_nothing_twice(void)
{
    daemon_start("");
    int id = submit(ENDLESS), next = submit(SMALL_JOB);
    double steps = advance(id);
    pid_t orphan = pid_of(id);
    /* It stays stopped, as if slow to save, only if its new parent is in the same session. */
    REQUIRE(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    send_signal(orphan, SIGSTOP);
    daemon_stop(SIGKILL);
    daemon_restart();
    CU_ASSERT(file_has("daemon.log", "no job starts until"));
    CU_ASSERT(job_has(id, "state", "queued") && job_has(next, "state", "queued"));

    send_signal(orphan, SIGCONT);
    EVENTUALLY(job_has(id, "waiting_for", "hot"));
    CU_ASSERT(pid_of(id) != orphan && job_figure(id, "steps_done") == steps);

    /* Both at once, as in a power cut. */
    pid_t child = pid_of(id);
    send_signal(child, SIGSTOP);
    daemon_stop(SIGKILL);
    send_signal(child, SIGKILL);
    daemon_restart();
    CU_ASSERT(advance(id) > steps && job_figure(id, "checkpoint_step") == steps);
    ebbtrain_ok("job cancel %d", id);
    board_set_celsius(40);
    ebbtrain_ok("job wait %d", next);
    daemon_stop(SIGTERM);
}

static void a_killed_or_stuck_job_goes_on_and_then_is_given_up(void)
{
    daemon_start("");
    int id = submit(ENDLESS " --checkpoint-every 1000000000");
    double steps = advance(id);
    for (int death = 1; death <= 2; death++) {
        pid_t pid = pid_of(id);
        send_signal(pid, death == 1 ? SIGTERM : SIGKILL);
        EVENTUALLY(pid_of(id) != pid && job_has(id, "waiting_for", "hot"));
        CU_ASSERT(job_figure(id, "steps_done") == steps);
    }
    daemon_stop(SIGTERM);
    daemon_configure("'stuck_seconds': 0.4");
    daemon_restart();

    /* Waiting to cool is no fault. A slow disk may get it called stuck before it comes that far. */
    EVENTUALLY(job_has(id, "waiting_for", "hot") || job_has(id, "state", "failed"));
    pid_t pid = pid_of(id);
    if (pid && !file_has("daemon.log", "stuck")) {
        poll(NULL, 0, 800);
        CU_ASSERT(pid_of(id) == pid);
        board_set_celsius(40);
        EVENTUALLY(!job_has(id, "waiting_for", "hot"));
        send_signal(pid, SIGSTOP);
    }
    CHECK_REFUSED(ebbtrain("job wait %d", id), 1, "was stuck");
    daemon_stop(SIGTERM);
}

TEST_MAIN(TEST(a_job_gives_what_train_gives), TEST(inputs_bring_the_files_that_they_need),
          TEST(pause_resume_set_and_cancel), TEST(a_failed_job_tells_why_and_can_be_put_right),
          TEST(a_job_that_ends_short_tells_why_and_counts_its_last_checkpoint),
          TEST(jobs_share_one_budget_and_one_allowance),
          TEST(without_max_writes_a_job_chooses_its_allowance),
          TEST(writes_add_up_across_jobs_and_restarts), TEST(a_wait_outlasts_the_daemon),
          TEST(a_killed_daemon_loses_nothing_and_runs_nothing_twice),
          TEST(a_killed_or_stuck_job_goes_on_and_then_is_given_up))
