/* Choosing the tile size for a budget, and finding the least budget that has one. */
#ifndef RUNTIME_ENGINE_COMPILE_SIZING_H
#define RUNTIME_ENGINE_COMPILE_SIZING_H

#include "runtime/engine/compile/planning.h"

struct sizing {
    uint64_t tile_bytes;       /* 0 if none fits */
    uint64_t least_room_bytes; /* over all tile sizes, if none fits */
    uint64_t room_bytes;       /* what the chosen size needs */
    bool is_cut_short;         /* the ceiling kept it from smaller tiles, which may need less */
};

struct need {
    uint64_t room_bytes;
    size_t tasks;
};

/* Tells the room needed at a tile size. EBB_NO_PLAN if the heap would pass the limit. */
typedef ebb_status (*room_finder)(void *context, uint64_t tile_bytes, uint64_t heap_limit_bytes,
                                  struct need *need, ebb_error *error);

/* The size that suits this much room beside the state. */
uint64_t sizing_preferred_tile_bytes(uint64_t room_bytes);

/* Lifts the ceiling if a size fits. */
ebb_status sizing_search(room_finder find, void *context, const struct board *board,
                         uint64_t room_bytes, struct sizing *sizing, ebb_error *error);

/* Leaves the program sliced at the size chosen. A room of 0 asks only for the least. */
ebb_status sizing_choose(struct program *program, struct board *board, uint64_t room_bytes,
                         struct sizing *sizing, ebb_error *error);

/* Configures the program, and tells what it needs. EBB_NO_PLAN if its heap would pass the limit. */
ebb_status sizing_room_needed(struct program *program, struct board *board,
                              const struct configuration *configuration, uint64_t heap_limit_bytes,
                              uint64_t *room_bytes, ebb_error *error);

/* The same for a sliced program alone, with a state that is laid out at its tile size. */
ebb_status sizing_room_beside(struct program *program, struct board *board,
                              const struct state *state, uint64_t heap_limit_bytes,
                              uint64_t *room_bytes, ebb_error *error);

/* Whether the room beside this state would do for planning, for saving and for evaluating. */
bool sizing_leaves_room(const struct planning *planning, const struct program *main);

/*
 * Frees the state, and lays it out for the engine that this program is the main one of: with
 * `pages` as its configuration says, and otherwise all in RAM.
 */
ebb_status sizing_lay_out_state(const struct program *program, bool pages, struct state *state,
                                ebb_error *error);

#endif
