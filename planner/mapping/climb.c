/*
 * Aceso's search. A move often makes a step slower at first, by making a new bottleneck. So it is
 * judged only after a few hops, each of which hands some of the bottleneck's work to a less busy
 * stage or board.
 */
#include "base/random.h"
#include "base/sizes.h"
#include "planner/mapping/search.h"

#define MOST_HOPS 7
#define MOST_LEAP_MOVES 6
#define LEAST_GAIN 1e-5

static void price(struct climb *climb, struct priced_layout *priced)
{
    climb->effort_left -= priced->layout.member_count + 2 * priced->layout.stage_count;
    step_price(climb->chain, &priced->layout, &priced->cost);
}

static bool keep_better(struct priced_layout *best, const struct priced_layout *trial)
{
    if (!(trial->cost.score < best->cost.score * (1 - LEAST_GAIN)))
        return false;
    *best = *trial;
    return true;
}

/*
 * Each of the next two functions moves work from `from` to `to`, and doubles the amount for as long
 * as that helps.
 */
static bool shed_pieces(struct climb *climb, struct priced_layout *best, uint32_t from, uint32_t to)
{
    struct priced_layout trial;
    uint32_t count = 1;
    for (trial.layout = best->layout; move_pieces(climb->chain, &trial.layout, from, to, count);
         count *= 2) {
        price(climb, &trial);
        if (!keep_better(best, &trial))
            break;
    }
    return count > 1;
}

static bool shed_share(struct climb *climb, struct priced_layout *best, uint32_t from, uint32_t to)
{
    struct priced_layout trial;
    uint32_t amount = 1;
    for (trial.layout = best->layout; move_share(&trial.layout, from, to, amount); amount *= 2) {
        price(climb, &trial);
        if (!keep_better(best, &trial))
            break;
    }
    return amount > 1;
}

static bool relieve(struct climb *climb, struct priced_layout *best, uint32_t stage)
{
    uint32_t idlest = stage;
    for (uint32_t i = 0; i < best->layout.stage_count; i++)
        idlest = best->cost.busy_seconds[i] < best->cost.busy_seconds[idlest] ? i : idlest;
    bool has_helped =
        MAX(idlest, stage) - MIN(idlest, stage) > 1 && shed_pieces(climb, best, stage, idlest);
    has_helped |= shed_pieces(climb, best, stage, stage + 1);
    has_helped |= shed_pieces(climb, best, stage, stage - 1);
    const struct mapping_stage *at = &best->layout.stages[stage];
    for (uint32_t i = 0; i < stage_size(at); i++)
        has_helped |=
            shed_share(climb, best, best->cost.slowest_members[stage], at->first_member + i);
    return has_helped;
}

/* Prices the layout, then relieves one bottleneck after another. */
static void climb_settle(struct climb *climb, struct priced_layout *priced)
{
    price(climb, priced);
    int hops = 0;
    while (hops < MOST_HOPS && relieve(climb, priced, priced->cost.bottleneck))
        hops++;
}

static bool try_move(struct climb *climb, struct priced_layout *best,
                     const struct layout_move *move, uint32_t stage)
{
    bool has_helped = false;
    for (uint32_t variant = 0; climb->effort_left > 0 && stage < best->layout.stage_count &&
                               variant < move->variants(climb->chain, &best->layout, stage);
         variant++) {
        struct priced_layout trial;
        trial.layout = best->layout;
        if (!move->apply(climb->chain, &trial.layout, stage, variant))
            continue;
        climb_settle(climb, &trial);
        has_helped |= keep_better(best, &trial);
    }
    return has_helped;
}

/* Every move is tried on the bottleneck before any other stage has its turn. */
void climb_improve(struct climb *climb, struct priced_layout *best)
{
    climb_settle(climb, best);
    uint32_t idle_turns = 0, next = 0;
    while (idle_turns <= best->layout.stage_count && climb->effort_left > 0) {
        uint32_t stage =
            idle_turns == 0 ? best->cost.bottleneck : next++ % best->layout.stage_count;
        bool has_helped = relieve(climb, best, stage);
        for (size_t i = 0; i < layout_move_count; i++)
            has_helped |= try_move(climb, best, &layout_moves[i], stage);
        idle_turns = has_helped ? 0 : idle_turns + 1;
    }
}

static void leap(const struct chain *chain, struct mapping_layout *layout, uint64_t key)
{
    uint64_t moves = 2 + key % (MOST_LEAP_MOVES - 1), draw = 0;
    for (uint64_t tries = 8 * moves; tries > 0 && moves > 0; tries--) {
        const struct layout_move *move =
            &layout_moves[random_bits(key, draw++) % layout_move_count];
        uint32_t stage = (uint32_t)(random_bits(key, draw++) % layout->stage_count);
        uint32_t variants = move->variants(chain, layout, stage);
        struct mapping_layout trial = *layout;
        if (variants > 0 &&
            move->apply(chain, &trial, stage, (uint32_t)(random_bits(key, draw++) % variants))) {
            *layout = trial;
            moves--;
        }
    }
}

void climb_from_leaps(struct climb *climb, struct priced_layout *best, uint32_t count)
{
    struct priced_layout trial = *best;
    for (uint32_t i = 0; i < count && climb->effort_left > 0; i++) {
        if (i % 4 == 0)
            trial.layout = best->layout;
        leap(climb->chain, &trial.layout, i);
        climb_improve(climb, &trial);
        keep_better(best, &trial);
    }
}

void climb_with_board(struct climb *climb, const struct mapping_layout *layout, uint32_t board,
                      struct priced_layout *best)
{
    best->cost.score = INFINITY;
    for (uint32_t stage = 0; stage < layout->stage_count; stage++) {
        for (uint32_t way = 0; way < WAYS_TO_JOIN; way++) {
            struct priced_layout trial;
            trial.layout = *layout;
            if (!move_join(climb->chain, &trial.layout, stage, board, way))
                continue;
            price(climb, &trial);
            keep_better(best, &trial);
        }
    }
    if (isfinite(best->cost.score))
        climb_settle(climb, best);
}
