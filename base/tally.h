/*
 * What this process has written to each filesystem, in whole blocks. file_write() and the pager
 * count here, so every write of the product does. io/accounts.h takes the counts to the disks'
 * accounts. Every call is safe from any thread.
 */
#ifndef BASE_TALLY_H
#define BASE_TALLY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Writes to any further filesystem count for the last. */
#define TALLY_VOLUMES 16
#define NO_VOLUME (-1)

/* The least that a write costs: the block of ext4 and its like, whatever the size of a page. */
#define TALLY_BLOCK_BYTES 4096

/* The number of the filesystem that holds an open file or folder. NO_VOLUME if it lies in RAM. */
int tally_volume(int descriptor);

/* The same for a path, or for the nearest folder above it that exists. */
int tally_volume_of_path(const char *path);

/* Where that filesystem is mounted. NULL past the last that has been met. */
const char *tally_mount(int volume);

/*
 * For a process that is ebbtrain's alone. Whatever more the kernel charges it with from now on then
 * counts too: the filesystem's own records, and output that is redirected to a file.
 */
void tally_adopt_process(void);
bool tally_is_adopted(void);

/* Counts bytes that go straight to the device. A scratch file is one that no later run can use. */
void tally_add_direct(int volume, uint64_t bytes, bool is_scratch);

/* Counts a write through the page cache, beforehand. A block that waits there already is free. */
void tally_add_cached(int descriptor, uint64_t offset, uint64_t bytes, bool is_scratch);

/* The file's blocks have gone to the device, so the next write to one costs it again. */
void tally_note_flush(int descriptor);

/*
 * Hands out each byte once, with `coming_bytes` that are about to be written. Returns 0, and keeps
 * them, if that is less than `least_bytes`.
 */
uint64_t tally_take(int volume, uint64_t coming_bytes, uint64_t least_bytes);

/* Of all filesystems together. */
uint64_t tally_untaken_bytes(void);

/* What has been written to it since the last call that `restarts`. */
uint64_t tally_recent_bytes(int volume, bool restarts);

/* What the calling thread has written, which tells one job's writes from another's. */
uint64_t tally_thread_bytes(void);

/* The part of that which went to other than scratch files. */
uint64_t tally_kept_bytes(void);

/* Until it is set to NULL, this is called after every few MiB that the thread writes to files. */
void tally_watch(void (*watcher)(void *context), void *context);

#endif
