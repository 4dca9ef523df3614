/*
 * Lowers a placement without transfers by tabu search, as job shops are scheduled. The placement is
 * an order from the bottom up, in which each range rests on those before it. The peak is the height
 * of a critical chain of ranges, so a move takes one of those to another place in the order: the
 * one where the chain through it is estimated to be lowest.
 */
#include "base/random.h"
#include "planner/layout/layout.h"

#include <string.h>

/* The search counts in units, of which the first peak has at most this many. */
#define PEAK_UNITS (1 << 28)

#define TRIED_RANGES 14 /* for one move */
#define TABU_MOVES 20   /* a range that has moved stays for once or twice as many */

/* Most moves leave the chain as high as it was, so only one try in so many may be such a move. */
#define NEUTRAL_ODDS 10

/* So many neighbours on each side of a range are measured again without it. */
#define NEAR_NEIGHBOURS 4

enum side { BELOW, ABOVE };

struct stacked {
    int32_t first, end; /* runs */
    int32_t size;
    int32_t chains[2]; /* by side: the height of the highest chain that touches it there */
    uint32_t range, tabu_until;
};

struct stacker {
    struct layout *layout;
    int32_t count, length, peak;
    struct stacked *order, *best;
    int32_t *skyline;    /* by run */
    int32_t *critical;   /* places in the order, as the next two */
    int32_t *neighbours; /* of the range that is tried: those that share a run with it */
    int32_t *above;      /* by neighbour: the highest chain from there up */
    uint64_t draws;
};

struct move {
    int32_t from, to, height;
};

static int32_t draw(struct stacker *stacker, int32_t count)
{
    return (int32_t)(random_bits(2, stacker->draws++) % (uint64_t)count);
}

static bool meet(const struct stacked *a, const struct stacked *b)
{
    return (a->first < b->end) & (b->first < a->end);
}

static int32_t reach(const struct stacked *item, enum side side)
{
    return item->chains[side] + item->size;
}

static void measure_chains(struct stacker *stacker, enum side side)
{
    int32_t *skyline = stacker->skyline;
    memset(skyline, 0, (size_t)stacker->length * sizeof *skyline);
    stacker->peak = 0;
    for (int32_t i = 0; i < stacker->count; i++) {
        struct stacked *item = &stacker->order[side == BELOW ? i : stacker->count - 1 - i];
        int32_t height = 0, end = item->end;
        for (int32_t run = item->first; run < end; run++)
            height = MAX(height, skyline[run]);
        item->chains[side] = height;
        height += item->size;
        for (int32_t run = item->first; run < end; run++)
            skyline[run] = height;
        stacker->peak = MAX(stacker->peak, height);
    }
}

static int32_t middle_of(const struct stacked *item)
{
    return item->chains[BELOW] - item->chains[ABOVE];
}

/* By the middle of the room that each range has, which changes no chain. It is nearly sorted. */
static void sort_order(struct stacker *stacker)
{
    struct stacked *order = stacker->order;
    for (int32_t i = 1; i < stacker->count; i++) {
        struct stacked item = order[i];
        int32_t place = i;
        for (; place > 0 && middle_of(&order[place - 1]) > middle_of(&item); place--)
            order[place] = order[place - 1];
        order[place] = item;
    }
}

/* What the range at `place` touches on that side, but for `absent`. That is near in the order. */
static int32_t chain_without(const struct stacker *stacker, int32_t place, enum side side,
                             int32_t absent)
{
    const struct stacked *order = stacker->order;
    int32_t span = 16 + stacker->count / 8, height = 0;
    int32_t first = side == BELOW ? MAX(place - span, 0) : place + 1;
    int32_t end = side == BELOW ? place : MIN(place + 1 + span, stacker->count);
    for (int32_t other = first; other < end; other++)
        height = MAX(height, (other != absent) & meet(&order[other], &order[place])
                                 ? reach(&order[other], side)
                                 : 0);
    return height;
}

/* Improves `move`, if it can, by one between two of the `count` neighbours. `own` is the gap now.
 */
static void find_lowest_gap(struct stacker *stacker, int32_t from, int32_t own, int32_t count,
                            struct move *move)
{
    const struct stacked *order = stacker->order;
    const int32_t *neighbours = stacker->neighbours;
    bool takes_neutral = draw(stacker, NEUTRAL_ODDS) == 0;
    stacker->above[count] = 0;
    for (int32_t i = count; i-- > 0;)
        stacker->above[i] = MAX(stacker->above[i + 1], reach(&order[neighbours[i]], ABOVE));
    for (int32_t gap = 0, below = 0; gap <= count; gap++) {
        int32_t height = below + order[from].size + stacker->above[gap];
        if (gap != own && height < move->height && (height != stacker->peak || takes_neutral))
            *move = (struct move){from, neighbours[gap < own ? gap : gap - 1], height};
        below = gap < count ? MAX(below, reach(&order[neighbours[gap]], BELOW)) : 0;
    }
}

static void try_range(struct stacker *stacker, int32_t from, struct move *move)
{
    struct stacked *order = stacker->order;
    int32_t *neighbours = stacker->neighbours, count = 0, own = 0;
    for (int32_t place = 0; place < stacker->count; place++) {
        own = place == from ? count : own;
        neighbours[count] = place;
        count += (place != from) & meet(&order[place], &order[from]);
    }
    int32_t first = MAX(own - NEAR_NEIGHBOURS, 0), end = MIN(own + NEAR_NEIGHBOURS, count);
    struct stacked saved[2 * NEAR_NEIGHBOURS];
    for (int32_t i = first; i < end; i++)
        saved[i - first] = order[neighbours[i]];
    for (int32_t i = own; i < end; i++)
        order[neighbours[i]].chains[BELOW] = chain_without(stacker, neighbours[i], BELOW, from);
    for (int32_t i = own; i-- > first;)
        order[neighbours[i]].chains[ABOVE] = chain_without(stacker, neighbours[i], ABOVE, from);
    find_lowest_gap(stacker, from, own, count, move);
    for (int32_t i = first; i < end; i++)
        order[neighbours[i]] = saved[i - first];
}

static void make_move(struct stacker *stacker, uint32_t number)
{
    struct stacked *order = stacker->order;
    int32_t count = 0;
    for (int32_t place = 0; place < stacker->count; place++)
        if (reach(&order[place], BELOW) + order[place].chains[ABOVE] == stacker->peak &&
            order[place].tabu_until <= number)
            stacker->critical[count++] = place;
    struct move move = {.height = INT32_MAX};
    int32_t good_height = stacker->peak - stacker->peak / 1024;
    for (int tried = 0; tried < TRIED_RANGES && count > 0 && move.height >= good_height; tried++) {
        int32_t *chosen = &stacker->critical[draw(stacker, count)];
        try_range(stacker, *chosen, &move);
        *chosen = stacker->critical[--count];
    }
    struct stacked moved = order[move.from];
    moved.tabu_until = number + TABU_MOVES + (uint32_t)draw(stacker, TABU_MOVES);
    int32_t step = move.to > move.from ? 1 : -1;
    for (int32_t place = move.from; place != move.to; place += step)
        order[place] = order[place + step];
    order[move.to] = moved;
}

/* Gives the ranges the addresses of the best order, if those are lower. `tops` is by run. */
static void adopt_best(const struct stacker *stacker, uint64_t *tops)
{
    struct layout *layout = stacker->layout;
    uint64_t peak_bytes = 0;
    for (int turn = 0; turn < 2 && peak_bytes < layout->peak_bytes; turn++) {
        memset(tops, 0, (size_t)stacker->length * sizeof *tops);
        for (const struct stacked *item = stacker->best; item < stacker->best + stacker->count;
             item++) {
            struct live_range *range = &layout->live_ranges.items[item->range];
            uint64_t offset = 0;
            for (int32_t run = item->first; run < item->end; run++)
                offset = MAX(offset, tops[run]);
            for (int32_t run = item->first; run < item->end; run++)
                tops[run] = offset + live_range_bytes(layout, range);
            peak_bytes = MAX(peak_bytes, tops[item->first]);
            range->offset = turn ? offset : range->offset;
        }
    }
    layout->peak_bytes = MIN(layout->peak_bytes, peak_bytes);
}

static void search(struct stacker *stacker, uint64_t budget_bytes, unsigned moves)
{
    const struct layout *layout = stacker->layout;
    uint64_t unit_bytes = layout->peak_bytes / PEAK_UNITS + 1;
    for (int32_t i = 0; i < stacker->count; i++) {
        const struct live_range *range = &layout->live_ranges.items[i];
        uint64_t size = round_up(live_range_bytes(layout, range), unit_bytes) / unit_bytes;
        stacker->order[i] = (struct stacked){(int32_t)range->used.first,
                                             (int32_t)range->used.last + 1,
                                             (int32_t)size,
                                             {(int32_t)(range->offset / unit_bytes)},
                                             (uint32_t)i};
    }
    sort_order(stacker);
    int32_t least = INT32_MAX;
    for (uint32_t number = 0; number <= moves; number++) {
        measure_chains(stacker, BELOW);
        if (stacker->peak < least) {
            least = stacker->peak;
            memcpy(stacker->best, stacker->order, (size_t)stacker->count * sizeof *stacker->best);
        }
        /* The second limit keeps every sum of chains within its type. */
        if ((uint64_t)least * unit_bytes <= budget_bytes || stacker->peak / 2 > least)
            return;
        measure_chains(stacker, ABOVE);
        sort_order(stacker);
        make_move(stacker, number);
    }
}

ebb_status layout_restack(struct layout *layout, uint64_t budget_bytes, unsigned moves)
{
    size_t count = layout->live_ranges.count, length = layout_length(layout);
    struct stacker stacker = {layout, (int32_t)count, (int32_t)length};
    uint64_t *tops = NEW_ARRAY(uint64_t, length);
    bool allocated = tops && (stacker.order = NEW_ARRAY(struct stacked, count)) &&
                     (stacker.best = NEW_ARRAY(struct stacked, count)) &&
                     (stacker.skyline = NEW_ARRAY(int32_t, length)) &&
                     (stacker.critical = NEW_ARRAY(int32_t, count)) &&
                     (stacker.neighbours = NEW_ARRAY(int32_t, count)) &&
                     (stacker.above = NEW_ARRAY(int32_t, count));
    if (allocated) {
        search(&stacker, budget_bytes, moves);
        adopt_best(&stacker, tops);
    }
    free(tops);
    free(stacker.order);
    free(stacker.best);
    free(stacker.skyline);
    free(stacker.critical);
    free(stacker.neighbours);
    free(stacker.above);
    return allocated ? EBB_OK : EBB_NO_MEMORY;
}
