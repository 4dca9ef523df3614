/*
 * The cheapest way to have some values in one pass. Each is either held from an earlier pass, at a
 * price, or made again by its writer, which takes time and needs its own inputs in turn. That is a
 * minimum cut: flow runs from the wanted values towards the inputs, a value passes as much as its
 * price, and a node absorbs as much as its time.
 */
#ifndef PLANNER_SOLVERS_PASSES_MIN_CUT_H
#define PLANNER_SOLVERS_PASSES_MIN_CUT_H

#include "planner/solvers/passes/outline.h"

/* A vertex is a value, or a node plus the count of values. */
struct min_cut {
    const struct outline *outline;
    double (*price)(void *context, uint32_t value); /* in seconds; asked only when it matters */
    void *context;
    double units_per_second;
    uint32_t pass, search, first_search;
    struct cut_vertex *vertices;
    int64_t *edge_flows;
    int64_t unbounded; /* stands for the residual of every edge that has no limit */
    struct cut_branch *tree;
    uint32_t wanted_count, tree_count;
    uint64_t steps;
};

/* The caller sets `price` and `context`. False if memory ran out; min_cut_free() is due anyway. */
bool min_cut_init(struct min_cut *cut, const struct outline *outline);
void min_cut_free(struct min_cut *cut);
size_t min_cut_bytes(const struct outline *outline);

void min_cut_begin(struct min_cut *cut, uint32_t pass);
void min_cut_want(struct min_cut *cut, uint32_t value);

/* False if it gave up. */
bool min_cut_solve(struct min_cut *cut);

/* Whether the cut replays a node; and the next that it does, from `*cursor` = 0 until NONE. */
bool min_cut_replays(const struct min_cut *cut, uint32_t node);
uint32_t min_cut_next_replay(const struct min_cut *cut, uint32_t *cursor);

#endif
