/*
 * What runs programs inside a budget: the board, its profile, the state, and a cache of programs
 * that share one arena. Which programs make up a step is its stepper's affair.
 *
 * 1. The budget is the board's fixed part, the state's RAM, the heap of the cached programs, and
 *    one arena. The arena is unmapped before anything else needs its room.
 * 2. At most one program is active: its resident state is in the arena. Once deactivated, every
 *    tile is at home.
 * 3. Once `failure` is set the state may be half updated, and every call but a restore reports it.
 */
#ifndef RUNTIME_ENGINE_ENGINE_H
#define RUNTIME_ENGINE_ENGINE_H

#include "model/identity.h"
#include "runtime/engine/accumulation.h"
#include "runtime/engine/compile/bottleneck.h"
#include "runtime/engine/compile/plan_file.h"
#include "runtime/engine/compile/sizing.h"
#include "runtime/engine/executor.h"
#include "runtime/engine/ledger.h"
#include "runtime/engine/stepper.h"
#include "runtime/engine/stored.h"

#define CACHED_PROGRAMS 4096 /* at most, as far as the budget has room */

/* The latest main steps, as measured. */
struct drift {
    uint64_t steps;
    double task_seconds, stall_seconds, storage_seconds;
};

/* How far training has come. A checkpoint holds all of it. */
struct progress {
    uint64_t batches_done; /* with accumulation, several make an update */
    struct accumulation accumulation;
    uint64_t seed;
    double learning_rate;
    /*
     * By the model's index, or NULL where every update reaches every weight. As in PyTorch, a
     * weight that gets no gradient has no update. The stepper owns them.
     */
    uint64_t *updates_done;
    bool *has_sum;
};

struct engine {
    const struct stepper *stepper;
    void *stepper_data;

    const struct model *model;
    struct model_identity identity;
    struct board board;
    struct profile profile;
    struct state state;
    struct progress progress;

    /* The main step, which is that of a full batch. */
    struct step_request main_request;
    bool batch_is_pinned;               /* the model lowers at no other batch size */
    struct configuration configuration; /* the other programs take its tile size */
    struct plan_file named_plan;        /* held open, since the step may be planned again */
    struct search_story story;
    struct usage usage; /* as planned */
    char bottleneck_text[256];
    struct ebb_forecast forecast;
    uint64_t least_paged_out_bytes;     /* in a step of a dynamic model, at a low estimate */
    uint64_t spared_page_bytes;         /* what its packed batches leave unused of its page file */
    double evaluating_seconds;          /* of a full batch; 0 if that is not known */
    struct ebb_forecast batch_costs[2]; /* of a batch that updates, and one that accumulates */
    struct ebb_forecast front_cost;     /* of one sample, if the step receives a front's output */
    VECTOR(struct ebb_operator_cost) operator_costs;
    struct drift drift;

    struct program *programs[CACHED_PROGRAMS]; /* the most recently used first */
    uint64_t compiling_bytes;                  /* the room that is cleared before a compilation */
    struct program *active;
    struct arena arena;
    struct execution execution;
    uint64_t awaited_samples;    /* of an `execution` that is paused for ebb_backward(), or 0 */
    struct ebb_report switching; /* what changes of program have moved, and waited for */

    struct power_profile power;
    struct allowance allowance;
    struct ledger ledger;

    atomic_bool cancelled;
    ebb_error failure;
};

/* ---- engine.c ---- */

/* All that comes before planning. The engine is zeros but for its stepper. Close it whatever
 * happens. */
ebb_status engine_open(struct engine *engine, const struct model *model,
                       const struct ebb_options *options, ebb_error *error);
void engine_close(struct engine *engine);

/* `options` are a board's. `model` may be NULL, for an estimate. */
struct step_request engine_main_request(const struct model *model,
                                        const struct ebb_options *options);

/* The sticky failure, if there is one. */
ebb_status engine_check(const struct engine *engine, ebb_error *error);

/* Makes `cause` sticky, and reports it. */
ebb_status engine_break(struct engine *engine, const ebb_error *cause, ebb_error *error);

ebb_status engine_refuse_budget(const struct engine *engine, const struct sizing *sizing,
                                ebb_error *error);

/* Ends a stepper's planning: checks the forecast against the deadline, and paces by that plan. */
ebb_status engine_adopt_plan(struct engine *engine, const struct ebb_plan_summary *paced,
                             ebb_error *error);

/* Every tensor of the model, on whichever board it lives. */
static inline const struct state *engine_whole_state(const struct engine *engine)
{
    return engine->stepper->whole_state ? engine->stepper->whole_state(engine) : &engine->state;
}

/* ---- programs.c ---- */

/* What the budget leaves for the programs and the arena. */
uint64_t engine_room_bytes(const struct engine *engine);

/* For something that a run can do without. False unless the plans leave it ample room. */
bool engine_take_spare_ram(struct engine *engine, uint64_t bytes);
void engine_give_back_spare_ram(struct engine *engine, uint64_t bytes);

/* With no program active, frees them all, and the arena. */
void engine_drop_programs(struct engine *engine);

/* What the cached programs keep, and dropping the least recently used until `bytes` fit beside. */
uint64_t engine_cached_bytes(const struct engine *engine);
void engine_make_room(struct engine *engine, uint64_t bytes);

/* Gives a configured program a plan that writes nothing, or fails with EBB_NO_PLAN. */
ebb_status engine_plan_without_writes(struct planning *planning, struct program *program,
                                      bool is_priced, ebb_error *error);

/* Plans a configured program. Its tasks are measured only if something must page or run twice. */
ebb_status engine_plan_in_room(struct engine *engine, struct planning *planning,
                               struct program *program, bool is_priced, ebb_error *error);

bool engine_is_main(const struct engine *engine, const struct program *program);

/* With no program active, makes this one the first of the cache, compiling it if need be. */
ebb_status engine_compile(struct engine *engine, const struct step_request *request,
                          ebb_error *error);

/* Makes a program active, compiling it if need be, and starts a new `execution` of it. */
ebb_status engine_activate(struct engine *engine, const struct step_request *request,
                           ebb_error *error);

/* Ends the turn of the active program, whose step is complete. Its tiles may stay cached. */
ebb_status engine_leave_program(struct engine *engine, ebb_error *error);

/* Sends the state home, and gives up a step that has not begun to update. */
ebb_status engine_deactivate(struct engine *engine, ebb_error *error);

/* With no program active, an arena of at least `bytes` for other work. */
ebb_status engine_borrow_arena(struct engine *engine, uint64_t bytes, ebb_error *error);

/* ---- forecast.c ---- */

ebb_status engine_add_operator_costs(struct engine *engine, const struct tasks *tasks,
                                     const double *seconds, ebb_error *error);

/* For a forecast that has its page file's size. */
const char *engine_io_backend(const struct engine *engine);

/* All of the forecast but its costs, from the engine's configuration, power and usage. */
ebb_status engine_start_forecast(struct engine *engine, ebb_error *error);

/* ---- loading.c ---- */

/* What is reserved before the first step. A program that needs more makes the file grow. */
uint64_t engine_page_file_bytes(const struct engine *engine);

/* Deactivates. The arena is then the staging memory, followed by `more_bytes` at `more`. */
ebb_status engine_open_stored(struct engine *engine, uint64_t more_bytes,
                              struct stored_access *access, ebb_error *error);

/* Puts the first values into a cell of the state. */
typedef ebb_status (*cell_source)(void *context, const struct stored_access *access,
                                  const struct state_tensor *tensor, uint32_t slot,
                                  const struct tensor *cell, ebb_error *error);

/* The source before any training: the model, and zeros. Its context is the engine. */
ebb_status engine_load_cell(void *context, const struct stored_access *access,
                            const struct state_tensor *tensor, uint32_t slot,
                            const struct tensor *cell, ebb_error *error);

struct state_source {
    void *context;
    cell_source fill;
    /* Whether it has other values for a tensor than the model has. NULL is never. */
    bool (*differs)(void *context, const struct state_tensor *tensor);
};

/* Fills every cell of the state that `access` reaches, but for extents that stay the model's. */
ebb_status engine_fill_cells(const struct stored_access *access, const struct state_source *source,
                             ebb_error *error);

/* Allocates the state's homes and fills every cell. The source may use `more_bytes` of the arena.
 */
ebb_status engine_fill_state(struct engine *engine, uint64_t more_bytes,
                             const struct state_source *source, ebb_error *error);

/* Fills the state from the model, unless it has been filled. */
ebb_status engine_load(struct engine *engine, ebb_error *error);

/*
 * An extent is checked against its first reading, and this vouches for that: it breaks the engine
 * if the model's files had changed by then. Call it before using what was computed from extents.
 */
ebb_status engine_check_extents(struct engine *engine, ebb_error *error);

#endif
