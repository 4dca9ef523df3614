#include "planner/mapping/edit.h"

#include "base/sizes.h"

#include <string.h>

struct mapping_layout edit_one_board(uint32_t board)
{
    return (struct mapping_layout){1, 1, 1, {{0, 0, 1, 1}}, {{board, 1, 1}}};
}

uint32_t edit_find_board(const struct mapping_layout *layout, uint32_t board)
{
    uint32_t member = 0;
    while (member < layout->member_count && layout->members[member].board != board)
        member++;
    return member;
}

uint32_t edit_stage_of(const struct mapping_layout *layout, uint32_t member)
{
    uint32_t stage = layout->stage_count - 1;
    while (layout->stages[stage].first_member > member)
        stage--;
    return stage;
}

void edit_insert_stage(struct mapping_layout *layout, uint32_t stage, uint32_t first_piece)
{
    struct mapping_stage *at = &layout->stages[stage];
    uint32_t first_member = stage < layout->stage_count ? at->first_member : layout->member_count;
    memmove(at + 1, at, (layout->stage_count++ - stage) * sizeof *at);
    *at = (struct mapping_stage){first_piece, first_member, 0, 1};
}

void edit_merge_stage(struct mapping_layout *layout, uint32_t stage)
{
    struct mapping_stage *at = &layout->stages[stage];
    at[-1].rows = stage_size(at - 1) + stage_size(at);
    at[-1].columns = 1;
    memmove(at, at + 1, (--layout->stage_count - stage) * sizeof *at);
}

static void resize(struct mapping_layout *layout, uint32_t stage, int change)
{
    struct mapping_stage *at = &layout->stages[stage];
    at->rows = stage_size(at) + (uint32_t)change;
    at->columns = 1;
    layout->member_count += (uint32_t)change;
    while (++stage < layout->stage_count)
        layout->stages[stage].first_member += (uint32_t)change;
}

void edit_add_board(struct mapping_layout *layout, uint32_t stage, uint32_t board)
{
    uint32_t member = layout->stages[stage].first_member + stage_size(&layout->stages[stage]);
    struct mapping_member *at = &layout->members[member];
    memmove(at + 1, at, (layout->member_count - member) * sizeof *at);
    *at = (struct mapping_member){board, 1, 1};
    resize(layout, stage, 1);
}

void edit_remove_member(struct mapping_layout *layout, uint32_t member)
{
    struct mapping_member *at = &layout->members[member];
    memmove(at, at + 1, (layout->member_count - member - 1) * sizeof *at);
    resize(layout, edit_stage_of(layout, member), -1);
}

/*
 * Divides `total` into whole shares of at least 1, so that the last board to finish at these speeds
 * does so soonest.
 */
static void apportion(const double *speeds, uint32_t count, uint32_t total, uint32_t *shares)
{
    double all = 0;
    for (uint32_t i = 0; i < count; i++)
        all += speeds[i];
    uint32_t given = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t share = (uint32_t)((total - count) * (speeds[i] / all));
        given += shares[i] = MAX(share, 1);
    }
    for (; given < total && count > 0; given++) {
        uint32_t best = 0;
        for (uint32_t i = 1; i < count; i++)
            if ((shares[i] + 1) * speeds[best] < (shares[best] + 1) * speeds[i])
                best = i;
        shares[best]++;
    }
}

bool edit_shape(const struct chain *chain, struct mapping_layout *layout, uint32_t stage,
                uint32_t columns)
{
    const struct mapping_problem *problem = chain->problem;
    struct mapping_stage *at = &layout->stages[stage];
    struct mapping_member *members = &layout->members[at->first_member];
    uint32_t count = stage_size(at), units = MAX(problem->split_units, 1);
    uint32_t samples = (uint32_t)ceil_div(problem->batch, layout->micro_batches);
    if (count == 0 || columns == 0 || count % columns || columns > units ||
        count / columns > samples)
        return false;
    uint32_t rows = at->rows = count / columns;
    at->columns = columns;

    double speeds[MAPPING_MAX_BOARDS] = {0};
    uint32_t tensor_shares[MAPPING_MAX_BOARDS] = {0}, data_shares[MAPPING_MAX_BOARDS] = {0};
    for (uint32_t i = 0; i < count; i++)
        speeds[i % columns] += problem->boards[members[i].board].speed;
    apportion(speeds, columns, columns > 1 ? units : 1, tensor_shares);
    for (uint32_t i = 0; i < count; i++) {
        double speed = problem->boards[members[i].board].speed / tensor_shares[i % columns];
        speeds[i / columns] = i % columns ? MIN(speeds[i / columns], speed) : speed;
    }
    apportion(speeds, rows, rows > 1 ? samples : 1, data_shares);
    for (uint32_t i = 0; i < count; i++) {
        members[i].data_share = data_shares[i / columns];
        members[i].tensor_share = tensor_shares[i % columns];
    }
    return true;
}
