#include "data/table/logs.h"

#include "data/text/reader.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

static ebb_status add_entries(DIR *listing, const char *folder, struct logs *logs, ebb_error *error)
{
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (entry->d_name[0] == '.' || !path_has_suffix(entry->d_name, TABLE_SUFFIXES))
            continue;
        const char *path = region_format(&logs->region, "%s%s%s", folder, slash, entry->d_name);
        if (!path || !vector_push(&logs->paths, path))
            return fail_memory(error);
    }
    if (logs->paths.count)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s is a folder with no .csv or .tsv file in it. Folders below it are not read",
                folder);
}

static int compare_paths(const void *a, const void *b)
{
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

static bool is_folder(const char *path)
{
    struct stat about;
    return !stat(path, &about) && S_ISDIR(about.st_mode);
}

ebb_status logs_list(const char *path, struct logs *logs, ebb_error *error)
{
    *logs = (struct logs){.is_folder = is_folder(path)};
    if (!logs->is_folder)
        return vector_push(&logs->paths, path) ? EBB_OK : fail_memory(error);
    DIR *listing = opendir(path);
    if (!listing)
        return fail_errno(error, EBB_INVALID, errno, "cannot list %s", path);
    ebb_status status = add_entries(listing, path, logs, error);
    closedir(listing);
    if (logs->paths.count)
        qsort(logs->paths.items, logs->paths.count, sizeof *logs->paths.items, compare_paths);
    return status;
}

void logs_free(struct logs *logs)
{
    vector_free(&logs->paths);
    region_free(&logs->region);
}

bool folder_holds_logs(const char *path)
{
    struct logs logs = {0};
    bool holds_logs = is_folder(path) && logs_list(path, &logs, NULL) == EBB_OK;
    logs_free(&logs);
    return holds_logs;
}
