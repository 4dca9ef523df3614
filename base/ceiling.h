/*
 * A ceiling on the process's memory, for the phases that come before a job's need is known: opening
 * its model and data, lowering and sizing. While a thread has one, its regions, vectors and tables
 * refuse to grow past it. The phase then fails as if memory had run out, and its caller refuses the
 * budget without having passed it.
 */
#ifndef BASE_CEILING_H
#define BASE_CEILING_H

#include "base/status.h"

#include <stdbool.h>
#include <stdint.h>

/* A budget of 0 sets none. Nor does one that is too small for the process as it is. */
void ceiling_set(uint64_t budget_bytes);
void ceiling_lift(void);

/* Ask before allocating. */
bool ceiling_allows(uint64_t bytes);

/* Whether `status` is the failure of a phase that met the ceiling which was set last. */
bool ceiling_stopped(ebb_status status);

/* Lifts it, and turns such a failure into EBB_NO_PLAN. `task` is like "opening", of `subject`. */
ebb_status ceiling_end(ebb_status status, const char *task, const char *subject, ebb_error *error);

#endif
