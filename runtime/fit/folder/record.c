#include "runtime/fit/folder/record.h"

#include "model/handle.h"
#include "options/settings.h"
#include "runtime/fit/recipe/recipe.h"
#include "runtime/fit/setup/hub.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* ---- The section "run": a JSON object with a member for each row. One that is absent is 0. ----
 */

enum field_type { COUNT, NUMBER, KEY };

// clang-format off
#define PROGRESS(name, type) {#name, type, offsetof(struct record, progress.name)}
#define RECORD(name, type) {#name, type, offsetof(struct record, name)}
// clang-format on

static const struct field {
    const char *name;
    enum field_type type;
    size_t offset;
} fields[] = {
    PROGRESS(steps_done, COUNT),
    PROGRESS(epoch, COUNT),
    PROGRESS(position, COUNT),
    PROGRESS(step_batches, COUNT),
    PROGRESS(step_epoch, COUNT),
    PROGRESS(step_loss, NUMBER),
    PROGRESS(is_open, COUNT),
    PROGRESS(last_epoch, COUNT),
    PROGRESS(last_loss, NUMBER),
    PROGRESS(last_rate, NUMBER),
    PROGRESS(last_seconds, NUMBER),
    PROGRESS(validation.samples, COUNT),
    PROGRESS(validation.loss, NUMBER),
    PROGRESS(validation.accuracy, NUMBER),
    PROGRESS(validation.is_squared_error, COUNT),
    PROGRESS(validation.classes, COUNT),
    PROGRESS(validation.balanced_accuracy, NUMBER),
    PROGRESS(validation.balanced_error, NUMBER),
    PROGRESS(validation.largest_share, NUMBER),
    PROGRESS(validation.is_of_boxes, COUNT),
    PROGRESS(validation.map50, NUMBER),
    PROGRESS(validation.map, NUMBER),
    PROGRESS(validation.boxes.labels, COUNT),
    PROGRESS(validation.boxes.hits, COUNT),
    PROGRESS(validation.boxes.false_boxes, COUNT),
    PROGRESS(best_by, COUNT),
    PROGRESS(is_head_phase, COUNT),
    RECORD(has_recipe, COUNT),
    PROGRESS(validated_step, COUNT),
    PROGRESS(best_step, COUNT),
    PROGRESS(best_loss, NUMBER),
    PROGRESS(stale_validations, COUNT),
    PROGRESS(metrics_bytes, COUNT),
    RECORD(steps, COUNT),
    RECORD(patience, COUNT),
    RECORD(batch, COUNT),
    RECORD(head_classes, COUNT),
    RECORD(loss, COUNT),
    RECORD(samples, KEY),
    RECORD(data_key, KEY),
    RECORD(validation_key, KEY),
    RECORD(date, COUNT),
    RECORD(is_after_version_1, COUNT),
    RECORD(has_adapter, COUNT),
    RECORD(has_tokenizer, COUNT),
    RECORD(splits_by_exchange, COUNT),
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

static char *run_text(const struct setup *setup, const struct run_progress *progress)
{
    const struct record record = {
        .progress = *progress,
        .steps = setup_steps(setup),
        .patience = setup->arguments->patience,
        .batch = setup->forecast.batch,
        .head_classes = (uint64_t)setup->head_classes,
        .loss = setup->options.loss,
        .samples = setup->data_info.samples,
        .data_key = data_key(setup->data),
        .validation_key = data_key(setup->validation),
        .date = setup->start.date,
        .is_after_version_1 = !setup->is_of_version_1,
        .splits_by_exchange = !setup->start.splits_whole_chats,
        .has_recipe = true,
        .has_adapter = setup->arguments->adapter != NULL,
        .has_tokenizer = setup->model->model.tokenizer != NULL,
    };
    json_t *object = json_object();
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        object =
            json_with(object, &(struct json_member){field->name, field_json(&record, field)}, 1);
    char *text = object ? json_dumps(object, JSON_COMPACT) : NULL;
    json_decref(object);
    return text;
}

ebb_status record_save(const struct setup *setup, const struct run_progress *progress,
                       const char *path, bool keeps_previous, ebb_error *error)
{
    size_t settings_bytes;
    char *run = run_text(setup, progress);
    char *settings = flags_settings(setup->arguments, &settings_bytes);
    const char *model = setup->model_path ? setup->model_path : ebb_model_source(setup->model);
    char *absolute = setup_lasting_path(setup, setup->arguments->adapter);
    const char *adapter = absolute ? absolute : setup->arguments->adapter;
    char *absolute_tokenizer = setup_lasting_path(setup, setup->model->model.tokenizer);
    const char *tokenizer = absolute_tokenizer ? absolute_tokenizer : setup->model->model.tokenizer;
    json_t *choices = recipe_json(setup->recipe);
    char *recipe = choices ? json_dumps(choices, JSON_COMPACT) : NULL;
    json_decref(choices);
    ebb_status status = run && settings && recipe ? EBB_OK : fail_memory(error);
    if (run && settings && recipe) {
        struct ebb_section sections[6] = {{"run", run, strlen(run)},
                                          {"model", model, strlen(model)},
                                          {"settings", settings, settings_bytes},
                                          {"recipe", recipe, strlen(recipe)}};
        size_t count = 4;
        if (adapter)
            sections[count++] = (struct ebb_section){"adapter", adapter, strlen(adapter)};
        if (tokenizer)
            sections[count++] = (struct ebb_section){"tokenizer", tokenizer, strlen(tokenizer)};
        struct ebb_checkpoint_options options = {sizeof options, sections, count, keeps_previous};
        status = ebb_checkpoint_save(setup->trainer, path, &options, error);
    }
    free(absolute);
    free(absolute_tokenizer);
    free(run);
    free(recipe);
    free(settings);
    return status;
}

/* ---- Opening ---- */

ebb_status record_open(struct record *record, const char *path, struct listener *listener,
                       ebb_error *error)
{
    *record = (struct record){0};
    TRY(ebb_checkpoint_open(path, &record->checkpoint, error));
    struct ebb_checkpoint_info info = {.size = sizeof info};
    ebb_checkpoint_describe(record->checkpoint, &info);
    record->path = info.path;
    if (info.damage)
        tell_note(listener, "%s. Falling back to the checkpoint before it, %s", info.damage,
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
    const void *adapter = NULL, *tokenizer = NULL, *recipe = NO_RECIPE;
    if (record->has_recipe)
        TRY(ebb_checkpoint_section(record->checkpoint, "recipe", &recipe, NULL, error));
    record->recipe = recipe;
    if (record->has_adapter)
        TRY(ebb_checkpoint_section(record->checkpoint, "adapter", &adapter, NULL, error));
    record->adapter = adapter;
    if (record->has_tokenizer)
        TRY(ebb_checkpoint_section(record->checkpoint, "tokenizer", &tokenizer, NULL, error));
    record->tokenizer = tokenizer;
    return is_whole ? EBB_OK
                    : fail(error, EBB_INVALID, "%s: cannot read its record of the run", info.path);
}

/* Leaves the record empty if the checkpoint is absent or unusable, and `problem` says which. */
static ebb_status try_open(struct record *record, const char *path, struct listener *listener,
                           ebb_error *problem, ebb_error *error)
{
    if (!ebb_checkpoint_exists(path) || record_open(record, path, listener, problem) == EBB_OK)
        return EBB_OK;
    record_close(record);
    if (problem->status == EBB_NO_MEMORY || ebb_checkpoint_is_too_new(path))
        return fail(error, problem->status, "%s", problem->message);
    return EBB_OK;
}

ebb_status record_open_newest(struct record *record, const struct run_folder *folder,
                              struct listener *listener, ebb_error *error)
{
    struct record best = {0};
    ebb_error last_problem = {0}, best_problem = {0};
    *record = (struct record){0};
    TRY(try_open(record, folder->files[RUN_LAST], listener, &last_problem, error));
    TRY(try_open(&best, folder->files[RUN_BEST], listener, &best_problem, error));
    const ebb_error *problem = last_problem.status ? &last_problem : &best_problem;
    if (!record->checkpoint && !best.checkpoint)
        return problem->status
                   ? fail(error, problem->status, "no checkpoint is usable: %s", problem->message)
                   : fail(error, EBB_INVALID, "%s holds no checkpoint", folder->path);
    if (last_problem.status)
        tell_note(listener, "%s. Falling back to %s", last_problem.message, best.path);
    if (best_problem.status)
        tell_note(listener, "%s. The best weights so far are lost", best_problem.message);

    if (!record->checkpoint || best.progress.steps_done > record->progress.steps_done) {
        record_close(record);
        *record = best;
        return EBB_OK;
    }
    record->progress.best_step = best.progress.best_step;
    record->progress.best_loss = best.progress.best_loss;
    record_close(&best);
    return EBB_OK;
}

void record_close(struct record *record)
{
    ebb_checkpoint_close(record->checkpoint);
    *record = (struct record){0};
}

/* ---- Comparing ---- */

/*
 * For a flag whose default comes from the model or the data, compares the value that took effect,
 * and not what was typed.
 */
static ebb_status compare_settings(const struct record *record, const struct setup *setup,
                                   struct arguments *before, char *difference, size_t capacity,
                                   ebb_error *error)
{
    TRY(flags_parse_settings(record->settings, before, error));
    struct arguments now = *setup->arguments;
    before->model = now.model;
    before->adapter = record->adapter;
    if (record->batch == (now.batch ? now.batch : setup_default_batch(setup)))
        before->batch = now.batch;
    if ((before->loss ? (uint64_t)before->loss : record->loss) == setup->options.loss)
        before->loss = now.loss;
    if (record->data_key == data_key(setup->data)) {
        flags_forget_reading(before);
        flags_forget_reading(&now);
    }
    return flags_compare_settings(before, &now, difference, capacity, error);
}

/* Version 1 dropped the rows of a CSV that start with '#', and a first row with gaps. */
static void describe_other_count(const struct record *record, const struct setup *setup,
                                 char *difference, size_t capacity)
{
    bool may_have_skipped = setup->is_of_version_1 && record->samples < setup->data_info.samples;
    snprintf(
        difference, capacity,
        "the data set has changed%s: it had %" PRIu64 " samples to train on, and %s has %" PRIu64,
        may_have_skipped ? ", or the earlier ebbtrain that began the run dropped rows of it" : "",
        record->samples, setup->arguments->data, setup->data_info.samples);
}

ebb_status record_compare(const struct record *record, const struct setup *setup, char *difference,
                          size_t capacity, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    struct arguments before;
    ebb_status status = compare_settings(record, setup, &before, difference, capacity, error);
    flags_free(&before);
    TRY(status);
    if (*difference)
        return EBB_OK;

    bool is_same_model;
    TRY(ebb_checkpoint_matches(record->checkpoint, setup->model, &is_same_model, error));
    if (record->samples != setup->data_info.samples)
        describe_other_count(record, setup, difference, capacity);
    else if (!is_same_model && (record->adapter || arguments->adapter))
        snprintf(difference, capacity,
                 "the model, its head or the adapter that it starts from has changed");
    else if (!is_same_model && record->head_classes == (uint64_t)setup->head_classes)
        snprintf(difference, capacity, "the model has changed: %s does not hold what %s held",
                 arguments->model, record->model);
    else if (!is_same_model || record->data_key != data_key(setup->data))
        snprintf(difference, capacity, "the data set has changed: %s holds other samples or labels",
                 arguments->data);
    else if (record->validation_key != data_key(setup->validation))
        snprintf(difference, capacity, "the validation data has changed");
    else if (record->loss == EBB_LOSS_CROSS_ENTROPY && setup->options.loss == EBB_LOSS_CAUSAL_LM)
        snprintf(difference, capacity,
                 "its labels copy its tokens, so its loss, cross-entropy, has been teaching the "
                 "model to repeat them. A new run takes causal-lm");
    return EBB_OK;
}

struct best_score run_progress_best(const struct run_progress *progress)
{
    if (score_goes_by_map(&progress->validation, (enum best_by)progress->best_by))
        return (struct best_score){"validation mAP", map_of_criterion(progress->best_loss), true};
    bool is_balanced = progress->best_by == BEST_BY_BALANCED_ERROR && progress->validation.classes;
    return (struct best_score){is_balanced ? "balanced error" : "validation loss",
                               progress->best_loss};
}

bool run_progress_prefers_best(const struct run_progress *progress, uint64_t patience)
{
    bool is_better_now = progress->validated_step == progress->steps_done &&
                         score_criterion(&progress->validation, (enum best_by)progress->best_by) <=
                             progress->best_loss;
    return patience && progress->best_step && !is_better_now;
}
