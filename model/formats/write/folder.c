/*
 * Plans the folder that transformers or timm loads: the weights, the configuration, and copies of
 * the tokenizer's files. A new folder appears whole. In one that exists, only files that an earlier
 * save made are replaced, and the weights' header lists those.
 */
#include "base/folders.h"
#include "model/detection/detector.h"
#include "model/formats/tokenizer_files.h"
#include "model/formats/write/folder_config.h"
#include "model/formats/write/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILES_KEY "ebbtrain_files"
#define FILES_LIST_BYTES 1024 /* the header has the list within so many */

static const char *const names[FILE_COUNT] = {
    [SIDE_FILE] = "model.safetensors",
    [FIRST_COMPANION] = "preprocessor_config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    [MAIN_FILE] = "config.json",
};

enum { PREPROCESSOR_FILE = FIRST_COMPANION };

struct path {
    char text[PATH_MAX];
};

static struct path path_in(const char *folder, int file)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, names[file]);
    return path;
}

static const char *destination_of(struct model_writer *writer, int file)
{
    const struct planned_folder *folder = &writer->folder;
    return region_string(
        &writer->region,
        path_in(folder->staging_path ? folder->staging_path : folder->path, file).text);
}

/* ---- A new folder ---- */

static void empty_staging(const char *path)
{
    for (int file = 0; file < FILE_COUNT; file++)
        if (names[file])
            unlink(path_in(path, file).text);
}

/* A killed writer leaves the staging folder behind, but not its lock. */
static ebb_status open_staging(struct model_writer *writer, ebb_error *error)
{
    struct planned_folder *folder = &writer->folder;
    const char *leaf = basename(folder->path);
    const char *path = region_format(&writer->region, "%.*s.%.200s.partial",
                                     (int)(leaf - folder->path), folder->path, leaf);
    if (!path)
        return fail_memory(error);
    int lock = mkdir(path, 0777) && errno != EEXIST
                   ? -1
                   : open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (lock < 0)
        return fail_errno(error, EBB_INVALID, errno, "cannot make the folder %s", folder->path);
    if (flock(lock, LOCK_EX | LOCK_NB) != 0) {
        close(lock);
        return fail(error, EBB_FAILED, "another process is writing %s", folder->path);
    }
    folder->staging_path = path;
    folder->staging_lock = lock;
    empty_staging(path);
    return EBB_OK;
}

/* ---- A folder that exists ---- */

static ebb_status read_earlier_files(struct model_writer *writer, ebb_error *error)
{
    static const char start[] = "\"" FILES_KEY "\":\"";
    char head[FILES_LIST_BYTES + 1] = "";
    struct file file;
    if (file_open(path_in(writer->folder.path, SIDE_FILE).text, &file, NULL) == EBB_OK)
        file_read(&file, 0, head, MIN(file.bytes, FILES_LIST_BYTES), NULL);
    file_close(&file);
    const char *list = strstr(head + sizeof(uint64_t), start);
    list = list ? list + strlen(start) : "";
    writer->folder.earlier_files =
        region_format(&writer->region, "%.*s", (int)strcspn(list, "\""), list);
    return writer->folder.earlier_files ? EBB_OK : fail_memory(error);
}

static bool was_saved_earlier(const struct planned_folder *folder, int file)
{
    char word[64];
    snprintf(word, sizeof word, " %s ", names[file]);
    return strstr(folder->earlier_files, word) != NULL;
}

static ebb_status spare_others_files(struct model_writer *writer, ebb_error *error)
{
    struct stat about;
    for (int file = 0; file < FILE_COUNT; file++) {
        const char *path = writer->files[file].path;
        if (path && lstat(path, &about) == 0 && !was_saved_earlier(&writer->folder, file))
            return fail(error, EBB_INVALID,
                        "%s would be replaced, and ebbtrain did not make it. Name a new folder",
                        path);
    }
    const char *adapter =
        region_format(&writer->region, "%s/adapter_config.json", writer->folder.path);
    if (adapter && lstat(adapter, &about) == 0)
        return fail(error, EBB_INVALID,
                    "%s holds an adapter, which transformers would add to the saved model. Name a "
                    "new folder",
                    writer->folder.path);
    return adapter ? EBB_OK : fail_memory(error);
}

static bool is_unchanged(const struct planned_file *planned)
{
    struct file file;
    char *bytes = malloc(planned->bytes);
    bool is_same = !file_open(planned->path, &file, NULL) && bytes &&
                   file.bytes == planned->bytes && !file_read(&file, 0, bytes, file.bytes, NULL) &&
                   memcmp(bytes, planned->header, file.bytes) == 0;
    file_close(&file);
    free(bytes);
    return is_same;
}

/* Nothing loads a folder that has no configuration, so new weights never meet an old one. */
ebb_status model_folder_make_way(struct model_writer *writer, ebb_error *error)
{
    const struct planned_folder *folder = &writer->folder;
    if (!folder->earlier_files)
        return EBB_OK;
    TRY(spare_others_files(writer, error));
    for (int file = FILE_COUNT - 1; file >= 0; file--) {
        const struct planned_file *planned = &writer->files[file];
        bool is_stale = file == MAIN_FILE ? !is_unchanged(planned) : names[file] && !planned->path;
        if (!is_stale || !was_saved_earlier(folder, file))
            continue;
        struct path path = path_in(folder->path, file);
        if (unlink(path.text) != 0 && errno != ENOENT)
            return fail_errno(error, EBB_FAILED, errno, "cannot remove %s", path.text);
    }
    return sync_folder(folder->path, error);
}

/* ---- Planning ---- */

static ebb_status plan_copy(struct model_writer *writer, int file, ebb_error *error)
{
    struct planned_file *planned = &writer->files[file];
    const char *tokenizer = tokenizer_to_carry(writer->model);
    bool is_of_tokenizer = tokenizer && (!strcmp(names[file], TOKENIZER_JSON) ||
                                         !strcmp(names[file], TOKENIZER_WORD_LIST) ||
                                         !strcmp(names[file], TOKENIZER_CONFIG));
    struct file_part part;
    if (!tokenizer_files_find(is_of_tokenizer ? tokenizer : writer->model->location, names[file],
                              &part))
        return EBB_OK;
    TRY(file_open(part.path, &planned->original, error));
    planned->path = destination_of(writer, file);
    planned->bytes = part.bytes;
    struct piece piece = {(uint8_t)file, 0, part.bytes, .source = planned->original, part.offset};
    return planned->path && vector_push(&writer->pieces, piece) ? EBB_OK : fail_memory(error);
}

static ebb_status plan_descriptions(struct model_writer *writer, ebb_error *error)
{
    json_t *value;
    TRY(folder_config(writer->model, &value, error));
    TRY(writer_plan_json(writer, MAIN_FILE, destination_of(writer, MAIN_FILE), value, error));
    TRY(folder_preprocessor(writer->model, &value, error));
    if (value)
        TRY(writer_plan_json(writer, PREPROCESSOR_FILE, destination_of(writer, PREPROCESSOR_FILE),
                             value, error));
    for (int file = FIRST_COMPANION; file < MAIN_FILE; file++)
        if (names[file] && !writer->files[file].path)
            TRY(plan_copy(writer, file, error));
    return EBB_OK;
}

static ebb_status plan_weights(struct model_writer *writer, ebb_error *error)
{
    char list[FILES_LIST_BYTES / 2] = " ";
    for (int file = 0; file < FILE_COUNT; file++)
        if (file == SIDE_FILE || writer->files[file].path)
            snprintf(list + strlen(list), sizeof list - strlen(list), "%s ", names[file]);
    const char *path = destination_of(writer, SIDE_FILE);
    json_t *metadata = json_pack("{s:s}", FILES_KEY, list);
    ebb_status status = path && metadata ? weights_plan(writer, SIDE_FILE, path, metadata, error)
                                         : fail_memory(error);
    json_decref(metadata);
    return status;
}

ebb_status model_folder_plan(struct model_writer *writer, const char *path, ebb_error *error)
{
    const struct model *model = writer->model;
    if (model_is_detector(model))
        return fail(error, EBB_INVALID,
                    "cannot save a detector as the folder %s: timm and transformers have no such "
                    "model. End the name in .onnx",
                    path);
    if (model->origin != ORIGIN_FOLDER)
        return fail(error, EBB_INVALID,
                    "cannot save %s as the folder %s: only a model from a Hugging Face or timm "
                    "folder has the files for one. End the name in %s or .safetensors",
                    model->source, path, model->origin == ORIGIN_GGUF ? ".gguf" : ".onnx");
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    if (length > PATH_MAX - 2 * NAME_MAX)
        return fail_errno(error, EBB_INVALID, ENAMETOOLONG, "cannot write %s", path);
    if (!(writer->folder.path = region_format(&writer->region, "%.*s", (int)length, path)))
        return fail_memory(error);
    writer->replaces_model = true;
    struct stat about;
    bool exists = lstat(writer->folder.path, &about) == 0;
    TRY(exists ? read_earlier_files(writer, error) : open_staging(writer, error));
    TRY(plan_descriptions(writer, error));
    TRY(plan_weights(writer, error));
    return exists ? spare_others_files(writer, error) : EBB_OK;
}

ebb_status model_folder_commit(struct model_writer *writer, ebb_error *error)
{
    struct planned_folder *folder = &writer->folder;
    if (!folder->staging_path)
        return EBB_OK;
    if (rename(folder->staging_path, folder->path) != 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot write %s", folder->path);
    close(folder->staging_lock);
    folder->staging_path = NULL;
    return sync_folder_name(folder->path, error);
}

void model_folder_close(struct model_writer *writer)
{
    const struct planned_folder *folder = &writer->folder;
    if (!folder->staging_path)
        return;
    empty_staging(folder->staging_path);
    rmdir(folder->staging_path);
    close(folder->staging_lock);
}
