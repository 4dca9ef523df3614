/*
 * NumPy's .npz: a zip archive of .npy files. libzip reads it through a source of ours, which keeps
 * it out of the page cache, and shows where a stored member lies; libzip has no call for that.
 */
#include "data/formats.h"

#include "base/sizes.h"

#include <errno.h>
#include <zip.h>

/* libzip holds the whole table of contents in memory. */
#define MAX_CONTENTS_BYTES (512 * KIB)

#define READ_AHEAD_BYTES MIB

struct archive {
    const struct file *file;
    zip_t *zip;
    zip_file_t *member;
    const char *name; /* of the member if one is open, or else of the file */
    zip_error_t failure;
    ebb_error read_failure; /* which libzip would report as damage */
    uint64_t position, read_bytes;
};

static zip_int64_t source_read(struct archive *archive, void *buffer, uint64_t bytes)
{
    uint64_t position = archive->position;
    bytes = MIN(bytes, archive->file->bytes - position);
    archive->read_bytes += bytes;
    if ((!archive->zip && archive->read_bytes > MAX_CONTENTS_BYTES) ||
        file_read(archive->file, position, buffer, bytes, &archive->read_failure) != EBB_OK) {
        zip_error_set(&archive->failure, ZIP_ER_READ, EIO);
        return -1;
    }
    archive->position += bytes;
    if (archive->member && position / READ_AHEAD_BYTES != archive->position / READ_AHEAD_BYTES) {
        file_drop_cache(archive->file, 0, position);
        file_prefetch(archive->file, archive->position, READ_AHEAD_BYTES);
    }
    return (zip_int64_t)bytes;
}

static zip_int64_t source(void *context, void *data, zip_uint64_t bytes, zip_source_cmd_t command)
{
    struct archive *archive = context;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_READ:
        return source_read(archive, data, bytes);
    case ZIP_SOURCE_TELL:
        return (zip_int64_t)archive->position;
    case ZIP_SOURCE_SEEK: {
        zip_int64_t position = zip_source_seek_compute_offset(
            archive->position, archive->file->bytes, data, bytes, &archive->failure);
        if (position < 0)
            return -1;
        archive->position = (uint64_t)position;
        return 0;
    }
    case ZIP_SOURCE_STAT: {
        zip_stat_t *about = data;
        zip_stat_init(about);
        about->size = archive->file->bytes;
        about->valid = ZIP_STAT_SIZE;
        return sizeof *about;
    }
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&archive->failure, data, bytes);
    default: /* opening, closing and freeing need nothing done */
        return 0;
    }
}

static ebb_status fail_zip(const struct archive *archive, zip_error_t *failure, ebb_error *error)
{
    if (archive->read_failure.status == EBB_FAILED)
        return fail(error, EBB_FAILED, "%s", archive->read_failure.message);
    if (zip_error_code_zip(failure) == ZIP_ER_MEMORY)
        return fail_memory(error);
    return fail(error, EBB_INVALID,
                "%s is damaged, cut short or not from NumPy (%s). Copy or save it again",
                archive->name, zip_error_strerror(failure));
}

static ebb_status fail_too_many(const struct archive *archive, ebb_error *error)
{
    return fail(error, EBB_INVALID,
                "%s holds too many files for an .npz. Stack the samples into one array",
                archive->name);
}

static ebb_status archive_open(const struct file *file, struct archive *archive, ebb_error *error)
{
    *archive = (struct archive){.file = file, .name = file->name};
    zip_error_t failure;
    zip_error_init(&failure);
    zip_source_t *bytes = zip_source_function_create(source, archive, &failure);
    if (bytes)
        archive->zip = zip_open_from_source(bytes, ZIP_RDONLY, &failure);
    file_drop_cache(file, file->bytes - MIN(file->bytes, MAX_CONTENTS_BYTES), MAX_CONTENTS_BYTES);
    ebb_status status = EBB_OK;
    if (!archive->zip) {
        zip_source_free(bytes);
        status = archive->read_bytes > MAX_CONTENTS_BYTES ? fail_too_many(archive, error)
                                                          : fail_zip(archive, &failure, error);
    }
    zip_error_fini(&failure);
    return status;
}

static void archive_close(struct archive *archive)
{
    if (archive->member)
        zip_fclose(archive->member);
    zip_discard(archive->zip);
}

static ebb_status list_npz(const struct file *file, struct catalog *catalog, ebb_error *error)
{
    struct archive archive;
    TRY(archive_open(file, &archive, error));
    ebb_status status = EBB_OK;
    uint64_t count = (uint64_t)zip_get_num_entries(archive.zip, 0);
    for (uint64_t index = 0; index < count && status == EBB_OK; index++) {
        const char *name = zip_get_name(archive.zip, index, 0);
        if (!name)
            status = fail_zip(&archive, zip_get_error(archive.zip), error);
        else
            status = catalog_add(catalog, name, index, error);
    }
    archive_close(&archive);
    return status;
}

static ebb_status read_member(void *context, void *buffer, size_t capacity, size_t *bytes,
                              ebb_error *error)
{
    struct archive *archive = context;
    zip_int64_t got = zip_fread(archive->member, buffer, capacity);
    if (got < 0)
        return fail_zip(archive, zip_file_get_error(archive->member), error);
    *bytes = (size_t)got;
    return EBB_OK;
}

static ebb_status store_member(struct archive *archive, uint64_t index,
                               const struct catalog *catalog, struct array *array, ebb_error *error)
{
    zip_stat_t about;
    if (!zip_stat_index(archive->zip, index, 0, &about))
        archive->member = zip_fopen_index(archive->zip, index, 0);
    if (!archive->member)
        return fail_zip(archive, zip_get_error(archive->zip), error);
    if (about.comp_method != ZIP_CM_STORE)
        return array_store_unpacked(
            array, &(struct unpacker){read_member, archive, about.size, index}, catalog, error);

    char first;
    size_t bytes;
    TRY(read_member(archive, &first, 1, &bytes, error));
    uint64_t offset = archive->position - bytes;
    TRY(array_store_in_place(array, offset, MIN(about.size, array->file.bytes - offset), error));
    array->crc.is_known = true;
    array->crc.value = about.crc;
    array->crc.header_bytes = array->offset - offset;
    return EBB_OK;
}

static ebb_status open_npz(uint64_t index, const struct catalog *catalog, struct array *array,
                           ebb_error *error)
{
    struct archive archive;
    TRY(archive_open(&array->file, &archive, error));
    archive.name = array->name;
    ebb_status status = store_member(&archive, index, catalog, array, error);
    archive_close(&archive);
    return status;
}

const struct container_format npz_format = {"PK", 2, list_npz, open_npz};
