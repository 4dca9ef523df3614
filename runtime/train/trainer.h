/*
 * What a trainer holds.
 *
 * 1. The budget is the board's fixed part, the state's RAM, the heap of the cached programs, and
 *    one arena. The arena is unmapped before anything else needs its room.
 * 2. At most one program is active: its resident state is in the arena. Once deactivated, every
 *    tile is at home.
 * 3. Once `failure` is set the state may be half updated, and every call but a restore reports it.
 */
#ifndef RUNTIME_TRAIN_TRAINER_H
#define RUNTIME_TRAIN_TRAINER_H

#include "runtime/checkpoint/history.h"
#include "runtime/compile/bottleneck.h"
#include "runtime/compile/plan_file.h"
#include "runtime/compile/sizing.h"
#include "runtime/train/accumulation.h"
#include "runtime/train/buckets.h"
#include "runtime/train/executor.h"
#include "runtime/train/ledger.h"
#include "runtime/train/stored.h"

#define CACHED_STEPS 24      /* of a static model */
#define CACHED_PROGRAMS 4096 /* of a dynamic one's segments, as far as the budget has room */

/* The latest main steps, as measured. */
struct drift {
    uint64_t steps;
    double task_seconds, stall_seconds, storage_seconds;
};

struct ebb_trainer {
    const struct model *model;
    struct board board;
    struct profile profile;
    struct state state;
    struct step_request main_request;
    struct configuration configuration; /* the main program's; the others take its tile size */
    struct search_story story;
    struct usage usage; /* of the main step, as planned */
    char bottleneck_text[256];
    uint64_t main_planning_bytes;
    struct ebb_forecast forecast;
    struct ebb_forecast
        batch_costs[2];          /* of the updating batch, and of one that only accumulates */
    struct plan_file named_plan; /* held open, since the main program may be planned again */
    VECTOR(struct ebb_operator_cost) operator_costs;
    enum dtype label_dtype;  /* DTYPE_NONE until first needed */
    uint64_t label_elements; /* of one sample */
    struct buckets buckets;  /* found with them */

    struct program *programs[CACHED_PROGRAMS]; /* the most recently used first */
    struct program *active;
    struct arena arena;
    struct execution execution;
    uint64_t awaited_samples; /* of an `execution` that is paused for ebb_backward(), or 0 */
    bool batch_is_pinned;     /* the model has failed to lower at a shorter batch */

    struct power_profile power;
    struct allowance allowance;
    struct ledger ledger;
    struct drift drift;
    bool has_timed_main; /* the main program's measured times are those of a whole step */

    uint64_t batches_done; /* with accumulation, several make an update */
    struct accumulation accumulation;
    struct checkpoint_history checkpoints;
    struct team *team;           /* NULL on one board */
    struct dynamic *dynamic;     /* NULL for a model with one path */
    struct ebb_report switching; /* what changes of program have moved, and waited for */
    atomic_bool cancelled;
    ebb_error failure;
};

/* ---- programs.c ---- */

/* What the budget leaves for the programs and the arena. */
uint64_t trainer_room_bytes(const struct ebb_trainer *trainer);

/* With no program active, frees them all, and the arena. */
void trainer_drop_programs(struct ebb_trainer *trainer);

bool trainer_is_main(const struct ebb_trainer *trainer, const struct program *program);

/* With no program active, makes this one the first of the cache, compiling it if need be. */
ebb_status trainer_compile(struct ebb_trainer *trainer, const struct step_request *request,
                           ebb_error *error);

/* Makes a program active, compiling it if need be, and starts a new `execution` of it. */
ebb_status trainer_activate(struct ebb_trainer *trainer, const struct step_request *request,
                            ebb_error *error);

/* Ends the turn of the active program, whose step is complete. Its tiles may stay cached. */
ebb_status trainer_leave_program(struct ebb_trainer *trainer, ebb_error *error);

/* Sends the state home, and gives up a step that has not begun to update. */
ebb_status trainer_deactivate(struct ebb_trainer *trainer, ebb_error *error);

/* With no program active, an arena of at least `bytes` for other work. */
ebb_status trainer_borrow_arena(struct ebb_trainer *trainer, uint64_t bytes, ebb_error *error);

/* ---- trainer.c ---- */

/* `options` are a board's. `model` may be NULL, for an estimate. */
struct step_request trainer_main_request(const struct model *model,
                                         const struct ebb_options *options);

/* As ebb_least_budget(), but within the budget of the options, and so perhaps an estimate. */
ebb_status trainer_sufficient_budget(const ebb_model *model, const struct ebb_options *options,
                                     uint64_t *bytes, ebb_error *error);

/* All that comes before planning. The caller destroys the trainer whatever happens. */
ebb_status trainer_start(const ebb_model *model, const struct ebb_options *options,
                         ebb_trainer **result, ebb_error *error);

/* The sticky failure, if there is one. */
ebb_status trainer_check(const struct ebb_trainer *trainer, ebb_error *error);

/* Makes `cause` sticky, and reports it. */
ebb_status trainer_break(struct ebb_trainer *trainer, const ebb_error *cause, ebb_error *error);

/* ---- main_plan.c ---- */

/* With no programs, chooses the configuration and the state's homes, and plans the main program. */
ebb_status trainer_plan_main(struct ebb_trainer *trainer, ebb_error *error);

/* With no program active, compiles those of an update that the cache lacks: the main one last. */
ebb_status trainer_compile_training(struct ebb_trainer *trainer, ebb_error *error);

/* With no programs, the least room with which that succeeds. Leaves none, unless the ceiling stops
 * it. */
ebb_status trainer_least_room(struct ebb_trainer *trainer, uint64_t *bytes, ebb_error *error);
ebb_status trainer_refuse_budget(const struct ebb_trainer *trainer, const struct sizing *sizing,
                                 ebb_error *error);

/* Plans it again in that configuration, at today's prices, after the cache has dropped it. */
ebb_status trainer_replan_main(struct ebb_trainer *trainer, struct program *program,
                               ebb_error *error);

/* ---- forecast.c ---- */

ebb_status trainer_add_operator_costs(struct ebb_trainer *trainer, const struct tasks *tasks,
                                      const double *seconds, ebb_error *error);

/* All of the forecast but its costs, from the trainer's configuration, power and usage. */
ebb_status trainer_start_forecast(struct ebb_trainer *trainer, ebb_error *error);

ebb_status trainer_make_forecast(struct ebb_trainer *trainer, const struct program *program,
                                 const struct planning *planning, ebb_error *error);

/* Takes the cost of a full batch from the main or the accumulating program, and sums an update's.
 */
void trainer_forecast_batches(struct ebb_trainer *trainer, const struct program *program,
                              const struct planning *planning);

/* ---- replan.c ---- */

/* At a step boundary, drops the plans if the latest steps show that the profile misprices them. */
ebb_status trainer_follow_drift(struct ebb_trainer *trainer, ebb_error *error);

/* ---- weights.c ---- */

/* Deactivates. The arena is then the staging memory, followed by `more_bytes` at `more`. */
ebb_status trainer_open_stored(struct ebb_trainer *trainer, uint64_t more_bytes,
                               struct stored_access *access, ebb_error *error);

/* Puts the first values into a cell of the state. */
typedef ebb_status (*cell_source)(void *context, const struct stored_access *access,
                                  const struct state_tensor *tensor, uint32_t slot,
                                  const struct tensor *cell, ebb_error *error);

/* The source of a trainer that has not trained, which is its context: the model, and zeros. */
ebb_status trainer_load_cell(void *context, const struct stored_access *access,
                             const struct state_tensor *tensor, uint32_t slot,
                             const struct tensor *cell, ebb_error *error);

/* Fills every cell of the state that `access` reaches. */
ebb_status trainer_fill_cells(const struct stored_access *access, cell_source source, void *context,
                              ebb_error *error);

/* Allocates the state's homes and fills every cell. The source may use `more_bytes` of the arena.
 */
ebb_status trainer_fill_state(struct ebb_trainer *trainer, uint64_t more_bytes, cell_source source,
                              void *context, ebb_error *error);

#endif
