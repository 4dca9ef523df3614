/* Reading an archive. Nothing in it is believed before its checksum has been checked. */
#include "base/sizes.h"
#include "runtime/train/checkpoint/archive.h"
#include "runtime/train/checkpoint/layout.h"

#include <ebbtrain/checkpoint.h>
#include <inttypes.h>
#include <string.h>

#define PIECE_BYTES (256 * KIB)

static ebb_status fail_damaged(const struct archive *archive, const char *why, ebb_error *error)
{
    return fail(error, EBB_INVALID, "%s is damaged: %s", archive->file.name, why);
}

static ebb_status read_uncached(const struct file *file, uint64_t offset, char *contents,
                                size_t bytes, ebb_error *error)
{
    for (size_t done = 0, piece; done < bytes; done += piece) {
        piece = MIN(bytes - done, PIECE_BYTES);
        TRY(file_read(file, offset + done, contents + done, piece, error));
        file_drop_cache(file, offset + done, piece);
    }
    return EBB_OK;
}

static uint64_t name_key(const char *kind, size_t kind_length, const char *name)
{
    return fingerprint_text(name, fingerprint(kind, kind_length, 0));
}

static ebb_status read_header(struct archive *archive, struct archive_header *header,
                              ebb_error *error)
{
    const struct file *file = &archive->file;
    if (file->bytes < sizeof *header)
        return fail_damaged(archive, "it is cut short", error);
    TRY(read_uncached(file, 0, (char *)header, sizeof *header, error));
    if (memcmp(header->magic, ARCHIVE_MAGIC, sizeof header->magic) != 0)
        return fail(error, EBB_INVALID, "%s is damaged, or is not a checkpoint", file->name);
    if (header->checksum != header_checksum(header) || header->version == 0)
        return fail_damaged(archive, "its header does not match its checksum", error);
    archive->version = header->version;
    if (header->version > ARCHIVE_VERSION)
        return fail(error, EBB_INVALID,
                    "%s is a checkpoint of version %" PRIu32
                    ", and this release reads up to version %d: use a newer ebbtrain",
                    file->name, header->version, ARCHIVE_VERSION);
    if (header->index_offset > file->bytes ||
        header->index_bytes > MIN(file->bytes - header->index_offset, MAX_INDEX_BYTES))
        return fail_damaged(archive, "it is cut short", error);
    return EBB_OK;
}

/* Takes the entry at *cursor, and moves past it. False if it is malformed. */
static bool parse_entry(const char **cursor, const char *end, struct section *section)
{
    struct index_entry entry;
    if ((size_t)(end - *cursor) < sizeof entry)
        return false;
    memcpy(&entry, *cursor, sizeof entry);
    const char *dims = *cursor + sizeof entry;
    size_t dims_bytes = entry.rank * sizeof(int64_t);
    if (entry.rank > MAX_RANK || entry.name_bytes == 0 ||
        (uint64_t)dims_bytes + entry.name_bytes > (size_t)(end - dims))
        return false;
    section->name = dims + dims_bytes;
    section->dtype = (enum dtype)entry.dtype;
    section->shape.rank = entry.rank;
    memcpy(section->shape.dims, dims, dims_bytes);
    section->bytes = entry.bytes;
    section->checksum = entry.checksum;
    *cursor = section->name + entry.name_bytes;
    return (*cursor)[-1] == '\0' && strchr(section->name, '/') && dtype_bytes(section->dtype) &&
           shape_is_valid(&section->shape) &&
           entry.bytes == (uint64_t)shape_elements(&section->shape) * dtype_bytes(section->dtype);
}

static ebb_status read_index(struct archive *archive, const struct archive_header *header,
                             ebb_error *error)
{
    char *index = region_alloc(&archive->region, header->index_bytes + 1, 1);
    if (!index)
        return fail_memory(error);
    TRY(read_uncached(&archive->file, header->index_offset, index, header->index_bytes, error));
    if (XXH64(index, header->index_bytes, 0) != header->index_checksum)
        return fail_damaged(archive, "its index does not match its checksum", error);
    const char *cursor = index;
    uint64_t offset = sizeof *header;
    for (uint32_t i = 0; i < header->section_count; i++) {
        struct section section = {.offset = offset};
        if (!parse_entry(&cursor, index + header->index_bytes, &section) ||
            (offset += section.bytes) > header->index_offset)
            return fail_damaged(archive, "its index is malformed", error);
        size_t kind_length = strcspn(section.name, "/");
        uint64_t key = name_key(section.name, kind_length, section.name + kind_length + 1);
        if (!table_put(&archive->by_name, key, i) || !vector_push(&archive->sections, section))
            return fail_memory(error);
    }
    return EBB_OK;
}

static ebb_status compare_checksum(const struct archive *archive, const struct section *section,
                                   uint64_t checksum, ebb_error *error)
{
    if (checksum == section->checksum)
        return EBB_OK;
    return fail(error, EBB_INVALID, "%s is damaged: %s does not match its checksum",
                archive->file.name, section->name);
}

static ebb_status check_sections(const struct archive *archive, char *buffer, ebb_error *error)
{
    FOR_EACH (section, &archive->sections) {
        XXH64_state_t state;
        XXH64_reset(&state, 0);
        for (uint64_t done = 0; done < section->bytes; done += PIECE_BYTES) {
            size_t piece = MIN(section->bytes - done, PIECE_BYTES);
            TRY(archive_read(archive, section, done, buffer, piece, error));
            XXH64_update(&state, buffer, piece);
        }
        TRY(compare_checksum(archive, section, XXH64_digest(&state), error));
    }
    return EBB_OK;
}

uint32_t archive_version(const char *path)
{
    struct archive archive = {0};
    struct archive_header header;
    if (file_open(path, &archive.file, NULL) == EBB_OK)
        read_header(&archive, &header, NULL);
    file_close(&archive.file);
    return archive.version;
}

ebb_status archive_open(const char *path, struct archive *archive, ebb_error *error)
{
    *archive = (struct archive){0};
    struct archive_header header;
    TRY(file_open(path, &archive->file, error));
    TRY(read_header(archive, &header, error));
    TRY(read_index(archive, &header, error));
    char *buffer = malloc(PIECE_BYTES);
    ebb_status status = buffer ? check_sections(archive, buffer, error) : fail_memory(error);
    free(buffer);
    return status;
}

void archive_close(struct archive *archive)
{
    file_close(&archive->file);
    vector_free(&archive->sections);
    table_free(&archive->by_name);
    region_free(&archive->region);
    *archive = (struct archive){0};
}

const struct section *archive_find(const struct archive *archive, const char *kind,
                                   const char *name)
{
    uint64_t index;
    return table_get(&archive->by_name, name_key(kind, strlen(kind), name), &index)
               ? &archive->sections.items[index]
               : NULL;
}

ebb_status archive_read(const struct archive *archive, const struct section *section,
                        uint64_t offset, void *contents, size_t bytes, ebb_error *error)
{
    assert(offset + bytes <= section->bytes);
    return read_uncached(&archive->file, section->offset + offset, contents, bytes, error);
}

ebb_status archive_load(struct archive *archive, const char *kind, const char *name,
                        const void **contents, size_t *bytes, ebb_error *error)
{
    const struct section *section = archive_find(archive, kind, name);
    if (!section || section->bytes > EBB_MAX_SECTION_BYTES)
        return fail(error, EBB_INVALID, "%s has no section %s/%s%s", archive->file.name, kind, name,
                    section ? " that is small enough to load" : "");
    char *loaded = region_alloc(&archive->region, section->bytes + 1, 1);
    if (!loaded)
        return fail_memory(error);
    TRY(archive_read(archive, section, 0, loaded, section->bytes, error));
    TRY(compare_checksum(archive, section, XXH64(loaded, section->bytes, 0), error));
    *contents = loaded;
    if (bytes)
        *bytes = section->bytes;
    return EBB_OK;
}
