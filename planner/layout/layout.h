/*
 * From a candidate to actions. Time here is the index of a run in the candidate. Functions that
 * return a status without a message give EBB_NO_MEMORY, or EBB_NO_PLAN if the candidate passes a
 * limit.
 */
#ifndef PLANNER_LAYOUT_LAYOUT_H
#define PLANNER_LAYOUT_LAYOUT_H

#include "planner/candidate.h"
#include "planner/simulate.h"

/* Both ends are included. */
struct span {
    uint32_t first, last;
};

/* A stretch of runs for which a tensor, and the versions that overwrite it, keep one address. */
struct live_range {
    uint64_t offset;
    uint32_t tensor, final_tensor;
    struct span used;
    /* `used`, extended for its read before and its write after; placement may ignore this. */
    struct span padded;
    uint32_t final_from; /* the first run before which `final_tensor` is there */
    /*
     * For a loaded range, the same tensor's range before the gap that the load ends. For a range
     * that is resident on entry, the range that holds its address on exit. Across the step's
     * boundary this may be the range itself.
     */
    uint32_t previous;
    uint32_t load; /* of a loaded live range: its index in the candidate's loads */
    bool loaded, written, on_entry, on_exit;
};

/* Variants of padding and placement that help a few candidates. All are off by default. */
struct layout_options {
    bool wide_padding;
    bool size_alone;         /* LARGEST_FIRST takes no account of length */
    unsigned packing_rounds; /* of layout_pack(), if the other orders do not fit */
    bool is_sliced;          /* the orders for such layouts are tried too */
};

struct layout {
    const ebb_problem *problem;
    struct candidate *candidate;
    bool paging;
    struct layout_options options;
    VECTOR(struct live_range)
    live_ranges;           /* in order of first use, those resident on entry first */
    struct timeline least; /* the totals, and the step's time if every transfer overlapped */
    uint64_t peak_bytes;   /* once placed */
};

static inline uint64_t live_range_bytes(const struct layout *layout, const struct live_range *range)
{
    return bytes_of(layout->problem, range->tensor);
}

/* At least 1, so that a problem without tasks has a time at which its residents exist. */
static inline uint32_t layout_length(const struct layout *layout)
{
    return (uint32_t)MAX(layout->candidate->runs.count, 1);
}

static inline size_t layout_range_limit(const struct layout *layout)
{
    const ebb_problem *problem = layout->problem;
    size_t usual = candidate_live_range_limit(problem->tensors.count, problem->reads.count);
    return MAX(usual, layout->candidate->range_limit);
}

static inline bool layout_has_transfers(const struct layout *layout)
{
    return layout->least.paged_in_bytes > 0;
}

/*
 * live_ranges.c: derives `live_ranges` and `least` from the candidate. The next three functions
 * change the candidate, and call this again.
 */
ebb_status layout_find_live_ranges(struct layout *layout);

/*
 * cuts.c: pages more, to make room for the live ranges that were placed beyond the budget. Each
 * step of `severity` doubles how much.
 */
ebb_status layout_cut_overflow(struct layout *layout, uint64_t budget_bytes, unsigned severity);

/* Pages every gap, after which the largest task's bytes are enough. */
ebb_status layout_cut_all(struct layout *layout);

/* slack.c: cancels the paging of a gap wherever the memory in use stays within `limit_bytes`. */
ebb_status layout_keep_what_fits(struct layout *layout, uint64_t limit_bytes);

/* Uses what is left of the budget to extend live ranges, so that transfers overlap with runs. */
ebb_status layout_pad(struct layout *layout, uint64_t budget_bytes);

/* The most bytes in use at once, which no placement can go below. */
ebb_status layout_live_bytes(const struct layout *layout, uint64_t *bytes);

/*
 * The orders in which live ranges are placed. If there are transfers, LARGEST_FIRST slightly
 * favours long ranges. Numbers from STANDARD_ORDERS on select random orders.
 */
enum { LARGEST_FIRST, MOST_AREA_FIRST, LONGEST_FIRST, STANDARD_ORDERS };

/*
 * Orders for a layout that holds some tensors for long while many slices pass, which are tried if
 * the standard ones do not fit. The first two weight a size by a root of its length. The others
 * place long ranges first: in order of time, or by size.
 */
enum { BY_FOURTH_ROOT = 1 << 16, BY_SQUARE_ROOT, LONG_IN_TURN, LONG_BY_SIZE, SLICED_ORDERS_END };

/* place.c: sets the offsets and `peak_bytes`, which passes the budget if they do not fit. */
ebb_status layout_place(struct layout *layout, uint64_t budget_bytes, unsigned order);

/* pack.c: the same, without transfers, in the layout's `packing_rounds`. It stops once they fit. */
#define PACKED_ORDER UINT32_MAX
ebb_status layout_pack(struct layout *layout, uint64_t budget_bytes);

/* restack.c: lowers such a placement by at most so many moves, until it fits. */
ebb_status layout_restack(struct layout *layout, uint64_t budget_bytes, unsigned moves);

/*
 * emit.c: orders the transfers among the runs, and times the result. Adds the actions to `plan`
 * unless it is NULL. Without `prefetch`, a transfer starts only when a run is waiting for it.
 */
ebb_status layout_emit(const struct layout *layout, bool prefetch, ebb_plan *plan,
                       struct timeline *timeline);

#endif
