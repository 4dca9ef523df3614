/* From a sliced program to its plan: pricing it from the profile, and posing the planner's problem.
 */
#ifndef RUNTIME_ENGINE_COMPILE_PLANNING_H
#define RUNTIME_ENGINE_COMPILE_PLANNING_H

#include "runtime/engine/compile/program.h"
#include "runtime/engine/profile/profile.h"

struct planning {
    struct board *board;
    struct profile *profile;
    const struct state *state;
    uint64_t room_bytes;             /* for one program: its heap and its arena */
    struct ebb_plan_options options; /* but for the budget, which follows from the room */

    /* Until it is priced these hold stand-ins, for questions that do not depend on them. */
    double *seconds; /* of each task */
    struct ebb_problem_storage storage;
    struct power_profile power;
    uint64_t default_allowance_bytes; /* of writes a day to this kind of storage */
};

/* With the default solver, no deadline and no limit on writes. */
struct planning planning_start(struct board *board, struct profile *profile,
                               const struct state *state, uint64_t room_bytes);
void planning_end(struct planning *planning);

/* Whether its plans may write. Call it once the state is laid out, and before pricing storage. */
void planning_avoid_writes(struct planning *planning, bool avoids);

/* Each measures what the profile lacks. Writing is measured only if a plan may write. */
ebb_status planning_price_tasks(struct planning *planning, const struct program *program,
                                ebb_error *error);
ebb_status planning_price_storage(struct planning *planning, const struct program *program,
                                  ebb_error *error);

/* measure_pace(), of tasks that have been priced. */
ebb_status planning_measure_pace(const struct planning *planning, const struct program *program,
                                 double *pace, ebb_error *error);

/* The least that planning and running need beside the state. Needs no prices. */
ebb_status planning_least_room(const struct planning *planning, const struct program *program,
                               uint64_t *bytes, ebb_error *error);

/* Gives the program a plan: the one that `saved` holds, or with NULL a new one that fits the room.
 */
ebb_status planning_plan(const struct planning *planning, struct program *program, FILE *saved,
                         ebb_error *error);

/* Gives it a plan that neither pages nor recomputes, if one fits. Needs no prices. */
bool planning_fits_plainly(const struct planning *planning, struct program *program);

#endif
