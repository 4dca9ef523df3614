/* A checkpoint's file: named sections with checksums, written front to back. Knows no trainer. */
#ifndef RUNTIME_TRAIN_CHECKPOINT_ARCHIVE_H
#define RUNTIME_TRAIN_CHECKPOINT_ARCHIVE_H

#include "base/files.h"
#include "base/region.h"
#include "base/table.h"
#include "base/vector.h"
#include "graph/tensor.h"

#define ARCHIVE_VERSION 1

/* A section's full name is KIND/NAME. Plain bytes are a DTYPE_U8 vector. */
struct section {
    const char *name;
    enum dtype dtype;
    struct shape shape;
    uint64_t offset, bytes, checksum;
};

/* ---- Writing ---- */

struct archive_writer;

/* Reserves `least_bytes`, so that a full disk shows at once. Close the writer whatever happens. */
ebb_status archive_create(const char *path, uint64_t least_bytes, struct archive_writer **writer,
                          ebb_error *error);

/* Writes to an empty file that the caller keeps. The commit gives it no name, and sets its size. */
ebb_status archive_create_in(struct file *file, struct archive_writer **writer, ebb_error *error);

/* A section's elements come in row-major order, in any number of pieces, between these two. */
void archive_begin(struct archive_writer *writer);
ebb_status archive_put(struct archive_writer *writer, const void *contents, size_t bytes,
                       ebb_error *error);
ebb_status archive_end(struct archive_writer *writer, const char *kind, const char *name,
                       enum dtype dtype, const struct shape *shape, ebb_error *error);

/* All three, for plain bytes. */
ebb_status archive_add(struct archive_writer *writer, const char *kind, const char *name,
                       const void *contents, size_t bytes, ebb_error *error);

/* Syncs and names the file. The one that had its name goes to `previous_path`, unless NULL. */
ebb_status archive_commit(struct archive_writer *writer, const char *previous_path,
                          ebb_error *error);

/* Leaves nothing behind, unless committed. */
void archive_writer_close(struct archive_writer *writer);

/* ---- Reading ---- */

/* All zeros is a closed one. */
struct archive {
    struct file file;
    uint32_t version; /* 0 unless the header is whole */
    VECTOR(struct section) sections;
    struct table by_name;
    struct region region;
};

/* 0 unless the file has a whole header. */
uint32_t archive_version(const char *path);

/* Checks every byte. Close it whatever happens. */
ebb_status archive_open(const char *path, struct archive *archive, ebb_error *error);
void archive_close(struct archive *archive);

/* NULL if there is none. */
const struct section *archive_find(const struct archive *archive, const char *kind,
                                   const char *name);

/* Part of a section. It leaves nothing in the page cache. */
ebb_status archive_read(const struct archive *archive, const struct section *section,
                        uint64_t offset, void *contents, size_t bytes, ebb_error *error);

/* All of one, followed by a zero byte. It lives with the archive. `bytes` may be NULL. */
ebb_status archive_load(struct archive *archive, const char *kind, const char *name,
                        const void **contents, size_t *bytes, ebb_error *error);

#endif
