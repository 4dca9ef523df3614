/*
 * Keeps an engine's writes to its allowance. A step's are booked before it begins, so that a kill
 * hides none of them; all others are booked once they are known.
 */
#ifndef RUNTIME_ENGINE_LEDGER_H
#define RUNTIME_ENGINE_LEDGER_H

#include "io/account.h"
#include "runtime/engine/compile/allowance.h"

#include <stdatomic.h>

struct ledger {
    struct account account;
    bool is_open, has_explained;
    uint64_t written_bytes; /* to files other than the page file; whoever writes one adds to it */
    uint64_t booked_bytes;  /* of those and the page file's */
    /*
     * A step waits while the account has spent more than either limit. The credit is about a day's
     * allowance. The pace is what had been spent when a long run began.
     */
    double credit_bytes, pace_bytes;
};

/* Call it after each planning of the main step. It tells the user if the run will be paced. */
ebb_status ledger_follow_plan(struct ledger *ledger, const struct allowance *allowance,
                              const struct board *board, const struct ebb_plan_summary *plan,
                              ebb_error *error);

/* Sleeps until a step may begin, or until cancelled, and books what it will write. */
ebb_status ledger_wait(struct ledger *ledger, const struct board *board,
                       const struct program *program, const atomic_bool *cancelled,
                       double *waited_seconds, ebb_error *error);

/* The same for a step that is known to write `bytes` at least. */
ebb_status ledger_wait_for(struct ledger *ledger, const struct board *board, uint64_t bytes,
                           const atomic_bool *cancelled, double *waited_seconds, ebb_error *error);

/* Books what has been written, and tells how long a step that began now would wait. */
ebb_status ledger_describe(struct ledger *ledger, const struct board *board,
                           struct ebb_writes *writes, ebb_error *error);

void ledger_close(struct ledger *ledger, const struct board *board);

#endif
