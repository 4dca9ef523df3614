/*
 * An entry holds for one inode with one size and one pair of times. The time of a status change
 * cannot be set back, so any write makes the entry stale, unless it falls in the same tick of the
 * filesystem's clock as the one before. No digest is kept of a file that recent.
 */
#include "model/digest_cache.h"

#include "base/folders.h"
#include "base/identity.h"
#include "base/output.h"
#include "base/sizes.h"
#include "base/table.h"

#include <math.h>
#include <time.h>

/* Reading a smaller file takes less than a second, even from a card. */
#define LEAST_CACHED_BYTES (8 * MIB)

/* Files share this many entries, so the cache does not grow. A file may take any of a few. */
#define SLOTS 256
#define WAYS 4

#define FINE_TICK_SECONDS 0.03
#define COARSE_TICK_SECONDS 2.1 /* FAT's, for times that have no fraction */

struct entry {
    uint64_t inode, stamp, digest;
    uint64_t check; /* of the others */
};

struct entry_path {
    char text[PATH_MAX];
};

static uint64_t check_of(const struct entry *entry)
{
    return fingerprint(entry, offsetof(struct entry, check), 0);
}

static bool path_of_slot(uint64_t slot, struct entry_path *path)
{
    const char *below, *base = user_cache_folder(&below);
    return base && snprintf(path->text, sizeof path->text, "%s%s/digests/%02x", base, below,
                            (unsigned)(slot % SLOTS)) < (int)sizeof path->text;
}

static bool read_entry(const char *path, struct entry *entry)
{
    struct file file;
    bool is_read = file_open(path, &file, NULL) == EBB_OK &&
                   file_read(&file, 0, entry, sizeof *entry, NULL) == EBB_OK;
    file_close(&file);
    return is_read && entry->check == check_of(entry);
}

/* The inode's entry, or else an empty one to replace. False if the user has no cache folder. */
static bool find_entry(uint64_t inode, struct entry_path *path, struct entry *entry)
{
    for (uint64_t way = 0; way < WAYS; way++) {
        if (!path_of_slot(inode + way, path))
            return false;
        if (!read_entry(path->text, entry))
            *entry = (struct entry){inode};
        if (entry->inode == inode)
            return true;
    }
    *entry = (struct entry){inode};
    return path_of_slot(inode + inode / SLOTS % WAYS, path);
}

/* A board without a clock may start in the past, and a write then changes the time as surely. */
static bool is_settled(const struct stat *about)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double age_seconds = (double)(now.tv_sec - about->st_ctim.tv_sec) +
                         1e-9 * (double)(now.tv_nsec - about->st_ctim.tv_nsec);
    return fabs(age_seconds) > (about->st_ctim.tv_nsec ? FINE_TICK_SECONDS : COARSE_TICK_SECONDS);
}

ebb_status digest_through_cache(const struct file *file, uint64_t offset, uint64_t length,
                                uint64_t *digest, ebb_error *error)
{
    struct stat before, after;
    struct entry_path path;
    struct entry entry;
    bool uses_cache = length >= LEAST_CACHED_BYTES && fstat(file->descriptor, &before) == 0 &&
                      (uint64_t)before.st_size == file->bytes && is_settled(&before) &&
                      find_entry(inode_key(&before, offset), &path, &entry);
    if (uses_cache && entry.stamp == inode_stamp(&before, 0)) {
        *digest = entry.digest;
        return EBB_OK;
    }
    TRY(file_fingerprint_extent(file, offset, length, digest, error));
    file_drop_cache(file, offset, length);
    if (!uses_cache || fstat(file->descriptor, &after) != 0 ||
        inode_stamp(&after, 0) != inode_stamp(&before, 0))
        return EBB_OK;
    entry = (struct entry){entry.inode, inode_stamp(&before, 0), *digest};
    entry.check = check_of(&entry);
    make_private_parents(path.text);
    output_whole(path.text, &entry, sizeof entry, NULL); /* without it, the next start is slower */
    return EBB_OK;
}
