#include "data/sources/cache.h"

#include "base/digest.h"
#include "base/folders.h"
#include "base/identity.h"
#include "base/output.h"
#include "base/sizes.h"
#include "io/scratch.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define MAGIC "ebbdata1"
#define SUFFIX ".ebbcache"
#define BUFFER_BYTES (64 * KIB)
#define SECTION_ALIGNMENT (4 * KIB)
#define DAY_SECONDS ((time_t)86400)
#define UNUSED_SECONDS (30 * DAY_SECONDS)

struct header {
    char magic[8];
    uint64_t stamp;
    struct cache_section sections[CACHE_SECTIONS];
};

/* Section 0 goes straight to the result. Each other waits in a scratch file for its place. */
struct cache_writer {
    const char *scratch_dir;
    struct file *result;
    struct header header;
    struct {
        struct file waiting;
        struct digest digest;
        size_t buffered_bytes;
        uint8_t buffer[BUFFER_BYTES];
    } streams[CACHE_SECTIONS];
};

ebb_status cache_stamp(const char *path, uint64_t *stamp, ebb_error *error)
{
    struct stat about;
    if (stat(path, &about))
        return fail_errno(error, EBB_INVALID, errno, "cannot open %s", path);
    *stamp = inode_stamp(&about, *stamp);
    return EBB_OK;
}

/* ---- The folder ---- */

static void remove_unused(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    struct stat about;
    for (struct dirent *entry; (entry = readdir(listing));)
        if (model_name_ends_with(entry->d_name, SUFFIX) &&
            !fstatat(dirfd(listing), entry->d_name, &about, 0) &&
            about.st_mtime < time(NULL) - UNUSED_SECONDS)
            unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

ebb_status cache_locate(const struct source_request *request, const struct cache_key *key,
                        char **path, ebb_error *error)
{
    *path = NULL;
    const char *chosen = request->options->cache_dir, *below = "";
    const char *base = chosen ? chosen : user_cache_folder(&below);
    if (!base)
        return EBB_OK;
    char folder[PATH_MAX], origin[PATH_MAX];
    if (!realpath(request->path, origin))
        return fail_errno(error, EBB_INVALID, errno, "cannot open %s", request->path);
    snprintf(folder, sizeof folder, "%s%s/%s", base, below, chosen ? "" : "data/");
    make_private_parents(folder);
    struct file probe;
    if (scratch_open(folder, &probe, NULL) != EBB_OK)
        return chosen ? fail(error, EBB_INVALID,
                             "cannot keep prepared data in %s. --cache-dir takes a writable folder "
                             "on a disk or card, and not on tmpfs",
                             chosen)
                      : EBB_OK;
    file_close(&probe);
    if (asprintf(path, "%s%s-%016" PRIx64 SUFFIX, folder, key->kind,
                 fingerprint_text(origin, key->settings)) < 0) {
        *path = NULL;
        return fail_memory(error);
    }
    struct stat about; /* each touch makes the runs that read the file verify it again */
    if (!stat(*path, &about) && about.st_mtime < time(NULL) - DAY_SECONDS)
        utimensat(AT_FDCWD, *path, NULL, 0);
    remove_unused(folder);
    return EBB_OK;
}

/* ---- Writing ---- */

static ebb_status flush(struct cache_writer *writer, int section, ebb_error *error)
{
    struct cache_section *place = &writer->header.sections[section];
    struct file *file = section ? &writer->streams[section].waiting : writer->result;
    const uint8_t *buffer = writer->streams[section].buffer;
    size_t bytes = writer->streams[section].buffered_bytes;
    if (!bytes)
        return EBB_OK;
    if (!file->name)
        TRY(scratch_open(writer->scratch_dir, file, error));
    TRY(file_write(file, place->offset + place->bytes, buffer, bytes, error));
    digest_add(&writer->streams[section].digest, buffer, bytes);
    place->fingerprint = digest_value(&writer->streams[section].digest);
    place->bytes += bytes;
    writer->streams[section].buffered_bytes = 0;
    return EBB_OK;
}

ebb_status cache_reserve(struct cache_writer *writer, uint64_t bytes, ebb_error *error)
{
    return file_reserve(writer->result, writer->header.sections[0].offset + bytes, error);
}

ebb_status cache_append(struct cache_writer *writer, int section, const void *bytes, size_t length,
                        ebb_error *error)
{
    assert(section >= 0 && section < CACHE_SECTIONS);
    size_t *buffered = &writer->streams[section].buffered_bytes;
    for (size_t done = 0, taken; done < length; done += taken) {
        taken = MIN(length - done, BUFFER_BYTES - *buffered);
        memcpy(writer->streams[section].buffer + *buffered, (const char *)bytes + done, taken);
        *buffered += taken;
        if (*buffered == BUFFER_BYTES)
            TRY(flush(writer, section, error));
    }
    return EBB_OK;
}

static ebb_status finish(struct cache_writer *writer, ebb_error *error)
{
    struct cache_section *places = writer->header.sections;
    TRY(flush(writer, 0, error));
    for (int section = 1; section < CACHE_SECTIONS; section++) {
        TRY(flush(writer, section, error));
        struct cache_section *place = &places[section];
        place->offset = round_up(place[-1].offset + place[-1].bytes, SECTION_ALIGNMENT);
        const struct file *waiting = &writer->streams[section].waiting;
        uint8_t *buffer = writer->streams[section].buffer;
        for (uint64_t done = 0; done < place->bytes; done += BUFFER_BYTES) {
            size_t bytes = MIN(place->bytes - done, BUFFER_BYTES);
            TRY(file_read(waiting, done, buffer, bytes, error));
            file_drop_cache(waiting, done, bytes);
            TRY(file_write(writer->result, place->offset + done, buffer, bytes, error));
        }
    }
    TRY(file_write(writer->result, 0, &writer->header, sizeof writer->header, error));
    return file_flush(writer->result, error);
}

static ebb_status fill(const struct source_request *request, uint64_t stamp, cache_preparer prepare,
                       void *context, struct file *result, struct cache *cache, ebb_error *error)
{
    struct cache_writer *writer = calloc(1, sizeof *writer);
    if (!writer)
        return fail_memory(error);
    writer->scratch_dir = request->options->scratch_dir;
    writer->result = result;
    writer->header = (struct header){.stamp = stamp, .sections = {{.offset = SECTION_ALIGNMENT}}};
    memcpy(writer->header.magic, MAGIC, sizeof writer->header.magic);
    ebb_status status = prepare(context, writer, error);
    if (status == EBB_OK)
        status = finish(writer, error);
    memcpy(cache->sections, writer->header.sections, sizeof cache->sections);
    for (int section = 0; section < CACHE_SECTIONS; section++)
        file_close(&writer->streams[section].waiting);
    free(writer);
    return status;
}

/* ---- Reading ---- */

static bool is_whole(const struct file *file, const struct cache_section *place)
{
    uint64_t end, digest;
    if (!place->bytes)
        return !place->fingerprint;
    return checked_add(place->offset, place->bytes, &end) && end <= file->bytes &&
           seal_digest(file, (struct extent){place->offset, place->bytes}, &digest, NULL, NULL) ==
               EBB_OK &&
           digest == place->fingerprint;
}

/* A command opens its data several times in a row, and reads through a large file only once. */
static bool has_whole_sections(const struct cache *cache)
{
    static _Thread_local uint64_t latest_key;
    uint64_t key = fingerprint(cache->sections, sizeof cache->sections, cache->seal_stamp);
    if (key == latest_key)
        return true;
    for (int section = 0; section < CACHE_SECTIONS; section++)
        if (!is_whole(&cache->file, &cache->sections[section]))
            return false;
    if (cache->file.bytes > QUICK_PASS_BYTES)
        latest_key = key;
    return true;
}

static bool open_current(const char *path, uint64_t stamp, struct cache *cache)
{
    struct header header = {0};
    bool is_current = file_open(path, &cache->file, NULL) == EBB_OK &&
                      file_read(&cache->file, 0, &header, sizeof header, NULL) == EBB_OK &&
                      !memcmp(header.magic, MAGIC, sizeof header.magic) && header.stamp == stamp;
    cache->seal_stamp = is_current ? seal_stamp(&cache->file) : 0;
    memcpy(cache->sections, header.sections, sizeof cache->sections);
    if (is_current && has_whole_sections(cache))
        return true;
    cache_close(cache);
    return false;
}

ebb_status cache_open(const struct source_request *request, const struct cache_key *key,
                      cache_preparer prepare, void *context, struct cache *cache, ebb_error *error)
{
    *cache = (struct cache){0};
    char *path = NULL;
    if (!key->is_transient)
        TRY(cache_locate(request, key, &path, error));
    if (!path) {
        TRY(scratch_open(request->options->scratch_dir, &cache->file, error));
        TRY(fill(request, key->stamp, prepare, context, &cache->file, cache, error));
        cache->seal_stamp = seal_stamp(&cache->file);
        return EBB_OK;
    }
    struct output output = {0};
    ebb_status status = EBB_OK;
    if (!open_current(path, key->stamp, cache)) {
        status = output_open_private(path, 0, &output, error);
        if (status == EBB_OK)
            status = fill(request, key->stamp, prepare, context, &output.file, cache, error);
        if (status == EBB_OK)
            status = output_commit(&output, error);
        if (status == EBB_OK)
            status = file_share(&output.file, &cache->file, error);
        if (status == EBB_OK)
            cache->seal_stamp = seal_stamp(&cache->file);
    }
    output_close(&output);
    free(path);
    return status;
}

void cache_close(struct cache *cache)
{
    if (cache->file.name)
        file_drop_cache(&cache->file, 0, cache->file.bytes);
    file_close(&cache->file);
    *cache = (struct cache){0};
}

ebb_status cache_read(const struct cache *cache, int section, uint64_t offset, void *bytes,
                      size_t length, ebb_error *error)
{
    const struct cache_section *place = &cache->sections[section];
    if (offset > place->bytes || length > place->bytes - offset)
        return fail(error, EBB_INVALID, "%s is damaged. Delete it, and it is made again",
                    cache->file.name);
    return file_read(&cache->file, place->offset + offset, bytes, length, error);
}

ebb_status cache_read_keys(const struct cache *cache, struct cache_records records, uint64_t first,
                           size_t count, uint64_t *keys, ebb_error *error)
{
    char block[12 * KIB];
    size_t bytes = records.record_bytes;
    for (size_t done = 0, run; done < count; done += run) {
        run = MIN(count - done, sizeof block / bytes);
        TRY(cache_read(cache, records.section, (first + done) * bytes, block, run * bytes, error));
        for (size_t i = 0; i < run; i++)
            memcpy(&keys[done + i], block + i * bytes + records.key_offset, sizeof *keys);
    }
    return EBB_OK;
}

ebb_status cache_array(const struct cache *cache, int section, enum dtype dtype,
                       struct array *array, ebb_error *error)
{
    const struct cache_section *place = &cache->sections[section];
    struct shape shape = SHAPE((int64_t)(place->bytes / dtype_bytes(dtype)));
    TRY(array_of_file(&cache->file, place->offset, dtype, &shape, array, error));
    array->fingerprint = place->fingerprint;
    return EBB_OK;
}

ebb_status cache_seal(const struct cache *cache, int section, struct catalog *catalog,
                      ebb_error *error)
{
    const struct cache_section *place = &cache->sections[section];
    struct seal seal = {
        cache->file, {place->offset, place->bytes}, place->fingerprint, cache->seal_stamp};
    return catalog_seal(catalog, seal, error);
}
