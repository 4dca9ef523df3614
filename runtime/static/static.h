/* The stepper for a model with one path: each kind of step is one program, planned as a whole. */
#ifndef RUNTIME_STATIC_STATIC_H
#define RUNTIME_STATIC_STATIC_H

#include "runtime/engine/engine.h"

extern const struct stepper static_stepper;

#define CACHED_STEPS 24

/* The members that a cluster's stepper shares, since each of its boards plans a static step. */
#define STATIC_PLANNING                                                                            \
    .plan = static_plan, .least_room = static_least_room, .save_plan = static_save_plan,           \
    .cached_programs = CACHED_STEPS, .compile = static_compile,                                    \
    .leave_program = engine_deactivate, .takes_short_sequences = true, .prepare = static_prepare

static inline bool static_is_front(const struct engine *engine, const struct step_request *request)
{
    return engine->main_request.front && !request->front;
}

/* ---- static.c ---- */

ebb_status static_prepare(struct engine *engine, const struct step_request *request,
                          ebb_error *error);

/* Waits for the write allowance, has `run` execute the active program, and notes its times. */
typedef ebb_status (*program_runner)(struct engine *engine, bool pauses, ebb_error *error);
ebb_status static_run_with(struct engine *engine, const struct step_context *step, bool pauses,
                           program_runner run, ebb_error *error);

/* ---- main_plan.c ---- */

ebb_status static_plan(struct engine *engine, ebb_error *error);
ebb_status static_least_room(struct engine *engine, uint64_t *bytes, ebb_error *error);
ebb_status static_save_plan(struct engine *engine, const char *path, ebb_error *error);

/* With no program active, compiles those of an update that the cache lacks: the main one last. */
ebb_status static_compile_training(struct engine *engine, ebb_error *error);

/* Plans the main program again in its configuration, after the cache has dropped it. */
ebb_status static_replan_main(struct engine *engine, struct program *program, ebb_error *error);

/* ---- placement.c ---- */

/* Like sizing_lay_out_state(), until the weights are loaded. Sets the room beside the state. */
ebb_status static_lay_out_state(struct engine *engine, struct planning *planning,
                                const struct program *main, bool pages, ebb_error *error);

ebb_status static_price_tasks(struct engine *engine, struct planning *planning,
                              const struct program *main, ebb_error *error);

/* Lays out the state as the program's configuration says, and prices all that its plans need. */
ebb_status static_price_placed(struct engine *engine, struct planning *planning,
                               const struct program *main, ebb_error *error);

/* Whether the run would wait for over an hour, if its steps wrote in earnest. */
bool static_waits_long(const struct engine *engine);

/*
 * For a main program that is sized and does not fit plainly. Leaves it priced, in the configuration
 * that suits the run best, and with its plan if the choice took the one that solving would find.
 */
ebb_status static_choose_placement(struct engine *engine, struct planning *planning,
                                   struct program *main, ebb_error *error);

/* ---- compile.c ---- */

ebb_status static_compile(struct engine *engine, struct program *program, ebb_error *error);

/* ---- forecast.c ---- */

ebb_status static_make_forecast(struct engine *engine, const struct program *program,
                                const struct planning *planning, ebb_error *error);

/* Takes the cost of the main program, the accumulating one or the front, and sums an update's. */
void static_forecast_batches(struct engine *engine, const struct program *program,
                             const struct planning *planning);

/* ---- drift.c ---- */

/* At a step boundary, drops the plans if the latest steps show that the profile misprices them. */
ebb_status static_follow_drift(struct engine *engine, ebb_error *error);

#endif
