/*
 * Aceso's moves across boards. Each changes one stage, and what it takes from or gives to another;
 * each has its inverse here. A new move is two functions and a line of the table.
 */
#include "base/sizes.h"
#include "planner/mapping/search.h"

static const uint32_t strides[] = {1, 2, 3, 4, 6, 9, 16, 40};

/*
 * Gives the stage `columns` columns. If its boards do not allow that, tries one column, and then
 * one row.
 */
static bool reshape(const struct chain *chain, struct mapping_layout *layout, uint32_t stage,
                    uint32_t columns)
{
    return edit_shape(chain, layout, stage, columns) || edit_shape(chain, layout, stage, 1) ||
           edit_shape(chain, layout, stage, stage_size(&layout->stages[stage]));
}

/* ---- More or fewer pieces ---- */

bool move_pieces(const struct chain *chain, struct mapping_layout *layout, uint32_t from,
                 uint32_t to, uint32_t count)
{
    if (to >= layout->stage_count || from >= layout->stage_count || from == to ||
        stage_end(chain, layout, from) - layout->stages[from].first_piece <= count)
        return false;
    for (uint32_t stage = MIN(from, to) + 1; stage <= MAX(from, to); stage++)
        layout->stages[stage].first_piece += to < from ? count : -count;
    return true;
}

static uint32_t cut_variants(const struct chain *chain, const struct mapping_layout *layout,
                             uint32_t stage)
{
    (void)chain, (void)layout, (void)stage;
    return 2 * COUNT_OF(strides);
}

static bool shift_cut(const struct chain *chain, struct mapping_layout *layout, uint32_t stage,
                      uint32_t variant)
{
    return move_pieces(chain, layout, stage, variant % 2 ? stage + 1 : stage - 1,
                       strides[variant / 2]);
}

/* ---- Shares ---- */

bool move_share(struct mapping_layout *layout, uint32_t from, uint32_t to, uint32_t amount)
{
    const struct mapping_stage *stage = &layout->stages[edit_stage_of(layout, from)];
    struct mapping_member *members = &layout->members[stage->first_member];
    uint32_t columns = stage->columns;
    from -= stage->first_member;
    to -= stage->first_member;
    bool in_row = from / columns == to / columns;
    if (from == to || (!in_row && from % columns != to % columns) ||
        (in_row ? members[from].tensor_share : members[from].data_share) <= amount)
        return false;
    for (uint32_t i = 0; i < stage_size(stage); i++) {
        if (in_row)
            members[i].tensor_share +=
                amount * (i % columns == to % columns) - amount * (i % columns == from % columns);
        else
            members[i].data_share +=
                amount * (i / columns == to / columns) - amount * (i / columns == from / columns);
    }
    return true;
}

/* ---- Micro-batches and meshes ---- */

static uint32_t micro_batch_variants(const struct chain *chain, const struct mapping_layout *layout,
                                     uint32_t stage)
{
    (void)layout;
    return stage == 0 ? chain->most_micro_batches : 0;
}

static bool set_micro_batches(const struct chain *chain, struct mapping_layout *layout,
                              uint32_t stage, uint32_t variant)
{
    layout->micro_batches = variant + 1;
    for (stage = 0; stage < layout->stage_count; stage++)
        if (!reshape(chain, layout, stage, layout->stages[stage].columns))
            return false;
    return true;
}

static uint32_t member_variants(const struct chain *chain, const struct mapping_layout *layout,
                                uint32_t stage)
{
    (void)chain;
    return stage_size(&layout->stages[stage]);
}

static bool set_columns(const struct chain *chain, struct mapping_layout *layout, uint32_t stage,
                        uint32_t variant)
{
    return variant + 1 != layout->stages[stage].columns &&
           edit_shape(chain, layout, stage, variant + 1);
}

/* ---- More or fewer boards ---- */

/*
 * Removes a member from its stage. A stage that loses its last board gives its pieces to a
 * neighbour. `watched` is a stage's index, which is corrected if stages are renumbered.
 */
static bool release(const struct chain *chain, struct mapping_layout *layout, uint32_t member,
                    uint32_t *watched)
{
    uint32_t stage = edit_stage_of(layout, member);
    struct mapping_stage old = layout->stages[stage];
    if (layout->member_count == 1)
        return false;
    edit_remove_member(layout, member);
    if (stage_size(&old) > 1)
        return reshape(chain, layout, stage, old.rows == 1 ? old.columns - 1 : old.columns);
    uint32_t heir = stage == 0 || *watched == stage + 1 ? stage + 1 : stage - 1;
    uint32_t columns = layout->stages[heir].columns, later = MAX(stage, heir);
    edit_merge_stage(layout, later);
    *watched -= *watched >= later;
    return reshape(chain, layout, later - 1, columns);
}

static bool drop_board(const struct chain *chain, struct mapping_layout *layout, uint32_t stage,
                       uint32_t variant)
{
    return release(chain, layout, layout->stages[stage].first_member + variant, &stage);
}

/* The cut that gives the stage's earlier pieces about that part of its work. */
static uint32_t cut_at(const struct chain *chain, uint32_t first, uint32_t end, double part)
{
    double wanted = part * chain_work_seconds(chain, first, end);
    uint32_t cut = first + 1;
    while (cut + 1 < end && chain_work_seconds(chain, first, cut + 1) <= wanted)
        cut++;
    return cut;
}

bool move_join(const struct chain *chain, struct mapping_layout *layout, uint32_t stage,
               uint32_t board, uint32_t way)
{
    struct mapping_stage old = layout->stages[stage];
    if (way < 2) {
        edit_add_board(layout, stage, board);
        return edit_shape(chain, layout, stage, way ? stage_size(&old) + 1 : 1);
    }
    uint32_t end = stage_end(chain, layout, stage), is_after = way - 2;
    if (end - old.first_piece < 2)
        return false;
    double own = chain->problem->boards[board].speed, others = 0;
    for (uint32_t i = 0; i < stage_size(&old); i++)
        others += chain->problem->boards[layout->members[old.first_member + i].board].speed;
    edit_insert_stage(layout, stage + is_after, old.first_piece);
    layout->stages[stage + 1].first_piece =
        cut_at(chain, old.first_piece, end, (is_after ? others : own) / (own + others));
    edit_add_board(layout, stage + is_after, board);
    return true;
}

static uint32_t join_variants(const struct chain *chain, const struct mapping_layout *layout,
                              uint32_t stage)
{
    (void)layout, (void)stage;
    return chain->board_count * WAYS_TO_JOIN;
}

/* The board may be idle, another stage's, or this stage's own. */
static bool take_board(const struct chain *chain, struct mapping_layout *layout, uint32_t stage,
                       uint32_t variant)
{
    uint32_t board = variant / WAYS_TO_JOIN, member = edit_find_board(layout, board);
    return (member == layout->member_count || release(chain, layout, member, &stage)) &&
           move_join(chain, layout, stage, board, variant % WAYS_TO_JOIN);
}

static uint32_t swap_variants(const struct chain *chain, const struct mapping_layout *layout,
                              uint32_t stage)
{
    return chain->board_count * stage_size(&layout->stages[stage]);
}

static bool swap_boards(const struct chain *chain, struct mapping_layout *layout, uint32_t stage,
                        uint32_t variant)
{
    uint32_t own = layout->stages[stage].first_member + variant / chain->board_count;
    uint32_t board = variant % chain->board_count, other = edit_find_board(layout, board);
    bool is_idle = other == layout->member_count;
    uint32_t partner = is_idle ? stage : edit_stage_of(layout, other);
    if (!is_idle && partner == stage && (other <= own || layout->stages[stage].columns == 1))
        return false;
    if (!is_idle)
        layout->members[other].board = layout->members[own].board;
    layout->members[own].board = board;
    return reshape(chain, layout, stage, layout->stages[stage].columns) &&
           reshape(chain, layout, partner, layout->stages[partner].columns);
}

/* ---- More or fewer stages ---- */

static bool merge_stages(const struct chain *chain, struct mapping_layout *layout, uint32_t stage,
                         uint32_t variant)
{
    if (stage + 1 == layout->stage_count)
        return false;
    edit_merge_stage(layout, stage + 1);
    return edit_shape(chain, layout, stage, variant + 1);
}

static uint32_t merge_variants(const struct chain *chain, const struct mapping_layout *layout,
                               uint32_t stage)
{
    (void)chain;
    const struct mapping_stage *at = &layout->stages[stage];
    return stage + 1 < layout->stage_count ? stage_size(at) + stage_size(at + 1) : 0;
}

/* The first `variant` boards keep the earlier pieces. */
static bool split_stage(const struct chain *chain, struct mapping_layout *layout, uint32_t stage,
                        uint32_t variant)
{
    struct mapping_stage old = layout->stages[stage], *at = &layout->stages[stage];
    uint32_t end = stage_end(chain, layout, stage), count = stage_size(&old);
    if (variant == 0 || end - old.first_piece < 2)
        return false;
    edit_insert_stage(layout, stage + 1, 0);
    at[0] = (struct mapping_stage){old.first_piece, old.first_member, variant, 1};
    at[1] = (struct mapping_stage){cut_at(chain, old.first_piece, end, (double)variant / count),
                                   old.first_member + variant, count - variant, 1};
    return reshape(chain, layout, stage, old.columns) &&
           reshape(chain, layout, stage + 1, old.columns);
}

/* This stage's boards and the next one's change places. */
static bool swap_stages(const struct chain *chain, struct mapping_layout *layout, uint32_t stage,
                        uint32_t variant)
{
    if (variant > 0)
        return false;
    const struct mapping_layout old = *layout;
    const struct mapping_stage *was = &old.stages[stage];
    uint32_t first = was->first_member, count = stage_size(was), next_count = stage_size(was + 1);
    for (uint32_t i = 0; i < count + next_count; i++)
        layout->members[first + i] = old.members[first + (i + count) % (count + next_count)];
    uint32_t end = stage_end(chain, layout, stage + 1);
    double part = chain_work_seconds(chain, was[1].first_piece, end) /
                  MAX(chain_work_seconds(chain, was->first_piece, end), 1e-30);
    layout->stages[stage] =
        (struct mapping_stage){was->first_piece, first, was[1].rows, was[1].columns};
    layout->stages[stage + 1] = (struct mapping_stage){cut_at(chain, was->first_piece, end, part),
                                                       first + next_count, was->rows, was->columns};
    return true;
}

/* Those with the fewest variants come first. */
const struct layout_move layout_moves[] = {
    {shift_cut, cut_variants},
    {set_columns, member_variants},
    {drop_board, member_variants},
    {split_stage, member_variants},
    {merge_stages, merge_variants},
    {swap_stages, merge_variants},
    {set_micro_batches, micro_batch_variants},
    {take_board, join_variants},
    {swap_boards, swap_variants},
};
const size_t layout_move_count = COUNT_OF(layout_moves);
