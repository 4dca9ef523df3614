/* Searches for the timetable with the least replay time in which what is held fits each pass. */
#ifndef PLANNER_SOLVERS_PASSES_FITTING_H
#define PLANNER_SOLVERS_PASSES_FITTING_H

#include "planner/solvers/passes/min_cut.h"
#include "planner/solvers/passes/timetable.h"

struct fitting {
    struct timetable timetable;
    struct min_cut cut;
    int64_t *room_bytes; /* for what is held on entering each pass; the caller sets it */
    float *penalties;    /* by pass: seconds for each byte over its room */
    float least_penalty, most_penalty;
    uint64_t *best; /* saved bits of the timetable */
    uint64_t draws;

    /* For the pass that is being solved. */
    uint32_t pass;
    float *excess_bytes; /* by pass: held beyond the room, as the prices take it */
    bool is_emptied;     /* `excess_bytes` leaves out all that is held for this pass */
    float crowding;      /* a value is priced as if this many of its size were held */
    uint32_t *marks;     /* by value: the last visit that counted it */
    uint32_t visit;
};

/* False if memory ran out; fitting_free() is due either way. */
bool fitting_init(struct fitting *fitting, const struct outline *outline, uint64_t budget_bytes);
void fitting_free(struct fitting *fitting);
size_t fitting_bytes(const struct outline *outline);

/*
 * Goes on from the timetable as it is, for so many sweeps over the passes or until the steps are
 * spent, and leaves the best that it met: the fastest that fits, or else the nearest to fitting.
 * False if memory ran out.
 */
bool fitting_improve(struct fitting *fitting, unsigned sweeps, uint64_t steps);

/* The sum over the passes of what is held beyond their room. */
double fitting_overflow_bytes(const struct fitting *fitting);

#endif
