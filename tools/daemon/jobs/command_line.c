/*
 * The words that start a stage. They are written anew from the parsed flags, each as one word, so
 * the child cannot read them otherwise than the daemon did. It runs in jobs/ID/in.
 */
#include "options/paths.h"
#include "tools/daemon/jobs/run.h"
#include "tools/daemon/standing/standing.h"
#include "tools/service/job_flags.h"
#include "tools/service/wire.h"

#include <inttypes.h>
#include <string.h>

static json_t *with_word(json_t *words, const char *format, ...) PRINTF_LIKE(2);

static json_t *with_word(json_t *words, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_t *word = json_vsprintf(format, arguments);
    va_end(arguments);
    return json_appended(words, word);
}

/*
 * Both scores cover the whole validation set, and neither replaces a result of the training. An
 * adapter that the training started from is part of its result.
 */
static bool applies_to_scoring(const struct flag *flag)
{
    return flag->uses & EBB_FOR_EVAL && flag_role(flag) != FLAG_RESULT &&
           strcmp(flag->name, "--data") != 0 && strcmp(flag->name, "--steps") != 0 &&
           strcmp(flag->name, "--adapter") != 0;
}

/* A folder's keeps its slash. */
static const char *last_part(const char *path)
{
    const char *slash = *path ? memrchr(path, '/', strlen(path) - 1) : NULL;
    return slash ? slash + 1 : path;
}

static json_t *with_own_flags(json_t *words, const struct arguments *arguments, bool trains)
{
    FOR_EACH (given, &arguments->in_order) {
        if (!trains && !applies_to_scoring(given->flag))
            continue;
        struct path result = path_format("../out/%s", last_part(given->value));
        bool is_result = flag_role(given->flag) == FLAG_RESULT;
        words =
            json_appended(words, flag_word(given->flag, is_result ? result.text : given->value));
    }
    return words;
}

/* These come after the job's own flags, and so win. */
static json_t *with_limits(json_t *words, const struct run *run, const struct arguments *arguments)
{
    const struct daemon *daemon = run->daemon;
    const struct config *config = &daemon->config;
    words = with_word(words, "--json");
    words = with_word(words, "--budget=%" PRIu64, run->granted_bytes);
    words = with_word(words, "--page-dir=%s", config->page_dir ? config->page_dir : "..");
    words = with_word(words, "--cache-dir=../cache");
    words = with_word(words, "--write-ledger=%s/" LEDGER_NAME, daemon->state_dir);
    if (daemon->sensor_root)
        words = with_word(words, "--sensor-root=%s", daemon->sensor_root);
    uint64_t own = arguments->max_writes_bytes, most = config->max_writes_bytes;
    if (!most || (own && own <= most))
        return words;
    return most == EBB_UNLIMITED ? with_word(words, "--max-writes=unlimited")
                                 : with_word(words, "--max-writes=%" PRIu64, most);
}

/* Only a run of an ONNX file or of the zoo is sure to leave model.onnx unasked. */
static json_t *with_standing_result(json_t *words, const struct arguments *arguments,
                                    const struct standing_config *standing)
{
    bool is_downloaded =
        names_model_folder(arguments->model) || has_suffix(arguments->model, ".gguf");
    if (!is_downloaded && strcmp(standing->result, RESULT_NAME) == 0)
        return words;
    return with_word(words, "%s=../out/%s", standing->deploys_adapter ? "--adapter-out" : "--out",
                     standing->result);
}

static json_t *with_training(json_t *words, const struct arguments *arguments,
                             const struct standing_config *standing)
{
    if (standing)
        words = with_standing_result(words, arguments, standing);
    words = with_word(words, "--background");
    words = with_word(words, "--run-dir=../run");
    words = with_word(words, "--wait-for-writes");
    words = with_word(words, "--control=%d", CHILD_CONTROL_DESCRIPTOR);
    return with_word(with_word(words, "--"), "%s", arguments->model);
}

static json_t *with_scoring(json_t *words, const struct run *run, const struct arguments *arguments,
                            const struct standing_config *standing)
{
    words =
        with_word(words, "--data=" STANDING_VALIDATION "/%s", standing_validation(standing).text);
    struct path own = path_format("../out/%s", standing->result);
    const char *scored = run->job->stage == STAGE_SCORE_NEW ? own.text : standing->deploy;
    if (standing->deploys_adapter)
        words = with_word(words, "--adapter=%s", scored);
    return with_word(with_word(words, "--"), "%s",
                     standing->deploys_adapter ? arguments->model : scored);
}

ebb_status run_command_line(const struct run *run, json_t **words, ebb_error *error)
{
    bool trains = run->job->stage == STAGE_TRAIN;
    const struct standing_config *standing = NULL;
    /* A job whose settings are gone still trains, and its result can be fetched. */
    if (!trains)
        TRY(standing_config_of(run->daemon, run->job, &standing, error));
    else if (run->job->is_standing && standing_config_of(run->daemon, run->job, &standing, NULL))
        standing = NULL;
    json_t *stored;
    TRY(job_load_words(run->job, &stored, error));
    struct arguments arguments;
    ebb_status status = job_flags_parse(stored, &arguments, error);
    /* A later release may know of paths in flags that an earlier one queued. */
    if (status == EBB_OK && !run->job->is_standing)
        status = job_flags_confine(&arguments, error);
    if (status == EBB_OK) {
        *words = json_pack("[ss]", run->daemon->command, trains ? "train" : "eval");
        *words = with_limits(with_own_flags(*words, &arguments, trains), run, &arguments);
        *words = trains ? with_training(*words, &arguments, standing)
                        : with_scoring(*words, run, &arguments, standing);
        status = *words ? EBB_OK : fail(error, EBB_FAILED, "a path of the daemon's is not UTF-8");
    }
    flags_free(&arguments);
    json_decref(stored);
    return status;
}
