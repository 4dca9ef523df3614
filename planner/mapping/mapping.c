/* The search as a whole: which layouts it starts from, and how it spends its effort on them. */
#include "base/sizes.h"
#include "planner/mapping/search.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EFFORT_PER_BOARD 750000
#define LEAPS_PER_BOARD 32

/*
 * Starting layouts up to this many times slower than the best are kept: the dynamic program's
 * estimates are rough, and moves may improve a slower one more.
 */
#define START_SLACK 1.5

enum ordering { BY_SPEED, BY_LINKS, BY_ROOM, ORDERING_COUNT };

static const uint32_t micro_batch_counts[] = {1, 16, 64, 32, 8, 4, 2};
#define MOST_STARTS (1 + ORDERING_COUNT * COUNT_OF(micro_batch_counts))

struct starts {
    struct priced_layout list[MOST_STARTS];
    size_t count;
    double best_score;
};

/* How well a board follows `previous` in an order. Ties go by speed. */
static double merit(const struct chain *chain, enum ordering ordering, uint32_t previous,
                    uint32_t board)
{
    struct mapping_link link = IDEAL_LINK;
    if (ordering == BY_ROOM)
        return floor(log2((double)chain->problem->boards[board].room_bytes + 1));
    if (ordering == BY_SPEED || previous == UINT32_MAX)
        return 0;
    chain_worsen_link(chain, previous, board, &link);
    return round(log10(link.bytes_per_second) * 2);
}

static void order_boards(const struct chain *chain, enum ordering ordering, uint32_t *order)
{
    const struct mapping_board *boards = chain->problem->boards;
    for (uint32_t i = 0; i < chain->board_count; i++)
        order[i] = i;
    for (uint32_t i = 0; i < chain->board_count; i++) {
        uint32_t previous = i > 0 ? order[i - 1] : UINT32_MAX;
        for (uint32_t j = i + 1; j < chain->board_count; j++) {
            uint32_t held = order[i], rival = order[j];
            double own = merit(chain, ordering, previous, held);
            double other = merit(chain, ordering, previous, rival);
            if (other > own || (other == own && boards[rival].speed > boards[held].speed)) {
                order[i] = rival;
                order[j] = held;
            }
        }
    }
}

static void start_alone(const struct chain *chain, struct starts *starts)
{
    for (uint32_t board = 0; board < chain->board_count; board++) {
        struct priced_layout alone = {edit_one_board(board)};
        step_price(chain, &alone.layout, &alone.cost);
        if (board == 0 || alone.cost.score < starts->list[0].cost.score)
            starts->list[0] = alone;
    }
    starts->count = 1;
    starts->best_score = starts->list[0].cost.score;
}

static ebb_status start_in_order(const struct chain *chain, const uint32_t *order,
                                 struct starts *starts, ebb_error *error)
{
    for (size_t i = 0; i < COUNT_OF(micro_batch_counts); i++) {
        uint32_t count = micro_batch_counts[i];
        if (count >= 2 * chain->most_micro_batches)
            continue;
        struct priced_layout *start = &starts->list[starts->count];
        TRY(assign_stages(chain, order, MIN(count, chain->most_micro_batches),
                          START_SLACK * starts->best_score, start, error));
        starts->count += isfinite(start->cost.score) != 0;
        starts->best_score = MIN(starts->best_score, start->cost.score);
    }
    return EBB_OK;
}

static ebb_status find_starts(const struct chain *chain, struct starts *starts, ebb_error *error)
{
    uint32_t orders[ORDERING_COUNT][MAPPING_MAX_BOARDS] = {0};
    start_alone(chain, starts);
    for (int ordering = 0; ordering < ORDERING_COUNT; ordering++) {
        order_boards(chain, (enum ordering)ordering, orders[ordering]);
        bool is_new = true;
        for (int earlier = 0; earlier < ordering; earlier++)
            is_new &= memcmp(orders[earlier], orders[ordering], sizeof *orders) != 0;
        if (is_new)
            TRY(start_in_order(chain, orders[ordering], starts, error));
    }
    return EBB_OK;
}

/* Climbs from the most promising start first. None takes more than half of the effort left. */
static void climb_from_starts(const struct chain *chain, struct starts *starts,
                              struct priced_layout *best)
{
    int64_t effort = (int64_t)EFFORT_PER_BOARD * chain->board_count;
    *best = starts->list[0];
    while (starts->count > 0) {
        struct priced_layout *start = starts->list;
        for (size_t i = 1; i < starts->count; i++)
            start = starts->list[i].cost.score < start->cost.score ? &starts->list[i] : start;
        struct climb climb = {chain, effort / 2};
        climb_improve(&climb, start);
        effort -= effort / 2 - climb.effort_left;
        if (start->cost.score < best->cost.score)
            *best = *start;
        *start = starts->list[--starts->count];
    }
    climb_from_leaps(&(struct climb){chain, effort}, best, LEAPS_PER_BOARD * chain->board_count);
}

static ebb_status search(const struct chain *chain, struct priced_layout *best, ebb_error *error)
{
    struct starts *starts = calloc(1, sizeof *starts);
    if (!starts)
        return fail_memory(error);
    ebb_status status = find_starts(chain, starts, error);
    if (status == EBB_OK)
        climb_from_starts(chain, starts, best);
    free(starts);
    return status;
}

/*
 * Board 0 needs the trained weights. A layout without it is replaced by board 0 alone, unless it
 * saves more time than fetching the weights takes.
 */
static void keep_home_if_cheaper(const struct chain *chain, const struct priced_layout *best,
                                 struct mapping *mapping)
{
    const struct mapping_problem *problem = chain->problem;
    struct mapping_link link = IDEAL_LINK;
    for (uint32_t i = 0; i < best->layout.member_count; i++) {
        if (best->layout.members[i].board == 0)
            return;
        chain_worsen_link(chain, best->layout.members[i].board, 0, &link);
    }
    double fetch_seconds = 0;
    for (size_t i = 0; i < problem->piece_count; i++)
        fetch_seconds += (double)problem->pieces[i].gradient_bytes / link.bytes_per_second;
    struct priced_layout home = {edit_one_board(0)};
    step_price(chain, &home.layout, &home.cost);
    double gained_seconds = (home.cost.seconds - best->cost.seconds) * (double)problem->steps;
    if (problem->steps == 0 || home.cost.missing_bytes > 0 || gained_seconds >= fetch_seconds)
        return;
    explain_mapping(chain, &home, false, mapping);
    snprintf(mapping->sentences[mapping->sentence_count++], sizeof *mapping->sentences,
             "The other boards are left out: they would save %s in all, and fetching the "
             "weights from them would take %s.",
             format_seconds(gained_seconds).text, format_seconds(fetch_seconds).text);
}

ebb_status mapping_solve(const struct mapping_problem *problem, struct mapping *mapping,
                         ebb_error *error)
{
    struct chain chain;
    struct priced_layout best;
    ebb_status status = chain_make(&chain, problem, error);
    if (status == EBB_OK)
        status = search(&chain, &best, error);
    if (status == EBB_OK) {
        explain_mapping(&chain, &best, true, mapping);
        keep_home_if_cheaper(&chain, &best, mapping);
    }
    chain_free(&chain);
    return status;
}
