/*
 * The jobs, in memory and in the state folder:
 *
 *     queue.json          the next id, so that a removed job's is never given again
 *     jobs/ID/job.json    its record: what is in struct job
 *     jobs/ID/args.json   `train`'s arguments, which are read only to start it
 *     jobs/ID/in/ cache/ run/ out/ log
 *     standing-HASH/      what a standing job's in/ and cache/ link to
 *     scratch/            jobs on their way in or out; cleared at each start
 *
 * A job is made whole in scratch/ and enters jobs/ by one rename. No record says "running": a job
 * that was, is simply still queued after a crash, and its run folder says where to go on.
 */
#ifndef TOOLS_DAEMON_JOBS_QUEUE_H
#define TOOLS_DAEMON_JOBS_QUEUE_H

#include "base/vector.h"
#include "tools/daemon/loop.h"
#include "tools/service/disk.h"

#define RECORD_VERSION 1
#define RESULT_NAME "model.onnx" /* what `train` leaves in its run folder */
#define MOST_JOBS 10000
#define MOST_JOB_NAME_BYTES 200

enum job_state { JOB_QUEUED, JOB_PAUSED, JOB_DONE, JOB_FAILED, JOB_CANCELLED };

/* Only a standing job has stages after STAGE_TRAIN. Each stage can be repeated after a crash. */
enum job_stage { STAGE_TRAIN, STAGE_SCORE_NEW, STAGE_SCORE_DEPLOYED, STAGE_DEPLOY, STAGE_HOOK };

extern const char *const job_state_names[];
extern const char *const job_stage_names[];

/* Numbers that are not known yet are NaN. */
struct job_progress {
    uint64_t steps, steps_done, checkpoint_step, written_bytes;
    double loss, step_seconds, joules;
    bool energy_is_measured;
};

struct job {
    uint64_t id;
    uid_t owner;
    bool is_standing; /* then `name` is the standing job's */
    bool is_deploying;
    enum job_state state;
    enum job_stage stage;
    int exit_status;
    unsigned crashes; /* since it last got further */
    char *name;
    char *message; /* how it ended, or NULL */
    uint64_t submitted_at, ended_at;
    uint64_t budget_bytes; /* 0 is an equal share of the daemon's */
    struct job_progress progress;
    double new_score, deployed_score;
    bool has_map;    /* its model is a detector */
    struct run *run; /* while it has a child */
};

struct queue {
    VECTOR(struct job *) jobs; /* by id */
    uint64_t next_id, next_scratch;
    struct loop *loop;
};

static inline bool job_has_ended(const struct job *job)
{
    return job->state >= JOB_DONE;
}

/* A job that failed keeps its inputs and its checkpoint, since the cause may be put right. */
static inline bool job_can_go_on(const struct job *job)
{
    return !job_has_ended(job) || (job->state == JOB_FAILED && !job->is_standing);
}

static inline bool job_is_active(const struct job *job)
{
    return job->run || job->is_deploying;
}

/* Of a file in the job's folder, or with "" of the folder. */
struct path job_path(const struct job *job, const char *name);

/* Passes over a job whose record cannot be read, with a line in the log, and leaves its files. */
ebb_status queue_load(struct queue *queue, struct loop *loop, ebb_error *error);

/* The place of the first job with that id or a later one. */
size_t queue_position(const struct queue *queue, uint64_t id);
struct job *queue_find(const struct queue *queue, uint64_t id);

ebb_status job_save(const struct job *job, ebb_error *error);
ebb_status job_load_words(const struct job *job, json_t **words, ebb_error *error);

/*
 * A job that is being submitted. A task may open, fill and seal it; only the main loop may call the
 * other functions.
 */
struct draft {
    struct job *job;
    char folder[32];
};

ebb_status draft_create(struct queue *queue, struct draft *draft, const char *name, uid_t owner,
                        ebb_error *error);
ebb_status draft_open(const struct draft *draft, const json_t *words, ebb_error *error);
ebb_status draft_seal(const struct draft *draft, ebb_error *error);

/* Gives the job its id. Close the draft whatever happens. */
ebb_status draft_commit(struct queue *queue, struct draft *draft, uint64_t *id, ebb_error *error);
void draft_close(struct queue *queue, struct draft *draft);

/* Frees the disk that an ended job has no more use for. */
void queue_tidy(struct queue *queue, const struct job *job);

/* The job has ended and is not active. It is freed, with all its files. */
ebb_status queue_remove(struct queue *queue, struct job *job, ebb_error *error);

#endif
