/* Writes an .npy file of floats in any order, whole or not at all, past the page cache. */
#ifndef RUNTIME_FIT_JOBS_NPY_WRITER_H
#define RUNTIME_FIT_JOBS_NPY_WRITER_H

#include "base/output.h"

/* All zeros is a closed writer. */
struct npy_writer {
    struct output output; /* to commit, and to close */
    uint64_t header_bytes;
};

/* Allocates the file, which has no name yet. Its shape is `samples`, and then `dims`. */
ebb_status npy_writer_open(struct npy_writer *writer, const char *path, uint64_t samples, int rank,
                           const int64_t *dims, ebb_error *error);

ebb_status npy_writer_put(struct npy_writer *writer, uint64_t first, size_t count,
                          const float *elements, ebb_error *error);

#endif
