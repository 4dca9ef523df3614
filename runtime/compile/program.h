/* One kind of step at one batch size, from its graph to its plan. */
#ifndef RUNTIME_COMPILE_PROGRAM_H
#define RUNTIME_COMPILE_PROGRAM_H

#include "graph/slicing/tasks.h"
#include "runtime/profile/profile.h"
#include "runtime/train/state.h"

struct program {
    struct step_request request;
    struct graph graph;
    struct tasks tasks;
    ebb_plan *plan;
    struct ebb_plan_summary summary;
    uint64_t page_file_bytes; /* the state's part and this program's */

    /* By tile. A temporary tile that pages has a slot of its own in the file. */
    char **addresses;
    struct tile_traffic {
        uint64_t ticket, slot_offset, checksum;
    } * traffic;
};

/* Builds the graph. Destroy the program whatever happens. */
ebb_status program_create(const struct step_request *request, struct program **program,
                          ebb_error *error);
void program_destroy(struct program *program);

/* Replaces any earlier slicing. */
ebb_status program_slice(struct program *program, const struct board *board, uint64_t tile_bytes,
                         uint64_t heap_limit_bytes, ebb_error *error);

/* What a sliced program holds of the heap: at most while planning, and after it. */
uint64_t program_planning_bytes(const struct program *program);
uint64_t program_kept_bytes(const struct program *program);

/* The least that planning and running need beside the state. Measures nothing. */
ebb_status program_least_room(const struct program *program, const struct board *board,
                              const struct state *state, uint64_t *bytes, ebb_error *error);

struct planning {
    struct board *board;
    struct profile *profile;
    const struct state *state;
    uint64_t room_bytes;   /* for this program: its heap and its arena */
    const double *seconds; /* of each task, or NULL if that cannot matter */
};

/* Both return EBB_NO_PLAN if it does not fit. The first neither pages nor recomputes. */
ebb_status program_plan_plain(struct program *program, const struct planning *planning,
                              ebb_error *error);
ebb_status program_plan(struct program *program, const struct planning *planning, ebb_error *error);

/* A new array of each task's time. */
ebb_status program_measure(const struct program *program, const struct planning *planning,
                           double **seconds, ebb_error *error);

#endif
