#include "planner/solvers/anneal/moves.h"

/* How far back an empty slot is looked for. */
#define SLOT_REACH 24

/* The read to serve by a replay is the one with the largest gap among up to so many uses. */
#define CONTENDERS 12

struct mover {
    struct sequence *sequence;
    uint64_t *draws;
    double most_seconds;
    /* The chance, in quarters, that an input which a replay keeps for long is replayed as well. */
    uint32_t depth;
};

static uint32_t draw(struct mover *mover, uint32_t count)
{
    return draw_below(mover->draws, count);
}

static uint32_t gap_of(const struct sequence *sequence, const struct use *use)
{
    return use_is_read(use) ? use->slot - sequence->uses[use->previous].slot - 1 : 0;
}

/* The last empty slot that is after `after` and not after `slot`, if it is near; else NONE. */
static uint32_t empty_slot(const struct sequence *sequence, uint32_t after, uint32_t slot)
{
    for (uint32_t reach = 0; slot > after && reach < SLOT_REACH; slot--, reach++)
        if (sequence->slots[slot].task == NONE)
            return slot;
    return NONE;
}

/*
 * Replays the writer of a read's tensor in the gap before the read, at or just before `slot`.
 * Inputs that have been overwritten by then are replayed too, and so may those that would be kept
 * for it.
 */
static bool replay_for(struct mover *mover, const struct use *read, uint32_t slot)
{
    struct sequence *sequence = mover->sequence;
    uint32_t task = sequence->problem->tensors.items[read->tensor].writer;
    uint32_t after = sequence->uses[read->previous].slot;
    slot = empty_slot(sequence, after, slot);
    if (slot == NONE ||
        sequence->replay_seconds + sequence->problem->tasks.items[task].seconds >
            mover->most_seconds ||
        !sequence_insert(sequence, task, slot))
        return false;
    for (uint32_t i = sequence->slots[slot].first_use; i != NONE; i = sequence->uses[i].sibling) {
        const struct use *use = &sequence->uses[i];
        if (use_is_broken(sequence, use)) {
            if (!replay_for(mover, use, slot))
                return false;
        } else if (mover->depth && !use_is_followed(sequence, use) &&
                   2 * gap_of(sequence, use) > slot - after && draw(mover, 4) < mover->depth) {
            replay_for(mover, use, slot);
        }
    }
    return true;
}

static bool insert_replay(struct mover *mover)
{
    struct sequence *sequence = mover->sequence;
    const struct use *read = NULL;
    double largest = 0;
    for (uint32_t i = 1 + draw(mover, CONTENDERS); i > 0; i--) {
        const struct use *use = &sequence->uses[draw(mover, sequence->use_count)];
        double area =
            (double)gap_of(sequence, use) * (double)bytes_of(sequence->problem, use->tensor);
        if (area > largest) {
            largest = area;
            read = use;
        }
    }
    if (!read)
        return false;
    mover->depth = draw(mover, 2) ? 0 : 1 + draw(mover, 4);
    uint32_t earlier = draw(mover, 3) ? 0 : draw(mover, gap_of(sequence, read));
    return replay_for(mover, read, read->slot - 1 - earlier);
}

static bool is_unread_replay(const struct sequence *sequence, uint32_t slot)
{
    if (sequence->slots[slot].replay == NONE)
        return false;
    for (uint32_t i = sequence->slots[slot].first_use; i != NONE; i = sequence->uses[i].sibling)
        if (!use_is_read(&sequence->uses[i]) && use_is_followed(sequence, &sequence->uses[i]))
            return false;
    return true;
}

/* Removes a replay, and those that served only that one. */
static bool remove_replay(struct sequence *sequence, uint32_t slot)
{
    uint32_t suppliers[SEQUENCE_MAX_EDITS], count = 0;
    for (uint32_t i = sequence->slots[slot].first_use; i != NONE; i = sequence->uses[i].sibling) {
        const struct use *use = &sequence->uses[i], *previous = &sequence->uses[use->previous];
        if (use_is_read(use) && !use_is_read(previous) && count < COUNT_OF(suppliers))
            suppliers[count++] = previous->slot;
    }
    if (!sequence_remove(sequence, slot))
        return false;
    while (count-- > 0)
        if (is_unread_replay(sequence, suppliers[count]))
            remove_replay(sequence, suppliers[count]);
    return true;
}

/* By a distance of any order of magnitude, in either direction. */
static bool shift_replay(struct mover *mover, uint32_t from)
{
    struct sequence *sequence = mover->sequence;
    uint32_t task = sequence->slots[from].task, end = sequence->usage.leaves - 1;
    uint32_t distance = 1 + draw(mover, MAX(end >> (1 + draw(mover, 10)), 4));
    uint32_t to = draw(mover, 2) ? MIN(from + distance, end - 1) : from - MIN(distance, from);
    to = empty_slot(sequence, sequence->first_slots[task], to);
    return to != NONE && sequence_remove(sequence, from) && sequence_insert(sequence, task, to);
}

/* Most insertions fail early, so five moves in eight are insertions. */
static bool move(struct mover *mover)
{
    struct sequence *sequence = mover->sequence;
    uint32_t kind = sequence->replay_count ? draw(mover, 8) : 0;
    if (kind < 5)
        return insert_replay(mover);
    uint32_t slot = sequence->replays[draw(mover, sequence->replay_count)];
    return kind == 5 ? remove_replay(sequence, slot) : shift_replay(mover, slot);
}

bool propose_move(struct sequence *sequence, uint64_t *draws, double most_seconds)
{
    struct mover mover = {sequence, draws, most_seconds};
    return move(&mover) && sequence->broken_reads == 0;
}
