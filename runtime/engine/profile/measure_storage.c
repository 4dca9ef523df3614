/*
 * Storage is measured through a pager of its own, on a file that has been written once already: the
 * first pass over new space is slower than every later one. Each trial is bounded in bytes and in
 * time, so that a slow card takes seconds and wears little. A run that writes nothing only times
 * reading the model's file, and keeps that under a name of its own.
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
#define LEAST_TIMED_BYTES (8 * MIB)
#define READ_ONLY_SUFFIX ", read only"
#define LARGEST (EBB_TRANSFER_SIZES - 1)

struct probe {
    struct pager *pager;
    struct arena buffer;
    uint64_t file_bytes;        /* written so far */
    struct pager_extent extent; /* if there is one, it is read in place of the page file */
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
    for (uint64_t done = 0; done < trial->transfer_bytes; done += chunk_bytes) {
        struct transfer transfer = {trial->direction == WRITING,
                                    probe->buffer.memory,
                                    trial->moved_bytes + done,
                                    chunk_bytes,
                                    checksum,
                                    .extent = probe->extent};
        transfer.extent.offset = transfer.offset;
        transfer.extent.run_bytes = transfer.extent.stride_bytes = chunk_bytes;
        ticket = pager_start(probe->pager, &transfer);
    }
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
    if (direction == WRITING || probe->extent.runs)
        storage->cpu_seconds_per_byte =
            MIN(trial.cpu_seconds, trial.seconds) / (double)trial.moved_bytes;
    return EBB_OK;
}

static ebb_status open_probe(struct probe *probe, struct board *board, uint64_t room_bytes,
                             ebb_error *error)
{
    TRY(board_new_pager(board, 0, &probe->pager, error));
    uint64_t buffer_bytes = floor_power_of_two(MAX(room_bytes, pager_alignment()));
    return board_map_for_paging(board, &probe->buffer,
                                MIN(buffer_bytes, profile_transfer_bytes[LARGEST]), error);
}

static ebb_status measure(struct probe *probe, struct board *board, uint64_t room_bytes,
                          struct storage_profile *storage, ebb_error *error)
{
    TRY(open_probe(probe, board, room_bytes, error));
    TRY(pager_reserve(probe->pager, FILE_BYTES, error));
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

static bool is_read_only(const struct storage_profile *storage)
{
    return strstr(storage->name, READ_ONLY_SUFFIX) != NULL;
}

/* With another board's profile, the storage that was measured there last. NULL if there is none. */
static const struct storage_profile *foreign_storage(const struct profile *profile, bool is_written)
{
    const struct storage_profile *found = NULL;
    FOR_EACH (storage, &profile->storage)
        if (!is_read_only(storage) || (!is_written && (!found || is_read_only(found))))
            found = storage;
    return profile->is_foreign ? found : NULL;
}

static struct storage_profile *find_storage(const struct profile *profile, const char *name)
{
    FOR_EACH (storage, &profile->storage)
        if (strcmp(storage->name, name) == 0)
            return storage;
    return NULL;
}

/* Gives `storage` the profile's figures for its name, unless they are to be measured. */
static bool recall(const struct profile *profile, const struct board *board,
                   struct storage_profile *storage)
{
    const struct storage_profile *known = find_storage(profile, storage->name);
    if (!known || (board->options->remeasure && !known->is_fresh))
        return false;
    *storage = *known;
    return true;
}

static ebb_status remember(struct profile *profile, const struct storage_profile *storage,
                           ebb_error *error)
{
    struct storage_profile *known = find_storage(profile, storage->name);
    profile->has_changed = true;
    if (known)
        *known = *storage;
    return known || vector_push(&profile->storage, *storage) ? EBB_OK : fail_memory(error);
}

ebb_status measure_storage(struct profile *profile, struct board *board, uint64_t room_bytes,
                           struct storage_profile *storage, ebb_error *error)
{
    const char *folder = board->options->page_dir;
    const struct storage_profile *foreign = foreign_storage(profile, true);
    if (!foreign)
        TRY(profile_may_measure(profile, "its storage", error));
    if (!board->may_write)
        TRY(pager_check_folder(folder, error));
    board->may_write = true;
    TRY(board_open_pager(board, error));
    if (foreign) {
        *storage = *foreign;
        return EBB_OK;
    }
    char device[160];
    TRY(pager_storage_name(folder, device, sizeof device, error));
    *storage = (struct storage_profile){.is_fresh = true};
    snprintf(storage->name, sizeof storage->name, "%s, %s", device, pager_backend(board->pager));
    if (recall(profile, board, storage)) {
        note_wear(storage, folder);
        return EBB_OK;
    }

    struct probe probe = {0};
    ebb_status status = measure(&probe, board, room_bytes, storage, error);
    pager_close(probe.pager);
    arena_unmap(&probe.buffer);
    TRY(status);
    note_wear(storage, folder);
    return remember(profile, storage, error);
}

/* ---- Reading alone ---- */

static void draw(const struct pager_extent *extent, uint64_t first_byte, uint64_t bytes,
                 const char *source, char *memory)
{
    (void)extent, (void)source;
    random_normals(0, first_byte, bytes / sizeof(float),
                   (float *)memory + first_byte / sizeof(float));
}

static ebb_status time_reading(struct board *board, const struct file *file, uint64_t room_bytes,
                               struct storage_profile *storage, ebb_error *error)
{
    struct file direct = {0};
    struct probe probe = {.file_bytes = file ? MIN(file->bytes, FILE_BYTES) : FILE_BYTES,
                          .extent = {.runs = 1, .unit_bytes = sizeof(float), .place = draw}};
    if (file) {
        TRY(extent_file_open(file, &direct, error));
        probe.extent = (struct pager_extent){&direct, .runs = 1, .unit_bytes = 1};
    }
    ebb_status status = open_probe(&probe, board, room_bytes, error);
    if (status == EBB_OK)
        status = measure_direction(&probe, READING, storage, error);
    pager_close(probe.pager);
    arena_unmap(&probe.buffer);
    file_close(&direct);
    /* A profile's storage has figures for writing too. No plan uses these. */
    storage->latency_seconds[WRITING] = storage->latency_seconds[READING];
    memcpy(storage->bytes_per_second[WRITING], storage->bytes_per_second[READING],
           sizeof storage->bytes_per_second[WRITING]);
    return status;
}

ebb_status measure_reading(struct profile *profile, struct board *board, const struct file *file,
                           uint64_t room_bytes, struct storage_profile *storage, ebb_error *error)
{
    TRY(board_open_pager(board, error));
    const struct storage_profile *foreign = foreign_storage(profile, false);
    if (foreign) {
        *storage = *foreign;
        return EBB_OK;
    }
    TRY(profile_may_measure(profile, "its storage", error));
    char device[128] = "fresh weights";
    if (file && pager_storage_name(file->name, device, sizeof device, NULL) != EBB_OK)
        strcpy(device, "disk"); /* the file has been renamed */
    *storage = (struct storage_profile){.is_fresh = true};
    const char *backend = pager_backend(board->pager);
    snprintf(storage->name, sizeof storage->name, "%s, %s", device, backend);
    if (recall(profile, board, storage))
        return EBB_OK;
    snprintf(storage->name, sizeof storage->name, "%s, %s" READ_ONLY_SUFFIX, device, backend);
    if (recall(profile, board, storage) || (file && file->bytes < LEAST_TIMED_BYTES))
        return EBB_OK;
    TRY(time_reading(board, file, room_bytes, storage, error));
    note_wear(storage, board->options->page_dir);
    return remember(profile, storage, error);
}

uint64_t measure_allowance(const struct profile *profile, const struct board *board)
{
    const struct storage_profile *foreign = foreign_storage(profile, false);
    return foreign ? foreign->write_allowance_bytes_per_day
                   : wear_of_folder(board->options->page_dir).bytes_per_day;
}
