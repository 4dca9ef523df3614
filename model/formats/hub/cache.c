#include "model/formats/hub/cache.h"

#include "base/folders.h"
#include "base/output.h"
#include "model/formats/hub/json.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_PART_CHARS 96

/* ---- Names ---- */

bool hub_is_hex(const char *text, size_t length)
{
    return strlen(text) == length && strspn(text, "0123456789abcdef") == length;
}

bool hub_is_file_name(const char *name)
{
    for (const char *c = name; *c; c++)
        if ((unsigned char)*c < ' ')
            return false;
    for (const char *part = name;; part += strcspn(part, "/") + 1) {
        size_t length = strcspn(part, "/");
        if (strspn(part, ".") >= length)
            return false;
        if (!part[length])
            return strlen(name) <= MOST_HUB_FILE_CHARS;
    }
}

/* Of an organization's or a model's name; 0 if it is none. "--" separates them in the cache. */
static int part_length(const char *part)
{
    size_t length =
        strspn(part, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-");
    bool is_sound = length <= MOST_PART_CHARS && *part != '.' && !memmem(part, length, "--", 2) &&
                    (!part[length] || part[length] == '/');
    return is_sound ? (int)length : 0;
}

/* ---- Where the cache is ---- */

const char *hub_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* A leading ~ is the home folder, as it is for huggingface_hub. */
static struct hub_path below(const char *folder, const char *middle, const char *name)
{
    struct hub_path path = {""};
    const char *home = hub_variable("HOME");
    bool is_at_home = folder[0] == '~' && (folder[1] == '/' || !folder[1]);
    if (home || !is_at_home)
        snprintf(path.text, sizeof path.text, "%s%s%s%s", is_at_home ? home : "",
                 folder + is_at_home, middle, name);
    return path;
}

struct hub_path hub_home_path(const char *name)
{
    const char *home = hub_variable("HF_HOME"), *caches = hub_variable("XDG_CACHE_HOME");
    return home ? below(home, "/", name)
                : below(caches ? caches : "~/.cache", "/huggingface/", name);
}

static ebb_status find_root(struct repository *repository, ebb_error *error)
{
    const char *given = hub_variable("HF_HUB_CACHE");
    given = given ? given : hub_variable("HUGGINGFACE_HUB_CACHE");
    struct hub_path root = given ? below(given, "", "") : hub_home_path("hub"), here = {""};
    bool is_relative = root.text[0] != '/';
    if (!*root.text || (is_relative && !getcwd(here.text, sizeof here.text)) ||
        (size_t)snprintf(repository->root, sizeof repository->root, "%s%s%s", here.text,
                         is_relative ? "/" : "", root.text) >= sizeof repository->root)
        return fail(error, EBB_INVALID, "there is no folder for the hub's cache: set HF_HOME");
    return EBB_OK;
}

ebb_status repository_open(const char *name, struct repository *repository, ebb_error *error)
{
    *repository = (struct repository){0};
    int owner = part_length(name);
    int model = owner && name[owner] ? part_length(name + owner + 1) : 0;
    if (!model)
        return fail(error, EBB_INVALID,
                    "a model on the hub is named ORG/NAME, as at the top of its page: for example, "
                    "HuggingFaceTB/SmolLM2-135M-Instruct");
    const char *rest = name + owner + 1 + model;
    repository->file = rest[0] && rest[1] ? rest + 1 : NULL;
    if (repository->file && !hub_is_file_name(repository->file))
        return fail(error, EBB_INVALID, "'%.200s' is not the name of a file in a repository",
                    repository->file);
    snprintf(repository->id, sizeof repository->id, "%.*s", owner + 1 + model, name);
    snprintf(repository->folder, sizeof repository->folder, "models--%.*s--%.*s", owner, name,
             model, name + owner + 1);
    return find_root(repository, error);
}

/* The limits on the root and on names leave room for every path. */
struct hub_path repository_path(const struct repository *repository, const char *format, ...)
{
    struct hub_path path;
    size_t length = (size_t)snprintf(path.text, sizeof path.text, "%s/%s/", repository->root,
                                     repository->folder);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text + length, sizeof path.text - length, format, arguments);
    va_end(arguments);
    return path;
}

static struct hub_path parent_of(struct hub_path path)
{
    *strrchr(path.text, '/') = '\0';
    return path;
}

/* ---- Snapshots ---- */

struct hub_path snapshot_path(const struct repository *repository, const char *name)
{
    return repository_path(repository, "snapshots/%s%s%s", repository->commit, name ? "/" : "",
                           name ? name : "");
}

bool snapshot_has(const struct repository *repository, const char *name)
{
    return *repository->commit && access(snapshot_path(repository, name).text, F_OK) == 0;
}

static struct hub_path lack_path(const struct repository *repository, const char *name)
{
    return repository_path(repository, ".no_exist/%s/%s", repository->commit, name);
}

bool snapshot_is_known_to_lack(const struct repository *repository, const char *name)
{
    return *repository->commit && access(lack_path(repository, name).text, F_OK) == 0;
}

ebb_status snapshot_note_lack(const struct repository *repository, const char *name,
                              ebb_error *error)
{
    struct hub_path path = lack_path(repository, name);
    if (snapshot_is_known_to_lack(repository, name))
        return EBB_OK;
    TRY(make_folder(parent_of(path).text, error));
    return output_whole(path.text, "", 0, error);
}

ebb_status snapshot_link(const struct repository *repository, const char *name, const char *blob,
                         ebb_error *error)
{
    struct hub_path path = snapshot_path(repository, name), target;
    char *end = stpcpy(target.text, "../../");
    for (const char *slash = name; (slash = strchr(slash, '/')); slash++)
        end = stpcpy(end, "../");
    stpcpy(stpcpy(end, "blobs/"), blob);
    TRY(make_folder(parent_of(path).text, error));
    if (snapshot_has(repository, name))
        return EBB_OK;
    unlink(path.text); /* a link whose blob is gone */
    /* exFAT has no links, and there huggingface_hub too moves the file. */
    if (symlink(target.text, path.text) != 0 && errno != EEXIST &&
        ((errno != EPERM && errno != ENOSYS) ||
         rename(repository_path(repository, "blobs/%s", blob).text, path.text) != 0))
        return fail_errno(error, EBB_FAILED, errno, "cannot make %s", path.text);
    return sync_folder(parent_of(path).text, error);
}

ebb_status snapshot_read_json(const struct repository *repository, const char *name,
                              json_t **object, ebb_error *error)
{
    struct file file;
    TRY(file_open(snapshot_path(repository, name).text, &file, error));
    ebb_status status = hub_read_json(&file, 0, file.bytes, 0, object, error);
    file_close(&file);
    if (status != EBB_OK)
        error_prefix(error, "%s", name);
    return status;
}

/* ---- The branch ---- */

bool repository_read_main(struct repository *repository)
{
    struct file file;
    char commit[COMMIT_CHARS + 1] = "";
    bool is_read = !file_open(repository_path(repository, "refs/main").text, &file, NULL) &&
                   !file_read(&file, 0, commit, COMMIT_CHARS, NULL) &&
                   hub_is_hex(commit, COMMIT_CHARS);
    file_close(&file);
    if (is_read)
        memcpy(repository->commit, commit, sizeof commit);
    return is_read;
}

ebb_status repository_write_main(const struct repository *repository, ebb_error *error)
{
    struct repository stored = *repository;
    if (repository_read_main(&stored) && strcmp(stored.commit, repository->commit) == 0)
        return EBB_OK;
    TRY(make_folder(repository_path(repository, "refs").text, error));
    return output_whole(repository_path(repository, "refs/main").text, repository->commit,
                        COMMIT_CHARS, error);
}
