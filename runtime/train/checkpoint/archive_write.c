/* Writing an archive. It has no name until all of it is on the device. */
#include "base/output.h"
#include "base/sizes.h"
#include "runtime/train/checkpoint/archive.h"
#include "runtime/train/checkpoint/layout.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define BUFFER_BYTES (128 * KIB)

struct archive_writer {
    struct output output;
    struct file *file; /* the output's, or the caller's */
    uint64_t written_bytes, section_offset;
    XXH64_state_t checksum; /* of the section so far */
    uint32_t section_count;
    VECTOR(char) index;
    size_t buffered_bytes;
    char buffer[BUFFER_BYTES];
};

ebb_status archive_create_in(struct file *file, struct archive_writer **result, ebb_error *error)
{
    struct archive_writer *writer = *result = calloc(1, sizeof *writer);
    if (!writer)
        return fail_memory(error);
    writer->file = file;
    writer->buffered_bytes = sizeof(struct archive_header); /* zeros, until the commit */
    return EBB_OK;
}

ebb_status archive_create(const char *path, uint64_t least_bytes, struct archive_writer **result,
                          ebb_error *error)
{
    TRY(archive_create_in(NULL, result, error));
    (*result)->file = &(*result)->output.file;
    return output_open_private(path, least_bytes, &(*result)->output, error);
}

static uint64_t position(const struct archive_writer *writer)
{
    return writer->written_bytes + writer->buffered_bytes;
}

static ebb_status empty_buffer(struct archive_writer *writer, ebb_error *error)
{
    TRY(file_write(writer->file, writer->written_bytes, writer->buffer, writer->buffered_bytes,
                   error));
    writer->written_bytes += writer->buffered_bytes;
    writer->buffered_bytes = 0;
    return EBB_OK;
}

void archive_begin(struct archive_writer *writer)
{
    writer->section_offset = position(writer);
    XXH64_reset(&writer->checksum, 0);
}

ebb_status archive_put(struct archive_writer *writer, const void *contents, size_t bytes,
                       ebb_error *error)
{
    for (size_t done = 0, piece; done < bytes; done += piece) {
        piece = MIN(bytes - done, BUFFER_BYTES - writer->buffered_bytes);
        memcpy(writer->buffer + writer->buffered_bytes, (const char *)contents + done, piece);
        XXH64_update(&writer->checksum, writer->buffer + writer->buffered_bytes, piece);
        writer->buffered_bytes += piece;
        if (writer->buffered_bytes == BUFFER_BYTES)
            TRY(empty_buffer(writer, error));
    }
    return EBB_OK;
}

ebb_status archive_end(struct archive_writer *writer, const char *kind, const char *name,
                       enum dtype dtype, const struct shape *shape, ebb_error *error)
{
    size_t name_bytes = strlen(kind) + 1 + strlen(name) + 1;
    size_t dims_bytes = (size_t)shape->rank * sizeof *shape->dims;
    struct index_entry entry = {position(writer) - writer->section_offset,
                                XXH64_digest(&writer->checksum), (uint16_t)dtype,
                                (uint16_t)shape->rank, (uint32_t)name_bytes};
    assert(entry.bytes == (uint64_t)shape_elements(shape) * dtype_bytes(dtype));
    size_t end = writer->index.count + sizeof entry + dims_bytes + name_bytes;
    if (end > MAX_INDEX_BYTES)
        return fail(error, EBB_INVALID, "the names in a checkpoint may take %s in all",
                    format_bytes(MAX_INDEX_BYTES).text);
    if (!vector_reserve(&writer->index, end))
        return fail_memory(error);
    char *next = mempcpy(writer->index.items + writer->index.count, &entry, sizeof entry);
    snprintf(mempcpy(next, shape->dims, dims_bytes), name_bytes, "%s/%s", kind, name);
    writer->index.count = end;
    writer->section_count++;
    return EBB_OK;
}

ebb_status archive_add(struct archive_writer *writer, const char *kind, const char *name,
                       const void *contents, size_t bytes, ebb_error *error)
{
    archive_begin(writer);
    TRY(archive_put(writer, contents, bytes, error));
    return archive_end(writer, kind, name, DTYPE_U8, &SHAPE((int64_t)bytes), error);
}

ebb_status archive_commit(struct archive_writer *writer, const char *previous_path,
                          ebb_error *error)
{
    struct file *file = writer->file;
    struct archive_header header = {.version = ARCHIVE_VERSION,
                                    .section_count = writer->section_count,
                                    .index_offset = position(writer),
                                    .index_bytes = writer->index.count};
    archive_begin(writer);
    TRY(archive_put(writer, writer->index.items, writer->index.count, error));
    TRY(empty_buffer(writer, error));
    memcpy(header.magic, ARCHIVE_MAGIC, sizeof header.magic);
    header.index_checksum = XXH64_digest(&writer->checksum);
    header.checksum = header_checksum(&header);
    TRY(file_write(file, 0, &header, sizeof header, error));
    if (file != &writer->output.file)
        return EBB_OK;

    /* Nothing older is given up until the device has taken the new one. */
    if (previous_path)
        TRY(file_sync(file, error));
    if (previous_path && rename(file->name, previous_path) && errno != ENOENT)
        return fail_errno(error, EBB_FAILED, errno, "cannot write %s", previous_path);
    return output_commit(&writer->output, error);
}

void archive_writer_close(struct archive_writer *writer)
{
    if (!writer)
        return;
    output_close(&writer->output);
    vector_free(&writer->index);
    free(writer);
}
