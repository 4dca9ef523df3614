#include "runtime/cluster/split/reshare.h"

#include "runtime/cluster/split/mesh.h"

#include <math.h>

/* Every row gets a sample of each micro-batch at least, so that its speed can be measured. */
static void deal(const double *sample_seconds, uint32_t rows, int64_t count, uint32_t *shares)
{
    for (uint32_t row = 0; row < rows; row++)
        shares[row] = 1;
    for (int64_t dealt = rows; dealt < count; dealt++) {
        uint32_t best = 0;
        for (uint32_t row = 1; row < rows; row++)
            if ((shares[row] + 1) * sample_seconds[row] < (shares[best] + 1) * sample_seconds[best])
                best = row;
        shares[best]++;
    }
}

static double row_seconds(const struct mapping_layout *layout, struct seat seat,
                          const double *busy_seconds)
{
    double seconds = 0;
    for (seat.column = 0; seat.column < layout->stages[seat.stage].columns; seat.column++)
        seconds = fmax(seconds, busy_seconds[mesh_rank_at(layout, seat)]);
    return seconds;
}

/* Gives the seconds of the stage's busiest board afterwards. */
static double reshare_stage(struct mapping_layout *layout, uint32_t number, int64_t batch,
                            const double *busy_seconds)
{
    const struct mapping_stage *stage = &layout->stages[number];
    int64_t count = batch / layout->micro_batches;
    double sample_seconds[MAPPING_MAX_BOARDS] = {0}, seconds = 0;
    bool may_move = count > stage->rows;
    for (struct seat seat = {number}; seat.row < stage->rows; seat.row++) {
        double samples = (double)mesh_sample_count(layout, seat, batch);
        seconds = fmax(seconds, row_seconds(layout, seat, busy_seconds));
        sample_seconds[seat.row] = row_seconds(layout, seat, busy_seconds) / fmax(samples, 1);
        may_move &= samples > 0;
    }
    if (!may_move)
        return seconds;
    uint32_t shares[MAPPING_MAX_BOARDS] = {0};
    deal(sample_seconds, stage->rows, count, shares);
    for (uint32_t i = 0; i < stage->rows * stage->columns; i++)
        layout->members[stage->first_member + i].data_share = shares[i / stage->columns];
    seconds = 0;
    for (struct seat seat = {number}; seat.row < stage->rows; seat.row++)
        seconds = fmax(seconds,
                       (double)mesh_sample_count(layout, seat, batch) * sample_seconds[seat.row]);
    return seconds;
}

double reshare_samples(struct mapping_layout *layout, int64_t batch, const double *busy_seconds)
{
    double before = 0, after = 0;
    for (uint32_t i = 0; i < layout->member_count; i++)
        before = fmax(before, busy_seconds[layout->members[i].board]);
    for (uint32_t stage = 0; stage < layout->stage_count; stage++)
        after = fmax(after, reshare_stage(layout, stage, batch, busy_seconds));
    return before - after;
}
