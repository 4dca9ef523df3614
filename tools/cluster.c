#include "tools/cluster.h"

#include "tools/console.h"
#include "tools/priority.h"
#include "tools/process.h"

#include <math.h>
#include <signal.h>
#include <unistd.h>

/* Boards are slow to load MPI, so starting it and ending it may each take this many timeouts. */
#define TIMEOUTS_TO_MEET 4
#define LONGEST_ALARM_SECONDS 1e9

static void give_up(int signal_number)
{
    static const char message[] = "ebbtrain: a board did not answer while MPI started or ended. "
                                  "Check that each is up, and runs `train --cluster`\n";
    (void)signal_number, (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EBB_FAILED);
}

/* MPI's start and end wait for ever for a silent board, and cannot be interrupted. */
static void limit_meeting(double timeout_seconds)
{
    double seconds = timeout_seconds > 0 ? timeout_seconds : EBB_CLUSTER_TIMEOUT_SECONDS;
    signal(SIGALRM, give_up);
    alarm((unsigned)ceil(fmin(TIMEOUTS_TO_MEET * seconds, LONGEST_ALARM_SECONDS)));
}

/*
 * Restores the default for SIGALRM. mpirun forwards that signal, and one from outside must not be
 * reported as a silent board.
 */
static void end_meeting(void)
{
    alarm(0);
    signal(SIGALRM, SIG_DFL);
}

/*
 * Prints a follower's notice, such as that it waits for its write allowance and so delays all the
 * other boards.
 */
static void print_notice(void *cluster, const char *message)
{
    print_line(stderr, "note: board %d: %s", ebb_cluster_rank(cluster), message);
}

/*
 * Runs a rank other than 0. It keeps going after SIGTERM, since rank 0 needs it for a last
 * checkpoint.
 */
static ebb_status follow(struct setup *setup, ebb_error *error)
{
    setup->options.notify = NULL; /* rank 0 says the same of the model and the data */
    if (setup->arguments->background)
        priority_lower();
    TRY(setup_open_model(setup, error));
    TRY(setup_share_version(setup, error));
    TRY(setup_open_data(setup, DATA_TO_TRAIN, error));
    TRY(setup_share_data(setup, error));
    setup->options.notify = print_notice;
    setup->options.notify_context = setup->options.cluster;
    process_stop_on_signal();
    return ebb_cluster_follow(setup->options.cluster, setup->model, &setup->options, error);
}

ebb_status cluster_run(const struct arguments *arguments, struct listener *listener,
                       ebb_status (*lead)(struct setup *setup, ebb_error *error), ebb_error *error)
{
    struct ebb_cluster_options options = {sizeof options, arguments->cluster_timeout_seconds,
                                          arguments->layout, arguments->shares,
                                          (unsigned)arguments->micro_batches};
    ebb_cluster *cluster;
    limit_meeting(options.timeout_seconds);
    ebb_status status = ebb_cluster_open(&options, &cluster, error);
    end_meeting();
    if (!cluster)
        return status;
    struct setup setup;
    setup_start(&setup, arguments, listener);
    if (status == EBB_OK && arguments->sensor_root)
        status = process_use_sensor_root(arguments->sensor_root, error);
    setup.options.cluster = cluster;
    if (status == EBB_OK)
        status = (ebb_cluster_rank(cluster) == 0 ? lead : follow)(&setup, error);
    setup_close(&setup);
    if (status == EBB_OK)
        status = console_finish(error);

    /* mpirun ends every rank as soon as one has failed, so none leaves before the message is out.
     */
    bool reports;
    status = ebb_cluster_settle(cluster, status, &reports, error);
    if (status != EBB_OK && reports)
        print_line(stderr, "ebbtrain: %s", error->message);
    error->message[0] = '\0';
    limit_meeting(options.timeout_seconds);
    ebb_cluster_close(cluster);
    end_meeting();
    return status;
}
