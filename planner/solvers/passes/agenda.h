/* A timetable in terms of tasks and tensors: what each pass replays, and what it hands on. */
#ifndef PLANNER_SOLVERS_PASSES_AGENDA_H
#define PLANNER_SOLVERS_PASSES_AGENDA_H

#include "planner/solvers/passes/timetable.h"

/* Both lists hold the last pass first, so a pass's part ends where the one before it begins. */
struct agenda {
    const struct outline *outline;
    VECTOR(uint32_t) replays; /* tasks */
    VECTOR(uint32_t) kept;    /* tensors that the pass touches and a later one needs */
    struct agenda_end {
        uint32_t replays, kept;
    } * ends; /* by pass, and then zeros */
};

/*
 * Replays only the tasks whose results are needed. EBB_NO_PLAN if those are more than the limit.
 * agenda_free() is due whatever happens.
 */
ebb_status agenda_make(const struct timetable *timetable, size_t replay_limit,
                       struct agenda *agenda);
void agenda_free(struct agenda *agenda);

#endif
