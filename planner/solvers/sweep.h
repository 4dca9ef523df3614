/*
 * The pass under every heuristic solver. It walks the tasks in order and, whenever memory is short,
 * pages or drops the tensor that a policy ranks lowest. The choice takes effect from that tensor's
 * last use, so nothing is held longer than it has to be.
 */
#ifndef PLANNER_SOLVERS_SWEEP_H
#define PLANNER_SOLVERS_SWEEP_H

#include "planner/candidate.h"

/* A search's adjustments to one tensor. All zeros changes nothing. */
struct bias {
    int8_t keep;   /* multiplies the cost of evicting it by the square root of 2 to this power */
    int8_t paging; /* the same for paging it alone */
    bool hold;     /* reverses whether it is held, past its last read, for replays of its readers */
};

/*
 * What a policy's `ranker` is told of a resident tensor. If paging or replaying it is not allowed,
 * that time is infinite.
 */
struct evictable {
    uint64_t bytes;
    double transfer_seconds, replay_seconds;
    uint32_t used_at, runs; /* counts of runs: at its last use, and now */
    uint32_t user, need;    /* tasks: that used it last, and before which it is next needed */
};

struct eviction {
    double rank; /* the lowest goes first; infinite if the tensor cannot go */
    bool drop;
    uint32_t due; /* of the replay; set by the sweep */
};

struct sweep_policy {
    uint64_t capacity_bytes; /* never passed */
    uint64_t target_bytes;   /* may be exceeded only to keep what the next task or two need */
    bool paging, remat;
    bool read_only;  /* with `paging`: only what is on storage already may be paged */
    bool unit_costs; /* every task costs 1, so that the result depends on sizes alone */
    double read_price, write_price; /* of a second of storage, in seconds of CPU */
    double neighbour_weight;        /* of the replays that a drop would join into one */
    bool rereads; /* a replay pays to read an input that others need only much sooner or later */
    unsigned distance_roots;   /* square roots taken of the distance to the next use */
    const struct bias *biases; /* by tensor, or NULL */

    /*
     * Ranks a tensor for eviction. If NULL, tensors are ranked by their cost for the room gained.
     */
    struct eviction (*ranker)(const struct evictable *evictable, const void *context);
    const void *context;
    /* Set if ranks fall as time passes, so that all tensors are ranked again now and then. */
    bool ranks_fall;

    /*
     * NULL, or by tensor: whether to drop it after its last use before task `turn`. No other tensor
     * is then evicted.
     */
    const bool *dropped;
    uint32_t turn;
};

/* Replaces `candidate`. EBB_NO_PLAN if the policy finds no way, else EBB_OK or EBB_NO_MEMORY. */
ebb_status sweep(const ebb_problem *problem, const struct sweep_policy *policy,
                 struct candidate *candidate);

#endif
