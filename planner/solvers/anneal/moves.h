/* The random edits that annealing tries on a sequence. */
#ifndef PLANNER_SOLVERS_ANNEAL_MOVES_H
#define PLANNER_SOLVERS_ANNEAL_MOVES_H

#include "base/random.h"
#include "planner/solvers/anneal/sequence.h"

/* The next number of a stream, below `count`. */
static inline uint32_t draw_below(uint64_t *draws, uint32_t count)
{
    return (uint32_t)((random_bits(0, (*draws)++) >> 32) * count >> 32);
}

/*
 * Edits the sequence, and returns whether the result is valid and its replays take at most
 * `most_seconds`. The caller commits or rolls back in either case.
 */
bool propose_move(struct sequence *sequence, uint64_t *draws, double most_seconds);

#endif
