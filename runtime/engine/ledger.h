/*
 * Keeps an engine's writes to the allowance of each disk. A step's paging is booked before it
 * begins, so that a kill hides none of it; all other writes are booked once they are known.
 */
#ifndef RUNTIME_ENGINE_LEDGER_H
#define RUNTIME_ENGINE_LEDGER_H

#include "io/accounts.h"
#include "runtime/engine/compile/allowance.h"

#include <stdatomic.h>

/* A step waits while a disk's account holds more than either limit. */
struct disk_limits {
    bool is_set;
    double credit_bytes;    /* a day's allowance, and what the process wrote to begin */
    double pace_bytes;      /* what had been spent when a long run began */
    struct account pretend; /* with `sustained`, it stands in for the disk's own */
};

struct ledger {
    struct accounts accounts;
    struct disk_limits limits[TALLY_VOLUMES]; /* as `accounts.disks` */
    int page_disk;                            /* among them, or -1 */
    bool is_open, has_explained, has_stepped;
    bool may_begin; /* there was room when it was planned, so its first step does not wait */
    uint64_t written_bytes; /* by this engine's saves */
};

/* Call it after each planning of the main step. It tells the user if the run will be paced. */
ebb_status ledger_follow_plan(struct ledger *ledger, const struct allowance *allowance,
                              const struct board *board, const struct ebb_plan_summary *plan,
                              ebb_error *error);

/*
 * Sleeps until a step may begin, or until cancelled, and books what it will write. If the options'
 * `waiting` ends the wait, it sets `cancelled`.
 */
ebb_status ledger_wait(struct ledger *ledger, const struct board *board,
                       const struct program *program, atomic_bool *cancelled,
                       double *waited_seconds, ebb_error *error);

/* The same for a step that is known to write `bytes` at least. */
ebb_status ledger_wait_for(struct ledger *ledger, const struct board *board, uint64_t bytes,
                           atomic_bool *cancelled, double *waited_seconds, ebb_error *error);

/* Books what has been written, and tells how long a step that began now would wait. */
ebb_status ledger_describe(struct ledger *ledger, const struct board *board,
                           struct ebb_writes *writes, ebb_error *error);

/* How a disk stands. All zeros is one with no limit. */
struct headroom {
    uint64_t disk; /* tells one from another */
    uint64_t bytes_per_day;
    double left_bytes; /* that may be written before a step waits; negative if one would now */
};

/* Of the disk under `path`, which need not exist yet. */
ebb_status ledger_headroom(struct ledger *ledger, const char *path, struct headroom *headroom,
                           ebb_error *error);

/* `left_bytes` of the disk with that key, as last seen. INFINITY if it is unknown or has no limit.
 */
double ledger_left_bytes(const struct ledger *ledger, uint64_t disk);

void ledger_close(struct ledger *ledger, const struct board *board);

#endif
