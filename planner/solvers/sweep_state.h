/*
 * What the sweep knows at each moment, shared by its walk (sweep.c) and its prices (victim.c).
 *
 * 1. When the sweep drops a tensor, it promises to replay the task that wrote it. A promised task
 *    has a claim on each of its inputs. Every claimed tensor is resident, is on storage, or has a
 *    writer that is promised too.
 * 2. Before a tensor is overwritten, every promised task that claims it is replayed.
 */
#ifndef PLANNER_SOLVERS_SWEEP_STATE_H
#define PLANNER_SOLVERS_SWEEP_STATE_H

#include "planner/heap.h"
#include "planner/solvers/sweep.h"

/* The most tasks that one drop may promise. */
#define MAX_PROMISES 128

struct tensor_state {
    uint32_t next_read; /* by a first run */
    uint32_t claims;
    uint32_t first_claim, last_claim; /* when they are expected to fall due */
    uint32_t waiters;                 /* tasks on the stack that read it; it is not dropped */
    uint32_t hold_until;
    uint32_t used_at;    /* the count of runs after its last use */
    uint32_t first_load; /* of a persistent tensor: the index of its first read in the candidate */
    bool resident, stored;
    bool starts_at_home;
};

struct task_state {
    uint32_t due;   /* when its replay is expected; NONE unless one is promised */
    uint32_t group; /* while promised */
    uint32_t visit;
};

/* Promised tasks that feed one another, as a disjoint-set forest. */
struct group {
    uint32_t parent;
    float cost;
};

struct sweep_state {
    const ebb_problem *problem;
    const struct sweep_policy *policy;
    struct candidate *candidate;
    struct tensor_state *tensors;
    struct task_state *tasks;
    VECTOR(struct group) groups;
    VECTOR(uint32_t) stack; /* tasks that wait for replays; each is earlier than the one below */
    struct heap victims;    /* resident tensors, by a rank that may since have risen */
    struct heap holds;      /* resident tensors that nothing needs, by `hold_until` */
    uint32_t now;           /* the task whose first run is next */
    uint64_t used_bytes;
    uint64_t steps;   /* spent on pricing, and on finding what to replay */
    size_t writes;    /* of all runs so far */
    size_t ranked_at; /* the count of runs when all victims were last ranked */

    /* The tasks to replay for the drop that price_eviction() last considered. */
    uint32_t promises[MAX_PROMISES];
    uint32_t promise_count, visit;
};

/* The task before which the tensor is next needed, counting on into the next step; or NONE. */
uint32_t next_need(const struct sweep_state *state, uint32_t tensor);

/* No higher than the rank of price_eviction(), and much quicker. */
double least_rank(const struct sweep_state *state, uint32_t tensor);

struct eviction price_eviction(struct sweep_state *state, uint32_t tensor);

/* Promises the replays of the drop that was priced last. False if memory ran out. */
bool promise_replays(struct sweep_state *state, uint32_t tensor, uint32_t due);

/* Releases the claims of a promised task that has run. */
void keep_promise(struct sweep_state *state, uint32_t task);

#endif
