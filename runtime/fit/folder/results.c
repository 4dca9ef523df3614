#include "runtime/fit/folder/results.h"

#include "base/output.h"
#include "base/sizes.h"
#include "base/tally.h"
#include "model/formats/formats.h"
#include "model/handle.h"
#include "runtime/fit/folder/ownership.h"
#include "runtime/text/text.h"
#include "runtime/train/writes.h"

/* Cards and disks read at least this many times as fast as they are taken to write. */
#define READING_SPEEDUP 3

static ebb_status write_result(const struct result *result, const struct setup *setup,
                               ebb_error *error)
{
    return (result->is_adapter ? ebb_save_adapter : ebb_save)(setup->trainer, result->path, error);
}

/* The user may have put a file there while the run went on. */
static ebb_status save_in_run_folder(const struct result *result, const struct setup *setup,
                                     ebb_error *error)
{
    if (run_file_is_foreign(result->owner, RUN_MODEL))
        return fail_foreign_file(result->path, EBB_FAILED, error);
    TRY(receipt_withdraw(result->owner, error));
    output_keep_private(true);
    ebb_status status = write_result(result, setup, error);
    output_keep_private(false);
    return status == EBB_OK ? receipt_write(result->owner, error) : status;
}

static ebb_status save(struct result *result, const struct setup *setup, ebb_error *error)
{
    return result->owner ? save_in_run_folder(result, setup, error)
                         : write_result(result, setup, error);
}

static ebb_status check(struct result *result, const struct setup *setup, ebb_error *error)
{
    return model_writer_check(&setup->model->model, result->path,
                              result->is_adapter ? CONTENTS_ADAPTER : CONTENTS_MODEL,
                              &result->bytes, error);
}

/* Checks or saves each result, inside the folder that it needs. */
static ebb_status for_each(struct results *results, const struct setup *setup,
                           ebb_status (*act)(struct result *, const struct setup *, ebb_error *),
                           ebb_error *error)
{
    ebb_status status = EBB_OK;
    for (size_t i = 0; i < results->count && status == EBB_OK; i++) {
        struct new_folders made;
        status = new_folders_make(&made, results->items[i].folder, error);
        if (status == EBB_OK)
            status = act(&results->items[i], setup, error);
        new_folders_drop_empty(&made);
    }
    return status;
}

/* A merged model can be several times its source, which is worth knowing before hours of training.
 */
static void tell_growth(const struct result *result, const struct setup *setup)
{
    const struct model *model = &setup->model->model;
    uint64_t source_bytes = 0;
    FOR_EACH (file, &model->files)
        source_bytes += file->bytes;
    if ((model->origin == ORIGIN_FOLDER || model->origin == ORIGIN_GGUF) &&
        result->bytes > source_bytes + source_bytes / 4)
        tell_note(setup->listener,
                  "%s will take %s, where the model takes %s. Weights that change are saved as "
                  "float32, since rounding would undo part of what they learn",
                  result->path, format_bytes(result->bytes).text, format_bytes(source_bytes).text);
}

static struct result result_at(const char *path, bool is_adapter, const char *parent,
                               const struct run_folder *owner)
{
    bool is_folder = path && is_adapter && !has_suffix(path, ".gguf");
    return (struct result){path, is_folder ? path : parent, is_adapter, owner};
}

ebb_status results_choose(struct results *results, const struct setup *setup,
                          const struct run_folder *folder, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    const char *kept = folder && !folder->is_temporary ? folder->path : NULL;
    bool has_own_model = kept && run_folder_keeps_model(folder, arguments);
    bool keeps_adapter =
        has_own_model && (folder->result == RESULT_GGUF_ADAPTER || folder->result == RESULT_PEFT);
    const struct result possible[] = {
        result_at(has_own_model ? folder->result_path : NULL, keeps_adapter, kept, folder),
        result_at(arguments->out, false, kept, NULL),
        result_at(arguments->adapter_out, true, kept, NULL),
    };
    results->count = 0;
    for (size_t i = 0; i < COUNT_OF(possible); i++)
        if (possible[i].path)
            results->items[results->count++] = possible[i];
    if (arguments->adapter_out && setup->model->model.lora_scale == 0)
        return fail(error, EBB_INVALID, "--adapter-out needs --lora");
    TRY(check_result_paths(arguments, error));
    TRY(for_each(results, setup, check, error));
    for (size_t i = 0; i < results->count; i++)
        tell_growth(&results->items[i], setup);
    return EBB_OK;
}

struct results_cost results_cost(const struct results *results, const ebb_trainer *trainer,
                                 const struct ebb_checkpoint_cost *checkpoint)
{
    struct file_sizes sizes = trainer_file_sizes(trainer);
    double byte_seconds = checkpoint->model_seconds / (double)MAX(sizes.model_bytes, 1);
    struct results_cost cost = {.reading_seconds =
                                    (double)sizes.source_bytes * byte_seconds / READING_SPEEDUP};
    for (const struct result *result = results->items; result < results->items + results->count;
         result++) {
        uint64_t estimate = result->is_adapter ? sizes.adapter_bytes : sizes.model_bytes;
        cost.bytes += (double)round_up(result->bytes ? result->bytes : estimate, TALLY_BLOCK_BYTES);
    }
    cost.seconds = cost.bytes * byte_seconds;
    return cost;
}

void results_spare_model(struct results *results, const struct setup *setup)
{
    size_t count = 0;
    for (size_t i = 0; i < results->count; i++) {
        const struct result *result = &results->items[i];
        if (same_file(result->path, setup->arguments->model))
            tell_note(setup->listener, "%s stays as it is until the run has finished",
                      result->path);
        else
            results->items[count++] = *result;
    }
    results->count = count;
}

ebb_status results_save(struct results *results, const struct setup *setup, ebb_error *error)
{
    return for_each(results, setup, save, error);
}
