#include "tests/planner/clusters.h"

#include "base/random.h"
#include "base/sizes.h"
#include "planner/mapping/cost.h"

void cluster_uniform(struct made_cluster *made, size_t pieces, size_t boards, uint32_t batch,
                     double bytes_per_second)
{
    made->problem =
        (struct mapping_problem){made->pieces, pieces, made->boards, boards, made->links, batch, 4};
    for (size_t i = 0; i < pieces; i++)
        made->pieces[i] = (struct mapping_piece){
            .forward_seconds = 0.32,
            .backward_seconds = 0.66,
            .update_seconds = 0.02,
            .micro_batch_seconds = 0.01,
            .state_bytes = 84 * MIB,
            .gradient_bytes = 28 * MIB,
            .activation_bytes = 100 * MIB,
            .boundary_bytes = 6 * MIB,
            .returned_bytes = 6 * MIB,
            .split_share = 0.9,
            .split_state_share = 1,
            .split_bytes = 24 * MIB,
            .split_exchanges = 4,
        };
    for (size_t i = 0; i < boards; i++)
        made->boards[i] = (struct mapping_board){NULL, 1, 1024 * GIB, 40e6, 20e6};
    for (size_t i = 0; i < boards * boards; i++)
        made->links[i] = (struct mapping_link){bytes_per_second, 2e-4, 2e-10};
}

struct dice {
    uint64_t seed, count;
};

/* Evenly spread in its logarithm. */
static double between(struct dice *dice, double least, double most)
{
    return least * pow(most / least, random_uniform(dice->seed, dice->count++));
}

static bool one_in(struct dice *dice, uint64_t count)
{
    return random_bits(dice->seed, dice->count++) % count == 0;
}

static void vary_piece(struct dice *dice, bool mixes, struct mapping_piece *piece)
{
    double work = between(dice, 0.3, 3), weights = between(dice, 0.1, 4);
    piece->forward_seconds *= work;
    piece->backward_seconds *= work;
    piece->update_seconds *= weights;
    piece->micro_batch_seconds *= weights;
    piece->gradient_bytes = (uint64_t)(weights * (double)piece->gradient_bytes);
    piece->state_bytes = 3 * piece->gradient_bytes;
    piece->activation_bytes = (uint64_t)(work * (double)piece->activation_bytes);
    piece->boundary_bytes = piece->returned_bytes = (uint64_t)between(dice, 1e6, 4e7);
    piece->split_bytes = (uint64_t)between(dice, 2e6, 6e7);
    piece->mixes_samples = mixes;
    piece->mixed_bytes = mixes ? 8 * KIB : 0;
    piece->mixed_exchanges = mixes ? 4 : 0;
}

void cluster_random(struct made_cluster *made, size_t pieces, size_t boards, uint32_t batch,
                    uint64_t seed)
{
    struct dice dice = {seed};
    cluster_uniform(made, pieces, boards, batch, GIGABIT);
    bool mixes = one_in(&dice, 5), is_tight = one_in(&dice, 2);
    for (size_t i = 0; i < pieces; i++)
        vary_piece(&dice, mixes, &made->pieces[i]);
    if (pieces > 1 && one_in(&dice, 4))
        made->pieces[pieces - 1].tied_bytes = made->pieces[0].gradient_bytes;
    double ports[MAPPING_MAX_BOARDS], rate = between(&dice, GIGABIT / 4, GIGABIT * 4);
    for (size_t i = 0; i < boards; i++) {
        made->boards[i].speed = between(&dice, 0.3, 2);
        if (is_tight)
            made->boards[i].room_bytes =
                (uint64_t)(between(&dice, 1e8, 8e8) * (double)pieces / (double)boards);
        ports[i] = one_in(&dice, 5) ? rate / 10 : rate;
    }
    for (size_t from = 0; from < boards; from++)
        for (size_t to = 0; to < boards; to++)
            made->links[from * boards + to].bytes_per_second = MIN(ports[from], ports[to]);
}

/* ---- Exhaustive search: it shares the cost model with the search, and nothing else ---- */

struct enumeration {
    struct chain chain;
    struct mapping_layout layout;
    uint64_t used;
    double best_seconds;
};

static void try_stages(struct enumeration *all, uint32_t first_piece);

/*
 * Chooses member `seat` of the last stage. The first member of a row or a column picks that line's
 * share from what is left.
 */
static void try_members(struct enumeration *all, uint32_t seat, uint32_t samples, uint32_t units)
{
    const struct mapping_stage *stage = &all->layout.stages[all->layout.stage_count - 1];
    if (seat == stage_size(stage)) {
        for (uint32_t end = stage->first_piece + 1; end <= all->chain.piece_count; end++)
            try_stages(all, end);
        return;
    }
    struct mapping_member *members = &all->layout.members[stage->first_member];
    uint32_t row = seat / stage->columns, column = seat % stage->columns;
    uint32_t most_data = column ? members[seat - column].data_share : samples;
    uint32_t most_tensor = row ? members[column].tensor_share : units;
    uint32_t least_data = column || row + 1 == stage->rows ? most_data : 1;
    uint32_t least_tensor = row || column + 1 == stage->columns ? most_tensor : 1;
    for (uint32_t board = 0; board < all->chain.board_count; board++) {
        if (all->used >> board & 1)
            continue;
        all->used ^= UINT64_C(1) << board;
        for (uint32_t data = MAX(least_data, 1); data <= most_data; data++) {
            for (uint32_t tensor = MAX(least_tensor, 1); tensor <= most_tensor; tensor++) {
                members[seat] = (struct mapping_member){board, data, tensor};
                try_members(all, seat + 1, samples - (column ? 0 : data),
                            units - (row ? 0 : tensor));
            }
        }
        all->used ^= UINT64_C(1) << board;
    }
}

static void try_stages(struct enumeration *all, uint32_t first_piece)
{
    struct mapping_layout *layout = &all->layout;
    if (first_piece == all->chain.piece_count) {
        struct step_cost cost;
        step_price(&all->chain, layout, &cost);
        if (cost.missing_bytes == 0)
            all->best_seconds = MIN(all->best_seconds, cost.seconds);
        return;
    }
    const struct mapping_problem *problem = all->chain.problem;
    uint32_t first = layout->member_count, spare = all->chain.board_count - first;
    for (uint32_t rows = 1; rows <= spare; rows++) {
        for (uint32_t columns = 1; rows * columns <= spare; columns++) {
            layout->stages[layout->stage_count++] =
                (struct mapping_stage){first_piece, first, rows, columns};
            layout->member_count = first + rows * columns;
            try_members(all, 0, (uint32_t)ceil_div(problem->batch, layout->micro_batches),
                        problem->split_units);
            layout->stage_count--;
        }
    }
    layout->member_count = first;
}

double cluster_exhaustive_seconds(const struct mapping_problem *problem)
{
    struct enumeration all = {.best_seconds = INFINITY};
    if (chain_make(&all.chain, problem, NULL) == EBB_OK)
        while (all.layout.micro_batches++ < all.chain.most_micro_batches)
            try_stages(&all, 0);
    chain_free(&all.chain);
    return all.best_seconds;
}
