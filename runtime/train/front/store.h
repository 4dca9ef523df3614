/*
 * The outputs of one front, by their samples' keys: in RAM as far as it has been given any, and in
 * a file of equal records that later runs find again.
 *
 * 1. A record holds its key and a checksum, and is checked at every reading. So the file needs no
 *    header and no syncing: whatever a kill, a power cut or a bad card leaves is a miss at worst.
 * 2. Nothing here fails. An output that cannot be kept is computed again.
 * 3. The file holds at most twice the run's samples, and starts over when it would hold more.
 */
#ifndef RUNTIME_TRAIN_FRONT_STORE_H
#define RUNTIME_TRAIN_FRONT_STORE_H

#include "base/files.h"
#include "runtime/engine/board/arena.h"

/* Set the first two members, and leave the rest zeros. */
struct front_store {
    uint64_t samples, output_bytes;
    struct arena ram; /* the owner maps it, for `samples` outputs */
    uint32_t ram_count, record_count, entry_count;
    uint64_t front_key;
    struct store_entry *entries; /* NULL while it is closed */
    struct file file;
    const char *scratch_dir; /* for what neither RAM nor a lasting file holds; or NULL */
    bool may_write, has_started_over;
    ebb_error problem; /* why it has stopped writing */
};

uint64_t store_record_bytes(const struct front_store *store);

/* What it holds of the heap while it is open. */
uint64_t store_index_bytes(const struct front_store *store);

/* How many outputs that file would give it, if none is damaged. */
uint64_t store_count_records(const struct front_store *store, const char *path);

/* `path` may be NULL. It writes only with a `scratch_dir`. False if memory ran out. */
bool store_open(struct front_store *store, uint64_t front_key, const char *path,
                const char *scratch_dir);

/* Forgets all outputs, and keeps the RAM. */
void store_close(struct front_store *store);

void store_unmap_ram(struct front_store *store);

/* A key is never 0. */
bool store_get(struct front_store *store, uint64_t key, void *output);
void store_put(struct front_store *store, uint64_t key, const void *output);

#endif
