#include "tools/daemon/standing/mirror.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "standing-"

struct path mirror_folder(const char *name)
{
    return path_format(PREFIX "%016" PRIx64, fingerprint_text(name, 0));
}

static bool is_before(struct timespec a, struct timespec b)
{
    return a.tv_sec < b.tv_sec || (a.tv_sec == b.tv_sec && a.tv_nsec < b.tv_nsec);
}

/* A copy has its source's time of modification. The time of change tells of one that was forged. */
static bool is_current(const struct stat *copy, const struct stat *source)
{
    return copy->st_size == source->st_size && copy->st_mtim.tv_sec == source->st_mtim.tv_sec &&
           copy->st_mtim.tv_nsec == source->st_mtim.tv_nsec &&
           !is_before(copy->st_ctim, source->st_ctim);
}

ebb_status mirror_put(struct mirror *mirror, const struct tree_entry *entry, const char *path,
                      ebb_error *error)
{
    if (!table_put(&mirror->wanted, fingerprint_text(path, 0), 0))
        return fail_memory(error);
    struct stat copy;
    bool is_folder = S_ISDIR(entry->about->st_mode);
    if (lstat(path, &copy) == 0) {
        if (is_folder ? S_ISDIR(copy.st_mode)
                      : S_ISREG(copy.st_mode) && is_current(&copy, entry->about))
            return EBB_OK;
        remove_tree(path); /* first, since its room may be needed */
    }
    TRY(copy_entry(entry, path, mirror->rules, error));
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, entry->about->st_mtim};
    if (!is_folder && utimensat(AT_FDCWD, path, times, 0) != 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot write %s", path);
    return EBB_OK;
}

static ebb_status remove_unwanted(void *context, const struct tree_entry *entry, ebb_error *error)
{
    const struct mirror *mirror = context;
    if (!*entry->name || table_get(&mirror->wanted, fingerprint_text(entry->path, 0), NULL))
        return EBB_OK;
    remove_tree(entry->path);
    if (access(entry->path, F_OK) == 0)
        return fail(error, EBB_FAILED, "cannot remove %s from the state folder", entry->path);
    return EBB_OK;
}

ebb_status mirror_finish(struct mirror *mirror, ebb_error *error)
{
    TRY(walk_tree(mirror->root.text, 0, remove_unwanted, mirror, error));
    return sync_folders(mirror->root.text, error);
}

void mirror_close(struct mirror *mirror)
{
    table_free(&mirror->wanted);
}

/* A job's folder is two levels down, both as a draft and once it is queued. */
ebb_status mirror_link(const char *name, const char *part, const struct draft *draft,
                       const char *below, ebb_error *error)
{
    struct path folder = path_join(mirror_folder(name).text, part);
    struct path link = path_join(path_join(draft->folder, below).text, part);
    TRY(make_folder(folder.text, error));
    if (symlink(path_format("../../%s%s", *below ? "../" : "", folder.text).text, link.text) != 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot make the link %s", link.text);
    return EBB_OK;
}

static bool is_in_use(const struct daemon *daemon, const char *folder)
{
    FOR_EACH (config, &daemon->config.standing)
        if (strcmp(mirror_folder(config->name).text, folder) == 0)
            return true;
    FOR_EACH (job, &daemon->queue.jobs)
        if ((*job)->is_standing && !job_has_ended(*job) &&
            strcmp(mirror_folder((*job)->name).text, folder) == 0)
            return true;
    return false;
}

void mirror_remove_orphans(const struct daemon *daemon)
{
    glob_t found = {0};
    if (glob(PREFIX "????????????????", 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (!is_in_use(daemon, found.gl_pathv[i]))
            remove_tree(found.gl_pathv[i]);
    globfree(&found);
}
