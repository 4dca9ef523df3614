#include "base/folders.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Returns an errno value. EINVAL is a filesystem that has no such thing to sync. */
static int sync_names(const char *path)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return errno;
    int number = fsync(folder) && errno != EINVAL ? errno : 0;
    close(folder);
    return number;
}

ebb_status sync_folder(const char *path, ebb_error *error)
{
    int number = sync_names(path);
    return number ? fail_errno(error, EBB_FAILED, number, "cannot sync %s", path) : EBB_OK;
}

ebb_status sync_folder_name(const char *path, ebb_error *error)
{
    char parent[PATH_MAX + sizeof "/.."];
    snprintf(parent, sizeof parent, "%s/..", path);
    int number = sync_names(parent);
    if (number && number != EACCES)
        return fail_errno(error, EBB_FAILED, number, "cannot sync %s", path);
    return EBB_OK;
}

static ebb_status fail_to_make(const char *path, int number, ebb_error *error)
{
    return fail_errno(error, number == ENOSPC ? EBB_FAILED : EBB_INVALID, number,
                      "cannot make the folder %s", path);
}

/* A parent that cannot be made may exist already, so only a failure on the last folder counts. */
static ebb_status make_each(const char *path, size_t length, mode_t mode, size_t *first_length,
                            ebb_error *error)
{
    char part[PATH_MAX];
    if (length >= sizeof part)
        return fail_to_make(path, ENAMETOOLONG, error);
    int cause = ENOENT;
    bool exists = false;
    for (size_t end = 0; end < length;) {
        end += 1 + strcspn(path + end + 1, "/");
        memcpy(part, path, end);
        part[end] = '\0';
        bool is_new = mkdir(part, mode) == 0;
        exists = is_new || errno == EEXIST;
        if (!exists && errno != ENOENT)
            cause = errno;
        if (is_new && !*first_length)
            *first_length = end;
        if (is_new)
            TRY(sync_folder_name(part, error));
    }
    return exists ? EBB_OK : fail_to_make(path, cause, error);
}

ebb_status make_folder(const char *path, ebb_error *error)
{
    return make_each(path, strlen(path), 0777, &(size_t){0}, error);
}

void make_private_parents(const char *path)
{
    const char *slash = strrchr(path, '/');
    if (slash)
        make_each(path, (size_t)(slash - path), 0700, &(size_t){0}, NULL);
}

ebb_status new_folders_make(struct new_folders *made, const char *path, ebb_error *error)
{
    *made = (struct new_folders){0};
    if (!path)
        return EBB_OK;
    if (!(made->path = strdup(path)))
        return fail_memory(error);
    return make_each(path, strlen(path), 0777, &made->first_length, error);
}

void new_folders_drop_empty(struct new_folders *made)
{
    while (made->first_length && strlen(made->path) >= made->first_length) {
        rmdir(made->path);
        char *slash = strrchr(made->path, '/');
        *(slash ? slash : made->path) = '\0';
    }
    free(made->path);
    *made = (struct new_folders){0};
}

/* As the XDG Base Directory Specification has it. `in_home` ends in "/ebbtrain". */
static const char *user_folder(const char *variable, const char *in_home, const char **below)
{
    const char *named = getenv(variable), *home = getenv("HOME");
    bool is_named = named && named[0] == '/';
    *below = is_named ? "/ebbtrain" : in_home;
    return is_named ? named : home && home[0] ? home : NULL;
}

const char *user_cache_folder(const char **below)
{
    return user_folder("XDG_CACHE_HOME", "/.cache/ebbtrain", below);
}

const char *user_state_folder(const char **below)
{
    return user_folder("XDG_STATE_HOME", "/.local/state/ebbtrain", below);
}

bool path_leaves_folder(const char *path)
{
    for (const char *part = path; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && strncmp(part, "..", 2) == 0)
            return true;
        part += length;
    }
    return *path == '/';
}
