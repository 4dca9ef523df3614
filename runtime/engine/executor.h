/* Runs a plan's actions, one after another. It decides nothing, and allocates nothing. */
#ifndef RUNTIME_ENGINE_EXECUTOR_H
#define RUNTIME_ENGINE_EXECUTOR_H

#include "runtime/engine/compile/program.h"

#include <stdatomic.h>

struct execution {
    struct program *program;
    const struct board *board;
    struct state *state;
    char *arena;
    atomic_bool *cancelled; /* cleared when it is obeyed */
    struct step_context step;

    size_t next_action;
    uint32_t next_first_run; /* a task below this one is a replay */
    bool has_updated;        /* state has changed, so the step cannot be given up */
    struct ebb_report report;
    uint64_t
        slot_shift_bytes; /* what lies in the page file between the state and the plan's slots */
};

/* Brings in the state that the plan expects on entry. Each complete step leaves it so again. */
ebb_status executor_enter(struct execution *execution, ebb_error *error);

/*
 * The same, straight after `left` has ended a step in this arena and the state has been flushed.
 * What both plans keep resident moves within the arena, and is not read again.
 */
ebb_status executor_take_over(struct execution *execution, const struct program *left,
                              ebb_error *error);

/* Undoes either after a complete step. It waits for its own writes, and for no later transfer. */
ebb_status executor_leave(struct execution *execution, ebb_error *error);

/* Adds up what was measured, which is all but the loss and its counts. */
void report_add(struct ebb_report *total, const struct ebb_report *part);

/*
 * Runs one segment: to the end of the step, or with `pauses` to just before the task that first
 * receives the caller's gradient.
 */
ebb_status executor_run(struct execution *execution, bool pauses, ebb_error *error);

#endif
