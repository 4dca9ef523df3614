/*
 * A sequence of runs that pages nothing, in which a replay can be inserted or removed in time that
 * grows only with the logarithm of its length. The runs lie in slots, with empty slots between
 * them.
 *
 * Each tensor has a list of its uses, in order. A write takes the tensor's bytes in its own slot,
 * and a read from the use before it up to its own slot, so an edit changes the memory only between
 * the neighbours of each use. Persistent tensors are resident throughout, and have no list.
 *
 * Edits are tentative: the tree of memory changes only when they are committed.
 */
#ifndef PLANNER_SOLVERS_ANNEAL_SEQUENCE_H
#define PLANNER_SOLVERS_ANNEAL_SEQUENCE_H

#include "planner/layout/usage.h"

#define SEQUENCE_MAX_EDITS 24
#define SEQUENCE_MAX_CHANGES 256
#define SEQUENCE_SAMPLES 256

enum use_kind {
    USE_NONE, /* on the free list */
    USE_WRITE,
    USE_IN_PLACE_WRITE,
    USE_READ,
    USE_LAST_READ, /* by the task that overwrites the tensor */
};

struct use {
    uint32_t tensor, slot;
    uint32_t previous, next; /* of the same tensor */
    uint32_t sibling;        /* of the same run, or on the free list */
    enum use_kind kind;
};

struct slot {
    uint32_t task; /* NONE if the slot is empty */
    uint32_t first_use;
    uint32_t replay; /* its index in `replays`, or NONE for a first run */
};

struct sequence {
    const ebb_problem *problem;
    uint32_t run_limit, use_limit;
    struct usage usage;                /* over the slots, of which it has the count */
    int64_t samples[SEQUENCE_SAMPLES]; /* the bytes in evenly spaced slots */
    uint32_t sample_shift;             /* from a sample's index to its slot */
    struct slot *slots;
    struct use *uses;
    uint32_t free_use, use_count;
    uint32_t *replays, replay_count; /* their slots, in no order */
    uint32_t *first_slots;           /* by task */
    uint32_t *first_uses;            /* by tensor */
    double replay_seconds;
    uint32_t broken_reads; /* those that come after their tensor was overwritten */

    /* Since the last commit or rollback. */
    struct edit {
        uint32_t slot, task;
        bool inserted;
    } edits[SEQUENCE_MAX_EDITS];
    struct change {
        uint32_t slot;
        int64_t bytes; /* added to this slot and all later ones */
    } changes[SEQUENCE_MAX_CHANGES];
    uint32_t edit_count, change_count;
};

static inline bool use_is_read(const struct use *use)
{
    return use->kind >= USE_READ;
}

/* Whether the tensor's bytes are held beyond this use, for a later read. */
static inline bool use_is_followed(const struct sequence *sequence, const struct use *use)
{
    return use->next != NONE && use_is_read(&sequence->uses[use->next]);
}

static inline bool use_is_broken(const struct sequence *sequence, const struct use *use)
{
    return use_is_read(use) && sequence->uses[use->previous].kind == USE_LAST_READ;
}

/*
 * Makes an empty sequence with room for somewhat more than `runs`. EBB_NO_PLAN if that would take
 * more heap than `limit_bytes`. Free it whatever happens.
 */
ebb_status sequence_init(struct sequence *sequence, const ebb_problem *problem,
                         const struct candidate *runs, uint64_t limit_bytes);
void sequence_free(struct sequence *sequence);

/* Replaces the runs by a candidate's, spread evenly. It is no longer than the sequence has room
 * for. */
void sequence_load(struct sequence *sequence, const struct candidate *runs);

/* The candidate has room for `run_limit` runs. Its loads are left alone. */
void sequence_store(const struct sequence *sequence, struct candidate *runs);

/*
 * Each returns false, and does nothing, if there is no room for the edit. Inserting also does so if
 * the task may not be replayed in that slot, which must be empty. Removing takes a replay's slot.
 */
bool sequence_insert(struct sequence *sequence, uint32_t task, uint32_t slot);
bool sequence_remove(struct sequence *sequence, uint32_t slot);

/* Ends a move's edits. The functions that weigh or commit them need it. */
void sequence_sort_changes(struct sequence *sequence);

/*
 * How much the edits would add to the bytes above `limit_bytes`, summed over the slots. Once that
 * is sure to pass `enough`, it returns some figure that does.
 */
double sequence_added_excess(const struct sequence *sequence, uint64_t limit_bytes, double enough);

/* The same over the samples alone, which is much faster where many slots are above the level. */
double sequence_added_sampled_excess(const struct sequence *sequence, int64_t level_bytes);
double sequence_sampled_excess(const struct sequence *sequence, int64_t level_bytes);

void sequence_commit(struct sequence *sequence);
void sequence_roll_back(struct sequence *sequence);

#endif
