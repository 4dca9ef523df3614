/*
 * Unity's dynamic program. The best mapping of the chain's last pieces to the first boards of an
 * order is a first stage, on some mesh, and the best mapping of what follows to the boards before.
 * It goes from the end, since a stage's memory depends on how many come after it.
 */
#include "base/sizes.h"
#include "planner/mapping/search.h"

#include <stdlib.h>

/* A longer chain is cut only at some places here; the moves then shift cuts piece by piece. */
#define MOST_SPANS 64
#define MOST_COLUMNS 8

/*
 * A pipeline's time is the first micro-batch's way through all stages, plus the slowest stage's
 * time (the pace) for each further micro-batch, plus the update at the end (the tail).
 */
struct entry {
    double seconds;
    double way_seconds, pace_seconds, tail_seconds, missing_bytes;
    uint8_t stage_count;              /* 0 until there is a mapping */
    uint8_t boards, columns, end_cut; /* of the first stage */
};

struct assignment {
    const struct chain *chain;
    const uint32_t *order;
    uint32_t micro_batches;
    double bound_seconds;
    uint32_t cuts[MOST_SPANS + 1], span_count;
    double speed_before[MAPPING_MAX_BOARDS + 1]; /* in the order */
    struct entry entries[][MOST_SPANS + 1];      /* by boards used, and first cut */
};

/* Boards [used, used + boards) of the order, as one stage. */
struct group {
    uint32_t used, boards;
    struct seating seating;
    struct mapping_link onward[MAPPING_MAX_BOARDS + 1]; /* to a next stage of so many boards */
};

static double crossing_bytes(const struct chain *chain, uint32_t cut)
{
    const struct mapping_piece *piece = &chain->problem->pieces[cut - 1];
    return (double)piece->boundary_bytes + (double)piece->returned_bytes;
}

/* How far along a cut is, from 0 to 1. State counts too: a stage may exist only to hold it. */
static double position(const struct chain *chain, uint32_t cut)
{
    uint32_t end = chain->piece_count;
    return 0.75 * chain_work_seconds(chain, 0, cut) /
               MAX(chain_work_seconds(chain, 0, end), 1e-30) +
           0.25 * chain->before[cut].state_bytes.whole /
               MAX(chain->before[end].state_bytes.whole, 1);
}

/* In each of the equal stretches of a long chain, the cut that the fewest bytes cross. */
static void choose_cuts(struct assignment *table)
{
    const struct chain *chain = table->chain;
    uint32_t count = 0, last_stretch = UINT32_MAX;
    for (uint32_t cut = 1; cut < chain->piece_count; cut++) {
        uint32_t stretch = (uint32_t)(position(chain, cut) * (MOST_SPANS - 1));
        stretch = chain->piece_count <= MOST_SPANS ? cut : MIN(stretch, MOST_SPANS - 2);
        if (stretch != last_stretch)
            table->cuts[++count] = cut;
        else if (crossing_bytes(chain, cut) < crossing_bytes(chain, table->cuts[count]))
            table->cuts[count] = cut;
        last_stretch = stretch;
    }
    table->span_count = count + 1;
    table->cuts[table->span_count] = chain->piece_count;
}

static struct entry prepend(const struct assignment *table, const struct group *group,
                            const struct stage_cost *cost, uint32_t end_cut)
{
    const struct entry *rest = &table->entries[group->used][end_cut];
    double tail = cost->update_seconds + cost->sum_wait_seconds;
    double turn = (cost->busy_seconds - tail) / table->micro_batches, crossing = 0, latency = 0;
    if (rest->stage_count > 0) {
        struct mapping_link link = group->onward[rest->boards];
        uint32_t rows = MIN(group->seating.rows, (uint32_t)(rest->boards / rest->columns));
        crossing = crossing_bytes(table->chain, table->cuts[end_cut]) /
                   (link.bytes_per_second * table->micro_batches * rows);
        latency = 2 * link.latency_seconds;
    }
    struct entry entry = {
        .way_seconds = rest->way_seconds + turn + crossing + latency,
        .pace_seconds = MAX(rest->pace_seconds, MAX(turn, crossing / 2)),
        .tail_seconds = MAX(rest->tail_seconds, tail),
        .missing_bytes = rest->missing_bytes + cost->missing_bytes,
        .stage_count = (uint8_t)(rest->stage_count + 1),
        .boards = (uint8_t)group->boards,
        .columns = (uint8_t)group->seating.columns,
        .end_cut = (uint8_t)end_cut,
    };
    entry.seconds = entry.way_seconds + (table->micro_batches - 1) * entry.pace_seconds +
                    entry.tail_seconds + misfit_score(entry.missing_bytes);
    return entry;
}

static void try_group(struct assignment *table, const struct group *group)
{
    const struct chain *chain = table->chain;
    uint32_t used = group->used + group->boards;
    double spare_speed = table->speed_before[chain->board_count] - table->speed_before[used];
    for (uint32_t end = 1; end <= table->span_count; end++) {
        const struct entry *rest = &table->entries[group->used][end];
        if (group->used == 0 ? end < table->span_count : rest->stage_count == 0)
            continue;
        for (uint32_t first = end; first-- > 0;) {
            /* The boards that remain could not do the earlier pieces in time. */
            if (chain_work_seconds(chain, 0, table->cuts[first]) >
                table->bound_seconds * MAX(spare_speed, 1e-30))
                continue;
            struct stage_cost cost;
            stage_price(chain, &group->seating, table->cuts[first], table->cuts[end],
                        rest->stage_count, &cost);
            struct entry entry = prepend(table, group, &cost, end);
            if (entry.seconds > table->bound_seconds)
                break;
            struct entry *kept = &table->entries[used][first];
            if (kept->stage_count == 0 || entry.seconds < kept->seconds)
                *kept = entry;
        }
    }
}

static void try_meshes(struct assignment *table, uint32_t used, uint32_t boards)
{
    struct group group = {used, boards, .onward = {IDEAL_LINK}};
    struct mapping_layout layout = {.micro_batches = table->micro_batches};
    edit_insert_stage(&layout, 0, 0);
    for (uint32_t i = used; i < used + boards; i++)
        edit_add_board(&layout, 0, table->order[i]);
    for (uint32_t next = 1; next <= used; next++) {
        group.onward[next] = group.onward[next - 1];
        for (uint32_t i = used; i < used + boards; i++)
            chain_worsen_link(table->chain, table->order[i], table->order[used - next],
                              &group.onward[next]);
    }
    for (uint32_t columns = 1; columns <= MOST_COLUMNS; columns++) {
        if (!edit_shape(table->chain, &layout, 0, columns))
            continue;
        stage_arrange(table->chain, layout.stages, layout.members, table->micro_batches,
                      &group.seating);
        try_group(table, &group);
    }
}

static void read_layout(const struct assignment *table, uint32_t used,
                        struct mapping_layout *layout)
{
    *layout = (struct mapping_layout){.micro_batches = table->micro_batches};
    for (uint32_t cut = 0, stage = 0; used > 0; stage++) {
        const struct entry *entry = &table->entries[used][cut];
        edit_insert_stage(layout, stage, table->cuts[cut]);
        used -= entry->boards;
        for (uint32_t i = used; i < used + entry->boards; i++)
            edit_add_board(layout, stage, table->order[i]);
        edit_shape(table->chain, layout, stage, entry->columns);
        cut = entry->end_cut;
    }
}

ebb_status assign_stages(const struct chain *chain, const uint32_t *order, uint32_t micro_batches,
                         double bound_seconds, struct priced_layout *best, ebb_error *error)
{
    uint32_t count = chain->board_count;
    struct assignment *table = calloc(1, sizeof *table + (count + 1) * sizeof *table->entries);
    if (!table)
        return fail_memory(error);
    *table = (struct assignment){chain, order, micro_batches, bound_seconds};
    choose_cuts(table);
    for (uint32_t i = 0; i < count; i++)
        table->speed_before[i + 1] =
            table->speed_before[i] + chain->problem->boards[order[i]].speed;
    for (uint32_t used = 0; used < count; used++)
        for (uint32_t boards = 1; used + boards <= count; boards++)
            try_meshes(table, used, boards);

    best->cost.score = INFINITY;
    for (uint32_t used = 1; used <= count; used++) {
        if (table->entries[used][0].stage_count == 0)
            continue;
        struct priced_layout priced;
        read_layout(table, used, &priced.layout);
        step_price(chain, &priced.layout, &priced.cost);
        if (priced.cost.score < best->cost.score)
            *best = priced;
    }
    free(table);
    return EBB_OK;
}
