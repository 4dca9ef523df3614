/*
 * A way to take a step. The static stepper runs one program, the dynamic one a program for each
 * segment of the path that the data takes, and a cluster's one program on each board.
 */
#ifndef RUNTIME_ENGINE_STEPPER_H
#define RUNTIME_ENGINE_STEPPER_H

#include "runtime/engine/compile/planning.h"
#include "runtime/engine/stored.h"

struct engine;

/* Something that a stepper has learned in a run, and can do without. Checkpoints keep it. */
struct learned {
    const char *name; /* with the version of its layout */
    void *contents;
    size_t bytes;
};

#define MOST_LEARNED 3

struct stepper {
    /* With no programs: chooses the configuration and the state's homes, plans, and forecasts. */
    ebb_status (*plan)(struct engine *engine, ebb_error *error);
    /* With no programs: the least room in which that succeeds. Leaves none, unless a ceiling stops
     * it. */
    ebb_status (*least_room)(struct engine *engine, uint64_t *bytes, ebb_error *error);
    ebb_status (*save_plan)(struct engine *engine, const char *path, ebb_error *error);

    /* For the engine's cache: its size, planning a program that it lacks, and ending one's turn. */
    size_t cached_programs;
    ebb_status (*compile)(struct engine *engine, struct program *program, ebb_error *error);
    ebb_status (*leave_program)(struct engine *engine, ebb_error *error);

    /* A padded batch may be cut to its longest sequence. */
    bool takes_short_sequences;
    /* Chooses the step that `run` takes. EBB_INVALID if the model does not lower for it. */
    ebb_status (*prepare)(struct engine *engine, const struct step_request *request,
                          ebb_error *error);
    /* Runs it to its end, or with `pauses` until it needs a caller's gradient. The next call goes
     * on. */
    ebb_status (*run)(struct engine *engine, const struct step_context *step, bool pauses,
                      ebb_error *error);

    /* As engine_open_stored(), for engine_whole_state(). */
    ebb_status (*open_weights)(struct engine *engine, uint64_t more_bytes,
                               struct stored_access *access, ebb_error *error);

    /* ---- The rest may be NULL ---- */

    /* What it holds of the budget, beside the state and the programs. */
    uint64_t (*held_bytes)(const struct engine *engine);
    /* Fills in up to MOST_LEARNED, and returns their count. */
    size_t (*list_learned)(const struct engine *engine, struct learned *list);
    /* Frees `stepper_data`. */
    void (*close)(struct engine *engine);

    /* ---- Only for one that works with other boards ---- */

    /* Around each batch, which the others must take too. The second sees how it went here. */
    ebb_status (*announce_batch)(struct engine *engine, enum step_kind kind,
                                 const struct ebb_batch *batch, ebb_error *error);
    ebb_status (*settle_batch)(struct engine *engine, ebb_status status, ebb_error *error);
    /* Hears of the main program's plan, while the times of its tasks are at hand. */
    ebb_status (*note_plan)(struct engine *engine, const struct program *program,
                            const struct planning *planning, ebb_error *error);
    const struct state *(*whole_state)(const struct engine *engine);
    /* For how long a step that began now would wait for the others' write allowances. */
    double (*wait_seconds)(const struct engine *engine);
    /* Adds to this board's own forecast what it will wait for the others. */
    void (*add_waits)(const struct engine *engine, struct ebb_forecast *forecast);
    /* Why the layout is as it is. Counts `index` down past its sentences, and then gives NULL. */
    const char *(*explanation)(const struct engine *engine, size_t *index);
};

#endif
