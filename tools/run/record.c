#include "tools/run/record.h"

#include "tools/flags/settings.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* ---- The section "run": a JSON object with a member for each row. One that is absent is 0. ----
 */

enum field_type { COUNT, NUMBER, KEY };

// clang-format off
#define STANDING(name, type) {#name, type, offsetof(struct record, standing.name)}
#define JOB(name, type) {#name, type, offsetof(struct record, name)}
// clang-format on

static const struct field {
    const char *name;
    enum field_type type;
    size_t offset;
} fields[] = {
    STANDING(steps_done, COUNT),
    STANDING(epoch, COUNT),
    STANDING(position, COUNT),
    STANDING(step_batches, COUNT),
    STANDING(step_epoch, COUNT),
    STANDING(step_loss, NUMBER),
    STANDING(is_open, COUNT),
    STANDING(last_epoch, COUNT),
    STANDING(last_loss, NUMBER),
    STANDING(last_rate, NUMBER),
    STANDING(last_seconds, NUMBER),
    STANDING(validation.samples, COUNT),
    STANDING(validation.loss, NUMBER),
    STANDING(validation.accuracy, NUMBER),
    STANDING(validated_step, COUNT),
    STANDING(best_step, COUNT),
    STANDING(best_loss, NUMBER),
    STANDING(stale_validations, COUNT),
    STANDING(metrics_bytes, COUNT),
    JOB(steps, COUNT),
    JOB(patience, COUNT),
    JOB(batch, COUNT),
    JOB(head_classes, COUNT),
    JOB(loss, COUNT),
    JOB(samples, KEY),
    JOB(data_key, KEY),
    JOB(validation_key, KEY),
    JOB(is_after_version_1, COUNT),
};

static json_t *field_json(const struct record *record, const struct field *field)
{
    const void *value = (const char *)record + field->offset;
    if (field->type == NUMBER)
        return json_number(*(const double *)value);
    uint64_t count = *(const uint64_t *)value;
    return field->type == KEY ? json_sprintf("%" PRIu64, count) : json_count(count);
}

static void read_field(struct record *record, const struct field *field, const json_t *json)
{
    void *value = (char *)record + field->offset;
    if (field->type == NUMBER)
        *(double *)value = json_is_null(json) ? NAN : json_number_value(json);
    else
        *(uint64_t *)value = json_is_string(json) ? strtoull(json_string_value(json), NULL, 10)
                                                  : (uint64_t)json_integer_value(json);
}

/* ---- Saving ---- */

static uint64_t data_key(const ebb_data *data)
{
    struct ebb_data_info info = {.size = sizeof info};
    if (data)
        ebb_data_describe(data, &info);
    return info.fingerprint;
}

static char *run_text(const struct job *job, const struct standing *standing)
{
    const struct record record = {
        .standing = *standing,
        .steps = job_steps(job),
        .patience = job->arguments->patience,
        .batch = job->forecast.batch,
        .head_classes = (uint64_t)job->head_classes,
        .loss = job->options.loss,
        .samples = job->data_info.samples,
        .data_key = data_key(job->data),
        .validation_key = data_key(job->validation),
        .is_after_version_1 = !job->is_of_version_1,
    };
    json_t *object = json_object();
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        object =
            json_with(object, &(struct json_member){field->name, field_json(&record, field)}, 1);
    char *text = object ? json_dumps(object, JSON_COMPACT) : NULL;
    json_decref(object);
    return text;
}

ebb_status record_save(const struct job *job, const struct standing *standing, const char *path,
                       bool keeps_previous, ebb_error *error)
{
    size_t settings_bytes;
    char *run = run_text(job, standing);
    char *settings = flags_settings(job->arguments, &settings_bytes);
    const char *model = job->model_path ? job->model_path : ebb_model_source(job->model);
    ebb_status status = run && settings ? EBB_OK : fail_memory(error);
    if (run && settings) {
        const struct ebb_section sections[] = {{"run", run, strlen(run)},
                                               {"model", model, strlen(model)},
                                               {"settings", settings, settings_bytes}};
        struct ebb_checkpoint_options options = {sizeof options, sections, COUNT_OF(sections),
                                                 keeps_previous};
        status = ebb_checkpoint_save(job->trainer, path, &options, error);
    }
    free(run);
    free(settings);
    return status;
}

/* ---- Opening ---- */

ebb_status record_open(struct record *record, const char *path, ebb_error *error)
{
    *record = (struct record){0};
    TRY(ebb_checkpoint_open(path, &record->checkpoint, error));
    struct ebb_checkpoint_info info = {.size = sizeof info};
    ebb_checkpoint_describe(record->checkpoint, &info);
    record->path = info.path;
    if (info.damage)
        print_line(stderr, "note: %s. Falling back to the checkpoint before it, %s", info.damage,
                   info.path);

    const void *run, *model, *settings;
    size_t bytes;
    TRY(ebb_checkpoint_section(record->checkpoint, "run", &run, NULL, error));
    TRY(ebb_checkpoint_section(record->checkpoint, "model", &model, NULL, error));
    TRY(ebb_checkpoint_section(record->checkpoint, "settings", &settings, &bytes, error));
    record->model = model;
    record->settings = settings;
    json_t *object = json_loads(run, 0, NULL);
    bool is_whole = json_is_object(object) && (bytes == 0 || record->settings[bytes - 1] == '\0');
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        read_field(record, field, json_object_get(object, field->name));
    json_decref(object);
    return is_whole ? EBB_OK
                    : fail(error, EBB_INVALID, "%s: cannot read its record of the run", info.path);
}

/* Leaves the record empty if the checkpoint is absent or unusable, and `problem` says which. */
static ebb_status try_open(struct record *record, const char *path, ebb_error *problem,
                           ebb_error *error)
{
    if (!ebb_checkpoint_exists(path) || record_open(record, path, problem) == EBB_OK)
        return EBB_OK;
    record_close(record);
    if (problem->status == EBB_NO_MEMORY || ebb_checkpoint_is_too_new(path))
        return fail(error, problem->status, "%s", problem->message);
    return EBB_OK;
}

ebb_status record_open_newest(struct record *record, const struct run_folder *folder,
                              ebb_error *error)
{
    struct record best = {0};
    ebb_error last_problem = {0}, best_problem = {0};
    *record = (struct record){0};
    TRY(try_open(record, folder->files[RUN_LAST], &last_problem, error));
    TRY(try_open(&best, folder->files[RUN_BEST], &best_problem, error));
    const ebb_error *problem = last_problem.status ? &last_problem : &best_problem;
    if (!record->checkpoint && !best.checkpoint)
        return problem->status
                   ? fail(error, problem->status, "no checkpoint is usable: %s", problem->message)
                   : fail(error, EBB_INVALID, "%s holds no checkpoint", folder->path);
    if (last_problem.status)
        print_line(stderr, "note: %s. Falling back to %s", last_problem.message, best.path);
    if (best_problem.status)
        print_line(stderr, "note: %s. The best weights so far are lost", best_problem.message);

    if (!record->checkpoint || best.standing.steps_done > record->standing.steps_done) {
        record_close(record);
        *record = best;
        return EBB_OK;
    }
    record->standing.best_step = best.standing.best_step;
    record->standing.best_loss = best.standing.best_loss;
    record_close(&best);
    return EBB_OK;
}

void record_close(struct record *record)
{
    ebb_checkpoint_close(record->checkpoint);
    *record = (struct record){0};
}

/* ---- Comparing ---- */

/* Where a default comes from the model or the data, what came of the flag is compared. */
static ebb_status compare_settings(const struct record *record, const struct job *job,
                                   struct arguments *before, char *difference, size_t capacity,
                                   ebb_error *error)
{
    TRY(flags_parse_settings(record->settings, before, error));
    struct arguments now = *job->arguments;
    before->model = now.model;
    if (record->batch == (now.batch ? now.batch : job_default_batch(job)))
        before->batch = now.batch;
    if ((before->loss ? (uint64_t)before->loss : record->loss) == job->options.loss)
        before->loss = now.loss;
    if (record->data_key == data_key(job->data)) {
        flags_forget_reading(before);
        flags_forget_reading(&now);
    }
    return flags_compare_settings(before, &now, difference, capacity, error);
}

/* Version 1 dropped the rows of a CSV that start with '#', and a first row with gaps. */
static void describe_other_count(const struct record *record, const struct job *job,
                                 char *difference, size_t capacity)
{
    bool may_have_skipped = job->is_of_version_1 && record->samples < job->data_info.samples;
    snprintf(
        difference, capacity,
        "the data set has changed%s: it had %" PRIu64 " samples to train on, and %s has %" PRIu64,
        may_have_skipped ? ", or the earlier ebbtrain that began the run dropped rows of it" : "",
        record->samples, job->arguments->data, job->data_info.samples);
}

ebb_status record_compare(const struct record *record, const struct job *job, char *difference,
                          size_t capacity, ebb_error *error)
{
    const struct arguments *arguments = job->arguments;
    struct arguments before;
    ebb_status status = compare_settings(record, job, &before, difference, capacity, error);
    flags_free(&before);
    TRY(status);
    if (*difference)
        return EBB_OK;

    bool is_same_model;
    TRY(ebb_checkpoint_matches(record->checkpoint, job->model, &is_same_model, error));
    if (record->samples != job->data_info.samples)
        describe_other_count(record, job, difference, capacity);
    else if (!is_same_model && record->head_classes == (uint64_t)job->head_classes)
        snprintf(difference, capacity, "the model has changed: %s does not hold what %s held",
                 arguments->model, record->model);
    else if (!is_same_model || record->data_key != data_key(job->data))
        snprintf(difference, capacity, "the data set has changed: %s holds other samples or labels",
                 arguments->data);
    else if (record->validation_key != data_key(job->validation))
        snprintf(difference, capacity, "the validation data has changed");
    else if (record->loss == EBB_LOSS_CROSS_ENTROPY && job->options.loss == EBB_LOSS_CAUSAL_LM)
        snprintf(difference, capacity,
                 "its labels copy its tokens, so its loss, cross-entropy, has been teaching the "
                 "model to repeat them. A new run takes causal-lm");
    return EBB_OK;
}

bool standing_prefers_best(const struct standing *standing, uint64_t patience)
{
    bool is_better_now = standing->validated_step == standing->steps_done &&
                         standing->validation.loss <= standing->best_loss;
    return patience && standing->best_step && !is_better_now;
}
