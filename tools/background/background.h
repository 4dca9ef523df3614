/*
 * How a run gives way to other programs and takes orders from its parent: --background, --control
 * and --write-ledger.
 */
#ifndef TOOLS_BACKGROUND_BACKGROUND_H
#define TOOLS_BACKGROUND_BACKGROUND_H

#include "tools/background/control.h"
#include "tools/background/share.h"
#include "tools/setup.h"

#include <jansson.h>

/* A zeroed one is safe to stop. It must not move once started. */
struct background {
    struct setup *setup;
    struct control control;
    struct share share;
    struct ebb_condition board;
    double looked_seconds, alarm_seconds; /* when the board was last read, and last under-powered */
    bool is_hot;
    double deadline_seconds; /* by the clock; no pause lasts beyond it. 0 is none */
};

/* Call this before any file is opened. */
ebb_status background_start(struct background *background, struct setup *setup, ebb_error *error);
void background_stop(struct background *background);

/*
 * Call it before loading the weights and before each step. It changes the budget, and with it the
 * setup's forecast, and sleeps while the run should pause. A signal ends the pause.
 */
ebb_status background_attend(struct background *background, ebb_error *error);

/* Adds this process's RSS and writes to a step's event, as json_with() does. */
json_t *json_with_footprint(json_t *event, const struct setup *setup);

#endif
