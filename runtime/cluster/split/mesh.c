#include "runtime/cluster/split/mesh.h"

#include "base/sizes.h"

static const struct mapping_member *member_at(const struct mapping_layout *layout, struct seat seat)
{
    const struct mapping_stage *stage = &layout->stages[seat.stage];
    return &layout->members[stage->first_member + seat.row * stage->columns + seat.column];
}

bool mesh_seat_of(const struct mapping_layout *layout, int rank, struct seat *seat)
{
    for (uint32_t number = 0; number < layout->stage_count; number++) {
        const struct mapping_stage *stage = &layout->stages[number];
        for (uint32_t i = 0; i < stage->rows * stage->columns; i++) {
            if (layout->members[stage->first_member + i].board == (uint32_t)rank) {
                *seat = (struct seat){number, i / stage->columns, i % stage->columns};
                return true;
            }
        }
    }
    return false;
}

int mesh_rank_at(const struct mapping_layout *layout, struct seat seat)
{
    return (int)member_at(layout, seat)->board;
}

uint32_t mesh_stage_of(const struct mapping_layout *layout, uint32_t piece)
{
    uint32_t stage = layout->stage_count - 1;
    while (layout->stages[stage].first_piece > piece)
        stage--;
    return stage;
}

struct extent mesh_samples(const struct mapping_layout *layout, struct seat seat, int64_t batch,
                           uint32_t micro_batch, uint32_t micro_batches)
{
    int64_t first = mapping_boundary(batch, micro_batch, micro_batches);
    int64_t count = mapping_boundary(batch, micro_batch + 1, micro_batches) - first;
    uint64_t before = 0, total = 0;
    for (uint32_t row = 0; row < layout->stages[seat.stage].rows; row++) {
        uint32_t share = member_at(layout, (struct seat){seat.stage, row})->data_share;
        before += row < seat.row ? share : 0;
        total += share;
    }
    uint64_t through = before + member_at(layout, seat)->data_share;
    return (struct extent){first + mapping_boundary(count, before, MAX(total, 1)),
                           first + mapping_boundary(count, through, MAX(total, 1))};
}

int64_t mesh_sample_count(const struct mapping_layout *layout, struct seat seat, int64_t batch)
{
    int64_t count = 0;
    for (uint32_t i = 0; i < layout->micro_batches; i++) {
        struct extent own = mesh_samples(layout, seat, batch, i, layout->micro_batches);
        count += own.end - own.first;
    }
    return count;
}

bool mesh_cuts(const struct mapping_layout *layout, uint32_t stage, int64_t length)
{
    return layout->stages[stage].columns > 1 && length >= layout->stages[stage].columns;
}

struct extent mesh_columns(const struct mapping_layout *layout, struct seat seat, int64_t length)
{
    if (!mesh_cuts(layout, seat.stage, length))
        return (struct extent){0, length};
    uint32_t columns = layout->stages[seat.stage].columns;
    uint64_t through = 0, total = 0;
    for (uint32_t column = 0; column < columns; column++)
        total += member_at(layout, (struct seat){seat.stage, 0, column})->tensor_share;
    struct extent extent = {0, 0};
    for (uint32_t column = 0; column <= seat.column; column++) {
        through += member_at(layout, (struct seat){seat.stage, 0, column})->tensor_share;
        int64_t end = MAX(mapping_boundary(length, through, MAX(total, 1)), extent.end + 1);
        extent = (struct extent){extent.end, MIN(end, length - (columns - 1 - column))};
    }
    return extent;
}

/* ---- One forward, one backward ---- */

#define BACKWARD_TICKS 2

struct stage_progress {
    uint32_t done[2]; /* forward and backward passes */
    uint32_t ends[2][MAPPING_MAX_MICRO_BATCHES];
    uint32_t clock;
};

/* When the stage's next turn would end; 0 if it has none, or waits for one not yet taken. */
static uint32_t next_end(const struct stage_progress *all, uint32_t stages, uint32_t micro_batches,
                         struct turn *turn)
{
    const struct stage_progress *own = &all[turn->stage];
    uint32_t lead = 2 * (stages - 1 - turn->stage);
    turn->is_backward = own->done[0] == micro_batches || own->done[0] > own->done[1] + lead;
    turn->micro_batch = own->done[turn->is_backward];
    if (turn->micro_batch == micro_batches)
        return 0;
    uint32_t start = own->clock, source = turn->is_backward ? turn->stage + 1 : turn->stage - 1;
    if (source < stages) {
        if (all[source].done[turn->is_backward] <= turn->micro_batch)
            return 0;
        start = MAX(start, all[source].ends[turn->is_backward][turn->micro_batch]);
    }
    return start + (turn->is_backward ? BACKWARD_TICKS : 1);
}

void mesh_order_turns(uint32_t stages, uint32_t micro_batches, struct turn *turns)
{
    struct stage_progress all[MAPPING_MAX_BOARDS] = {0};
    for (struct turn *next = turns; next < turns + (size_t)2 * stages * micro_batches; next++) {
        uint32_t earliest = UINT32_MAX;
        for (uint32_t stage = stages; stage-- > 0;) {
            struct turn turn = {stage};
            uint32_t end = next_end(all, stages, micro_batches, &turn);
            if (end > 0 && end < earliest) {
                earliest = end;
                *next = turn;
            }
        }
        struct stage_progress *own = &all[next->stage];
        own->clock = own->ends[next->is_backward][own->done[next->is_backward]++] = earliest;
    }
}
