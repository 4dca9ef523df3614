/* Writes an .npy file of floats in any order, whole or not at all, past the page cache. */
#ifndef TOOLS_NPY_WRITER_H
#define TOOLS_NPY_WRITER_H

#include <ebbtrain/model.h>

/* All zeros is a closed writer. */
struct npy_writer {
    const char *path;
    char *temporary_path; /* not NULL while a file of that name is open */
    int descriptor;
    uint64_t header_bytes;
    uint64_t cached_bytes; /* written since the last sync */
};

/* Allocates the file under a temporary name. Its shape is `samples`, and then `dims`. */
ebb_status npy_writer_open(struct npy_writer *writer, const char *path, uint64_t samples, int rank,
                           const int64_t *dims, ebb_error *error);

ebb_status npy_writer_put(struct npy_writer *writer, uint64_t first, size_t count,
                          const float *elements, ebb_error *error);

/* Syncs the file and gives it its name. */
ebb_status npy_writer_commit(struct npy_writer *writer, ebb_error *error);

/* Leaves nothing behind, unless committed. */
void npy_writer_close(struct npy_writer *writer);

#endif
