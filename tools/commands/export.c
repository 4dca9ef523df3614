/* `ebbtrain export`: a model from a checkpoint, which says how to rebuild the run's own model. */
#include "options/settings.h"
#include "runtime/fit/folder/record.h"
#include "runtime/fit/folder/results.h"
#include "tools/commands/commands.h"

#include <inttypes.h>
#include <sys/stat.h>

struct exporting {
    const struct arguments *given; /* whose operand is the run */
    struct listener *listener;
    struct run_folder folder;
    struct record record;
    struct arguments arguments; /* the run's settings, with the given limits and results */
    struct results results;
};

/* It takes no lock: a checkpoint that is open stays whole while the run replaces it. */
static ebb_status open_record(struct exporting *exporting, ebb_error *error)
{
    const char *path = exporting->given->model;
    enum checkpoint_choice choice = (enum checkpoint_choice)exporting->given->checkpoint;
    struct record *record = &exporting->record;
    struct stat about;
    if (stat(path, &about) || !S_ISDIR(about.st_mode))
        return choice == CHECKPOINT_AUTO
                   ? record_open(record, path, exporting->listener, error)
                   : fail(error, EBB_INVALID, "--checkpoint needs a run's folder, not %s", path);

    TRY(run_folder_at(&exporting->folder, path, error));
    const char *best = exporting->folder.files[RUN_BEST];
    if (choice != CHECKPOINT_BEST) {
        TRY(record_open_newest(record, &exporting->folder, exporting->listener, error));
        if (choice == CHECKPOINT_LAST ||
            !run_progress_prefers_best(&record->progress, record->patience))
            return EBB_OK;
        record_close(record);
    }
    if (!ebb_checkpoint_exists(best))
        return fail(error, EBB_INVALID,
                    "%s holds no best checkpoint: a run has one once --val has been scored", path);
    return record_open(record, best, exporting->listener, error);
}

static ebb_status recall_arguments(struct exporting *exporting, ebb_error *error)
{
    const struct arguments *given = exporting->given;
    struct arguments *arguments = &exporting->arguments;
    ebb_status status = flags_parse_settings(exporting->record.settings, arguments, error);
    if (status != EBB_OK) {
        error_prefix(error, "the settings in %s", exporting->record.path);
        return status;
    }
    arguments->adapter = given->adapter ? given->adapter : exporting->record.adapter;
    if (given->adapter_out && !arguments->lora_rank && !arguments->adapter)
        return fail(error, EBB_INVALID, "--adapter-out needs a run that was trained with --lora");
    arguments->model = given->base_model ? given->base_model : exporting->record.model;
    arguments->batch = exporting->record.batch;
    arguments->search = EBB_SEARCH_OFF;
    arguments->budget_bytes = given->budget_bytes;
    arguments->budget_includes_host = true;
    arguments->threads = given->threads;
    arguments->page_dir = given->page_dir;
    arguments->out = given->out;
    arguments->adapter_out = given->adapter_out;
    return EBB_OK;
}

static ebb_status rebuild_model(struct exporting *exporting, struct setup *setup, ebb_error *error)
{
    const struct record *record = &exporting->record;
    setup_start(setup, &exporting->arguments, exporting->listener);
    setup->head_classes = (int64_t)record->head_classes;
    if (record->loss == EBB_LOSS_DETECTION)
        setup->options.loss = EBB_LOSS_DETECTION;
    setup->options.inference_only = true;
    setup->is_of_version_1 = !record->is_after_version_1;
    bool matches = false;
    ebb_status status = setup_open_model(setup, error);
    if (status == EBB_OK)
        status = ebb_checkpoint_matches(record->checkpoint, setup->model, &matches, error);
    if (status == EBB_OK && !matches)
        status = fail(error, EBB_INVALID, "%s is not the model that the run started from",
                      exporting->arguments.model);
    if (status == EBB_INVALID)
        error_append(error, ". A checkpoint needs that model; if it has moved, give --model FILE");
    if (status == EBB_INVALID && exporting->arguments.adapter)
        error_append(error, ", and likewise --adapter PATH");
    return status == EBB_OK ? ebb_checkpoint_apply_metadata(record->checkpoint, setup->model, error)
                            : status;
}

static ebb_status print_outcome(const struct exporting *exporting, ebb_error *error)
{
    const struct record *record = &exporting->record;
    json_t *saved = json_array();
    for (size_t i = 0; i < exporting->results.count; i++) {
        saved = json_appended(saved, json_text(exporting->results.items[i].path));
        print_line(exporting->given->json ? stderr : stdout,
                   "Saved %s, from step %" PRIu64 " in %s", exporting->results.items[i].path,
                   record->progress.steps_done, record->path);
    }
    const struct json_member members[] = {
        {"checkpoint", json_text(record->path)},
        {"step", json_count(record->progress.steps_done)},
        {"saved", saved},
    };
    json_t *line = json_with(json_object(), members, COUNT_OF(members));
    if (exporting->given->json)
        return print_json(line, error);
    json_decref(line);
    return EBB_OK;
}

static ebb_status export_model(struct exporting *exporting, struct setup *setup, ebb_error *error)
{
    const struct arguments *given = exporting->given;
    if (!given->model || (!given->out && !given->adapter_out))
        return fail(error, EBB_INVALID, "export needs %s: ebbtrain export RUN_DIR --out FILE",
                    given->model ? "--out" : "a run's folder");
    TRY(open_record(exporting, error));
    TRY(recall_arguments(exporting, error));
    TRY(rebuild_model(exporting, setup, error));
    TRY(setup_carry_tokenizer(
        setup, given->tokenizer ? given->tokenizer : exporting->record.tokenizer, error));
    if (given->out && (!names_model_folder(given->out) || is_input(setup->arguments, given->out)))
        TRY(check_own_file(setup->arguments, "--out", given->out, error));
    TRY(results_choose(&exporting->results, setup, NULL, error));
    TRY(setup_create_trainer(setup, error));
    TRY(ebb_checkpoint_restore(setup->trainer, exporting->record.checkpoint, error));
    TRY(results_save(&exporting->results, setup, error));
    return print_outcome(exporting, error);
}

ebb_status command_export(struct setup *given, ebb_error *error)
{
    struct exporting exporting = {given->arguments, given->listener};
    struct setup setup = {0};
    ebb_status status = export_model(&exporting, &setup, error);
    setup_close(&setup);
    flags_free(&exporting.arguments);
    record_close(&exporting.record);
    run_folder_close(&exporting.folder);
    return status;
}
