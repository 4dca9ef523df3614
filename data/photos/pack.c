#include "data/photos/pack.h"

#include "base/sizes.h"
#include "data/sources/cache.h"
#include "io/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC "ebbpack1"
#define LOW_BYTES_KEY 2
#define PAGE_BYTES (PACK_GROUP * sizeof(struct pack_entry))

/* Less than a file's pictures take of the page cache while a batch is read. */
#define MOST_BYTES_IN_RAM (2 * MIB)

static uint64_t group_offset(const struct picture *picture, uint64_t group)
{
    return PAGE_BYTES +
           group * round_up(PAGE_BYTES + PACK_GROUP * picture_bytes(picture), PAGE_BYTES);
}

uint64_t pack_offset(const struct picture *picture, uint64_t slot)
{
    return group_offset(picture, slot / PACK_GROUP) + PAGE_BYTES +
           slot % PACK_GROUP * picture_bytes(picture);
}

static ebb_status remember(struct pack *pack, const struct pack_entry *entry, ebb_error *error)
{
    return table_put(&pack->slots, entry->key, pack->entries.count) &&
                   vector_push(&pack->entries, *entry)
               ? EBB_OK
               : fail_memory(error);
}

static bool holds_picture(const struct pack *pack, uint64_t slot)
{
    return pack_offset(&pack->picture, slot) + picture_bytes(&pack->picture) <= pack->file.bytes;
}

static ebb_status read_entries(struct pack *pack, ebb_error *error)
{
    struct pack_entry page[PACK_GROUP];
    for (size_t slot = 0; holds_picture(pack, slot); slot++) {
        if (slot % PACK_GROUP == 0) {
            uint64_t offset = group_offset(&pack->picture, slot / PACK_GROUP);
            TRY(file_read(&pack->file, offset, page, sizeof page, error));
            file_drop_cache(&pack->file, offset, sizeof page);
        }
        if (!page[slot % PACK_GROUP].key)
            break;
        TRY(remember(pack, &page[slot % PACK_GROUP], error));
    }
    pack->committed = pack->entries.count;
    return EBB_OK;
}

static ebb_status open_locked(const struct source_request *request, const char *path,
                              struct file *file, ebb_error *error)
{
    struct file opened = {(char *)path,
                          open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)};
    if (opened.descriptor < 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot write %s", path);
    ebb_status status = file_share(&opened, file, error);
    close(opened.descriptor);
    TRY(status);
    if (flock(file->descriptor, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
        source_notify(request, "waiting for another run, which is decoding %s", request->path);
    struct stat about;
    if (flock(file->descriptor, LOCK_EX) || fstat(file->descriptor, &about))
        return fail_errno(error, errno == EINTR ? EBB_CANCELLED : EBB_FAILED, errno,
                          "cannot lock %s", path);
    file->bytes = (uint64_t)about.st_size;
    return EBB_OK;
}

static bool is_worth_keeping(const struct pack *pack, size_t photos)
{
    char magic[sizeof MAGIC] = "";
    uint64_t first_key;
    bool is_16_bit =
        file_read(&pack->file, PAGE_BYTES, &first_key, sizeof first_key, NULL) == EBB_OK &&
        first_key == LOW_BYTES_KEY;
    return file_read(&pack->file, 0, magic, sizeof magic, NULL) == EBB_OK &&
           !memcmp(magic, MAGIC, sizeof magic) &&
           !holds_picture(pack, (is_16_bit ? 4 : 2) * photos + PACK_GROUP);
}

static ebb_status open_kept(const struct source_request *request, const char *path, size_t photos,
                            struct pack *pack, ebb_error *error)
{
    TRY(open_locked(request, path, &pack->file, error));
    if (pack->file.bytes && !is_worth_keeping(pack, photos)) {
        if (unlink(path) && errno != ENOENT) /* a run that reads it keeps it until it ends */
            return fail_errno(error, EBB_FAILED, errno, "cannot replace %s", path);
        file_close(&pack->file);
        TRY(open_locked(request, path, &pack->file, error));
    }
    return pack->file.bytes ? read_entries(pack, error)
                            : file_write(&pack->file, 0, MAGIC, sizeof MAGIC, error);
}

/* A program that predicts each frame of a camera would otherwise write gigabytes a day. */
static ebb_status open_transient(const struct source_request *request, size_t photos,
                                 struct pack *pack, ebb_error *error)
{
    if (photos * picture_bytes(&pack->picture) > MOST_BYTES_IN_RAM)
        return scratch_open(request->options->scratch_dir, &pack->file, error);
    int descriptor = memfd_create("ebbtrain-photos", MFD_CLOEXEC);
    if (descriptor < 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot hold the photos of %s", request->path);
    return file_adopt(&pack->file, descriptor, strdup("the decoded photos"), error);
}

ebb_status pack_open(const struct source_request *request, const struct picture *picture,
                     size_t photos, bool is_kept, struct pack *pack, ebb_error *error)
{
    *pack = (struct pack){.picture = *picture};
    int settings[] = {picture->width, picture->height, picture->channels, (int)picture->fit,
                      picture->is_mask};
    /* This is 0 for a whole side and the bilinear filter, as in the keys of older packs. */
    uint64_t resampling = (uint64_t)(picture->crop_pct * 0x1p32) * 2 + picture->is_bicubic;
    struct cache_key key = {"photos2", fingerprint(settings, sizeof settings, resampling)};
    char *path = NULL;
    if (is_kept)
        TRY(cache_locate(request, &key, &path, error));
    ebb_status status = path ? open_kept(request, path, photos, pack, error)
                             : open_transient(request, photos, pack, error);
    free(path);
    return status;
}

/* What is not committed lies in one group, since a group is committed when it fills. */
ebb_status pack_commit(struct pack *pack, ebb_error *error)
{
    size_t count = pack->entries.count, first = pack->committed / PACK_GROUP * PACK_GROUP;
    if (pack->committed == count)
        return EBB_OK;
    TRY(file_sync(&pack->file, error));
    struct pack_entry page[PACK_GROUP] = {0};
    memcpy(page, pack->entries.items + first, (count - first) * sizeof *page);
    TRY(file_write(&pack->file, group_offset(&pack->picture, first / PACK_GROUP), page, sizeof page,
                   error));
    pack->committed = count;
    return file_flush(&pack->file, error);
}

static ebb_status add_slot(struct pack *pack, const struct pack_entry *entry, const uint8_t *pixels,
                           ebb_error *error)
{
    TRY(file_write(&pack->file, pack_offset(&pack->picture, pack->entries.count), pixels,
                   picture_bytes(&pack->picture), error));
    struct pack_entry summed = *entry;
    summed.checksum = (uint32_t)fingerprint(pixels, picture_bytes(&pack->picture), 0);
    TRY(remember(pack, &summed, error));
    return pack->entries.count % PACK_GROUP ? EBB_OK : pack_commit(pack, error);
}

ebb_status pack_add(struct pack *pack, const struct pack_entry *entry, const uint8_t *pixels,
                    ebb_error *error)
{
    if (entry->is_16_bit)
        TRY(add_slot(pack, &(struct pack_entry){LOW_BYTES_KEY},
                     pixels + picture_bytes(&pack->picture), error));
    return add_slot(pack, entry, pixels, error);
}

void pack_unlock(const struct pack *pack)
{
    if (pack->file.name)
        flock(pack->file.descriptor, LOCK_UN);
}

void pack_close(struct pack *pack)
{
    file_close(&pack->file);
    vector_free(&pack->entries);
    table_free(&pack->slots);
}
