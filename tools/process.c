#include "tools/process.h"

#include "base/status.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

struct stop process_stop;
static atomic_int null_descriptor = -1;

void process_refuse_forced_huge_pages(void)
{
    if (system_forces_huge_pages())
        prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
}

ebb_status process_use_sensor_root(const char *folder, ebb_error *error)
{
    struct stat about;
    if (stat(folder, &about) || !S_ISDIR(about.st_mode))
        return fail(error, EBB_INVALID, "--sensor-root %s: there is no such folder", folder);
    return setenv("EBB_SENSOR_ROOT", folder, 1) ? fail_memory(error) : EBB_OK;
}

void process_drop_stalled_output_on_signal(void)
{
    null_descriptor = open("/dev/null", O_WRONLY | O_CLOEXEC);
}

/* The write that the signal broke off is then restarted on the new descriptor. */
static void drop_stalled_output(void)
{
    int saved_errno = errno;
    struct pollfd output = {.fd = STDOUT_FILENO, .events = POLLOUT};
    if (null_descriptor >= 0 && poll(&output, 1, 0) == 0)
        dup2(null_descriptor, STDOUT_FILENO);
    errno = saved_errno;
}

static void cancel(int signal_number)
{
    (void)signal_number;
    drop_stalled_output();
    stop_request(&process_stop);
}

void process_stop_on_signal(void)
{
    /*
     * A second signal does not kill the process: timeout(1), for one, sends two, and the weights
     * would be lost.
     */
    struct sigaction action = {.sa_handler = cancel, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    /* Under nohup the run is meant to go on. */
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
}
