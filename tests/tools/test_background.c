/* A run beside the board's real job, watched through its events while the board changes. */
#include "tests/support/tree.h"
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRAIN "train chain.onnx --data synthetic --optimizer sgd --tile 256K --search off --json"
#define SMALL TRAIN " --batch 1 --threads 1"
#define ENDLESS " --steps 1000000000"
#define LARGE TRAIN " --batch 448 --threads 1"

/* With this much, the large batch pages; with twice as much, it need not. */
static uint64_t tight_bytes(void)
{
    static uint64_t bytes;
    if (bytes == 0) {
        save_chain("a");
        bytes = named_least_budget(LARGE) + 12 * MIB;
    }
    return bytes;
}

/* ---- A live run ---- */

static struct {
    pid_t child;
    int events, control;
    json_t *event; /* the latest */
} live;

static void start(const char *arguments, uint64_t budget_bytes)
{
    if (live.child) { /* left by a test that failed */
        kill(live.child, SIGKILL);
        launch_finish(live.child);
    }
    int events[2], control[2];
    REQUIRE(pipe2(events, O_CLOEXEC) == 0 && pipe2(control, O_CLOEXEC) == 0);
    fcntl(events[0], F_SETPIPE_SZ, 4096);
    fcntl(control[0], F_SETFD, 0);
    char line[512];
    snprintf(line, sizeof line, "%s --budget %" PRIu64 " --control %d", arguments, budget_bytes,
             control[0]);
    live.child = launch_start(&(struct launch){.out_descriptor = events[1]}, line);
    live.events = events[0];
    live.control = control[1];
    close(events[1]);
    close(control[0]);
}

static bool has_event(int milliseconds)
{
    return poll(&(struct pollfd){live.events, POLLIN}, 1, milliseconds) > 0;
}

/* NULL at the end. */
static const char *next_event(void)
{
    char line[4096];
    size_t length = 0;
    do {
        REQUIRE(length < sizeof line && has_event(300000));
        if (read(live.events, &line[length], 1) != 1)
            return NULL;
    } while (line[length++] != '\n');
    json_decref(live.event);
    live.event = json_loadb(line, length, 0, NULL);
    return text_of(live.event, "event");
}

/* Passes over a run's ordinary events, and requires that the first other one is of this kind. */
static const json_t *await(const char *kind)
{
    for (int skipped = 0;; skipped++) {
        const char *next = next_event();
        REQUIRE(CHECK(next && skipped < 200000, "no %s event came", kind));
        if (strcmp(next, kind) == 0)
            return live.event;
        REQUIRE(CHECK(strstr("start step checkpoint", next), "%s came before %s", next, kind));
    }
}

static void check_event(const char *kind, const char *reason)
{
    const char *given = text_of(await(kind), "reason");
    CHECK(strcmp(given, reason) == 0, "%s for %s, and not %s", kind, given, reason);
}

static void send_text(const char *text)
{
    REQUIRE(write(live.control, text, strlen(text)) == (ssize_t)strlen(text));
}

/* Ends the control channel, and so the run. */
static const struct outcome *finish(void)
{
    close(live.control);
    while (next_event())
        continue;
    close(live.events);
    const struct outcome *outcome = launch_finish(live.child);
    live.child = 0;
    CHECK(json_is_true(json_object_get(live.event, "interrupted")), "%s", outcome->err);
    json_decref(live.event);
    live.event = NULL;
    return outcome;
}

/* Replaces a file of the tree at once, since the run may be reading it. */
static void set_file(const char *name, const char *text)
{
    write_file("next", text, strlen(text));
    REQUIRE(rename("next", tree_path(".", name)) == 0);
}

static void set_available(unsigned mib)
{
    char text[96];
    snprintf(text, sizeof text, "MemTotal:  1024000 kB\nMemAvailable:  %u kB\n", mib * 1024);
    set_file("proc/meminfo", text);
}

/* ---- Tests ---- */

static void halving_the_budget_lowers_rss_within_two_steps(void)
{
    tree_start("halving");
    start(LARGE ENDLESS, 2 * tight_bytes());
    double before = number_of(await("step"), "rss_bytes");
    CU_ASSERT(before > tight_bytes() && number_of(live.event, "written_bytes") < MIB);

    /* Stopped, it has printed all the steps that it finished before the request. */
    kill(live.child, SIGSTOP);
    REQUIRE(waitpid(live.child, NULL, WUNTRACED) == live.child);
    while (has_event(0))
        REQUIRE(next_event());
    dprintf(live.control, "{\"budget_bytes\":%" PRIu64 "}\n", tight_bytes());
    kill(live.child, SIGCONT);
    bool is_told = false;
    for (int steps = 0; steps < 2;) {
        const char *kind = next_event();
        REQUIRE(kind);
        steps += strcmp(kind, "step") == 0;
        is_told |= strcmp(kind, "budget") == 0 && !json_object_get(live.event, "refused") &&
                   number_of(live.event, "budget_bytes") == tight_bytes();
    }
    CU_ASSERT(is_told && number_of(live.event, "written_bytes") > MIB);
#ifndef EBB_SANITIZED
    double after = number_of(live.event, "rss_bytes");
    CHECK(after <= tight_bytes(), "RSS went from %.0f to %.0f", before, after);
#endif

    send_text("nonsense\n\n{\"budget_bytes\":-4}\n{\"budget_by");
    await("step");
    send_text("tes\": 1000000, \"later\": 1}\r\n");
    check_event("budget", "control");
    CU_ASSERT(number_of(live.event, "budget_bytes") == tight_bytes());
    CU_ASSERT(strstr(text_of(live.event, "refused"), "needs at least") != NULL);
    await("step");
    const struct outcome *outcome = finish();
    CU_ASSERT(strstr(outcome->err, "skipped a line") != NULL);
    check_peak_rss(outcome, 2 * tight_bytes());
}

static void the_budget_follows_the_boards_memory(void)
{
#ifdef EBB_SANITIZED
    test_skip("RSS under sanitizers");
    return;
#endif
    tree_start("memory");
    set_available(500);
    start(LARGE ENDLESS " --background", 2 * tight_bytes());
    await("step");
    set_available(1);
    check_event("budget", "low-memory");
    double least = number_of(live.event, "budget_bytes");
    CU_ASSERT(least < tight_bytes() && !json_object_get(live.event, "refused"));
    CU_ASSERT(number_of(await("step"), "rss_bytes") <= least);

    /* At its least it goes on. Above the reserve, and below twice that, it stays as it is. */
    await("step");
    set_available(150);
    for (int i = 0; i < 8; i++)
        await("step");
    set_available(500);
    check_event("budget", "memory-recovered");
    CU_ASSERT(number_of(live.event, "budget_bytes") == 2 * tight_bytes());
    await("step");
    check_peak_rss(finish(), 2 * tight_bytes());
}

static void check_every_thread_gives_way(void)
{
    char path[64];
    glob_t threads;
    snprintf(path, sizeof path, "/proc/%d/task/*", live.child);
    REQUIRE(glob(path, 0, NULL, &threads) == 0 && threads.gl_pathc >= 3);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        id_t thread = (id_t)strtoul(strrchr(threads.gl_pathv[i], '/') + 1, NULL, 10);
        CU_ASSERT(getpriority(PRIO_PROCESS, thread) == 19);
        CU_ASSERT(syscall(SYS_ioprio_get, 1, thread) >> 13 == 3);
    }
    globfree(&threads);
    snprintf(path, sizeof path, "/proc/%d/oom_score_adj", live.child);
    FILE *file = fopen(path, "r");
    REQUIRE(file);
    CU_ASSERT(fgets(path, sizeof path, file) && strcmp(path, "1000\n") == 0);
    fclose(file);
}

static void it_gives_way_and_pauses_when_hot_or_under_powered(void)
{
    static const char zone[] = "sys/class/thermal/thermal_zone0/temp";
    static const char alarm[] = "sys/class/hwmon/hwmon1/in0_lcrit_alarm";
    tree_start("heat");
    set_available(500);
    tree_write("sys/class/thermal/thermal_zone0", "type=cpu-thermal,temp=79000");
    tree_write("sys/class/thermal/thermal_zone1", "type=PMIC-Die,temp=100000");
    tree_write("sys/class/thermal/thermal_zone2", "type=gpu-thermal,temp=255000");
    tree_write("sys/class/hwmon/hwmon1", "name=rpi_volt,in0_lcrit_alarm=0");
    unsetenv("EBB_SENSOR_ROOT");
    start(TRAIN " --batch 1 --threads 2 --background --sensor-root heat" ENDLESS,
          2 * tight_bytes());
    tree_start("heat");
    await("step");
    check_every_thread_gives_way();

    set_file(zone, "80000\n");
    check_event("paused", "hot");
    set_file(zone, "77000\n");
    CHECK(!has_event(600), "it waits until the board is well below the limit");
    set_file(zone, "74000\n");
    CU_ASSERT_STRING_EQUAL(next_event(), "resumed");
    await("step");

    set_file(alarm, "1\n");
    check_event("paused", "under-voltage");
    set_file(alarm, "0\n");
    CU_ASSERT_STRING_EQUAL(next_event(), "resumed");
    await("step");

    set_file(zone, "90000\n");
    check_event("paused", "hot");
    finish();
}

static uint64_t spent_bytes(void)
{
    char *text = read_file("ledger", NULL), *field = strstr(text, "spent_bytes ");
    uint64_t bytes = field ? strtoull(field + strlen("spent_bytes "), NULL, 10) : 0;
    free(text);
    return bytes;
}

static void the_allowance_holds_across_kills(void)
{
    static const char run[] = LARGE " --no-remat --steps 8 "
                                    "--max-writes 400M --write-ledger ledger --wait-for-writes";
    tree_start("wear");
    double written = 0;
    bool is_paused = false;
    for (int runs = 0; !is_paused; runs++) {
        REQUIRE(runs < 40);
        start(run, tight_bytes());
        double own = 0;
        for (int steps = 0; steps < 6 && !is_paused;) {
            const char *kind = next_event();
            REQUIRE(kind);
            is_paused = strcmp(kind, "paused") == 0;
            if (strcmp(kind, "step") == 0 && ++steps)
                own = number_of(live.event, "written_bytes");
        }
        written += own;
        kill(live.child, SIGKILL);
        launch_finish(live.child);
        live.child = 0;
        close(live.events);
        close(live.control);
        CHECK(spent_bytes() >= 0.95 * written, "%" PRIu64 " of %.0f", spent_bytes(), written);
        CHECK(runs > 0 || !is_paused, "one run alone is within the allowance");
    }
    CU_ASSERT_STRING_EQUAL(text_of(live.event, "reason"), "write-allowance");
    CHECK(written <= 500.0 * MIB && spent_bytes() >= 400 * MIB, "%.0f written", written);
    json_decref(live.event);
    live.event = NULL;
}

static void bad_settings_are_refused(void)
{
    save_chain("a");
    CHECK_REFUSED(ebbtrain(SMALL " --control 900"), 2, "not open for reading");
    CHECK_REFUSED(ebbtrain(SMALL " --sensor-root nowhere"), 2, "no such folder");
    CHECK_REFUSED(ebbtrain(SMALL " --max-temperature 70"), 2, "needs --background");
    CHECK_REFUSED(ebbtrain(SMALL " --write-ledger nowhere/ledger"), 2, "cannot open");
    write_file("notes", "mine\n", 5);
    CHECK_REFUSED(ebbtrain(SMALL " --write-ledger notes"), 2, "not a write ledger");
    char *notes = read_file("notes", NULL);
    CU_ASSERT_STRING_EQUAL(notes, "mine\n");
    free(notes);
}

TEST_MAIN(TEST(halving_the_budget_lowers_rss_within_two_steps),
          TEST(the_budget_follows_the_boards_memory),
          TEST(it_gives_way_and_pauses_when_hot_or_under_powered),
          TEST(the_allowance_holds_across_kills), TEST(bad_settings_are_refused))
