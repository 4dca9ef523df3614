/*
 * The outline of a problem: its tasks gathered into nodes, and its step cut into passes.
 *
 * A node is a group of tasks. A value is one output of all of a node's
 * tasks. A pass is a stretch of first runs that holds whole groups, such as all slices of the
 * layers between two BatchNorms. Inside a pass the slices go through one after another, so a value
 * takes its full size only if it is held from one pass into the next.
 */
#ifndef PLANNER_SOLVERS_PASSES_OUTLINE_H
#define PLANNER_SOLVERS_PASSES_OUTLINE_H

#include "planner/problem.h"

/* Each `first_` member starts a list that ends where the next node's or value's begins. */
struct outline_node {
    double seconds;      /* of a replay, with what it reads from storage */
    uint32_t pass;       /* of its first run */
    uint32_t last_pass;  /* the last in which it may run */
    uint32_t first_task; /* in `tasks` */
    uint32_t first_input, first_output;
};

struct outline_value {
    uint64_t bytes;
    uint32_t writer, first_reader;
    bool is_summary; /* a small sum over all slices, which would stall the pass that replayed it */
};

/* A node reads a value. */
struct outline_edge {
    uint32_t node, value;
};

struct outline {
    const ebb_problem *problem;
    bool paging;
    uint32_t pass_count, node_count, value_count, edge_count;
    uint32_t *pass_starts; /* the first task of each pass, and then the count of tasks */
    struct outline_node *nodes;
    struct outline_value *values;
    struct outline_edge *edges; /* by node */
    uint32_t *readers;          /* the numbers of the edges, by value */
    uint32_t *tasks;            /* by node, in order */
    uint32_t *node_of;          /* by task */
};

struct outline_options {
    bool paging;
    uint64_t least_pass_bytes; /* a stretch that touches less joins the pass before it */
    uint32_t most_passes;
};

/* False if memory ran out. outline_free() is due either way. */
bool outline_make(const ebb_problem *problem, const struct outline_options *options,
                  struct outline *outline);
void outline_free(struct outline *outline);
size_t outline_bytes(const struct outline *outline);

/* Whether the tensor never changes, and so can leave the arena without a write and be read again.
 */
static inline bool is_rereadable(const ebb_problem *problem, bool paging, uint32_t id)
{
    const struct problem_tensor *tensor = &problem->tensors.items[id];
    return paging && tensor->home == id && tensor->overwriter == NONE && tensor->bytes > 0;
}

/* The bytes of the persistent tensors that must stay in the arena if nothing is written. */
uint64_t resident_state_bytes(const ebb_problem *problem, bool paging);

#endif
