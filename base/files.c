#include "base/files.h"

#include "base/digest.h"
#include "base/sizes.h"
#include "base/tally.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MAX_DIRTY_BYTES (4 * MIB)

/* The kernel cuts a longer request for read-ahead down to the device's own window. */
#define PREFETCH_CHUNK_BYTES (128 * KIB)

ebb_status file_adopt(struct file *file, int descriptor, char *name, ebb_error *error)
{
    if (!name) {
        close(descriptor);
        return fail_memory(error);
    }
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
    *file = (struct file){.name = name, .descriptor = descriptor};
    return EBB_OK;
}

ebb_status file_open(const char *path, struct file *file, ebb_error *error)
{
    *file = (struct file){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not hang it */
    if (descriptor < 0)
        return fail_errno(error, EBB_INVALID, errno, "cannot open %s", path);
    struct stat about;
    int number = fstat(descriptor, &about) ? errno : 0;
    if (number || !S_ISREG(about.st_mode)) {
        close(descriptor);
        return number ? fail_errno(error, EBB_FAILED, number, "cannot read %s", path)
                      : fail(error, EBB_INVALID, "%s is not a regular file", path);
    }
    TRY(file_adopt(file, descriptor, strdup(path), error));
    file->bytes = (uint64_t)about.st_size;
    return EBB_OK;
}

/* The name lasts only for a moment. Unlike O_TMPFILE, this also works on exFAT. */
static int open_and_unlink(const char *folder)
{
    char *path;
    if (asprintf(&path, "%s/.ebbtrain-XXXXXX", folder) < 0)
        return -1;
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0)
        unlink(path);
    free(path);
    return descriptor;
}

ebb_status file_open_unnamed(const char *folder, struct file *file, ebb_error *error)
{
    *file = (struct file){0};
    int descriptor = open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (descriptor < 0 && errno == EOPNOTSUPP)
        descriptor = open_and_unlink(folder);
    if (descriptor < 0)
        return fail_errno(error, errno == ENOSPC ? EBB_FAILED : EBB_INVALID, errno,
                          "cannot create a scratch file in %s", folder);
    char *name;
    bool is_named = asprintf(&name, "the scratch file in %s", folder) >= 0;
    TRY(file_adopt(file, descriptor, is_named ? name : NULL, error));
    file->is_scratch = true;
    return EBB_OK;
}

ebb_status file_share(const struct file *file, struct file *copy, ebb_error *error)
{
    *copy = (struct file){0};
    int descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
    if (descriptor < 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot read %s", file->name);
    TRY(file_adopt(copy, descriptor, strdup(file->name), error));
    copy->bytes = file->bytes;
    return EBB_OK;
}

void file_close(struct file *file)
{
    if (file->name)
        close(file->descriptor);
    free(file->name);
    *file = (struct file){0};
}

ebb_status file_read(const struct file *file, uint64_t offset, void *buffer, size_t bytes,
                     ebb_error *error)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got =
            pread(file->descriptor, (char *)buffer + done, bytes - done, (off_t)(offset + done));
        if (got == 0)
            return fail(error, EBB_INVALID, "%s is cut short: it has no byte %llu", file->name,
                        (unsigned long long)(offset + done));
        if (got < 0 && errno != EINTR)
            return fail_errno(error, EBB_FAILED, errno, "cannot read %s", file->name);
        done += (size_t)MAX(got, 0);
    }
    return EBB_OK;
}

/* Passing the limit raises SIGXFSZ, which would kill the process with no message. */
static ebb_status check_size_limit(const struct file *file, uint64_t bytes, ebb_error *error)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) || bytes <= limit.rlim_cur)
        return EBB_OK;
    return fail(error, EBB_FAILED, "no space for %s: it needs %s, and `ulimit -f` allows %s",
                file->name, format_bytes(bytes).text, format_bytes(limit.rlim_cur).text);
}

ebb_status file_flush(struct file *file, ebb_error *error)
{
    unsigned how = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    if (sync_file_range(file->descriptor, 0, 0, how))
        return fail_errno(error, EBB_FAILED, errno, "cannot write %s", file->name);
    posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_DONTNEED);
    tally_note_flush(file->descriptor);
    file->dirty_bytes = 0;
    return EBB_OK;
}

ebb_status file_sync(struct file *file, ebb_error *error)
{
    if (fsync(file->descriptor))
        return fail_errno(error, EBB_FAILED, errno, "cannot write %s", file->name);
    tally_note_flush(file->descriptor);
    return EBB_OK;
}

ebb_status file_write(struct file *file, uint64_t offset, const void *buffer, size_t bytes,
                      ebb_error *error)
{
    if (offset + bytes > file->bytes)
        TRY(check_size_limit(file, offset + bytes, error));
    for (size_t done = 0; done < bytes;) {
        size_t piece = MIN(bytes - done, MAX_DIRTY_BYTES - file->dirty_bytes);
        tally_add_cached(file->descriptor, offset + done, piece, file->is_scratch);
        ssize_t put =
            pwrite(file->descriptor, (const char *)buffer + done, piece, (off_t)(offset + done));
        if (put < 0 && errno == EINTR)
            continue;
        if (put <= 0)
            return fail_errno(error, EBB_FAILED, put ? errno : EIO, "cannot write %s", file->name);
        done += (size_t)put;
        file->bytes = MAX(file->bytes, offset + done);
        file->dirty_bytes += (size_t)put;
        if (file->dirty_bytes >= MAX_DIRTY_BYTES)
            TRY(file_flush(file, error));
    }
    return EBB_OK;
}

ebb_status file_reserve(struct file *file, uint64_t bytes, ebb_error *error)
{
    if (bytes <= file->bytes)
        return EBB_OK;
    TRY(check_size_limit(file, bytes, error));

    /* Checks the free space first, since a failing fallocate fills the disk before it gives up. */
    struct statfs about;
    uint64_t more_bytes = bytes - file->bytes;
    if (!fstatfs(file->descriptor, &about) && about.f_blocks &&
        more_bytes > about.f_bavail * (uint64_t)about.f_bsize)
        return fail(error, EBB_FAILED, "no space for %s: it needs %s, and %s is free", file->name,
                    format_bytes(more_bytes).text,
                    format_bytes(about.f_bavail * (uint64_t)about.f_bsize).text);

    int failed;
    do
        failed = fallocate(file->descriptor, 0, (off_t)file->bytes, (off_t)more_bytes);
    while (failed && errno == EINTR);
    if (failed && errno == EOPNOTSUPP)
        failed = ftruncate(file->descriptor, (off_t)bytes);
    if (failed)
        return fail_errno(error, EBB_FAILED, errno, "cannot reserve %s for %s",
                          format_bytes(bytes).text, file->name);
    file->bytes = bytes;
    return EBB_OK;
}

void file_prefetch(const struct file *file, uint64_t offset, uint64_t bytes)
{
    for (uint64_t done = 0; done < bytes; done += PREFETCH_CHUNK_BYTES)
        posix_fadvise(file->descriptor, (off_t)(offset + done),
                      (off_t)MIN(bytes - done, PREFETCH_CHUNK_BYTES), POSIX_FADV_WILLNEED);
}

void file_drop_cache(const struct file *file, uint64_t offset, uint64_t bytes)
{
    uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t first = offset / page_bytes * page_bytes;
    if (bytes)
        posix_fadvise(file->descriptor, (off_t)first,
                      (off_t)(round_up(offset + bytes, page_bytes) - first), POSIX_FADV_DONTNEED);
}

ebb_status file_fingerprint_extent(const struct file *file, uint64_t offset, uint64_t length,
                                   uint64_t *value, ebb_error *error)
{
    const uint64_t stretch_bytes = 2 * MIB;
    char chunk[32 * KIB];
    struct digest digest = {0};
    for (uint64_t done = 0; done < length; done += sizeof chunk) {
        if (done % stretch_bytes == 0) {
            if (done > stretch_bytes)
                file_drop_cache(file, offset + done - 2 * stretch_bytes, stretch_bytes);
            file_prefetch(file, offset + done, MIN(length - done, stretch_bytes));
        }
        size_t bytes = MIN(length - done, sizeof chunk);
        TRY(file_read(file, offset + done, chunk, bytes, error));
        digest_add(&digest, chunk, bytes);
    }
    *value = digest_value(&digest);
    return EBB_OK;
}

ebb_status file_fingerprint(const struct file *file, uint64_t *value, ebb_error *error)
{
    return file_fingerprint_extent(file, 0, file->bytes, value, error);
}
