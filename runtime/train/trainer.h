/*
 * What a trainer holds.
 *
 * 1. The budget is the board's fixed part, the state's RAM, the heap of the cached programs, and
 *    one arena. The arena is unmapped before anything else needs its room.
 * 2. At most one program is active: its resident state is in the arena. With none active, every
 *    tile is at home.
 * 3. Once `failure` is set the state may be half updated, and every call reports it.
 */
#ifndef RUNTIME_TRAIN_TRAINER_H
#define RUNTIME_TRAIN_TRAINER_H

#include "runtime/compile/allowance.h"
#include "runtime/train/executor.h"
#include "runtime/train/stored.h"

#define CACHED_PROGRAMS 6

struct ebb_trainer {
    const struct model *model;
    struct board board;
    struct profile profile;
    struct state state;
    struct step_request main_request;
    uint64_t tile_bytes;
    uint64_t main_planning_bytes;
    struct ebb_forecast forecast;
    VECTOR(struct ebb_operator_cost) operator_costs;
    enum dtype label_dtype;  /* DTYPE_NONE until first needed */
    uint64_t label_elements; /* of one sample */

    struct program *programs[CACHED_PROGRAMS]; /* the most recently used first */
    struct program *active;
    struct arena arena;
    struct execution execution;
    bool awaits_gradient; /* `execution` is paused between ebb_forward() and ebb_backward() */

    struct power_profile power;
    struct allowance allowance;
    struct ledger ledger;
    bool has_timed_main; /* the main program's measured times are those of a whole step */

    uint64_t batches_done; /* with accumulation, several make an update */
    atomic_bool cancelled;
    ebb_error failure;
};

/* ---- programs.c ---- */

/* What the budget leaves for the programs and the arena. */
uint64_t trainer_room_bytes(const struct ebb_trainer *trainer);

bool trainer_is_main(const struct ebb_trainer *trainer, const struct program *program);

/* With no program active, makes this one the first of the cache, compiling it if need be. */
ebb_status trainer_compile(struct ebb_trainer *trainer, const struct step_request *request,
                           ebb_error *error);

/* Makes a program active, compiling it if need be, and starts a new `execution` of it. */
ebb_status trainer_activate(struct ebb_trainer *trainer, const struct step_request *request,
                            ebb_error *error);

/* Sends the state home, and gives up a step that has not begun to update. */
ebb_status trainer_deactivate(struct ebb_trainer *trainer, ebb_error *error);

/* With no program active, an arena of at least `bytes` for other work. */
ebb_status trainer_borrow_arena(struct ebb_trainer *trainer, uint64_t bytes, ebb_error *error);

/* ---- trainer.c ---- */

/* The sticky failure, if there is one. */
ebb_status trainer_check(const struct ebb_trainer *trainer, ebb_error *error);

/* Makes `cause` sticky, and reports it. */
ebb_status trainer_break(struct ebb_trainer *trainer, const ebb_error *cause, ebb_error *error);

/* ---- main_plan.c ---- */

/* Chooses the tile size and the state's homes, plans the main program, and makes the forecast. */
ebb_status trainer_plan_main(struct ebb_trainer *trainer, ebb_error *error);

/* Plans it again, after the cache has dropped it. */
ebb_status trainer_replan_main(struct ebb_trainer *trainer, struct program *program,
                               ebb_error *error);

/* ---- forecast.c ---- */

ebb_status trainer_make_forecast(struct ebb_trainer *trainer, const struct planning *planning,
                                 ebb_error *error);

/* ---- weights.c ---- */

/* Deactivates. The arena is then the staging memory, and ends with `more_bytes` for the caller. */
ebb_status trainer_open_stored(struct ebb_trainer *trainer, uint64_t more_bytes,
                               struct stored_access *access, ebb_error *error);

/* Fills the state from the model, unless that is done. */
ebb_status trainer_load(struct ebb_trainer *trainer, ebb_error *error);

#endif
