/*
 * Storage is measured through a pager of its own, on a file that has been written once already: the
 * first pass over new space is slower than every later one. Each trial is bounded in bytes and in
 * time, so that a slow card takes seconds and wears little.
 */
#include "base/clock.h"
#include "base/random.h"
#include "base/sizes.h"
#include "io/wear.h"
#include "runtime/engine/board/arena.h"
#include "runtime/engine/profile/measure.h"

#include <stdio.h>
#include <string.h>

#define FILE_BYTES (48 * MIB)
#define TRIAL_SECONDS 0.1
#define FIRST_PASS_SECONDS 0.5
#define LATENCY_BYTES_LIMIT (1 * MIB)
#define LARGEST (EBB_TRANSFER_SIZES - 1)

struct probe {
    struct pager *pager;
    struct arena buffer;
    uint64_t file_bytes; /* written so far */
};

struct trial {
    enum direction direction;
    uint64_t transfer_bytes, limit_bytes;
    double limit_seconds;
    bool overlaps; /* the next transfer is queued before this one ends, as in a step */
    uint64_t moved_bytes;
    double seconds, cpu_seconds;
};

/* A transfer larger than the buffer goes as several that are queued together. */
static uint64_t start_transfer(const struct probe *probe, const struct trial *trial,
                               uint64_t *checksum)
{
    uint64_t chunk_bytes = MIN(trial->transfer_bytes, probe->buffer.bytes), ticket = 0;
    for (uint64_t done = 0; done < trial->transfer_bytes; done += chunk_bytes)
        ticket = pager_start(probe->pager,
                             &(struct transfer){trial->direction == WRITING, probe->buffer.memory,
                                                trial->moved_bytes + done, chunk_bytes, checksum});
    return ticket;
}

static ebb_status run_trial(const struct probe *probe, struct trial *trial, ebb_error *error)
{
    uint64_t checksum, queued = 0;
    double start = clock_seconds(), cpu_start = clock_read_seconds(CLOCK_PROCESS_CPUTIME_ID);
    bool healthy = true;
    do {
        /* Reads share one buffer, so they cannot be checked; writes pay the same for checksums. */
        uint64_t ticket =
            start_transfer(probe, trial, trial->direction == WRITING ? &checksum : NULL);
        uint64_t awaited = trial->overlaps ? queued : ticket;
        healthy = !awaited || pager_await(probe->pager, awaited, NULL) == EBB_OK;
        queued = ticket;
        trial->moved_bytes += trial->transfer_bytes;
    } while (healthy && trial->moved_bytes + trial->transfer_bytes <= trial->limit_bytes &&
             clock_seconds() - start < trial->limit_seconds);
    ebb_status status = pager_drain(probe->pager, error);
    trial->seconds = clock_seconds() - start;
    trial->cpu_seconds = clock_read_seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_start;
    return status;
}

static ebb_status measure_direction(const struct probe *probe, enum direction direction,
                                    struct storage_profile *storage, ebb_error *error)
{
    struct trial trial = {direction, pager_alignment(), LATENCY_BYTES_LIMIT, TRIAL_SECONDS / 2};
    TRY(run_trial(probe, &trial, error));
    storage->latency_seconds[direction] =
        trial.seconds * (double)trial.transfer_bytes / (double)trial.moved_bytes;
    for (int size = 0; size < EBB_TRANSFER_SIZES; size++) {
        uint64_t bytes = round_up(profile_transfer_bytes[size], pager_alignment());
        trial = (struct trial){direction, bytes, MIN(probe->file_bytes, 128 * bytes), TRIAL_SECONDS,
                               true};
        TRY(run_trial(probe, &trial, error));
        storage->bytes_per_second[direction][size] = (double)trial.moved_bytes / trial.seconds;
    }
    if (direction == WRITING)
        storage->cpu_seconds_per_byte =
            MIN(trial.cpu_seconds, trial.seconds) / (double)trial.moved_bytes;
    return EBB_OK;
}

static ebb_status measure(struct probe *probe, struct board *board, uint64_t room_bytes,
                          struct storage_profile *storage, ebb_error *error)
{
    TRY(board_new_pager(board, 0, &probe->pager, error));
    TRY(pager_reserve(probe->pager, FILE_BYTES, error));
    uint64_t buffer_bytes = floor_power_of_two(MAX(room_bytes, pager_alignment()));
    TRY(board_map_for_paging(board, &probe->buffer,
                             MIN(buffer_bytes, profile_transfer_bytes[LARGEST]), error));
    /* Some drives compress, and would flatter zeros. */
    for (uint64_t i = 0; i < probe->buffer.bytes / sizeof(uint64_t); i++)
        ((uint64_t *)probe->buffer.memory)[i] = random_mix(i + 1);

    struct trial first = {WRITING, profile_transfer_bytes[LARGEST], FILE_BYTES, FIRST_PASS_SECONDS};
    TRY(run_trial(probe, &first, error));
    probe->file_bytes = first.moved_bytes;
    TRY(measure_direction(probe, WRITING, storage, error));
    return measure_direction(probe, READING, storage, error);
}

/* The wear is looked up in every run. The profile's copy is only for planning on other boards. */
static void note_wear(struct storage_profile *storage, const char *folder)
{
    struct wear wear = wear_of_folder(folder);
    snprintf(storage->kind, sizeof storage->kind, "%s", wear.kind);
    storage->write_allowance_bytes_per_day = wear.bytes_per_day;
}

ebb_status measure_storage(struct profile *profile, struct board *board, uint64_t room_bytes,
                           struct storage_profile *storage, ebb_error *error)
{
    /* With another board's profile, takes the storage that was measured there last. */
    if (profile->is_foreign && profile->storage.count > 0) {
        *storage = profile->storage.items[profile->storage.count - 1];
        return board_open_pager(board, error);
    }
    TRY(profile_may_measure(profile, "its storage", error));
    TRY(board_open_pager(board, error));
    char device[160];
    TRY(pager_storage_name(board->options->page_dir, device, sizeof device, error));
    *storage = (struct storage_profile){.is_fresh = true};
    snprintf(storage->name, sizeof storage->name, "%s, %s", device, pager_backend(board->pager));

    size_t index = 0;
    while (index < profile->storage.count &&
           strcmp(profile->storage.items[index].name, storage->name) != 0)
        index++;
    bool is_known = index < profile->storage.count;
    if (is_known && (profile->storage.items[index].is_fresh || !board->options->remeasure)) {
        *storage = profile->storage.items[index];
        note_wear(storage, board->options->page_dir);
        return EBB_OK;
    }

    struct probe probe = {0};
    ebb_status status = measure(&probe, board, room_bytes, storage, error);
    pager_close(probe.pager);
    arena_unmap(&probe.buffer);
    TRY(status);
    note_wear(storage, board->options->page_dir);
    profile->has_changed = true;
    if (is_known)
        profile->storage.items[index] = *storage;
    return is_known || vector_push(&profile->storage, *storage) ? EBB_OK : fail_memory(error);
}
