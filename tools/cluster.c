#include "tools/cluster.h"

#include "tools/background/priority.h"
#include "tools/console.h"
#include "tools/process.h"

#include <math.h>
#include <signal.h>
#include <unistd.h>

/* Boards take their time to load MPI, so its start and its end get so many timeouts. */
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

/* mpirun forwards SIGALRM, and one from outside has nothing to do with a silent board. */
static void end_meeting(void)
{
    alarm(0);
    signal(SIGALRM, SIG_DFL);
}

ebb_status cluster_share_version(struct job *job, ebb_error *error)
{
    uint64_t is_of_version_1 = job->is_of_version_1;
    if (job->options.cluster)
        TRY(ebb_cluster_broadcast(job->options.cluster, &is_of_version_1, error));
    return job_set_version(job, is_of_version_1, error);
}

ebb_status cluster_add_data(const struct job *job, ebb_error *error)
{
    ebb_data *const sets[] = {job->data, job->validation, job->test};
    for (size_t i = 0; i < COUNT_OF(sets) && job->options.cluster; i++)
        if (sets[i])
            TRY(ebb_cluster_add_data(job->options.cluster, sets[i], error));
    return EBB_OK;
}

/* Such as that it waits for its write allowance, and so keeps all the others waiting. */
static void print_notice(void *cluster, const char *message)
{
    print_line(stderr, "note: board %d: %s", ebb_cluster_rank(cluster), message);
}

/* It outlives a SIGTERM, since rank 0 then needs it for a last checkpoint. */
static ebb_status follow(struct job *job, ebb_error *error)
{
    job->options.notify = NULL; /* rank 0 says the same of the model and the data */
    if (job->arguments->background)
        priority_lower();
    TRY(job_open_model(job, error));
    TRY(cluster_share_version(job, error));
    TRY(job_open_data(job, DATA_TO_TRAIN, error));
    TRY(cluster_add_data(job, error));
    job->options.notify = print_notice;
    job->options.notify_context = job->options.cluster;
    process_cancel_on_signal(NULL);
    return ebb_cluster_follow(job->options.cluster, job->model, &job->options, error);
}

ebb_status cluster_run(const struct arguments *arguments,
                       ebb_status (*lead)(struct job *job, ebb_error *error), ebb_error *error)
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
    struct job job = {0};
    if (status == EBB_OK)
        status = job_start(&job, arguments, error);
    job.options.cluster = cluster;
    if (status == EBB_OK)
        status = (ebb_cluster_rank(cluster) == 0 ? lead : follow)(&job, error);
    job_close(&job);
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
