#include "runtime/fit/folder/folder.h"

#include "base/sizes.h"
#include "data/arrays/memory.h"
#include "model/formats/gguf/layout.h"
#include "model/handle.h"
#include "options/settings.h"
#include "runtime/fit/setup/hub.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define RUNS_FOLDER "ebbtrain-runs"
#define LONGEST_STEM 40
#define LONGEST_LEAF 200

static const char *const file_names[RUN_FILE_COUNT] = {
    [RUN_LAST] = "last.ckpt",           [RUN_PREVIOUS] = ("last.ckpt" EBB_PREVIOUS_SUFFIX),
    [RUN_BEST] = "best.ckpt",           [RUN_METRICS] = "metrics.jsonl",
    [RUN_LABELS] = "labels.txt",        [RUN_PAGE] = "report.html",
    [RUN_RECEIPT] = ".ebbtrain-result",
};

static const struct {
    const char *path, *model, *data;
} result_names[] = {
    [RESULT_ONNX] = {"model.onnx", "model.onnx", "model.onnx.data"},
    [RESULT_GGUF] = {"model.gguf", "model.gguf", "model.gguf"},
    [RESULT_GGUF_ADAPTER] = {"adapter.gguf", "adapter.gguf", "adapter.gguf"},
    [RESULT_PEFT] = {"adapter", "adapter/adapter_model.safetensors", "adapter/adapter_config.json"},
    [RESULT_FOLDER] = {"model/", "model/model.safetensors", "model/config.json"},
};

/* ---- Names ---- */

static const char *file_name(const struct run_folder *folder, size_t file)
{
    return file == RUN_MODEL        ? result_names[folder->result].model
           : file == RUN_MODEL_DATA ? result_names[folder->result].data
                                    : file_names[file];
}

static const char *path_in(struct run_folder *folder, const char *name)
{
    return region_format(&folder->strings, "%s%s%s", folder->path,
                         has_suffix(folder->path, "/") ? "" : "/", name);
}

ebb_status run_folder_at(struct run_folder *folder, const char *path, ebb_error *error)
{
    folder->path = path;
    for (size_t i = 0; i < RUN_FILE_COUNT; i++)
        if (!path || !(folder->files[i] = path_in(folder, file_name(folder, i))))
            return fail_memory(error);
    folder->result_path = path_in(folder, result_names[folder->result].path);
    return folder->result_path ? EBB_OK : fail_memory(error);
}

/*
 * An adapter takes a few megabytes, where its language model takes gigabytes. And as ONNX that
 * model would lose its tokenizer, its chat template and the form in which it generates text.
 */
static ebb_status choose_result(const struct model *model, enum run_result *result,
                                ebb_error *error)
{
    struct weight_layout layout;
    TRY(weight_layout_of(model, &layout, error));
    bool has_adapters = model->lora_scale != 0, has_new_head = false;
    FOR_EACH (tensor, &model->stored)
        has_new_head |= (*tensor)->is_new_head;
    if (model->origin == ORIGIN_BUILT || model->origin == ORIGIN_ONNX || !model->decoder ||
        has_new_head)
        *result = RESULT_ONNX;
    else if (!has_adapters)
        *result = model->origin == ORIGIN_GGUF ? RESULT_GGUF : RESULT_FOLDER;
    else
        *result = model->origin == ORIGIN_GGUF && !gguf_adapter_leaves_out(model, layout.family)
                      ? RESULT_GGUF_ADAPTER
                      : RESULT_PEFT;
    return EBB_OK;
}

static uint64_t hash_path(uint64_t key, const char *path)
{
    char *absolute = realpath(path, NULL);
    key = hash_text(key, absolute ? absolute : path);
    free(absolute);
    return key;
}

static const char *named_after_model(struct region *strings, const char *model, uint32_t hash)
{
    const char *end = model + strlen(model);
    while (end > model && end[-1] == '/') /* as a shell completes a folder's name */
        end--;
    const char *slash = memrchr(model, '/', (size_t)(end - model));
    const char *name = slash ? slash + 1 : model;
    name += strncmp(name, "zoo:", 4) == 0 ? 4 : 0;
    return region_format(strings, RUNS_FOLDER "/%.*s-%08" PRIx32,
                         (int)MIN(strcspn(name, "./"), LONGEST_STEM), name, hash);
}

static const char *named_after_result(struct region *strings, const char *result, uint32_t hash)
{
    size_t length = strlen(result);
    while (length > 1 && result[length - 1] == '/')
        length--;
    const char *slash = memrchr(result, '/', length);
    length = MIN(length, (size_t)(slash ? slash - result : 0) + LONGEST_LEAF);
    return region_format(strings, "%.*s.resume-%08" PRIx32, (int)length, result, hash);
}

static const char *name_of(struct region *strings, const struct setup *setup, const char *result,
                           uint64_t settings_hash)
{
    const char *model = setup_model_name(setup);
    const struct arguments *arguments = setup->arguments;
    /* Arrays in memory have no path to tell one set from the next. */
    uint32_t hash =
        (uint32_t)memory_arrays_key(arguments->arrays.items, arguments->arrays.count,
                                    hash_path(hash_path(settings_hash, model), arguments->data));
    return result ? named_after_result(strings, result, hash)
                  : named_after_model(strings, model, hash);
}

static uint64_t hash_settings(const struct setup *setup)
{
    struct arguments plain = *setup_given(setup);
    if (plain.batch == setup_default_batch(setup))
        plain.batch = 0;
    return flags_hash_meaning(&plain);
}

ebb_status run_folder_of_setup(struct run_folder *folder, const struct setup *setup,
                               ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    uint64_t typed_hash = setup_given(setup)->settings_hash;
    TRY(choose_result(&setup->model->model, &folder->result, error));
    if (arguments->run_dir)
        return run_folder_at(folder, arguments->run_dir, error);
    const char *result = arguments->out ? arguments->out : arguments->adapter_out;
    const struct interval *every = &arguments->checkpoint_every;
    if (!result && setup_is_synthetic(setup) && !every->steps && !every->seconds &&
        !arguments->patience && !arguments->head_epochs)
        return EBB_OK;
    folder->is_temporary = result != NULL;
    folder->number = 1;
    /*
     * If a folder exists that is named after the flags as they were typed, the run resumes from it.
     */
    folder->first_path = name_of(&folder->strings, setup, result, typed_hash);
    if (folder->first_path && access(folder->first_path, F_OK) != 0)
        folder->first_path = name_of(&folder->strings, setup, result, hash_settings(setup));
    return run_folder_at(folder, folder->first_path, error);
}

ebb_status run_folder_follow_model(struct run_folder *folder, const struct setup *setup,
                                   ebb_error *error)
{
    TRY(choose_result(&setup->model->model, &folder->result, error));
    return run_folder_at(folder, folder->path, error);
}

/* ---- Holding ---- */

/* A killed run can leave the partial file of an output that the next run does not write. */
static void sweep_partial_files(const struct run_folder *folder)
{
    for (size_t i = 0; i < RUN_FILE_COUNT; i++) {
        char name[NAME_MAX + 1];
        snprintf(name, sizeof name, ".%s.partial", file_name(folder, i));
        unlinkat(folder->descriptor, name, 0);
    }
}

ebb_status run_folder_hold(struct run_folder *folder, ebb_error *error)
{
    TRY(new_folders_make(&folder->made, folder->path, error));
    folder->descriptor = open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->descriptor < 0)
        return fail_errno(error, EBB_INVALID, errno, "cannot use the folder %s", folder->path);
    if (flock(folder->descriptor, LOCK_EX | LOCK_NB) == 0) {
        folder->is_held = true;
        sweep_partial_files(folder);
        return EBB_OK;
    }
    int number = errno;
    close(folder->descriptor);
    /* Another run holds the folder, so this one must not remove it. */
    folder->made.first_length = 0;
    if (number == EWOULDBLOCK)
        return fail(error, EBB_INVALID,
                    "%s is in use by another run: wait for that one, or name another --run-dir",
                    folder->path);
    return fail_errno(error, EBB_FAILED, number, "cannot lock %s", folder->path);
}

static void let_go(struct run_folder *folder)
{
    new_folders_drop_empty(&folder->made);
    if (folder->is_held)
        close(folder->descriptor);
    folder->is_held = false;
}

ebb_status run_folder_next(struct run_folder *folder, ebb_error *error)
{
    let_go(folder);
    return run_folder_at(
        folder, region_format(&folder->strings, "%s-%u", folder->first_path, ++folder->number),
        error);
}

bool run_folder_has_checkpoint(const struct run_folder *folder)
{
    return ebb_checkpoint_exists(folder->files[RUN_LAST]) ||
           ebb_checkpoint_exists(folder->files[RUN_BEST]);
}

/* The best checkpoint goes last: a run that is killed in between must not resume without it. */
void run_folder_remove(const struct run_folder *folder)
{
    unlink(folder->files[RUN_METRICS]);
    unlink(folder->files[RUN_PREVIOUS]);
    unlink(folder->files[RUN_LAST]);
    unlink(folder->files[RUN_BEST]);
    rmdir(folder->path);
}

void run_folder_close(struct run_folder *folder)
{
    let_go(folder);
    region_free(&folder->strings);
}
