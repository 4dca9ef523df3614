/* Which of a repository's files make a model or an adapter, and whether the cache has them. */
#include "model/formats/hub/resolve.h"

#include "base/sizes.h"
#include "base/vector.h"
#include "model/architectures/architecture.h"
#include "model/formats/hub/download/client.h"
#include "model/formats/hub/hub.h"
#include "model/formats/hub/names.h"

#include <dirent.h>
#include <string.h>

#define ADAPTER_CONFIG_NAME "adapter_config.json"
#define ADAPTER_WEIGHTS_NAME "adapter_model.safetensors"

typedef VECTOR(struct remote_file) file_list;

/* The file of the snapshot that a name stands for; "" for the snapshot's folder. */
struct choice {
    char file[MOST_HUB_FILE_CHARS + 1];
};

/* ---- What a model needs ---- */

/* What is read beside the weights. A cache without the first is taken to lack the others too. */
static const char *const *companions_of(const json_t *config)
{
    static const char *const of_text[] = {"tokenizer.json",          "tokenizer_config.json",
                                          "special_tokens_map.json", "chat_template.jinja",
                                          "generation_config.json",  NULL};
    static const char *const of_photos[] = {HUB_PROCESSOR_NAME, NULL};
    static const char *const of_timm[] = {NULL};
    if (json_object_get(config, "architecture"))
        return of_timm;
    const char *type = json_string_value(json_object_get(config, "model_type"));
    return json_object_get(config, "patch_size") || (type && strcmp(type, "vit") == 0) ? of_photos
                                                                                       : of_text;
}

/* Lists each shard once. The names are the index's. */
static ebb_status list_shards(json_t *index, file_list *shards, ebb_error *error)
{
    const char *tensor;
    json_t *value, *weight_map = json_object_get(index, "weight_map");
    json_object_foreach (weight_map, tensor, value) {
        const char *name = json_string_value(value);
        if (!name || !hub_is_file_name(name))
            return fail(error, EBB_INVALID,
                        HUB_INDEX_NAME " puts '%.200s' in no file of the repository", tensor);
        bool is_known = false;
        FOR_EACH (shard, shards)
            is_known |= strcmp(shard->name, name) == 0;
        if (!is_known && shards->count == MAX_SHARDS)
            return fail(error, EBB_INVALID,
                        HUB_INDEX_NAME " names more than the limit of %d shards", MAX_SHARDS);
        if (!is_known && !vector_push(shards, (struct remote_file){name}))
            return fail_memory(error);
    }
    return shards->count ? EBB_OK : fail(error, EBB_INVALID, HUB_INDEX_NAME " has no weight_map");
}

/* ---- In the cache ---- */

static bool has_weights(const struct repository *repository)
{
    if (snapshot_has(repository, HUB_WEIGHTS_NAME))
        return true;
    json_t *index = NULL;
    file_list shards = {0};
    bool has_all = !snapshot_read_json(repository, HUB_INDEX_NAME, &index, NULL) &&
                   !list_shards(index, &shards, NULL);
    FOR_EACH (shard, &shards)
        has_all = has_all && snapshot_has(repository, shard->name);
    vector_free(&shards);
    json_decref(index);
    return has_all;
}

static bool find_only_gguf(const struct repository *repository, struct choice *choice)
{
    DIR *folder = opendir(snapshot_path(repository, NULL).text);
    if (!folder)
        return false;
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (has_suffix(entry->d_name, ".gguf") && snapshot_has(repository, entry->d_name) &&
            count++ == 0)
            snprintf(choice->file, sizeof choice->file, "%s", entry->d_name);
    closedir(folder);
    return count == 1;
}

static bool find_in_snapshot(const struct repository *repository, unsigned kinds,
                             struct choice *choice)
{
    snprintf(choice->file, sizeof choice->file, "%s", repository->file ? repository->file : "");
    if (repository->file)
        return snapshot_has(repository, repository->file);
    if (kinds & HUB_MODEL && snapshot_has(repository, HUB_CONFIG_NAME) && has_weights(repository))
        return true;
    if (kinds & HUB_ADAPTER && snapshot_has(repository, ADAPTER_CONFIG_NAME) &&
        snapshot_has(repository, ADAPTER_WEIGHTS_NAME))
        return true;
    /* A GGUF file stands for the repository only if that has nothing else. */
    return snapshot_is_known_to_lack(repository,
                                     kinds & HUB_MODEL ? HUB_INDEX_NAME : ADAPTER_WEIGHTS_NAME) &&
           find_only_gguf(repository, choice);
}

/* Another program may have moved the branch, and fetched only a little of its new commit. */
static bool find_in_any_snapshot(struct repository *repository, unsigned kinds,
                                 struct choice *choice)
{
    DIR *folder = opendir(repository_path(repository, "snapshots").text);
    if (!folder)
        return false;
    bool is_found = false;
    for (const struct dirent *entry; !is_found && (entry = readdir(folder));) {
        if (!hub_is_hex(entry->d_name, COMMIT_CHARS))
            continue;
        memcpy(repository->commit, entry->d_name, COMMIT_CHARS);
        is_found = find_in_snapshot(repository, kinds, choice);
    }
    closedir(folder);
    return is_found;
}

/* ---- From the hub ---- */

/* Notes the absence of a file, as huggingface_hub does, so that nobody asks for it again. */
static ebb_status look_for(struct client *client, const char *name, struct remote_file *file,
                           ebb_error *error)
{
    TRY(client_describe(client, name, file, error));
    return file->exists || !*client->repository->commit
               ? EBB_OK
               : snapshot_note_lack(client->repository, name, error);
}

static ebb_status describe_needed(struct client *client, struct remote_file *file, ebb_error *error)
{
    TRY(client_describe(client, file->name, file, error));
    return file->exists ? EBB_OK : fail(error, EBB_INVALID, "it has no file %s", file->name);
}

static ebb_status fetch_needed(struct client *client, const char *name, ebb_error *error)
{
    struct remote_file file = {name};
    TRY(describe_needed(client, &file, error));
    return transfer_file(client, &file, error);
}

/* The first comes last, since it stands for all. */
static ebb_status fetch_companions(struct client *client, const char *const *names,
                                   ebb_error *error)
{
    size_t count = 0;
    while (names[count])
        count++;
    while (count-- > 0) {
        struct remote_file file = {0};
        if (!snapshot_has(client->repository, names[count]))
            TRY(look_for(client, names[count], &file, error));
        if (file.exists)
            TRY(transfer_file(client, &file, error));
    }
    return EBB_OK;
}

static ebb_status fetch_shards(struct client *client, ebb_error *error)
{
    json_t *index;
    TRY(snapshot_read_json(client->repository, HUB_INDEX_NAME, &index, error));
    file_list shards = {0};
    ebb_status status = list_shards(index, &shards, error);
    for (size_t i = 0; status == EBB_OK && i < shards.count; i++)
        status = describe_needed(client, &shards.items[i], error);
    if (status == EBB_OK)
        status = transfer_check_room(client, shards.items, shards.count, error);
    for (size_t i = 0; status == EBB_OK && i < shards.count; i++)
        status = transfer_file(client, &shards.items[i], error);
    vector_free(&shards);
    json_decref(index);
    return status;
}

/* `weights` is the one file of them, or the index of the shards. */
static ebb_status fetch_model(struct client *client, const struct remote_file *weights,
                              ebb_error *error)
{
    json_t *config;
    TRY(fetch_needed(client, HUB_CONFIG_NAME, error));
    TRY(snapshot_read_json(client->repository, HUB_CONFIG_NAME, &config, error));
    ebb_status status = architecture_check(config, error);
    const char *const *companions = companions_of(config);
    json_decref(config);
    TRY(status);
    TRY(fetch_companions(client, companions, error));
    TRY(transfer_file(client, weights, error));
    return strcmp(weights->name, HUB_INDEX_NAME) == 0 ? fetch_shards(client, error) : EBB_OK;
}

static const char *path_of(const json_t *entry)
{
    const char *path = json_string_value(json_object_get(entry, "path"));
    return path && hub_is_file_name(path) ? path : "";
}

/* A projector for photos comes beside a model, and is none. */
static bool is_gguf(const json_t *entry)
{
    return has_suffix(path_of(entry), ".gguf") && !strstr(path_of(entry), "mmproj");
}

static ebb_status choose_gguf(const struct client *client, const json_t *files,
                              struct choice *choice, ebb_error *error)
{
    size_t index, count = 0;
    const json_t *entry;
    const char *advice = "";
    json_array_foreach (files, index, entry) {
        if (is_gguf(entry) && (count++ == 0 || strcasestr(path_of(entry), "Q4_K_M")))
            snprintf(choice->file, sizeof choice->file, "%s", path_of(entry));
        if (strcmp(path_of(entry), ADAPTER_WEIGHTS_NAME) == 0)
            advice = ". It holds an adapter: give it as --adapter, with its base model";
        else if (!*advice && has_suffix(path_of(entry), ".bin"))
            advice = ". Its .bin files are pickles, which only Python can read";
        else if (!*advice && has_suffix(path_of(entry), ".onnx"))
            advice = ". To take one of its .onnx files, name that file too";
    }
    if (count == 0)
        return fail(error, EBB_INVALID, "it has no %s as safetensors or GGUF%s",
                    client->request->kinds & HUB_MODEL ? "model" : "adapter", SPELLED(advice));
    if (count == 1)
        return EBB_OK;
    json_array_foreach (files, index, entry)
        if (is_gguf(entry))
            client_note(
                client, "%9s  %s",
                format_bytes((uint64_t)json_integer_value(json_object_get(entry, "size"))).text,
                path_of(entry));
    return fail(error, EBB_INVALID, "it has %zu GGUF files. Name one, such as " HUB_PREFIX "%s/%s",
                count, client->repository->id, choice->file);
}

static ebb_status fetch_gguf(struct client *client, struct choice *choice, ebb_error *error)
{
    json_t *files;
    TRY(client_list(client, &files, error));
    ebb_status status = choose_gguf(client, files, choice, error);
    json_decref(files);
    TRY(status);
    TRY(fetch_needed(client, choice->file, error));
    /* A mirror tells its commit only now. */
    return snapshot_note_lack(
        client->repository,
        client->request->kinds & HUB_MODEL ? HUB_INDEX_NAME : ADAPTER_WEIGHTS_NAME, error);
}

static ebb_status fetch(struct client *client, struct choice *choice, ebb_error *error)
{
    const char *named = client->repository->file;
    snprintf(choice->file, sizeof choice->file, "%s", named ? named : "");
    if (named)
        return fetch_needed(client, named, error);
    struct remote_file weights = {0};
    if (client->request->kinds & HUB_MODEL) {
        TRY(look_for(client, HUB_WEIGHTS_NAME, &weights, error));
        if (!weights.exists)
            TRY(look_for(client, HUB_INDEX_NAME, &weights, error));
        if (weights.exists)
            return fetch_model(client, &weights, error);
    }
    if (client->request->kinds & HUB_ADAPTER)
        TRY(look_for(client, ADAPTER_WEIGHTS_NAME, &weights, error));
    if (!weights.exists)
        return fetch_gguf(client, choice, error);
    TRY(fetch_needed(client, ADAPTER_CONFIG_NAME, error));
    return transfer_file(client, &weights, error);
}

/* ---- Resolving ---- */

/* A program that loaded the weights alone has left no tokenizer or preprocessing in the cache. */
static ebb_status complete_cached(struct client *client, ebb_error *error)
{
    const struct repository *repository = client->repository;
    json_t *config;
    TRY(snapshot_read_json(repository, HUB_CONFIG_NAME, &config, error));
    const char *const *names = companions_of(config);
    json_decref(config);
    if (!*names || snapshot_has(repository, *names) ||
        snapshot_is_known_to_lack(repository, *names))
        return EBB_OK;
    ebb_status status = client_open(client, error);
    if (status == EBB_OK)
        status = fetch_companions(client, names, error);
    /* Photos would be prepared wrongly without a word, but a missing tokenizer is refused later. */
    if (status != EBB_OK && (status == EBB_CANCELLED || strcmp(*names, HUB_PROCESSOR_NAME) == 0)) {
        error_prefix(error, "the cache lacks its %s", *names);
        return status;
    }
    if (status != EBB_OK)
        client_note(client, "the cache lacks the %s of %s: %s", *names, repository->id,
                    error->message);
    return EBB_OK;
}

/* The branch moves last, so that an interrupted update leaves the earlier commit in use. */
static ebb_status resolve(struct client *client, struct choice *choice, ebb_error *error)
{
    struct repository *repository = client->repository;
    unsigned kinds = client->request->kinds;
    bool updates = client->request->updates;
    if (!updates && repository_read_main(repository) && find_in_snapshot(repository, kinds, choice))
        return kinds == HUB_MODEL && !*choice->file ? complete_cached(client, error) : EBB_OK;

    *repository->commit = '\0';
    ebb_status status = client_open(client, error);
    if (status == EBB_OK)
        status = fetch(client, choice, error);
    if (status == EBB_OK)
        return repository_write_main(repository, error);
    if (status == EBB_CANCELLED || *repository->commit) /* the hub did answer */
        return status;
    if (!(repository_read_main(repository) && find_in_snapshot(repository, kinds, choice)) &&
        !find_in_any_snapshot(repository, kinds, choice))
        return status;
    client_note(client, "taking commit %.8s of %s from the cache, since it cannot be updated (%s)",
                repository->commit, repository->id, error->message);
    return EBB_OK;
}

ebb_status hub_resolve(const char *name, const struct hub_request *request, char **path,
                       ebb_error *error)
{
    struct repository repository;
    struct client client = {request, &repository};
    struct choice choice;
    ebb_error problem = {0};
    const struct hub_name plain = hub_plain_name(name);
    ebb_status status = repository_open(plain.text, &repository, &problem);
    if (status == EBB_OK)
        status = resolve(&client, &choice, &problem);
    client_close(&client);
    if (status != EBB_OK)
        return fail(error, status, "%.300s: %s", name, problem.message);
    *path = strdup(snapshot_path(&repository, *choice.file ? choice.file : NULL).text);
    return *path ? EBB_OK : fail_memory(error);
}

bool hub_is_other_commit(const char *path, const char *other)
{
    const char *repository = strstr(path, "/models--");
    const char *snapshots = repository ? strstr(repository, "/snapshots/") : NULL;
    if (!snapshots || strlen(path) != strlen(other))
        return false;
    size_t start = (size_t)(snapshots - path) + strlen("/snapshots/"), end = start + COMMIT_CHARS;
    return end <= strlen(path) && memcmp(path, other, start) == 0 &&
           strcmp(path + end, other + end) == 0 && strcmp(path, other) != 0;
}
