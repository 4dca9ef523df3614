#include "tools/whole_file.h"

#include "base/sizes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_CACHED_BYTES (2 * MIB)

static ebb_status fail_write(const struct whole_file *file, int number, ebb_error *error)
{
    return fail_errno(error, EBB_FAILED, number, "cannot write %s", file->path);
}

static ebb_status sync_and_drop(struct whole_file *file, ebb_error *error)
{
    if (fdatasync(file->descriptor) != 0)
        return fail_write(file, errno, error);
    posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_DONTNEED);
    file->cached_bytes = 0;
    return EBB_OK;
}

ebb_status whole_file_open(struct whole_file *file, const char *path, uint64_t bytes,
                           ebb_error *error)
{
    *file = (struct whole_file){.path = path};
    struct stat existing;
    if (stat(path, &existing) == 0 && !S_ISREG(existing.st_mode))
        return fail(error, EBB_INVALID, "cannot create %s: it exists, and is not a file", path);

    char *temporary_path;
    if (asprintf(&temporary_path, "%s.%ld.partial", path, (long)getpid()) < 0)
        return fail_memory(error);
    unlink(temporary_path); /* left by a crash of a process that had our id */
    file->descriptor = open(temporary_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file->descriptor < 0) {
        int number = errno;
        free(temporary_path);
        return fail_errno(error, EBB_INVALID, number, "cannot create %s", path);
    }
    file->temporary_path = temporary_path;
    int number = bytes ? posix_fallocate(file->descriptor, 0, (off_t)bytes) : 0;
    return number ? fail_write(file, number, error) : EBB_OK;
}

ebb_status whole_file_write(struct whole_file *file, uint64_t offset, const void *bytes,
                            size_t length, ebb_error *error)
{
    for (const char *next = bytes; length > 0;) {
        ssize_t written =
            pwrite(file->descriptor, next, MIN(length, MOST_CACHED_BYTES), (off_t)offset);
        if (written <= 0)
            return fail_write(file, written ? errno : EIO, error);
        next += written;
        offset += (uint64_t)written;
        length -= (size_t)written;
        file->cached_bytes += (uint64_t)written;
        if (file->cached_bytes >= MOST_CACHED_BYTES)
            TRY(sync_and_drop(file, error));
    }
    return EBB_OK;
}

static ssize_t append(void *context, const char *bytes, size_t length)
{
    struct whole_file *file = context;
    if (whole_file_write(file, file->streamed_bytes, bytes, length, &file->stream_failure) !=
        EBB_OK)
        return 0;
    file->streamed_bytes += length;
    return (ssize_t)length;
}

ebb_status whole_file_open_stream(struct whole_file *file, const char *path, ebb_error *error)
{
    TRY(whole_file_open(file, path, 0, error));
    file->stream = fopencookie(file, "w", (cookie_io_functions_t){.write = append});
    return file->stream ? EBB_OK : fail_memory(error);
}

ebb_status whole_file_commit(struct whole_file *file, ebb_error *error)
{
    if (file->stream)
        fflush(file->stream);
    if (file->stream_failure.status != EBB_OK)
        return fail(error, file->stream_failure.status, "%s", file->stream_failure.message);
    TRY(sync_and_drop(file, error));
    return rename(file->temporary_path, file->path) ? fail_write(file, errno, error) : EBB_OK;
}

void whole_file_close(struct whole_file *file)
{
    if (file->stream)
        fclose(file->stream);
    if (file->temporary_path) {
        close(file->descriptor);
        unlink(file->temporary_path);
        free(file->temporary_path);
    }
    *file = (struct whole_file){0};
}

ebb_status whole_file_check(const char *path, ebb_error *error)
{
    struct whole_file file;
    ebb_status status = whole_file_open(&file, path, 0, error);
    whole_file_close(&file);
    return status;
}
