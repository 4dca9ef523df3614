/* One kind of step at one batch size, from its graph to its plan. */
#ifndef RUNTIME_ENGINE_COMPILE_PROGRAM_H
#define RUNTIME_ENGINE_COMPILE_PROGRAM_H

#include "graph/slicing/tasks.h"
#include "runtime/engine/state.h"

/* What the search may ask of the heap, beside a program. */
#define SEARCH_WORKING_BYTES ((uint64_t)160 << 10)

/* All that decides a step's tasks, their order and its state's homes, beside the request. */
struct configuration {
    uint64_t tile_bytes;
    uint32_t flipped_rules; /* see struct graph */
    struct slicing_choices choices;
    /* These two are the main program's to decide, and hold for all of an engine's. */
    enum placement placement;
    bool avoids_writes; /* a plan writes only if none can be found that does not */
};

struct program {
    struct step_request request;
    struct configuration configuration;
    struct graph graph;
    bool has_split_updates;
    struct tasks tasks;
    ebb_plan *plan;
    bool may_page; /* its problem had storage, and so tiles aligned for it */
    struct ebb_plan_summary summary;
    uint64_t slot_bytes;      /* of the page file, after the state's part */
    uint64_t page_file_bytes; /* both parts, when it was planned */

    bool keeps_freed_heap; /* it is one of many that are only sized, and the next will reuse it */
    bool records_timeline;
    bool is_timed; /* its measured times are those of a whole step */
    struct ebb_action_time *planned_times, *measured_times; /* by action */

    /* By tile. A temporary tile that pages has a slot of its own in the file. */
    char **addresses;
    struct tile_traffic {
        uint64_t ticket, slot_offset, checksum;
        uint32_t first_reading; /* a hash of a part of the batch, if that `is_reread` */
        bool is_reread;
    } * traffic;
};

/* Builds the graph. Destroy the program whatever happens. */
ebb_status program_create(const struct step_request *request, struct program **program,
                          ebb_error *error);
void program_destroy(struct program *program);

/* Drops the tasks and any plan. */
void program_unslice(struct program *program);

/* Rewrites and slices the graph anew, and drops any plan. */
ebb_status program_configure(struct program *program, const struct board *board,
                             const struct configuration *configuration, uint64_t heap_limit_bytes,
                             ebb_error *error);

/* What a sliced program holds of the heap: at most while planning, and after it. */
uint64_t program_planning_bytes(const struct program *program);
uint64_t program_kept_bytes(const struct program *program);

/* The room that it leaves for the accumulating program, since the two run in turn. */
uint64_t program_partner_bytes(const struct program *program);

/* Replaces any plan by this one, or by none. Its pages follow the state's in the page file. */
ebb_status program_set_plan(struct program *program, ebb_plan *plan, const struct state *state,
                            ebb_error *error);

#endif
