/* What has been measured on a board, and the JSON file that keeps it.
 * docs/reference/file-formats.md has the format. */
#ifndef RUNTIME_ENGINE_PROFILE_PROFILE_H
#define RUNTIME_ENGINE_PROFILE_PROFILE_H

#include "base/table.h"
#include "base/vector.h"
#include "runtime/engine/board/board.h"

/* A file keeps this many task times, the most recently used. Reading it takes this much heap. */
#define PROFILE_MAX_TASKS 4096
#define PROFILE_WORKING_BYTES (1 * MIB)

enum direction { READING, WRITING };

extern const uint64_t profile_transfer_bytes[EBB_TRANSFER_SIZES];

struct storage_profile {
    char name[192]; /* the device and the back end */
    double latency_seconds[2];
    double bytes_per_second[2][EBB_TRANSFER_SIZES];
    double cpu_seconds_per_byte;
    char kind[32];                          /* as in struct wear */
    uint64_t write_allowance_bytes_per_day; /* 0 is no limit */
    bool is_fresh;                          /* measured in this run */
};

struct power_profile {
    double idle_watts;
    double compute_watts, storage_watts; /* extra, above idle, while busy */
    bool is_measured; /* idle and compute watts were measured; see `source` for storage */
    char source[96];  /* the sensor, "table: Raspberry Pi 4", "generic figures", "given by the user"
                       */
};

struct task_time {
    uint64_t signature;
    double seconds;
    bool is_used; /* by this run */
};

struct profile {
    const char *path; /* NULL if there is nowhere to keep it */
    char cpu[128], blas[128];
    int threads;      /* of the file that was read */
    int best_threads; /* for a run that leaves the count open; 0 until measured */
    bool is_foreign;  /* from another board, thread count or release: nothing may be added to it */
    bool has_changed;
    uint64_t largest_arena_bytes;  /* that measuring tasks has taken in this run */
    double sgemm_flops_per_second; /* 0 until measured */
    struct power_profile power;    /* its source is empty until a sensor has been read */
    bool power_is_fresh;           /* the sensor was looked for in this run */
    bool power_awaits_storage;     /* it was measured while nothing paged */
    VECTOR(struct storage_profile) storage;
    VECTOR(struct task_time) tasks;
    struct table task_index;
};

/* Reads the file that the options name, or this board's in the cache. Free it whatever happens. */
ebb_status profile_load(struct profile *profile, struct board *board, ebb_error *error);

/* The thread count that the same file has for a run that leaves it open, or 0 if it needs one. */
int profile_kept_threads(struct board *board);

/* Does nothing if nothing changed. Failing to write to the cache is only a notice. */
ebb_status profile_save(struct profile *profile, const struct board *board, ebb_error *error);

/* Removes the cached file, whose times have proved wrong, so that the next run measures again. */
void profile_discard(struct profile *profile, const struct board *board);

void profile_free(struct profile *profile);

/* NULL if it has not been measured. Valid until the next is added. */
struct task_time *profile_find_task(const struct profile *profile, uint64_t signature);
bool profile_add_task(struct profile *profile, struct task_time time);

/* Fails if the profile is foreign, saying that it lacks `what`. */
ebb_status profile_may_measure(const struct profile *profile, const char *what, ebb_error *error);

#endif
