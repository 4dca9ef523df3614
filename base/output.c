/*
 * A link cannot replace a file, so a new file takes the place of an old one by way of the partial
 * name, which all writers of that destination share. Only a process that holds the lock of the file
 * under that name may rename or remove it. So a file there that can be locked is a killed writer's.
 */
#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

/* A writer waits about ten seconds for the partial name. */
#define PAUSE_MICROSECONDS 2000
#define MOST_PAUSES 5000

#define ACL_NAME "system.posix_acl_access"
#define MOST_ACL_BYTES 4096

static _Thread_local bool keeps_private;

void output_keep_private(bool is_private)
{
    keeps_private = is_private;
}

/* ---- The partial name. These return 0, or -1 with errno, where EEXIST is "not yet". ---- */

static int lock_partial(const struct output *output, int descriptor)
{
    struct stat held, named;
    if (flock(descriptor, LOCK_EX | LOCK_NB) || fstat(descriptor, &held) ||
        fstatat(output->folder, output->partial_leaf, &named, AT_SYMLINK_NOFOLLOW)) {
        if (errno == EWOULDBLOCK || errno == ENOENT)
            errno = EEXIST;
        return -1;
    }
    errno = EEXIST;
    return held.st_dev == named.st_dev && held.st_ino == named.st_ino ? 0 : -1;
}

static void close_keeping_errno(int descriptor)
{
    int number = errno;
    close(descriptor);
    errno = number;
}

static int remove_abandoned(const struct output *output)
{
    int how = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    int descriptor = openat(output->folder, output->partial_leaf, how | O_RDWR); /* as NFS wants */
    if (descriptor < 0 && errno == EACCES)
        descriptor = openat(output->folder, output->partial_leaf, how | O_RDONLY);
    if (descriptor < 0 && errno == ELOOP) /* a symbolic link is no writer's */
        return unlinkat(output->folder, output->partial_leaf, 0);
    if (descriptor < 0)
        return errno == ENOENT ? 0 : -1;
    bool failed =
        lock_partial(output, descriptor) || unlinkat(output->folder, output->partial_leaf, 0);
    close_keeping_errno(descriptor);
    return failed ? -1 : 0;
}

/* Between its creation and its lock, another writer may take the file for abandoned. */
static int create_partial(struct output *output)
{
    int descriptor = openat(output->folder, output->partial_leaf,
                            O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, output->first_mode);
    if (descriptor < 0)
        return -1;
    if (lock_partial(output, descriptor)) {
        close_keeping_errno(descriptor);
        return -1;
    }
    output->file.descriptor = descriptor;
    return 0;
}

static int link_as(const struct output *output, const char *leaf)
{
    char source[32];
    snprintf(source, sizeof source, "/proc/self/fd/%d", output->file.descriptor);
    return linkat(AT_FDCWD, source, output->folder, leaf, AT_SYMLINK_FOLLOW);
}

static int link_partial(struct output *output)
{
    return flock(output->file.descriptor, LOCK_EX) ? -1 : link_as(output, output->partial_leaf);
}

static int take_partial_name(struct output *output, int (*attempt)(struct output *))
{
    for (int pauses = 0; pauses < MOST_PAUSES; pauses++) {
        if (!attempt(output)) {
            output->is_partial_linked = true;
            return 0;
        }
        if (errno != EEXIST || (remove_abandoned(output) && errno != EEXIST))
            return -1;
        usleep(PAUSE_MICROSECONDS);
    }
    errno = EBUSY;
    return -1;
}

/* ---- Permissions ---- */

/* Whether the file now has the access list of the one at `path`, or has none as that one has. */
static bool copy_access_list(int descriptor, const char *path)
{
    char list[MOST_ACL_BYTES];
    ssize_t bytes = getxattr(path, ACL_NAME, list, sizeof list);
    if (bytes >= 0)
        return !fsetxattr(descriptor, ACL_NAME, list, (size_t)bytes, 0);
    bool has_none = errno == ENODATA || errno == EOPNOTSUPP;
    fremovexattr(descriptor, ACL_NAME); /* the folder's default */
    return has_none;
}

/*
 * The file starts private, so a step that fails, as all do on exFAT, opens it to nobody. Another
 * group than the old one gets no more than everybody had.
 */
static void copy_permissions(int descriptor, const char *path, const struct stat *old,
                             bool is_private)
{
    struct stat now; /* a service may not call fchown() at all, and may have the group already */
    bool keeps_group = !fchown(descriptor, old->st_uid, old->st_gid) ||
                       !fchown(descriptor, (uid_t)-1, old->st_gid) ||
                       (!fstat(descriptor, &now) && now.st_gid == old->st_gid);
    if (is_private)
        return;
    mode_t mode = old->st_mode & ACCESSPERMS;
    if (!keeps_group || !copy_access_list(descriptor, path))
        mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
    fchmod(descriptor, mode);
}

/* ---- Opening ---- */

static ebb_status open_folder(const char *path, struct output *output, ebb_error *error)
{
    const char *slash = strrchr(path, '/');
    const char *leaf = slash ? slash + 1 : path;
    struct stat about;
    if (!*leaf || (!stat(path, &about) && !S_ISREG(about.st_mode)))
        return fail(error, EBB_INVALID, "cannot write %s: it is a folder or a device, not a file",
                    path);
    output->folder = -1;
    output->leaf = strdup(leaf);
    char *folder;
    if (!output->leaf || asprintf(&folder, "%.*s.", (int)(leaf - path), path) < 0)
        return fail_memory(error);
    snprintf(output->partial_leaf, sizeof output->partial_leaf, ".%.200s.partial", leaf);
    output->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    free(folder);
    if (output->folder < 0 || (fstatat(output->folder, leaf, &about, 0) && errno != ENOENT))
        return fail_errno(error, errno == ENOMEM ? EBB_NO_MEMORY : EBB_INVALID, errno,
                          "cannot write %s", path);
    return EBB_OK;
}

static ebb_status open_destination(const char *path, struct output *output, ebb_error *error)
{
    TRY(open_folder(path, output, error));
    remove_abandoned(output); /* its room may be needed, and a new name would not meet it */
    char *name = strdup(path);
    if (!name)
        return fail_memory(error);
    output->file.descriptor =
        openat(output->folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, output->first_mode);
    if (output->file.descriptor >= 0 ||
        (errno == EOPNOTSUPP && !take_partial_name(output, create_partial)))
        return file_adopt(&output->file, output->file.descriptor, name, error);
    int number = errno;
    free(name);
    return fail_errno(error, number == ENOSPC ? EBB_FAILED : EBB_INVALID, number, "cannot write %s",
                      path);
}

static ebb_status open_output(const char *path, const char *leader, bool is_private, uint64_t bytes,
                              struct output *output, ebb_error *error)
{
    struct stat old;
    const char *pattern = !stat(path, &old) ? path : leader && !stat(leader, &old) ? leader : NULL;
    *output = (struct output){.first_mode = pattern || is_private || keeps_private ? 0600 : 0666};
    ebb_status status = open_destination(path, output, error);
    if (status == EBB_OK && pattern)
        copy_permissions(output->file.descriptor, pattern, &old, is_private);
    if (status == EBB_OK)
        status = file_reserve(&output->file, bytes, error);
    if (status != EBB_OK)
        output_close(output);
    return status;
}

ebb_status output_open(const char *path, uint64_t bytes, struct output *output, ebb_error *error)
{
    return open_output(path, NULL, false, bytes, output, error);
}

ebb_status output_open_private(const char *path, uint64_t bytes, struct output *output,
                               ebb_error *error)
{
    return open_output(path, NULL, true, bytes, output, error);
}

ebb_status output_open_beside(const char *path, const char *leader, uint64_t bytes,
                              struct output *output, ebb_error *error)
{
    return open_output(path, leader, false, bytes, output, error);
}

static ssize_t append(void *context, const char *text, size_t bytes)
{
    struct output *output = context;
    struct file *file = &output->file;
    bool is_written = file_write(file, file->bytes, text, bytes, &output->stream_failure) == EBB_OK;
    return is_written ? (ssize_t)bytes : 0;
}

ebb_status output_open_stream(const char *path, struct output *output, ebb_error *error)
{
    TRY(output_open(path, 0, output, error));
    output->stream = fopencookie(output, "w", (cookie_io_functions_t){.write = append});
    if (output->stream)
        return EBB_OK;
    output_close(output);
    return fail_memory(error);
}

/* ---- Finishing ---- */

static int give_name(struct output *output)
{
    if (!output->is_partial_linked) {
        if (!link_as(output, output->leaf))
            return 0;
        if (errno != EEXIST || take_partial_name(output, link_partial))
            return -1;
    }
    if (renameat(output->folder, output->partial_leaf, output->folder, output->leaf))
        return -1;
    output->is_partial_linked = false;
    return 0;
}

ebb_status output_commit_lazily(struct output *output, ebb_error *error)
{
    if (output->stream)
        fflush(output->stream);
    if (output->stream_failure.status != EBB_OK)
        return fail(error, output->stream_failure.status, "%s", output->stream_failure.message);
    TRY(file_sync(&output->file, error));
    if (give_name(output))
        return fail_errno(error, EBB_FAILED, errno, "cannot write %s", output->file.name);
    file_drop_cache(&output->file, 0, output->file.bytes);
    return EBB_OK;
}

ebb_status output_commit(struct output *output, ebb_error *error)
{
    TRY(output_commit_lazily(output, error));
    if (fsync(output->folder) && errno != EINVAL)
        return fail_errno(error, EBB_FAILED, errno, "cannot write %s", output->file.name);
    return EBB_OK;
}

void output_close(struct output *output)
{
    if (output->stream)
        fclose(output->stream);
    if (output->is_partial_linked)
        unlinkat(output->folder, output->partial_leaf, 0);
    if (output->leaf && output->folder >= 0)
        close(output->folder);
    file_close(&output->file);
    free(output->leaf);
    *output = (struct output){0};
}

/* ---- In one call ---- */

ebb_status output_whole(const char *path, const void *contents, size_t bytes, ebb_error *error)
{
    struct output output;
    TRY(output_open(path, bytes, &output, error));
    ebb_status status = file_write(&output.file, 0, contents, bytes, error);
    if (status == EBB_OK)
        status = output_commit(&output, error);
    output_close(&output);
    return status;
}

ebb_status output_check(const char *path, ebb_error *error)
{
    struct output output;
    TRY(output_open(path, 0, &output, error));
    output_close(&output);
    return EBB_OK;
}
