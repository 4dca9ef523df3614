#include "tools/daemon/jobs/queue.h"

#include "tools/service/wire.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

const char *const job_state_names[] = {"queued", "paused", "done", "failed", "cancelled", NULL};
const char *const job_stage_names[] = {"train",  "score-new", "score-deployed",
                                       "deploy", "hook",      NULL};

struct path job_path(const struct job *job, const char *name)
{
    return path_format("jobs/%" PRIu64 "/%s", job->id, name);
}

static void job_free(struct job *job)
{
    if (job) {
        free(job->name);
        free(job->message);
    }
    free(job);
}

/* ---- Records ---- */

static json_t *job_record(const struct job *job)
{
    const struct job_progress *progress = &job->progress;
    return JSON_OBJECT(
        {"version", json_integer(RECORD_VERSION)}, {"name", json_text(job->name)},
        {"owner", json_count(job->owner)}, {"standing", json_boolean(job->is_standing)},
        {"state", json_string(job_state_names[job->state])},
        {"stage", json_string(job_stage_names[job->stage])},
        {"exit_status", json_integer(job->exit_status)}, {"crashes", json_count(job->crashes)},
        {"message", json_text(job->message)}, {"submitted_at", json_count(job->submitted_at)},
        {"ended_at", json_count(job->ended_at)}, {"budget_bytes", json_count(job->budget_bytes)},
        {"steps", json_count(progress->steps)}, {"steps_done", json_count(progress->steps_done)},
        {"checkpoint_step", json_count(progress->checkpoint_step)},
        {"written_bytes", json_count(progress->written_bytes)},
        {"loss", json_number(progress->loss)},
        {"step_seconds", json_number(progress->step_seconds)},
        {"joules", json_number(progress->joules)},
        {"energy_is_measured", json_boolean(progress->energy_is_measured)},
        {"has_map", json_boolean(job->has_map)}, {"new_score", json_number(job->new_score)},
        {"deployed_score", json_number(job->deployed_score)});
}

static int find_name(const char *const names[], const char *name)
{
    for (int i = 0; names[i]; i++)
        if (strcmp(names[i], name) == 0)
            return i;
    return -1;
}

static ebb_status read_record(const json_t *record, struct job *job, ebb_error *error)
{
    int state = find_name(job_state_names, member_text(record, "state"));
    int stage = find_name(job_stage_names, member_text(record, "stage"));
    if (state < 0 || stage < 0 || !json_is_integer(json_object_get(record, "owner")))
        return fail(error, EBB_INVALID, "its record is damaged");
    const char *message = member_text(record, "message");
    *job = (struct job){
        .id = job->id,
        .owner = (uid_t)member_count(record, "owner"),
        .is_standing = json_is_true(json_object_get(record, "standing")),
        .state = (enum job_state)state,
        .stage = (enum job_stage)stage,
        .exit_status = (int)member_count(record, "exit_status"),
        .crashes = (unsigned)member_count(record, "crashes"),
        .name = strdup(member_text(record, "name")),
        .message = *message ? strdup(message) : NULL,
        .submitted_at = member_count(record, "submitted_at"),
        .ended_at = member_count(record, "ended_at"),
        .budget_bytes = member_count(record, "budget_bytes"),
        .progress = {.steps = member_count(record, "steps"),
                     .steps_done = member_count(record, "steps_done"),
                     .checkpoint_step = member_count(record, "checkpoint_step"),
                     .written_bytes = member_count(record, "written_bytes"),
                     .loss = member_number(record, "loss"),
                     .step_seconds = member_number(record, "step_seconds"),
                     .joules = member_number(record, "joules"),
                     .energy_is_measured =
                         json_is_true(json_object_get(record, "energy_is_measured"))},
        .has_map = json_is_true(json_object_get(record, "has_map")),
        .new_score = member_number(record, "new_score"),
        .deployed_score = member_number(record, "deployed_score"),
    };
    return job->name ? EBB_OK : fail_memory(error);
}

ebb_status job_save(const struct job *job, ebb_error *error)
{
    return save_json(job_path(job, "job.json").text, job_record(job), error);
}

ebb_status job_load_words(const struct job *job, json_t **words, ebb_error *error)
{
    json_t *record;
    TRY(load_json(job_path(job, "args.json").text, RECORD_VERSION, &record, error));
    *words = json_incref(json_object_get(record, "args"));
    json_decref(record);
    return EBB_OK;
}

/* ---- Loading ---- */

static ebb_status load_job(struct queue *queue, uint64_t id, ebb_error *error)
{
    struct job *job = calloc(1, sizeof *job);
    if (!job)
        return fail_memory(error);
    job->id = id;
    json_t *record = NULL;
    ebb_status status = load_json(job_path(job, "job.json").text, RECORD_VERSION, &record, error);
    if (status == EBB_OK)
        status = read_record(record, job, error);
    json_decref(record);
    if (status == EBB_OK && !vector_push(&queue->jobs, job))
        status = fail_memory(error);
    if (status != EBB_OK)
        job_free(job);
    return status;
}

static int compare_ids(const void *a, const void *b)
{
    uint64_t first = (*(struct job *const *)a)->id, second = (*(struct job *const *)b)->id;
    return (first > second) - (first < second);
}

static ebb_status load_jobs(struct queue *queue, ebb_error *error)
{
    DIR *folder = opendir("jobs");
    if (!folder)
        return fail_errno(error, EBB_FAILED, errno, "cannot list the jobs");
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char *end;
        uint64_t id = strtoull(entry->d_name, &end, 10);
        if (entry->d_name[0] < '1' || entry->d_name[0] > '9' || *end || id >= INT64_MAX)
            continue;
        queue->next_id = MAX(queue->next_id, id + 1);
        ebb_error problem;
        if (load_job(queue, id, &problem) != EBB_OK)
            print_line(stderr, "job %" PRIu64 " is left out: %s", id, problem.message);
    }
    closedir(folder);
    if (queue->jobs.count)
        qsort(queue->jobs.items, queue->jobs.count, sizeof *queue->jobs.items, compare_ids);
    return EBB_OK;
}

static ebb_status save_next_id(const struct queue *queue, ebb_error *error)
{
    return save_json("queue.json",
                     JSON_OBJECT({"version", json_integer(RECORD_VERSION)},
                                 {"next_id", json_count(queue->next_id)}),
                     error);
}

ebb_status queue_load(struct queue *queue, struct loop *loop, ebb_error *error)
{
    *queue = (struct queue){.next_id = 1, .loop = loop};
    bool is_new = access("queue.json", F_OK) != 0;
    if (!is_new) {
        json_t *record;
        TRY(load_json("queue.json", RECORD_VERSION, &record, error));
        queue->next_id = MAX(1, member_count(record, "next_id"));
        json_decref(record);
        remove_tree("scratch");
    } else if (rmdir("scratch") != 0 && errno != ENOENT) {
        return fail(error, EBB_INVALID, "the state folder has a scratch/ that is not the daemon's");
    }
    TRY(make_folder("scratch", error));
    TRY(make_folder("jobs", error));
    TRY(load_jobs(queue, error));
    return is_new ? save_next_id(queue, error) : EBB_OK;
}

size_t queue_position(const struct queue *queue, uint64_t id)
{
    size_t low = 0, high = queue->jobs.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (queue->jobs.items[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct job *queue_find(const struct queue *queue, uint64_t id)
{
    size_t at = queue_position(queue, id);
    return at < queue->jobs.count && queue->jobs.items[at]->id == id ? queue->jobs.items[at] : NULL;
}

/* ---- Freeing the disk ---- */

struct removal {
    struct task task;
    char folder[32];
};

static ebb_status remove_folder(struct task *task, ebb_error *error)
{
    (void)error;
    remove_tree(((struct removal *)task)->folder);
    return EBB_OK;
}

static void finish_removal(struct task *task)
{
    free(task);
}

static void name_scratch(struct queue *queue, char folder[static 32])
{
    snprintf(folder, 32, "scratch/%" PRIu64, queue->next_scratch++);
}

/* Removes the name at once, and deletes the files soon after. Returns 0 or an errno. */
static int discard(struct queue *queue, const char *path)
{
    struct removal *removal = calloc(1, sizeof *removal);
    if (!removal)
        return ENOMEM;
    name_scratch(queue, removal->folder);
    if (rename(path, removal->folder) != 0) {
        int number = errno;
        free(removal);
        return number;
    }
    removal->task = (struct task){remove_folder, finish_removal};
    loop_start_task(queue->loop, &removal->task);
    return 0;
}

static void discard_work(struct queue *queue, const struct job *job)
{
    discard(queue, job_path(job, "in").text);
    discard(queue, job_path(job, "run").text);
    discard(queue, job_path(job, "cache").text);
}

void queue_tidy(struct queue *queue, const struct job *job)
{
    if (job_can_go_on(job))
        return;
    discard_work(queue, job);
    if (job->state == JOB_CANCELLED)
        discard(queue, job_path(job, "out").text);
}

ebb_status queue_remove(struct queue *queue, struct job *job, ebb_error *error)
{
    /*
     * The next id is derived from the newest job's folder, so it must be saved before that folder
     * is removed. The disk may be too full for that.
     */
    if (job == queue->jobs.items[queue->jobs.count - 1] && save_next_id(queue, error) != EBB_OK) {
        discard_work(queue, job);
        error_append(error, ". The job's inputs and checkpoints are being freed; try again");
        return EBB_FAILED;
    }
    int number = discard(queue, job_path(job, "").text);
    if (number)
        return fail_errno(error, EBB_FAILED, number, "cannot remove job %" PRIu64, job->id);
    size_t at = queue_position(queue, job->id);
    memmove(queue->jobs.items + at, queue->jobs.items + at + 1,
            (--queue->jobs.count - at) * sizeof *queue->jobs.items);
    job_free(job);
    return sync_folder("jobs", error);
}

/* ---- Drafts ---- */

static ebb_status check_count(const struct queue *queue, ebb_error *error)
{
    if (queue->jobs.count >= MOST_JOBS)
        return fail(error, EBB_FAILED,
                    "the daemon has %d jobs, which is its limit; `ebbtrain job remove` frees those "
                    "that have ended",
                    MOST_JOBS);
    return EBB_OK;
}

ebb_status draft_create(struct queue *queue, struct draft *draft, const char *name, uid_t owner,
                        ebb_error *error)
{
    *draft = (struct draft){0};
    TRY(check_count(queue, error));
    if (!(draft->job = malloc(sizeof *draft->job)))
        return fail_memory(error);
    *draft->job = (struct job){
        .owner = owner,
        .name = strdup(name),
        .submitted_at = (uint64_t)time(NULL),
        .progress = {.loss = NAN, .step_seconds = NAN, .joules = NAN},
        .new_score = NAN,
        .deployed_score = NAN,
    };
    name_scratch(queue, draft->folder);
    return draft->job->name ? EBB_OK : fail_memory(error);
}

ebb_status draft_open(const struct draft *draft, const json_t *words, ebb_error *error)
{
    TRY(make_folder(path_join(draft->folder, "in").text, error));
    TRY(make_folder(path_join(draft->folder, "out").text, error));
    return save_json(
        path_join(draft->folder, "args.json").text,
        JSON_OBJECT({"version", json_integer(RECORD_VERSION)}, {"args", json_deep_copy(words)}),
        error);
}

ebb_status draft_seal(const struct draft *draft, ebb_error *error)
{
    TRY(sync_folders(path_join(draft->folder, "in").text, error));
    return save_json(path_join(draft->folder, "job.json").text, job_record(draft->job), error);
}

ebb_status draft_commit(struct queue *queue, struct draft *draft, uint64_t *id, ebb_error *error)
{
    TRY(check_count(queue, error));
    if (!vector_reserve(&queue->jobs, queue->jobs.count + 1))
        return fail_memory(error);
    struct job *job = draft->job;
    job->id = queue->next_id++;
    if (rename(draft->folder, job_path(job, "").text) != 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot queue the job");
    if (sync_folder("jobs", error) != EBB_OK) {
        discard(queue, job_path(job, "").text);
        return EBB_FAILED;
    }
    queue->jobs.items[queue->jobs.count++] = job;
    *id = job->id;
    *draft = (struct draft){0};
    return EBB_OK;
}

void draft_close(struct queue *queue, struct draft *draft)
{
    if (draft->folder[0])
        discard(queue, draft->folder);
    job_free(draft->job);
    *draft = (struct draft){0};
}
