/* The daemon's socket: bad requests, other users, names, and what it costs while nothing happens.
 */
#include "tests/tools/daemon.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SUBMIT "'op':'submit','args':['zoo:none','--data','synthetic'"
#define ONE_USER 61001
#define ANOTHER_USER 61002

static bool is_ok(const json_t *reply)
{
    return json_is_true(json_object_get(reply, "ok"));
}

static int start_upload(uid_t user, const char *members)
{
    int socket = daemon_connect(user);
    daemon_send(socket, "{'version':1," SUBMIT "]%s}\n", members);
    REQUIRE(is_ok(daemon_receive(socket)));
    return socket;
}

/* Of a model that does not exist, so it fails as soon as it starts. */
static int submit_as(uid_t user, const char *members)
{
    int socket = start_upload(user, members);
    daemon_send(socket, "{'end':true}\n");
    int id = (int)number_of(daemon_receive(socket), "id");
    close(socket);
    return id;
}

static void malformed_requests_are_refused(void)
{
    static const char *const cases[][2] = {
        {"hello", "not JSON"},
        {"", "not JSON"},
        {"[1]", "not a JSON object"},
        {"{'op':'list'}", "version"},
        {"{'version':2,'op':'list'}", "version"},
        {"{'version':1,'op':'list','op':'list'}", "duplicate"},
        {"{'version':1,'op':'dance'}", "dance"},
        {"{'version':1,'op':'\xff'}", "not JSON"},
        {"{'version':1,'op':'pause'}", "needs \"id\""},
        {"{'version':1,'op':'status','id':'1'}", "needs \"id\""},
        {"{'version':1,'op':'wait','id':7}", "no job 7"},
        {"{'version':1,'op':'submit','args':[1]}", "array of strings"},
        {"{'version':1,'op':'submit'}", "MODEL --data"},
        {"{'version':1," SUBMIT ",'a\\u0000b']}", "not JSON"},
        {"{'version':1," SUBMIT "],'name':7}", "name is text"},
    };
    daemon_start("");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int socket = daemon_connect(-1);
        daemon_send(socket, "%s\n", cases[i][0]);
        CHECK_DENIED(daemon_receive(socket), cases[i][1]);
        close(socket);
    }
    for (int is_long = 0; is_long < 2; is_long++) {
        int socket = daemon_connect(-1);
        for (int i = 0; i < (is_long ? 20000 : 5000); i++)
            daemon_send(socket, "[[[[[[[[");
        daemon_send(socket, "\n");
        CHECK_DENIED(daemon_receive(socket), is_long ? "longer than 64 KiB" : "depth");
        close(socket);
    }
    daemon_stop(SIGTERM);
}

static void half_sent_requests_hold_up_nobody(void)
{
    daemon_start("'request_seconds': 1000");
    int upload = start_upload(-1, ""), halves[300];
    daemon_send(upload, "{'file':'a','bytes':100}\nonly a little");
    for (size_t i = 0; i < COUNT_OF(halves); i++)
        daemon_send(halves[i] = daemon_connect(-1), "{'version':1,'op':'li");
    CU_ASSERT(submit_as(-1, "") == 1);
    CHECK_DENIED(daemon_receive(halves[0]), "connections at once");
    daemon_send(halves[299], "st'}\n");
    CU_ASSERT(json_array_size(json_object_get(daemon_receive(halves[299]), "jobs")) == 1);
    for (size_t i = 0; i < COUNT_OF(halves); i++)
        close(halves[i]);
    shutdown(upload, SHUT_WR);
    CHECK_DENIED(daemon_receive(upload), "only 13 B");
    close(upload);
    EVENTUALLY(count_matches("state/scratch/[0-9]*") == 0);
    CU_ASSERT(count_matches("state/jobs/[0-9]*") == 1);

    daemon_start("'request_seconds': 0.05");
    int slow = daemon_connect(-1);
    daemon_send(slow, "{'version':1");
    CHECK_DENIED(daemon_receive(slow), "no whole request");
    close(slow);
    daemon_stop(SIGTERM);
}

/* The flags come from the help, so one that is added later is tried too. */
static void no_flag_can_name_a_path_outside_the_job(void)
{
    daemon_start("");
    char *help = strdup(ebbtrain_ok("train --help")->out), name[64], value[64];
    int tried = 0;
    for (const char *line = help; (line = strstr(line, "\n  --")); line++) {
        if (sscanf(line, "%63s %63s", name, value) != 2 ||
            !(strstr(value, "PATH") || strstr(value, "FILE") || strstr(value, "DIR")))
            continue;
        const char *paths[] = {test_path("config.json"), "../../../../config.json", "a/../.."};
        for (size_t i = 0; i < COUNT_OF(paths); i++)
            CHECK_DENIED(daemon_ask(-1, SUBMIT ",'--lora','1','%s=%s']", name, paths[i]), name);
        tried++;
    }
    free(help);
    CU_ASSERT(tried >= 10);
    CHECK_DENIED(daemon_ask(-1, "'op':'submit','args':['../m.onnx','--data=synthetic']"), "inside");
    CHECK_DENIED(daemon_ask(-1, SUBMIT ",'--out=a/b.onnx']"), "no folder");
    CHECK_DENIED(daemon_ask(-1, SUBMIT ",'--control=0']"), "daemon's to decide");
    CHECK_DENIED(daemon_ask(-1, SUBMIT ",'--run-dir=here']"), "daemon's to decide");
    CHECK_DENIED(daemon_ask(-1, SUBMIT ",'--shell=sh']"), "unknown flag");
    CHECK_DENIED(daemon_ask(-1, SUBMIT ",'--solver=milp']"), "budget");
    daemon_stop(SIGTERM);
}

static void uploads_stay_in_the_spool(void)
{
    static const char *const cases[][2] = {
        {"{'file':'../job.json','bytes':0}", "inside the job's folder"},
        {"{'folder':'a/../../b'}", "inside the job's folder"},
        {"{'file':'a//b','bytes':0}", "inside the job's folder"},
        {"{'file':'a','bytes':-1}", "count of \"bytes\""},
        {"{'link':'a','to':'..'}", "expected"},
        {"{'file':'a','bytes':9000000000000000000}", "no room"},
    };
    daemon_start("");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int socket = start_upload(-1, "");
        daemon_send(socket, "%s\n", cases[i][0]);
        CHECK_DENIED(daemon_receive(socket), cases[i][1]);
        close(socket);
    }
    CU_ASSERT(count_matches("state/jobs/[0-9]*") == 0);
    daemon_start("'keep_free': '1000000T'");
    CHECK_REFUSED(ebbtrain("job submit -- " SMALL_JOB), 1, "no room");
    daemon_stop(SIGTERM);
}

static void another_users_job_can_be_seen_but_not_touched(void)
{
    daemon_start("");
    struct stat about;
    CU_ASSERT(stat("socket", &about) == 0 && (about.st_mode & 0777) == 0660);
    CU_ASSERT(stat("state", &about) == 0 && (about.st_mode & 0777) == 0700);
    if (geteuid() != 0) {
        test_skip("other users need root");
        daemon_stop(SIGTERM);
        return;
    }
    REQUIRE(chmod(".", 0711) == 0 && chown("socket", 0, ONE_USER) == 0);
    CU_ASSERT(daemon_connect(ANOTHER_USER) < 0);
    REQUIRE(chmod("socket", 0666) == 0);
    int id = submit_as(ONE_USER, "");
    const json_t *job = json_object_get(daemon_ask(ANOTHER_USER, "'op':'wait','id':%d", id), "job");
    CU_ASSERT(number_of(job, "owner") == ONE_USER && json_is_null(json_object_get(job, "message")));
    CU_ASSERT(job_has(id, "message", "none"));
    static const char *const guarded[] = {"logs", "fetch",  "pause", "resume",
                                          "set",  "cancel", "remove"};
    for (size_t i = 0; i < COUNT_OF(guarded); i++)
        CHECK_DENIED(daemon_ask(ANOTHER_USER, "'op':'%s','id':%d", guarded[i], id), "another user");
    CU_ASSERT(is_ok(daemon_ask(ONE_USER, "'op':'logs','id':%d", id)));
    CU_ASSERT(is_ok(daemon_ask(ONE_USER, "'op':'remove','id':%d", id)));
    daemon_stop(SIGTERM);
}

static void a_name_stays_text(void)
{
    daemon_start("'metrics_file': '@metrics.prom'");
    board_set_celsius(95);
    ebbtrain_ok("job submit --name a\"}\\\n<0>%%s\033[2J -- " SMALL_JOB);
    CU_ASSERT(job_has(1, "name", "a\"}\\\n<0>%s\033[2J"));
    static const char shown[] = "a\"}\\?<0>%s?[2J", label[] = "name=\"a\\\"}\\\\?<0>%s?[2J\"} ";
    CU_ASSERT(strstr(ebbtrain_ok("job list")->out, shown) && file_has("daemon.log", shown));
    CU_ASSERT(strstr(ebbtrain_ok("job status")->out, shown) != NULL);
    const char *metrics = ebbtrain_ok("job metrics")->out;
    CU_ASSERT(strstr(metrics, label) && strstr(metrics, "\nebbtraind_jobs{state=\"running\"} 1\n"));
    daemon_stop(SIGTERM);
    daemon_restart();
    EVENTUALLY(file_has("metrics.prom", label));
    daemon_stop(SIGTERM);
}

static void a_damaged_record_costs_only_its_own_job(void)
{
    daemon_start("");
    for (int id = 1; id <= 2; id++)
        daemon_ask(-1, "'op':'wait','id':%d", submit_as(-1, ""));
    pid_t second = launch_start(&(struct launch){"ebbtraind"},
                                "--state-dir state --socket other --config config.json");
    const struct outcome *run = launch_finish(second);
    CU_ASSERT(run->status == 2 && strstr(run->err, "another ebbtraind"));
    daemon_stop(SIGTERM);
    write_text("state/jobs/2/job.json", "{\"version\":2}");
    daemon_restart();
    CU_ASSERT(file_has("daemon.log", "job 2 is left out") && job_has(1, "state", "failed"));
    CU_ASSERT(submit_as(-1, "") == 3);
    daemon_stop(SIGTERM);
}

static void long_lists_and_logs_come_in_pages(void)
{
    enum { JOBS = 101, LINES = 30000 };
    daemon_start("");
    board_set_celsius(95);
    submit(SMALL_JOB);
    for (int id = 2; id <= JOBS; id++)
        submit_as(-1, "");
    const struct outcome *run = ebbtrain_ok("job list --json");
    CU_ASSERT(json_array_size(run->lines) == JOBS && number_of(run->last, "id") == JOBS);

    FILE *log = fopen("state/jobs/2/log", "a");
    REQUIRE(log);
    for (int line = 1; line <= LINES; line++)
        fprintf(log, "%099d\n", line);
    fclose(log);
    const char *text = ebbtrain_ok("job logs 2")->out;
    REQUIRE(strlen(text) == MIB / 100 * 100);
    CU_ASSERT(strtol(text, NULL, 10) == LINES - MIB / 100 + 1);
    CU_ASSERT(strtol(text + strlen(text) - 100, NULL, 10) == LINES);

    struct stat about;
    REQUIRE(truncate("state/jobs/2/log", 3 * MIB - 1) == 0);
    ebbtrain_ok("job pause 2");
    CU_ASSERT(stat("state/jobs/2/log", &about) == 0 && (uint64_t)about.st_blocks * 512 < 2 * MIB);
    daemon_stop(SIGTERM);
}

/* ---- Idling ---- */

static bool find_line(pid_t pid, const char *name, const char *words, char line[static 512])
{
    snprintf(line, 512, "/proc/%d/%s", pid, name);
    FILE *file = fopen(line, "r");
    REQUIRE(file);
    bool found = false;
    while (!found && fgets(line, 512, file))
        found = strstr(line, words);
    fclose(file);
    return found;
}

static uint64_t status_figure(pid_t pid, const char *key)
{
    char line[512];
    REQUIRE(find_line(pid, "status", key, line));
    return strtoull(line + strlen(key), NULL, 10);
}

static bool is_notified(int manager, const char *wanted)
{
    char text[128] = "";
    return recv(manager, text, sizeof text - 1, MSG_DONTWAIT) > 0 && strcmp(text, wanted) == 0;
}

static void the_idle_daemon_is_small_and_never_wakes(void)
{
    enter_test_folder();
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", test_path("notify"));
    int manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    REQUIRE(bind(manager, (struct sockaddr *)&address, sizeof address) == 0);
    REQUIRE(mkdir("watched", 0777) == 0);
    setenv("NOTIFY_SOCKET", address.sun_path, 1);
    setenv("WATCHDOG_USEC", "90000", 1);
    pid_t pid = daemon_start("'standing': [{'name':'a', 'watch':'@watched', 'deploy':'@m.onnx', "
                             "'validation':'@v.npz', 'settle_seconds':0.02}]");
    unsetenv("NOTIFY_SOCKET");
    unsetenv("WATCHDOG_USEC");
    EVENTUALLY(is_notified(manager, "READY=1"));
    EVENTUALLY(is_notified(manager, "WATCHDOG_USEC=0"));

    int busy = daemon_connect(-1);
    EVENTUALLY(is_notified(manager, "WATCHDOG_USEC=90000"));
    EVENTUALLY(is_notified(manager, "WATCHDOG=1"));
    close(busy);
    EVENTUALLY(is_notified(manager, "WATCHDOG_USEC=0"));

    char line[512];
    EVENTUALLY(find_line(pid, "status", "S (sleeping)", line));
    uint64_t sleeps = status_figure(pid, "voluntary_ctxt_switches:");
    poll(NULL, 0, 400);
    CU_ASSERT(status_figure(pid, "voluntary_ctxt_switches:") == sleeps);
    CU_ASSERT(status_figure(pid, "Threads:") == 1 && find_line(pid, "maps", "libjansson", line));
    static const char *const libraries[] = {"blas", "uring", "libebbtrain", "libnuma", "libzip"};
    for (size_t i = 0; i < COUNT_OF(libraries); i++)
        CHECK(!find_line(pid, "maps", libraries[i], line), "it maps %s", line);
#ifndef EBB_SANITIZED
    CU_ASSERT(status_figure(pid, "VmRSS:") * KIB < 5 * MIB);
#endif
    daemon_stop(SIGTERM);
    close(manager);
}

TEST_MAIN(TEST(malformed_requests_are_refused), TEST(half_sent_requests_hold_up_nobody),
          TEST(no_flag_can_name_a_path_outside_the_job), TEST(uploads_stay_in_the_spool),
          TEST(another_users_job_can_be_seen_but_not_touched), TEST(a_name_stays_text),
          TEST(a_damaged_record_costs_only_its_own_job), TEST(long_lists_and_logs_come_in_pages),
          TEST(the_idle_daemon_is_small_and_never_wakes))
