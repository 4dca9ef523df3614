/* Decides which jobs run, and what happens to a job when its child ends or its owner changes it. */
#ifndef TOOLS_DAEMON_JOBS_RUNNER_H
#define TOOLS_DAEMON_JOBS_RUNNER_H

#include "tools/daemon/daemon.h"

ebb_status runner_start(struct daemon *daemon, ebb_error *error);

/* Starts queued jobs, oldest first, until the next does not fit. */
void runner_schedule(struct daemon *daemon);

/* Asks every child to stop, and starts no more. Their jobs stay queued. */
void runner_stop_all(struct daemon *daemon);

/* The budget that a job would get if it started now, and the total granted to the running jobs. */
uint64_t runner_budget_of(const struct daemon *daemon, const struct job *job);
uint64_t runner_granted_bytes(const struct daemon *daemon);

/* Refuses a budget that the daemon could never grant. */
ebb_status runner_check_budget(const struct daemon *daemon, uint64_t bytes, ebb_error *error);

/* Each is on disk when it returns. A child may take longer to act on it. */
ebb_status runner_pause(struct daemon *daemon, struct job *job, ebb_error *error);
ebb_status runner_resume(struct daemon *daemon, struct job *job, ebb_error *error);
ebb_status runner_cancel(struct daemon *daemon, struct job *job, ebb_error *error);

/* For a job that is training, this only asks: see `requested_bytes` of its run. */
ebb_status runner_set_budget(struct daemon *daemon, struct job *job, uint64_t bytes,
                             ebb_error *error);

/* For the stages of a standing job. The job is not active. A status of 0 is done; any other,
 * failed. */
void runner_advance(struct daemon *daemon, struct job *job, enum job_stage stage);
void runner_end(struct daemon *daemon, struct job *job, int exit_status, const char *format, ...)
    PRINTF_LIKE(4);

#endif
