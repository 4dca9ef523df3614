#include "tests/planner/given_layout.h"

#include "planner/mapping/search.h"

static ebb_status check_members(const struct chain *chain, const struct mapping_stage *stage,
                                const struct mapping_member *members, uint64_t *used,
                                ebb_error *error)
{
    for (uint32_t i = 0; i < stage->rows * stage->columns; i++) {
        uint32_t board = members[i].board, column = i % stage->columns;
        if (board >= chain->board_count || *used >> board & 1)
            return fail(error, EBB_INVALID, "the layout has board %u twice, or there is none such",
                        board);
        *used |= UINT64_C(1) << board;
        if (members[i].data_share < 1 || members[i].data_share != members[i - column].data_share ||
            members[i].tensor_share < 1 || members[i].tensor_share != members[column].tensor_share)
            return fail(error, EBB_INVALID,
                        "board %u has a share of 0, or not that of its row and column", board);
    }
    return EBB_OK;
}

static ebb_status check_layout(const struct chain *chain, const struct mapping_layout *layout,
                               ebb_error *error)
{
    if (layout->stage_count < 1 || layout->stage_count > layout->member_count ||
        layout->member_count > chain->board_count)
        return fail(error, EBB_INVALID, "the layout has %u stages on %u of %u boards",
                    layout->stage_count, layout->member_count, chain->board_count);
    if (layout->micro_batches < 1 || layout->micro_batches > chain->most_micro_batches)
        return fail(error, EBB_INVALID, "the layout has %u micro-batches, and there may be 1 to %u",
                    layout->micro_batches, chain->most_micro_batches);
    uint64_t used = 0;
    for (uint32_t i = 0; i < layout->stage_count; i++) {
        const struct mapping_stage *stage = &layout->stages[i];
        uint64_t count = (uint64_t)stage->rows * stage->columns;
        uint32_t end = i + 1 < layout->stage_count ? stage[1].first_member : layout->member_count;
        if (stage->first_piece >= chain->piece_count ||
            (i == 0 ? stage->first_piece > 0 : stage->first_piece <= stage[-1].first_piece))
            return fail(error, EBB_INVALID, "the layers of stage %u are out of order", i + 1);
        if (count == 0 || stage->first_member + count != end || end > layout->member_count ||
            (i == 0 && stage->first_member > 0))
            return fail(error, EBB_INVALID, "the boards of stage %u do not fill its mesh", i + 1);
        TRY(check_members(chain, stage, &layout->members[stage->first_member], &used, error));
    }
    return EBB_OK;
}

ebb_status price_given_layout(const struct mapping_problem *problem, struct mapping *mapping,
                              ebb_error *error)
{
    struct chain chain;
    struct priced_layout given = {mapping->layout};
    ebb_status status = chain_make(&chain, problem, error);
    if (status == EBB_OK)
        status = check_layout(&chain, &given.layout, error);
    if (status == EBB_OK) {
        step_price(&chain, &given.layout, &given.cost);
        explain_mapping(&chain, &given, false, mapping);
    }
    chain_free(&chain);
    return status;
}
