#include "tools/npy_writer.h"

#include "base/sizes.h"
#include "base/status.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_CACHED_BYTES (2 * MIB)
#define PREAMBLE_BYTES 10 /* the magic, the version, and the length of the rest */
#define HEADER_ALIGNMENT 64

static ebb_status fail_write(const struct npy_writer *writer, int number, ebb_error *error)
{
    return fail_errno(error, EBB_FAILED, number, "cannot write %s", writer->path);
}

static ebb_status sync_and_drop(struct npy_writer *writer, ebb_error *error)
{
    if (fdatasync(writer->descriptor) != 0)
        return fail_write(writer, errno, error);
    posix_fadvise(writer->descriptor, 0, 0, POSIX_FADV_DONTNEED);
    writer->cached_bytes = 0;
    return EBB_OK;
}

static ebb_status write_at(struct npy_writer *writer, uint64_t offset, const char *bytes,
                           size_t length, ebb_error *error)
{
    while (length > 0) {
        ssize_t written =
            pwrite(writer->descriptor, bytes, MIN(length, MOST_CACHED_BYTES), (off_t)offset);
        if (written <= 0)
            return fail_write(writer, written ? errno : EIO, error);
        bytes += written;
        offset += (uint64_t)written;
        length -= (size_t)written;
        writer->cached_bytes += (uint64_t)written;
        if (writer->cached_bytes >= MOST_CACHED_BYTES)
            TRY(sync_and_drop(writer, error));
    }
    return EBB_OK;
}

/* Version 1.0 of the format: a Python dictionary, padded with spaces, and a newline. */
static ebb_status write_header(struct npy_writer *writer, uint64_t samples, int rank,
                               const int64_t *dims, ebb_error *error)
{
    char header[6 * HEADER_ALIGNMENT] = "\x93NUMPY\x01";
    char *end = header + PREAMBLE_BYTES;
    end += sprintf(end, "{'descr': '<f4', 'fortran_order': False, 'shape': (%" PRIu64 ",", samples);
    for (int axis = 0; axis < rank; axis++)
        end += sprintf(end, " %" PRId64 ",", dims[axis]);
    end = stpcpy(end, "), }");

    size_t length = round_up((size_t)(end - header) + 1, HEADER_ALIGNMENT);
    memset(end, ' ', (size_t)(header + length - end));
    header[length - 1] = '\n';
    header[8] = (char)((length - PREAMBLE_BYTES) & 0xff);
    header[9] = (char)((length - PREAMBLE_BYTES) >> 8);
    writer->header_bytes = length;
    return write_at(writer, 0, header, length, error);
}

ebb_status npy_writer_open(struct npy_writer *writer, const char *path, uint64_t samples, int rank,
                           const int64_t *dims, ebb_error *error)
{
    *writer = (struct npy_writer){.path = path};
    uint64_t bytes = sizeof(float);
    bool fits = checked_multiply(bytes, samples, &bytes);
    for (int axis = 0; axis < rank; axis++)
        fits &= checked_multiply(bytes, (uint64_t)dims[axis], &bytes);
    if (!fits || bytes > INT64_MAX / 2)
        return fail_write(writer, EFBIG, error);

    char *temporary_path;
    if (asprintf(&temporary_path, "%s.%ld.partial", path, (long)getpid()) < 0)
        return fail_memory(error);
    writer->descriptor = open(temporary_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (writer->descriptor < 0) {
        int number = errno;
        free(temporary_path);
        return fail_errno(error, EBB_INVALID, number, "cannot create %s", path);
    }
    writer->temporary_path = temporary_path;
    TRY(write_header(writer, samples, rank, dims, error));
    int number = posix_fallocate(writer->descriptor, 0, (off_t)(writer->header_bytes + bytes));
    return number ? fail_write(writer, number, error) : EBB_OK;
}

ebb_status npy_writer_put(struct npy_writer *writer, uint64_t first, size_t count,
                          const float *elements, ebb_error *error)
{
    return write_at(writer, writer->header_bytes + first * sizeof(float), (const char *)elements,
                    count * sizeof(float), error);
}

ebb_status npy_writer_commit(struct npy_writer *writer, ebb_error *error)
{
    TRY(sync_and_drop(writer, error));
    return rename(writer->temporary_path, writer->path) ? fail_write(writer, errno, error) : EBB_OK;
}

void npy_writer_close(struct npy_writer *writer)
{
    if (!writer->temporary_path)
        return;
    close(writer->descriptor);
    unlink(writer->temporary_path);
    free(writer->temporary_path);
    writer->temporary_path = NULL;
}
