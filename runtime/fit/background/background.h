/*
 * How a run gives way to other programs and takes orders from its parent: --background, --control
 * and --write-ledger.
 */
#ifndef RUNTIME_FIT_BACKGROUND_BACKGROUND_H
#define RUNTIME_FIT_BACKGROUND_BACKGROUND_H

#include "runtime/fit/background/share.h"
#include "runtime/fit/setup/setup.h"

#include <jansson.h>

struct background {
    struct setup *setup;
    struct share share;
    struct ebb_condition board;
    double looked_seconds, alarm_seconds; /* when the board was last read, and last under-powered */
    bool is_hot;
    double deadline_seconds;  /* by the clock; no pause lasts beyond it. 0 is none */
    bool is_out_of_time;      /* a wait for the write allowance would have */
    bool writes_nothing_more; /* the run has no step left, and so need not wait */
    uint64_t step;            /* how many are done */
    /* Of the latest event about a wait that had JSON: when it came, and what was left. */
    double told_seconds, told_left_seconds;
    /* Called before another budget is planned for, since the run may use what the plan leaves. */
    ebb_status (*free_spare_ram)(void *context, ebb_error *error);
    void *context;
};

struct background background_of(struct setup *setup);

/* Has the setup's next trainer tell it of the waits inside steps. It must outlast those steps. */
void background_hear_waits(struct background *background);

/*
 * Call it before loading the weights and before each step. It changes the budget, and with it the
 * setup's forecast, and sleeps while the run should pause. A stop ends the pause.
 */
ebb_status background_attend(struct background *background, ebb_error *error);

/* Adds this process's RSS and writes to a step's event, as json_with() does. */
json_t *json_with_footprint(json_t *event, const struct setup *setup);

#endif
