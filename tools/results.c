#include "tools/results.h"

#include "base/sizes.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define RUNS_FOLDER "ebbtrain-runs"
#define LONGEST_STEM 40

/* ---- Folders ---- */

/* The folders on a path that were made for it, so that they can be taken back. */
struct new_folders {
    char *path;
    size_t first_length; /* of the shortest that is new; 0 if none is */
};

static ebb_status make_folders(struct new_folders *made, const char *path, ebb_error *error)
{
    *made = (struct new_folders){0};
    if (!path)
        return EBB_OK;
    if (!(made->path = strdup(path)))
        return fail_memory(error);
    for (size_t length = 0; path[length];) {
        length += 1 + strcspn(path + length + 1, "/");
        made->path[length] = '\0';
        bool is_new = mkdir(made->path, 0777) == 0;
        if (!is_new && errno != EEXIST)
            return fail_errno(error, EBB_INVALID, errno, "cannot make the folder %s", path);
        if (is_new && !made->first_length)
            made->first_length = length;
        made->path[length] = path[length];
    }
    return EBB_OK;
}

/* Removes those that nothing was put in. */
static void drop_empty_folders(struct new_folders *made)
{
    while (made->first_length && strlen(made->path) >= made->first_length) {
        rmdir(made->path);
        char *slash = strrchr(made->path, '/');
        *(slash ? slash : made->path) = '\0';
    }
    free(made->path);
}

static uint64_t hash_path(uint64_t key, const char *path)
{
    char *absolute = realpath(path, NULL);
    key = hash_text(key, absolute ? absolute : path);
    free(absolute);
    return key;
}

/* Named after the model and the settings. The same job run again gets a number, and a new folder.
 */
static const char *default_run_folder(struct region *strings, const struct arguments *arguments)
{
    const char *name = basename(arguments->model);
    name += strncmp(name, "zoo:", 4) == 0 ? 4 : 0;
    int stem_length = (int)MIN(strcspn(name, "."), LONGEST_STEM);
    uint64_t hash =
        hash_path(hash_path(arguments->settings_hash, arguments->model), arguments->data);
    const char *first =
        region_format(strings, RUNS_FOLDER "/%.*s-%08" PRIx32, stem_length, name, (uint32_t)hash);
    const char *folder = first;
    for (unsigned number = 2; folder && access(folder, F_OK) == 0; number++)
        folder = region_format(strings, "%s-%u", first, number);
    return folder;
}

/* ---- Results ---- */

static ebb_status list_results(struct results *results, const struct job *job, ebb_error *error)
{
    const struct arguments *arguments = job->arguments;
    const char *folder = arguments->run_dir;
    if (!folder && !arguments->out && !arguments->adapter_out && !job_is_synthetic(job) &&
        !(folder = default_run_folder(&results->strings, arguments)))
        return fail_memory(error);

    const char *in_folder = NULL;
    if (folder && !(in_folder = region_format(&results->strings, "%s%smodel.onnx", folder,
                                              has_suffix(folder, "/") ? "" : "/")))
        return fail_memory(error);

    const struct result possible[] = {
        {in_folder, folder, ebb_check_output, ebb_save},
        {arguments->out, folder, ebb_check_output, ebb_save},
        {arguments->adapter_out, arguments->adapter_out, ebb_check_adapter_output,
         ebb_save_adapter},
    };
    for (size_t i = 0; i < COUNT_OF(possible); i++)
        if (possible[i].path)
            results->items[results->count++] = possible[i];
    return EBB_OK;
}

/* Checks each result, or with a trainer saves it, inside the folder that it needs. */
static ebb_status check_or_save(const struct results *results, const ebb_model *model,
                                ebb_trainer *trainer, ebb_error *error)
{
    ebb_status status = EBB_OK;
    for (size_t i = 0; i < results->count && status == EBB_OK; i++) {
        const struct result *result = &results->items[i];
        struct new_folders made;
        status = make_folders(&made, result->folder, error);
        if (status == EBB_OK)
            status = trainer ? result->save(trainer, result->path, error)
                             : result->check(model, result->path, error);
        drop_empty_folders(&made);
    }
    return status;
}

ebb_status results_choose(struct results *results, const struct job *job, ebb_error *error)
{
    TRY(list_results(results, job, error));
    return check_or_save(results, job->model, NULL, error);
}

ebb_status results_save(const struct results *results, ebb_trainer *trainer, ebb_error *error)
{
    return check_or_save(results, NULL, trainer, error);
}

void results_free(struct results *results)
{
    region_free(&results->strings);
}
