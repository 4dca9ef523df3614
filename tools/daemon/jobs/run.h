/*
 * One stage of a job while its child runs: the memory that it was granted, and what it has
 * reported.
 */
#ifndef TOOLS_DAEMON_JOBS_RUN_H
#define TOOLS_DAEMON_JOBS_RUN_H

#include "tools/daemon/daemon.h"
#include "tools/daemon/jobs/child.h"

struct run {
    struct child child; /* first, so that its callbacks find the rest */
    struct daemon *daemon;
    struct job *job;

    uint64_t granted_bytes;   /* of the daemon's budget */
    uint64_t requested_bytes; /* a new budget that the child has yet to answer, or 0 */
    ebb_error refusal;        /* of the latest such request; EBB_OK if it was taken */
    uint64_t budget_bytes;    /* less than it was granted while the board is short of RAM */
    uint64_t rss_bytes;

    bool was_asked_to_stop;
    bool is_stuck;     /* and has been killed for it */
    char hold[32];     /* why it has paused itself, or "" */
    char failure[512]; /* its last message */
    json_t *done;      /* its last event, once that has come */
    double heard_seconds, starved_seconds;
    sd_event_source *stuck_timer;

    uint64_t earlier_written_bytes; /* by the job's earlier processes */
    double step_joules;
    unsigned timed_steps;
};

/* The on_line of a run's child. */
void run_take_line(struct child *child, const char *line, bool is_output);

/* Starts the timer that detects a child that makes no progress. */
void run_watch(struct run *run);

/* The command line of the job's present stage, which is one of `train` or `eval`. */
ebb_status run_command_line(const struct run *run, json_t **words, ebb_error *error);

/* After STAGE_TRAIN: adds the run's reports to out/, and its model unless the job named a result.
 */
ebb_status job_keep_results(const struct job *job, ebb_error *error);

#endif
