#include "runtime/fit/folder/results.h"

#include "base/output.h"
#include "base/sizes.h"
#include "runtime/fit/folder/ownership.h"
#include "runtime/text/text.h"

/* The user may have put a file there while the run went on. */
static ebb_status save_in_run_folder(const struct result *result, const struct setup *setup,
                                     ebb_error *error)
{
    if (run_file_is_foreign(result->owner, RUN_MODEL))
        return fail_foreign_file(result->path, EBB_FAILED, error);
    TRY(receipt_withdraw(result->owner, error));
    output_keep_private(true);
    ebb_status status = result->save(setup->trainer, result->path, error);
    output_keep_private(false);
    return status == EBB_OK ? receipt_write(result->owner, error) : status;
}

static ebb_status save(const struct result *result, const struct setup *setup, ebb_error *error)
{
    return result->owner ? save_in_run_folder(result, setup, error)
                         : result->save(setup->trainer, result->path, error);
}

static ebb_status check(const struct result *result, const struct setup *setup, ebb_error *error)
{
    return result->check(setup->model, result->path, error);
}

/* Checks or saves each result, inside the folder that it needs. */
static ebb_status for_each(const struct results *results, const struct setup *setup,
                           ebb_status (*act)(const struct result *, const struct setup *,
                                             ebb_error *),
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

ebb_status results_choose(struct results *results, const struct setup *setup,
                          const struct run_folder *folder, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    const char *kept = folder && !folder->is_temporary ? folder->path : NULL;
    bool has_own_model = kept && run_folder_keeps_model(folder, arguments);
    const struct result possible[] = {
        {has_own_model ? folder->files[RUN_MODEL] : NULL, kept, ebb_check_output, ebb_save, folder},
        {arguments->out, kept, ebb_check_output, ebb_save},
        {arguments->adapter_out, arguments->adapter_out, ebb_check_adapter_output,
         ebb_save_adapter},
    };
    results->count = 0;
    for (size_t i = 0; i < COUNT_OF(possible); i++)
        if (possible[i].path)
            results->items[results->count++] = possible[i];
    TRY(check_result_paths(arguments, error));
    return for_each(results, setup, check, error);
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

ebb_status results_save(const struct results *results, const struct setup *setup, ebb_error *error)
{
    return for_each(results, setup, save, error);
}
