/*
 * The stepper for a model whose path depends on the data. Its programs are those of segments, and
 * go through the engine's cache, arena and executor like any others.
 *
 * 1. The budget has four more parts, fixed when it is planned: these tables with the pilot, the
 *    records of segments and of the path, the tape, and the cache of tiles.
 * 2. Any one program fits `work_bytes`, so every continuation of every path fits the budget.
 * 3. The forward pass changes no state. The backward pass follows the recorded path in reverse, and
 *    recomputes each segment from what the tape holds of its entry.
 */
#ifndef RUNTIME_DYNAMIC_DYNAMIC_H
#define RUNTIME_DYNAMIC_DYNAMIC_H

#include "model/step/segment.h"
#include "runtime/dynamic/pilot.h"
#include "runtime/dynamic/tape.h"
#include "runtime/engine/engine.h"

#define NO_VALUE UINT32_MAX

/* One that needs a gradient has room for it right behind. */
struct tape_value {
    uint64_t offset, bytes;
    bool has_gradient;
};

/* A segment on the path. Its entry is the exit of the visit before. */
struct visit {
    const struct segment *segment;
    size_t first_exit; /* in `bound` */
};

/* The step in progress. */
struct path {
    struct step_request request;
    struct step_context caller;
    VECTOR(struct visit) visits;
    VECTOR(uint32_t) bound; /* for each binding of each exit: its value, or NO_VALUE */
    VECTOR(struct tape_value) values;
    size_t current;   /* the visit that is running */
    bool holds_batch; /* the first values are copies of the model's inputs */
    bool is_paused, has_updated;
    double squared_norm;
    struct ebb_report report;
};

struct dynamic {
    struct blocks_of_model blocks;
    uint64_t work_bytes, record_bytes, tape_bytes, cache_bytes;

    struct region region; /* of the segments */
    struct table by_key;  /* into `segments` */
    VECTOR(const struct segment *) segments;

    struct tape tape;
    struct path path;

    struct reverse_blend *reverse_blends; /* by the model's index */

    struct pilot pilot;
    struct observation observation;
    /* By block: this step's path, the last one's, the caller's word, and what to fetch. */
    uint8_t *has_run, *had_run, *foretold, *is_expected;
    bool is_foretold;
    uint32_t runner_up; /* a second guess at the next block, or NO_BLOCK */

    /* How long the step computes between one question to the pilot and the next block. */
    double lead_seconds[PILOT_QUERIES], asked_seconds;
    double read_bytes_per_second;
};

/* ---- stepper.c ---- */

extern const struct stepper dynamic_stepper;

/* NULL if the engine has another stepper. */
static inline struct dynamic *dynamic_if_any(const struct engine *engine)
{
    return engine->stepper == &dynamic_stepper ? engine->stepper_data : NULL;
}

static inline struct dynamic *dynamic_of(const struct engine *engine)
{
    return engine->stepper_data;
}

/* ---- dynamic.c ---- */

/* Gives the engine this stepper, unless its model has one path. */
ebb_status dynamic_open(struct engine *engine, ebb_error *error);
void dynamic_close(struct engine *engine);

/* The first of the four parts of the budget, and all four. */
uint64_t dynamic_table_bytes(const struct engine *engine);
uint64_t dynamic_held_bytes(const struct engine *engine);

/* What the records take now. Forgetting the segments leaves their programs valid. */
uint64_t dynamic_record_bytes(const struct dynamic *dynamic);
void dynamic_forget_records(struct dynamic *dynamic);

/* Finds or traces the segment that follows `before`, or with NULL the first. */
ebb_status dynamic_segment(struct engine *engine, const struct step_request *request,
                           const struct segment *before, const void *decision,
                           const struct segment **segment, ebb_error *error);

/* ---- survey.c ---- */

/* Makes `segments` those of the main step: each side of every decision, and extreme sizes. */
ebb_status dynamic_survey(struct engine *engine, ebb_error *error);

/* Adds up a figure for each surveyed segment along the worst path. Negative if memory ran out. */
double dynamic_worst_case(const struct engine *engine, const double *figures);

/* The same along the cheapest path to the output. 0 if there is none, or memory ran out. */
double dynamic_best_case(const struct engine *engine, const double *figures);

/* Which programs a visit takes. They are numbered in its order, which is always the same. */
struct selection {
    struct table passed_over; /* by number */
    uint64_t current;
};

/* Gives a surveyed segment's number, or for an update their count, with each program in turn. */
typedef ebb_status (*program_visitor)(void *context, struct program *program, size_t segment,
                                      ebb_error *error);

/* With a `selection` it is for sizing, and also takes the evaluation that follows a prediction. */
ebb_status dynamic_visit_programs(struct engine *engine, struct selection *selection,
                                  program_visitor visit, void *context, ebb_error *error);

/* ---- budget.c ---- */

ebb_status dynamic_least_room(struct engine *engine, uint64_t *bytes, ebb_error *error);

/* Chooses the tile size, the state's homes and the four parts, and forecasts the worst step. */
ebb_status dynamic_plan(struct engine *engine, ebb_error *error);

/* ---- walk.c ---- */

/* The first chooses the kind of step. The second runs it, or the rest of it after a pause. */
ebb_status dynamic_begin(struct engine *engine, const struct step_request *request,
                         ebb_error *error);
ebb_status dynamic_run(struct engine *engine, const struct step_context *step, bool pauses,
                       ebb_error *error);

/* ---- crossing.c ---- */

/* Adds a visit, and makes room on the tape for what it sends. */
ebb_status path_extend(struct dynamic *dynamic, const struct segment *segment, ebb_error *error);

/* Copies the model's inputs to the tape, for a step that outlasts its batch. */
ebb_status path_hold_batch(struct engine *engine, ebb_error *error);

/* The value of a binding at a visit's exit. NULL for a constant. */
struct tape_value *path_value(const struct path *path, size_t visit, size_t binding);

/* The `transfer` of a segment's program, with the engine as its context. */
ebb_status path_transfer(void *context, int port, uint64_t first, size_t count, void *elements,
                         ebb_error *error);

/* ---- prefetch.c ---- */

/* Each starts the reads for what is about to run, and for what should follow it. */
ebb_status prefetch_forward(struct engine *engine, ebb_error *error);
void prefetch_backward(struct engine *engine, size_t visit);
void prefetch_updates(struct engine *engine, size_t block, bool needs_sums_alone);

/* Shows the pilot the path, once the forward pass has found it. */
ebb_status prefetch_learn(struct engine *engine, ebb_error *error);

/* ---- features.c ---- */

/* Of the batch's first sample, and of the largest activation that the current visit starts from. */
ebb_status measure_sample(struct engine *engine, float *features, ebb_error *error);
ebb_status measure_activation(struct dynamic *dynamic, float *features, ebb_error *error);

#endif
