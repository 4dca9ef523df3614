/* ebbtraind: reads its arguments and settings, takes the state folder, and runs the loop. */
#include "io/accounts.h"
#include "tools/daemon/daemon.h"
#include "tools/daemon/jobs/runner.h"
#include "tools/daemon/server/server.h"
#include "tools/daemon/standing/standing.h"
#include "tools/service/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define DEFAULT_STATE_DIR "/var/lib/ebbtrain"

static const char usage[] =
    "ebbtraind [FLAGS]\n"
    "  runs training jobs in the background; `ebbtrain job` talks to it\n\n"
    "  --state-dir DIR    the queue, inputs and results (default: " DEFAULT_STATE_DIR ")\n"
    "  --socket PATH      (default: " DEFAULT_SOCKET ")\n"
    "  --config FILE      (default: " DEFAULT_CONFIG ", if it exists)\n"
    "  --sensor-root DIR  jobs read DIR/sys and DIR/proc/meminfo in place of the real ones\n"
    "  --check            check the configuration, and exit\n"
    "  --version\n";

struct options {
    const char *state_dir, *socket, *config, *sensor_root;
    bool check, help, version;
};

static ebb_status parse_options(int argc, char **argv, struct options *options, ebb_error *error)
{
    static const struct option known[] = {
        {"state-dir", required_argument, NULL, 'd'}, {"socket", required_argument, NULL, 's'},
        {"config", required_argument, NULL, 'c'},    {"sensor-root", required_argument, NULL, 'r'},
        {"check", no_argument, NULL, 'k'},           {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},         {0}};
    *options = (struct options){.state_dir = DEFAULT_STATE_DIR, .socket = DEFAULT_SOCKET};
    for (int letter; (letter = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        if (letter == '?' || letter == ':')
            return fail(error, EBB_INVALID, "%s %s; --help lists the flags", argv[optind - 1],
                        letter == ':' ? "needs a value" : "is not a flag");
        options->state_dir = letter == 'd' ? optarg : options->state_dir;
        options->socket = letter == 's' ? optarg : options->socket;
        options->config = letter == 'c' ? optarg : options->config;
        options->sensor_root = letter == 'r' ? optarg : options->sensor_root;
        options->check |= letter == 'k';
        options->help |= letter == 'h';
        options->version |= letter == 'v';
    }
    if (optind < argc)
        return fail(error, EBB_INVALID, "unexpected argument %s", argv[optind]);
    return EBB_OK;
}

/* ---- Starting ---- */

static ebb_status resolve(const char *path, const char **absolute, ebb_error *error)
{
    *absolute = realpath(path, NULL);
    return *absolute ? EBB_OK : fail_errno(error, EBB_INVALID, errno, "cannot find %s", path);
}

/* The command is the one beside the daemon, and so of the same release. */
static ebb_status find_paths(struct daemon *daemon, const struct options *options, ebb_error *error)
{
    const char *self;
    TRY(resolve("/proc/self/exe", &self, error));
    struct path command = path_join(path_parent(self).text, "ebbtrain");
    free((char *)self);
    TRY(resolve(command.text, &daemon->command, error));
    TRY(make_folder(options->state_dir, error));
    TRY(resolve(options->state_dir, &daemon->state_dir, error));
    return options->sensor_root ? resolve(options->sensor_root, &daemon->sensor_root, error)
                                : EBB_OK;
}

/* The lock stays open until the process ends. */
static ebb_status lock_state(const char *state_dir, ebb_error *error)
{
    int lock = open(path_join(state_dir, "daemon.lock").text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0)
        return fail_errno(error, EBB_INVALID, errno, "cannot write in %s", state_dir);
    if (flock(lock, LOCK_EX | LOCK_NB) != 0)
        return fail(error, EBB_INVALID, "another ebbtraind is using %s", state_dir);
    return EBB_OK;
}

static int on_stop_signal(sd_event_source *source, const struct signalfd_siginfo *signal,
                          void *context)
{
    (void)source, (void)signal;
    sd_notify(0, "STOPPING=1");
    runner_stop_all(context);
    return 0;
}

/* Before any thread starts, since each inherits the mask. */
static ebb_status take_signals(struct daemon *daemon, ebb_error *error)
{
    static const int stops[] = {SIGTERM, SIGINT, SIGHUP};
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    for (size_t i = 0; i < COUNT_OF(stops); i++)
        sigaddset(&blocked, stops[i]);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(stops); i++)
        TRY(loop_check(
            sd_event_add_signal(daemon->loop.events, NULL, stops[i], on_stop_signal, daemon),
            error));
    return EBB_OK;
}

static void prepare_process(void)
{
    umask(0077);
    tally_adopt_process();
    mallopt(M_ARENA_MAX, 1);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = MIN(files.rlim_max, MAX(files.rlim_cur, 4096));
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static ebb_status start(struct daemon *daemon, const struct options *options, ebb_error *error)
{
    prepare_process();
    TRY(find_paths(daemon, options, error));
    TRY(lock_state(daemon->state_dir, error));
    TRY(loop_open(&daemon->loop, error));
    TRY(take_signals(daemon, error));
    TRY(server_listen(daemon, options->socket, error));
    if (chdir(daemon->state_dir) != 0)
        return fail_errno(error, EBB_INVALID, errno, "cannot enter %s", daemon->state_dir);
    TRY(queue_load(&daemon->queue, &daemon->loop, error));
    TRY(runner_start(daemon, error));
    TRY(standing_start(daemon, error));
    watchdog_start(daemon);
    daemon->changed = true;
    print_line(stderr, "ready, with %zu job%s and a budget of %s", daemon->queue.jobs.count,
               plural(daemon->queue.jobs.count), format_bytes(daemon->config.budget_bytes).text);
    sd_notify(0, "READY=1");
    return EBB_OK;
}

/* ---- Running ---- */

#define UNBOOKED_BYTES (256 * KIB)

/* Its copies, records and logs go into the jobs' account. Booking writes too, so small sums wait.
 */
static void book_writes(const struct daemon *daemon, uint64_t least_bytes)
{
    if (tally_untaken_bytes() < least_bytes)
        return;
    struct path ledger = path_join(daemon->state_dir, LEDGER_NAME);
    const struct config *config = &daemon->config;
    accounts_settle(&(struct ebb_options){
        .max_writes_bytes = config->max_writes_bytes,
        .page_dir = config->page_dir ? config->page_dir : daemon->state_dir,
        .write_ledger_path = ledger.text,
    });
}

static void catch_up(struct daemon *daemon)
{
    while (daemon->changed) {
        daemon->changed = false;
        daemon->metrics_are_stale = true;
        runner_schedule(daemon);
        standing_catch_up(daemon);
        server_answer_waiters(daemon);
    }
    metrics_publish(daemon);
    book_writes(daemon, UNBOOKED_BYTES);
    watchdog_arm(daemon);
    if (daemon_is_idle(daemon))
        malloc_trim(0);
}

/* A task that is cut short leaves files only in scratch/, which the next start clears. */
static ebb_status run(struct daemon *daemon, ebb_error *error)
{
    for (catch_up(daemon); !daemon->stopping || daemon->running; catch_up(daemon)) {
        TRY(loop_check(sd_event_run(daemon->loop.events, UINT64_MAX), error));
        int code;
        if (sd_event_get_exit_code(daemon->loop.events, &code) == 0)
            return loop_check(code, error);
    }
    book_writes(daemon, 1);
    print_line(stderr, "stopped");
    return EBB_OK;
}

static ebb_status serve(int argc, char **argv, ebb_error *error)
{
    static struct daemon state; /* tasks may outlive main() */
    struct options options;
    TRY(parse_options(argc, argv, &options, error));
    if (options.help || options.version) {
        fputs(options.help ? usage : "ebbtraind " EBB_VERSION "\n", stdout);
        return EBB_OK;
    }
    TRY(config_load(options.config, &state.config, error));
    if (options.check)
        return EBB_OK;
    TRY(start(&state, &options, error));
    return run(&state, error);
}

int main(int argc, char **argv)
{
    ebb_set_spelling(EBB_SPELL_AS_FLAGS);
    console_open();
    ebb_error error = {0};
    ebb_status status = serve(argc, argv, &error);
    if (status == EBB_OK)
        return 0;
    print_line(stderr, "ebbtraind: %s", error.message);
    return status == EBB_INVALID ? EBB_INVALID : EBB_FAILED;
}
