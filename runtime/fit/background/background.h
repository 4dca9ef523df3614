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
    double deadline_seconds; /* by the clock; no pause lasts beyond it. 0 is none */
};

struct background background_of(struct setup *setup);

/*
 * Call it before loading the weights and before each step. It changes the budget, and with it the
 * setup's forecast, and sleeps while the run should pause. A stop ends the pause.
 */
ebb_status background_attend(struct background *background, ebb_error *error);

/* Adds this process's RSS and writes to a step's event, as json_with() does. */
json_t *json_with_footprint(json_t *event, const struct setup *setup);

#endif
