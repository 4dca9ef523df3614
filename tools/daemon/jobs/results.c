/* Links a trained job's results into out/, before its run folder is removed. */
#include "base/sizes.h"
#include "tools/daemon/jobs/run.h"
#include "tools/service/job_flags.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

/*
 * Links the file and does not move it, so that the run folder is still whole if the daemon crashes
 * before it saves the job's record.
 */
static ebb_status keep(const struct job *job, const char *name, bool is_needed, ebb_error *error)
{
    struct path from = path_join(job_path(job, "run").text, name);
    struct path to = path_join(job_path(job, "out").text, name);
    if (link(from.text, to.text) != 0 && errno != EEXIST && (is_needed || errno != ENOENT))
        return fail_errno(error, EBB_FAILED, errno, "cannot keep %s", name);
    return EBB_OK;
}

static bool run_has(const struct job *job, const char *name)
{
    return access(path_join(job_path(job, "run").text, name).text, F_OK) == 0;
}

static ebb_status keep_folder(const struct job *job, const char *name, ebb_error *error)
{
    if (mkdir(path_join(job_path(job, "out").text, name).text, 0777) != 0 && errno != EEXIST)
        return fail_errno(error, EBB_FAILED, errno, "cannot keep %s", name);
    DIR *folder = opendir(path_join(job_path(job, "run").text, name).text);
    if (!folder)
        return fail_errno(error, EBB_FAILED, errno, "cannot keep %s", name);
    ebb_status status = EBB_OK;
    for (const struct dirent *entry; status == EBB_OK && (entry = readdir(folder));)
        if (entry->d_name[0] != '.')
            status = keep(job, path_join(name, entry->d_name).text, true, error);
    closedir(folder);
    return status;
}

/* A run of a downloaded language model leaves its result in that model's own form. */
static ebb_status keep_own_result(const struct job *job, ebb_error *error)
{
    static const char *const files[] = {"adapter.gguf", "model.gguf"};
    static const char *const folders[] = {"adapter", "model"};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (run_has(job, files[i]))
            return keep(job, files[i], true, error);
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (run_has(job, folders[i]))
            return keep_folder(job, folders[i], error);
    TRY(keep(job, RESULT_NAME ".data", false, error));
    return keep(job, RESULT_NAME, true, error);
}

static ebb_status names_its_result(const struct job *job, bool *does, ebb_error *error)
{
    json_t *words;
    TRY(job_load_words(job, &words, error));
    struct arguments arguments;
    ebb_status status = job_flags_parse(words, &arguments, error);
    *does = !job->is_standing && (arguments.out || arguments.adapter_out);
    flags_free(&arguments);
    json_decref(words);
    return status;
}

ebb_status job_keep_results(const struct job *job, ebb_error *error)
{
    static const char *const reports[] = {"labels.txt", "metrics.jsonl", "report.html"};
    bool is_named;
    TRY(names_its_result(job, &is_named, error));
    if (!is_named)
        TRY(keep_own_result(job, error));
    for (size_t i = 0; i < COUNT_OF(reports); i++)
        TRY(keep(job, reports[i], false, error));
    return sync_folders(job_path(job, "out").text, error);
}
