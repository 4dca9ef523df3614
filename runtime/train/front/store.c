#include "runtime/train/front/store.h"

#include "base/sizes.h"
#include "base/table.h"
#include "io/scratch.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define DAY_SECONDS 86400

/* Places count from 1, and 0 is none. */
struct store_entry {
    uint64_t key;
    uint32_t record, ram_place;
};

/* The output follows it. */
struct record_head {
    uint64_t key, checksum;
};

/* ---- The index: open addressing, at a size that the budget knows beforehand ---- */

static uint64_t most_entries(const struct front_store *store)
{
    return 2 * store->samples;
}

static uint64_t index_length(const struct front_store *store)
{
    return most_entries(store) + most_entries(store) / 4 + 1;
}

uint64_t store_index_bytes(const struct front_store *store)
{
    return index_length(store) * sizeof(struct store_entry);
}

/* The key's entry, or the empty one where it belongs. */
static struct store_entry *find(const struct front_store *store, uint64_t key)
{
    uint64_t place = key % index_length(store);
    while (store->entries[place].key && store->entries[place].key != key)
        place = (place + 1) % index_length(store);
    return &store->entries[place];
}

static struct store_entry *find_or_add(struct front_store *store, uint64_t key)
{
    struct store_entry *entry = find(store, key);
    store->entry_count += !entry->key;
    entry->key = key;
    return entry;
}

/* ---- The file ---- */

uint64_t store_record_bytes(const struct front_store *store)
{
    return sizeof(struct record_head) + store->output_bytes;
}

static uint64_t record_offset(const struct front_store *store, uint32_t record)
{
    return (record - 1) * store_record_bytes(store);
}

static uint64_t usable_records(const struct front_store *store, const struct stat *about)
{
    uint64_t records = (uint64_t)about->st_size / store_record_bytes(store);
    return records <= most_entries(store) ? records : 0;
}

uint64_t store_count_records(const struct front_store *store, const char *path)
{
    struct stat about;
    return stat(path, &about) ? 0 : usable_records(store, &about);
}

static uint64_t checksum(const struct front_store *store, uint64_t key, const void *output)
{
    return fingerprint(output, store->output_bytes,
                       fingerprint(&key, sizeof key, store->front_key));
}

static void empty_file(struct front_store *store)
{
    store->record_count = 0;
    if (store->file.name && store->may_write && ftruncate(store->file.descriptor, 0) == 0)
        store->file.bytes = 0;
}

static void index_file(struct front_store *store)
{
    for (uint32_t record = 1; record <= store->record_count; record++) {
        uint64_t key, offset = record_offset(store, record);
        if (file_read(&store->file, offset, &key, sizeof key, NULL) == EBB_OK && key)
            find_or_add(store, key)->record = record;
        if (record % 256 == 0 || record == store->record_count)
            file_drop_cache(&store->file, 0, offset + sizeof key);
    }
}

/* Two runs would write over each other's records in every epoch, so the second does without. */
static void open_file(struct front_store *store, const char *path)
{
    int descriptor =
        open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | (store->may_write ? O_CREAT : 0), 0600);
    if (descriptor < 0 || file_adopt(&store->file, descriptor, strdup(path), NULL) != EBB_OK)
        return;
    struct stat about;
    if (flock(descriptor, LOCK_EX | LOCK_NB) || fstat(descriptor, &about) ||
        !S_ISREG(about.st_mode)) {
        file_close(&store->file);
        return;
    }
    if (about.st_mtime < time(NULL) - DAY_SECONDS) /* the folder is cleared by that time */
        futimens(descriptor, NULL);
    store->file.bytes = (uint64_t)about.st_size;
    store->record_count = (uint32_t)usable_records(store, &about);
    if (store->record_count == 0 && about.st_size > 0)
        empty_file(store);
    index_file(store);
}

static bool read_record(const struct front_store *store, const struct store_entry *entry,
                        void *output)
{
    struct record_head head;
    uint64_t offset = record_offset(store, entry->record);
    file_prefetch(&store->file, offset, store_record_bytes(store));
    bool is_read =
        file_read(&store->file, offset, &head, sizeof head, NULL) == EBB_OK &&
        file_read(&store->file, offset + sizeof head, output, store->output_bytes, NULL) == EBB_OK;
    file_drop_cache(&store->file, offset, store_record_bytes(store));
    return is_read && head.checksum == checksum(store, entry->key, output);
}

/* A damaged record is written again in its place. */
static ebb_status write_record(struct front_store *store, struct store_entry *entry,
                               const void *output, ebb_error *error)
{
    if (!store->file.name)
        TRY(scratch_open(store->scratch_dir, &store->file, error));
    uint32_t record = entry->record ? entry->record : store->record_count + 1;
    const struct record_head head = {entry->key, checksum(store, entry->key, output)};
    uint64_t offset = record_offset(store, record);
    TRY(file_write(&store->file, offset, &head, sizeof head, error));
    TRY(file_write(&store->file, offset + sizeof head, output, store->output_bytes, error));
    entry->record = record;
    store->record_count = MAX(store->record_count, record);
    return EBB_OK;
}

/* ---- The whole ---- */

bool store_open(struct front_store *store, uint64_t front_key, const char *path,
                const char *scratch_dir)
{
    if (!(store->entries = calloc(index_length(store), sizeof *store->entries)))
        return false;
    store->front_key = front_key;
    store->scratch_dir = scratch_dir;
    store->may_write = scratch_dir != NULL;
    if (path)
        open_file(store, path);
    return true;
}

void store_close(struct front_store *store)
{
    if (store->file.name && !store->file.is_scratch)
        file_flush(&store->file, NULL);
    file_close(&store->file);
    free(store->entries);
    *store = (struct front_store){store->samples, store->output_bytes, store->ram};
}

void store_unmap_ram(struct front_store *store)
{
    arena_unmap(&store->ram);
    store->ram_count = 0;
    for (uint64_t i = 0; store->entries && i < index_length(store); i++)
        store->entries[i].ram_place = 0;
}

static char *in_ram(const struct front_store *store, const struct store_entry *entry)
{
    return store->ram.memory + (entry->ram_place - 1) * store->output_bytes;
}

static void keep_in_ram(struct front_store *store, struct store_entry *entry, const void *output)
{
    if (!store->ram.memory || store->ram_count == store->samples)
        return;
    entry->ram_place = ++store->ram_count;
    memcpy(in_ram(store, entry), output, store->output_bytes);
}

bool store_get(struct front_store *store, uint64_t key, void *output)
{
    struct store_entry *entry = find(store, key);
    if (entry->ram_place) {
        memcpy(output, in_ram(store, entry), store->output_bytes);
        return true;
    }
    if (!entry->record || !read_record(store, entry, output))
        return false;
    keep_in_ram(store, entry, output);
    return true;
}

/* Earlier runs' samples may fill it once. If it fills again, the samples do not come back. */
static void start_over(struct front_store *store)
{
    store->may_write &= !store->has_started_over;
    store->has_started_over = true;
    memset(store->entries, 0, store_index_bytes(store));
    store->entry_count = store->ram_count = 0;
    empty_file(store);
}

void store_put(struct front_store *store, uint64_t key, const void *output)
{
    if (!find(store, key)->key &&
        MAX(store->entry_count, store->record_count) >= most_entries(store))
        start_over(store);
    struct store_entry *entry = find_or_add(store, key);
    keep_in_ram(store, entry, output);
    if (store->may_write && (store->file.name || !entry->ram_place))
        store->may_write = write_record(store, entry, output, &store->problem) == EBB_OK;
}
