/* What follows a standing job's training: two scores, the verdict, the deployment and the hook. */
#include "tools/daemon/jobs/log.h"
#include "tools/daemon/jobs/runner.h"
#include "tools/daemon/standing/standing.h"
#include "tools/service/wire.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

static const char *metric_of(const struct job *job, const struct standing_config *config)
{
    return strcmp(config->metric, "auto") != 0 ? config->metric : job->has_map ? "map" : "loss";
}

static void end_judged(struct daemon *daemon, struct job *job, const struct standing_config *config,
                       const char *verdict)
{
    char margin[48] = "";
    if (config->min_improvement > 0)
        snprintf(margin, sizeof margin, "; the margin to win by is %.6g", config->min_improvement);
    if (isnan(job->deployed_score))
        runner_end(daemon, job, 0, "%s: %s %.6g", verdict, metric_of(job, config), job->new_score);
    else
        runner_end(daemon, job, 0, "%s: %s %.6g, against %.6g of the model that was deployed%s",
                   verdict, metric_of(job, config), job->new_score, job->deployed_score, margin);
}

/* A score that is not finite is NaN here, and loses to any other. */
static bool is_better(const struct job *job, const struct standing_config *config)
{
    double gain = job->deployed_score - job->new_score;
    if (strcmp(metric_of(job, config), "loss") != 0)
        gain = -gain;
    return !isnan(job->new_score) && (isnan(gain) || gain > config->min_improvement);
}

/* A folder may have been made beforehand, and hold nothing yet. */
static bool has_rival(const struct standing_config *config)
{
    const char *sign = !strchr(config->result, '/') ? ""
                       : config->deploys_adapter    ? "adapter_config.json"
                                                    : "config.json";
    return access(path_join(config->deploy, sign).text, F_OK) == 0 || errno != ENOENT;
}

static ebb_status take_score(struct daemon *daemon, struct job *job,
                             const struct standing_config *config, const json_t *done,
                             ebb_error *error)
{
    bool is_new = job->stage == STAGE_SCORE_NEW;
    if (is_new)
        job->has_map = json_object_get(done, "map") != NULL;
    if (!json_object_get(done, metric_of(job, config)))
        return fail(error, EBB_INVALID, "%s: the evaluation gives no %s for this model and loss",
                    job_stage_names[job->stage], metric_of(job, config));
    /* Outputs that are not finite still have an accuracy, which means nothing. */
    bool is_finite = isfinite(member_number(done, "loss"));
    *(is_new ? &job->new_score : &job->deployed_score) =
        is_finite ? member_number(done, metric_of(job, config)) : NAN;
    /* mAP counts boxes of any score, so even a detector that shows no right box has a little. */
    if (is_new && member_number(done, "objects") > 0 && member_number(done, "found") == 0)
        end_judged(daemon, job, config, "refused, as the detector finds nothing");
    else if (is_new && has_rival(config))
        runner_advance(daemon, job, STAGE_SCORE_DEPLOYED);
    else if (is_better(job, config))
        runner_advance(daemon, job, STAGE_DEPLOY);
    else
        end_judged(daemon, job, config, "refused");
    return EBB_OK;
}

ebb_status standing_next_stage(struct daemon *daemon, struct job *job, const json_t *done,
                               ebb_error *error)
{
    const struct standing_config *config;
    TRY(standing_config_of(daemon, job, &config, error));
    if (job->stage == STAGE_TRAIN)
        runner_advance(daemon, job, STAGE_SCORE_NEW);
    else if (job->stage == STAGE_HOOK)
        end_judged(daemon, job, config, "promoted");
    else
        return take_score(daemon, job, config, done, error);
    return EBB_OK;
}

/* ---- Deploying ---- */

struct deployment {
    struct task task;
    struct daemon *daemon;
    struct job *job;
    const struct standing_config *config;
    struct path from;
};

static ebb_status deploy(struct task *task, ebb_error *error)
{
    const struct deployment *deployment = (struct deployment *)task;
    if (access(path_format("%s.data", deployment->from.text).text, F_OK) == 0)
        return fail(
            error, EBB_FAILED,
            "the model is too large for one ONNX file, so it cannot be replaced atomically; "
            "`ebbtrain job fetch` has it");
    return standing_replace(deployment->from.text, deployment->config->deploy, error);
}

static void finish_deployment(struct task *task)
{
    const struct deployment *deployment = (struct deployment *)task;
    struct daemon *daemon = deployment->daemon;
    struct job *job = deployment->job;
    job->is_deploying = false;
    daemon->running--;
    if (task->status != EBB_OK) {
        runner_end(daemon, job, EBB_FAILED, "deploy: %s", task->error.message);
    } else {
        job_report(job, "replaced %s", deployment->config->deploy);
        job->stage = STAGE_HOOK;
        if (deployment->config->hook)
            runner_advance(daemon, job, STAGE_HOOK);
        else
            end_judged(daemon, job, deployment->config, "promoted");
    }
    free(task);
}

ebb_status standing_deploy(struct daemon *daemon, struct job *job, ebb_error *error)
{
    const struct standing_config *config;
    TRY(standing_config_of(daemon, job, &config, error));
    struct deployment *deployment = malloc(sizeof *deployment);
    if (!deployment)
        return fail_memory(error);
    *deployment = (struct deployment){{deploy, finish_deployment},
                                      daemon,
                                      job,
                                      config,
                                      path_join(job_path(job, "out").text, config->result)};
    job->is_deploying = true;
    daemon->running++;
    loop_start_task(&daemon->loop, &deployment->task);
    return EBB_OK;
}

/* ---- The hook ---- */

ebb_status standing_hook(const struct daemon *daemon, const struct job *job, json_t **words,
                         json_t **variables, ebb_error *error)
{
    const struct standing_config *config;
    TRY(standing_config_of(daemon, job, &config, error));
    if (!config->hook)
        return fail(error, EBB_FAILED,
                    "the model was deployed, and its hook is no longer configured");
    *words = json_deep_copy(config->hook);
    *variables = json_pack("[ooooo]", json_sprintf("EBBTRAIN_JOB=%" PRIu64, job->id),
                           json_sprintf("EBBTRAIN_NAME=%s", config->name),
                           json_sprintf("EBBTRAIN_MODEL=%s", config->deploy),
                           json_sprintf("EBBTRAIN_SCORE=%.9g", job->new_score),
                           json_sprintf("EBBTRAIN_OLD_SCORE=%.9g", job->deployed_score));
    return *words && *variables ? EBB_OK : fail_memory(error);
}
