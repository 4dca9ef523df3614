#include "tools/results.h"

#include "base/sizes.h"
#include "tools/console.h"

/* Checks each result, or with a trainer saves it, inside the folder that it needs. */
static ebb_status check_or_save(const struct results *results, const ebb_model *model,
                                ebb_trainer *trainer, ebb_error *error)
{
    ebb_status status = EBB_OK;
    for (size_t i = 0; i < results->count && status == EBB_OK; i++) {
        const struct result *result = &results->items[i];
        struct new_folders made;
        status = new_folders_make(&made, result->folder, error);
        if (status == EBB_OK)
            status = trainer ? result->save(trainer, result->path, error)
                             : result->check(model, result->path, error);
        new_folders_drop_empty(&made);
    }
    return status;
}

ebb_status results_choose(struct results *results, const struct job *job,
                          const struct run_folder *folder, ebb_error *error)
{
    const struct arguments *arguments = job->arguments;
    const char *kept = folder && !folder->is_temporary ? folder->path : NULL;
    const struct result possible[] = {
        {kept ? folder->files[RUN_MODEL] : NULL, kept, ebb_check_output, ebb_save},
        {arguments->out, kept, ebb_check_output, ebb_save},
        {arguments->adapter_out, arguments->adapter_out, ebb_check_adapter_output,
         ebb_save_adapter},
    };
    results->count = 0;
    for (size_t i = 0; i < COUNT_OF(possible); i++)
        if (possible[i].path)
            results->items[results->count++] = possible[i];
    return check_or_save(results, job->model, NULL, error);
}

void results_spare_model(struct results *results, const struct job *job)
{
    size_t count = 0;
    for (size_t i = 0; i < results->count; i++) {
        const struct result *result = &results->items[i];
        if (same_file(result->path, job->arguments->model))
            print_line(stderr, "note: %s stays as it is until the run has finished", result->path);
        else
            results->items[count++] = *result;
    }
    results->count = count;
}

ebb_status results_save(const struct results *results, ebb_trainer *trainer, ebb_error *error)
{
    return check_or_save(results, NULL, trainer, error);
}
