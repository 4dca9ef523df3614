#include "base/tally.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "base/table.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Linux writes a changed block out after this long, if nobody syncs it. */
#define WRITEBACK_SECONDS 30

#define DIRTY_BLOCKS 256
#define WATCHED_BYTES (16 * MIB)
#define MOUNT_CHARS 256

struct volume {
    dev_t device;
    char mount[MOUNT_CHARS];
    uint64_t written_bytes, taken_bytes; /* the second is ahead by what is yet to come */
    uint64_t earlier_bytes;              /* written before the last restart */
};

/* A block that is partly written and not yet on the device. One that is forgotten counts again. */
struct dirty_block {
    uint64_t file, index;
    double since_seconds;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct volume volumes[TALLY_VOLUMES];
static int volume_count;
static struct dirty_block dirty_blocks[DIRTY_BLOCKS];

static bool is_adopted;
static uint64_t foreign_bytes;        /* that the kernel had charged before then */
static int latest_volume = NO_VOLUME; /* of a file, and so the likeliest to have changed records */

static _Thread_local struct {
    uint64_t bytes, kept_bytes;
} own;
static _Thread_local struct {
    void (*call)(void *context);
    void *context;
    uint64_t called_bytes;
} watch;

/* ---- Filesystems ---- */

static bool drop_last_name(char *path)
{
    char *slash = strrchr(path, '/');
    if (!slash || !path[1])
        return false;
    slash[slash == path] = '\0';
    return true;
}

/* The mount outlasts the file, which may have no name at all. */
static void find_mount(int descriptor, struct volume *volume)
{
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    strcpy(volume->mount, "/");
    if (readlink(link, path, sizeof path - 1) <= 0)
        return;
    do {
        struct stat about;
        if (strlen(path) < sizeof volume->mount && stat(path, &about) == 0 &&
            about.st_dev == volume->device)
            memcpy(volume->mount, path, strlen(path) + 1);
    } while (drop_last_name(path));
}

static void lock_for_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_parent(void)
{
    pthread_mutex_unlock(&lock);
}

/* What was written before the fork is the parent's to book. */
static void unlock_child(void)
{
    for (int i = 0; i < volume_count; i++)
        volumes[i].taken_bytes = volumes[i].written_bytes;
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void follow_forks(void)
{
    pthread_atfork(lock_for_fork, unlock_parent, unlock_child);
}

static int find_volume(int descriptor, dev_t device)
{
    for (int i = 0; i < volume_count; i++)
        if (volumes[i].device == device)
            return i;
    struct statfs about;
    if (fstatfs(descriptor, &about) == 0 &&
        (about.f_type == TMPFS_MAGIC || about.f_type == RAMFS_MAGIC))
        return NO_VOLUME;
    if (volume_count < TALLY_VOLUMES) {
        volumes[volume_count].device = device;
        find_mount(descriptor, &volumes[volume_count++]);
    }
    return volume_count - 1;
}

int tally_volume(int descriptor)
{
    struct stat about;
    if (fstat(descriptor, &about))
        return NO_VOLUME;
    pthread_mutex_lock(&lock);
    int volume = find_volume(descriptor, about.st_dev);
    pthread_mutex_unlock(&lock);
    return volume;
}

int tally_volume_of_path(const char *path)
{
    char nearest[PATH_MAX];
    snprintf(nearest, sizeof nearest, "%s%s", path[0] == '/' ? "" : "./", path);
    int descriptor;
    while ((descriptor = open(nearest, O_PATH | O_CLOEXEC)) < 0)
        if (!drop_last_name(nearest))
            return NO_VOLUME;
    int volume = tally_volume(descriptor);
    close(descriptor);
    return volume;
}

const char *tally_mount(int volume)
{
    pthread_mutex_lock(&lock);
    bool exists = volume >= 0 && volume < volume_count;
    pthread_mutex_unlock(&lock);
    return exists ? volumes[volume].mount : NULL;
}

/* ---- Counting ---- */

void tally_add_direct(int volume, uint64_t bytes, bool is_scratch)
{
    if (volume == NO_VOLUME)
        return;
    pthread_mutex_lock(&lock);
    volumes[volume].written_bytes += bytes;
    pthread_mutex_unlock(&lock);
    own.bytes += bytes;
    own.kept_bytes += is_scratch ? 0 : bytes;
}

static uint64_t charged_bytes(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) ? 0 : (uint64_t)usage.ru_oublock * 512;
}

void tally_adopt_process(void)
{
    foreign_bytes = charged_bytes();
    is_adopted = true;
}

bool tally_is_adopted(void)
{
    return is_adopted;
}

/* With the lock held. */
static void add_unseen(void)
{
    if (!is_adopted || latest_volume == NO_VOLUME)
        return;
    uint64_t seen_bytes = foreign_bytes;
    for (int i = 0; i < volume_count; i++)
        seen_bytes += volumes[i].written_bytes;
    uint64_t bytes = MAX(charged_bytes(), seen_bytes) - seen_bytes;
    volumes[latest_volume].written_bytes += bytes;
    own.bytes += bytes;
    own.kept_bytes += bytes;
}

static uint64_t file_key(const struct stat *about)
{
    const uint64_t facts[] = {about->st_dev, about->st_ino};
    return fingerprint(facts, sizeof facts, 0) | 1;
}

/* Marks a block as dirty, and tells whether it was so before. */
static bool was_dirty(uint64_t file, uint64_t index, double now)
{
    struct dirty_block *known = &dirty_blocks[(file + index) % DIRTY_BLOCKS];
    if (known->file == file && known->index == index &&
        now - known->since_seconds < WRITEBACK_SECONDS)
        return true;
    *known = (struct dirty_block){file, index, now};
    return false;
}

static void call_watcher(void)
{
    if (!watch.call || own.bytes - watch.called_bytes < WATCHED_BYTES)
        return;
    watch.called_bytes = own.bytes;
    watch.call(watch.context);
}

void tally_add_cached(int descriptor, uint64_t offset, uint64_t bytes, bool is_scratch)
{
    struct stat about;
    if (bytes == 0 || fstat(descriptor, &about))
        return;
    uint64_t first = offset / TALLY_BLOCK_BYTES, last = (offset + bytes - 1) / TALLY_BLOCK_BYTES;
    uint64_t blocks = last + 1 - first, file = file_key(&about);
    double now = clock_seconds();
    pthread_mutex_lock(&lock);
    int volume = find_volume(descriptor, about.st_dev);
    if (volume != NO_VOLUME)
        latest_volume = volume;
    blocks -= was_dirty(file, first, now);
    if (last != first)
        blocks -= was_dirty(file, last, now);
    pthread_mutex_unlock(&lock);
    tally_add_direct(volume, blocks * TALLY_BLOCK_BYTES, is_scratch);
    call_watcher();
}

void tally_note_flush(int descriptor)
{
    struct stat about;
    if (fstat(descriptor, &about))
        return;
    uint64_t file = file_key(&about);
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < DIRTY_BLOCKS; i++)
        if (dirty_blocks[i].file == file)
            dirty_blocks[i].file = 0;
    pthread_mutex_unlock(&lock);
}

/* ---- Reading ---- */

static uint64_t untaken_bytes(const struct volume *volume, uint64_t coming_bytes)
{
    return MAX(volume->written_bytes + coming_bytes, volume->taken_bytes) - volume->taken_bytes;
}

uint64_t tally_take(int volume, uint64_t coming_bytes, uint64_t least_bytes)
{
    pthread_mutex_lock(&lock);
    add_unseen();
    uint64_t bytes = untaken_bytes(&volumes[volume], coming_bytes);
    bytes = bytes < least_bytes ? 0 : bytes;
    volumes[volume].taken_bytes += bytes;
    pthread_mutex_unlock(&lock);
    return bytes;
}

uint64_t tally_untaken_bytes(void)
{
    uint64_t bytes = 0;
    pthread_mutex_lock(&lock);
    add_unseen();
    for (int i = 0; i < volume_count; i++)
        bytes += untaken_bytes(&volumes[i], 0);
    pthread_mutex_unlock(&lock);
    return bytes;
}

uint64_t tally_recent_bytes(int volume, bool restarts)
{
    pthread_mutex_lock(&lock);
    uint64_t bytes = volumes[volume].written_bytes - volumes[volume].earlier_bytes;
    volumes[volume].earlier_bytes += restarts ? bytes : 0;
    pthread_mutex_unlock(&lock);
    return bytes;
}

uint64_t tally_thread_bytes(void)
{
    pthread_mutex_lock(&lock);
    add_unseen();
    pthread_mutex_unlock(&lock);
    return own.bytes;
}

uint64_t tally_kept_bytes(void)
{
    return own.kept_bytes;
}

void tally_watch(void (*watcher)(void *context), void *context)
{
    watch.call = watcher;
    watch.context = context;
    watch.called_bytes = own.bytes;
}
