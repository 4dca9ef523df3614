#include "runtime/fit/jobs/npy_writer.h"

#include "base/sizes.h"
#include "base/status.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define PREAMBLE_BYTES 10 /* the magic, the version, and the length of the rest */
#define HEADER_ALIGNMENT 64
#define MOST_HEADER_BYTES (6 * HEADER_ALIGNMENT)

/* Version 1.0 of the format: a Python dictionary, padded with spaces, and a newline. */
static size_t finish_header(char *header, uint64_t samples, int rank, const int64_t *dims)
{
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
    return length;
}

ebb_status npy_writer_open(struct npy_writer *writer, const char *path, uint64_t samples, int rank,
                           const int64_t *dims, ebb_error *error)
{
    *writer = (struct npy_writer){0};
    uint64_t bytes = sizeof(float);
    bool fits = checked_multiply(bytes, samples, &bytes);
    for (int axis = 0; axis < rank; axis++)
        fits &= checked_multiply(bytes, (uint64_t)dims[axis], &bytes);
    if (!fits || bytes > INT64_MAX / 2)
        return fail_errno(error, EBB_FAILED, EFBIG, "cannot write %s", path);

    char header[MOST_HEADER_BYTES] = "\x93NUMPY\x01";
    writer->header_bytes = finish_header(header, samples, rank, dims);
    TRY(output_open(path, writer->header_bytes + bytes, &writer->output, error));
    return file_write(&writer->output.file, 0, header, writer->header_bytes, error);
}

ebb_status npy_writer_put(struct npy_writer *writer, uint64_t first, size_t count,
                          const float *elements, ebb_error *error)
{
    return file_write(&writer->output.file, writer->header_bytes + first * sizeof(float), elements,
                      count * sizeof(float), error);
}
