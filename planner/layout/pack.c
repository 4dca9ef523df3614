/*
 * A slower and tighter placement for live ranges without transfers, which fills the arena from the
 * bottom and repeats that many times. Ranges of uneven sizes and lengths that keep the arena full
 * lose a tenth of it in one of place.c's orders, and a few percent here.
 *
 * The first half of the rounds builds on a skyline: its lowest stretch takes the range that covers
 * the most weight, and runs at which the arena came out too high gain weight for the next round.
 * The second half turns the best placement upside down, lets its ranges fall into any hole that
 * fits them, and keeps the result unless it is much worse. What then nearly fits goes to restack.c.
 */
#include "base/random.h"
#include "planner/layout/layout.h"

#include <math.h>
#include <string.h>

#define WEIGHT_GAIN 0.2     /* for the highest run of a round */
#define WEIGHT_FLOOR 0.001  /* added in each round, to weights with a mean of 1 */
#define SHAKE 0.5           /* in mean ranges' sizes: how far a range may change its turn to fall */
#define SETBACK 0.04        /* in the same unit: the most that a round may lose and be kept */
#define HOPELESS_RATIO 1.04 /* to the budget, after the first half */
#define RESTACKED_RATIO 1.016 /* and after the second */
#define MOVES_PER_ROUND 12

struct box {
    uint32_t first, end; /* runs */
    uint64_t offset, top;
};

struct turn {
    double key;
    uint32_t range;
};

struct packer {
    struct layout *layout;
    uint32_t count, length;
    uint64_t *offsets; /* by range, in this round; UINT64_MAX until placed */
    uint64_t *kept;    /* the placement that the next round turns over */
    struct box *boxes; /* the skyline in order of time, or the placed ranges in order of address */
    uint32_t box_count;
    struct turn *turns;
    uint32_t *starts;       /* by run: the first range that begins there or later */
    double *weights, *sums; /* by run: its weight, and that of all before it */
    uint64_t *tops;         /* by run */
};

static struct box box_of(const struct packer *packer, uint32_t index, uint64_t offset)
{
    const struct live_range *range = &packer->layout->live_ranges.items[index];
    return (struct box){range->used.first, range->used.last + 1, offset,
                        offset + live_range_bytes(packer->layout, range)};
}

static void keep_if_lowest(struct packer *packer, uint64_t peak_bytes)
{
    struct layout *layout = packer->layout;
    if (peak_bytes >= layout->peak_bytes)
        return;
    layout->peak_bytes = peak_bytes;
    for (uint32_t i = 0; i < packer->count; i++)
        layout->live_ranges.items[i].offset = packer->offsets[i];
}

/* ---- The skyline ---- */

/* The heaviest range that is not yet placed and lies within the stretch, or NONE. */
static uint32_t heaviest_within(const struct packer *packer, struct box stretch)
{
    const struct live_range *ranges = packer->layout->live_ranges.items;
    uint32_t heaviest = NONE;
    double most = -1;
    for (uint32_t i = packer->starts[stretch.first]; i < packer->starts[stretch.end]; i++) {
        if (packer->offsets[i] != UINT64_MAX || ranges[i].used.last >= stretch.end)
            continue;
        double weight = packer->sums[ranges[i].used.last + 1] - packer->sums[ranges[i].used.first];
        if (weight > most) {
            most = weight;
            heaviest = i;
        }
    }
    return heaviest;
}

/* Lays a box on stretch `index`, and joins it to neighbours of the same height. */
static void raise_skyline(struct packer *packer, uint32_t index, struct box box)
{
    struct box *skyline = packer->boxes, old = skyline[index], parts[3];
    uint32_t count = 0, first = index, end = index + 1;
    if (box.first > old.first)
        parts[count++] = (struct box){old.first, box.first, .top = old.top};
    parts[count++] = box;
    if (box.end < old.end)
        parts[count++] = (struct box){box.end, old.end, .top = old.top};
    if (first > 0 && skyline[first - 1].top == parts[0].top)
        parts[0].first = skyline[--first].first;
    if (end < packer->box_count && skyline[end].top == parts[count - 1].top)
        parts[count - 1].end = skyline[end++].end;
    memmove(&skyline[first + count], &skyline[end], (packer->box_count - end) * sizeof *skyline);
    memcpy(&skyline[first], parts, count * sizeof *skyline);
    packer->box_count += count - (end - first);
}

/* Places one range on the lowest stretch, or else gives that up and returns false. */
static bool build_on_lowest(struct packer *packer)
{
    const struct box *skyline = packer->boxes;
    uint32_t lowest = 0;
    for (uint32_t i = 1; i < packer->box_count; i++)
        lowest = skyline[i].top < skyline[lowest].top ? i : lowest;
    struct box box = skyline[lowest];
    uint32_t range = heaviest_within(packer, box);
    if (range == NONE) {
        box.top = MIN(lowest > 0 ? skyline[lowest - 1].top : UINT64_MAX,
                      lowest + 1 < packer->box_count ? skyline[lowest + 1].top : UINT64_MAX);
    } else {
        packer->offsets[range] = box.top;
        box = box_of(packer, range, box.top);
        for (uint32_t run = box.first; run < box.end; run++)
            packer->tops[run] = box.top;
    }
    raise_skyline(packer, lowest, box);
    return range != NONE;
}

static uint64_t build_skyline(struct packer *packer)
{
    for (uint32_t run = 0; run < packer->length; run++) {
        packer->sums[run + 1] = packer->sums[run] + packer->weights[run];
        packer->tops[run] = 0;
    }
    memset(packer->offsets, 0xff, packer->count * sizeof *packer->offsets);
    packer->boxes[0] = (struct box){0, packer->length};
    packer->box_count = 1;
    for (uint32_t placed = 0; placed < packer->count;)
        placed += build_on_lowest(packer);
    uint64_t peak_bytes = 0;
    for (uint32_t run = 0; run < packer->length; run++)
        peak_bytes = MAX(peak_bytes, packer->tops[run]);
    return peak_bytes;
}

static void reweigh(struct packer *packer, uint64_t aim_bytes, uint64_t peak_bytes)
{
    double scale = packer->length / packer->sums[packer->length];
    for (uint32_t run = 0; run < packer->length; run++) {
        if (packer->tops[run] > aim_bytes)
            packer->weights[run] *= 1 + WEIGHT_GAIN * (double)(packer->tops[run] - aim_bytes) /
                                            (double)(peak_bytes - aim_bytes);
        packer->weights[run] = packer->weights[run] * scale + WEIGHT_FLOOR;
    }
}

/* ---- Turning over ---- */

static int by_falling_key(const void *a, const void *b)
{
    const struct turn *left = a, *right = b;
    return left->key != right->key ? (left->key < right->key ? 1 : -1)
                                   : (left->range > right->range) - (left->range < right->range);
}

/* Gives a range the lowest free address, and returns its top. */
static uint64_t let_fall(struct packer *packer, uint32_t range)
{
    struct box *placed = packer->boxes, box = box_of(packer, range, 0);
    uint64_t bytes = box.top, offset = 0;
    uint32_t index = 0;
    for (; index < packer->box_count && placed[index].offset < offset + bytes; index++) {
        bool meets = (placed[index].first < box.end) & (placed[index].end > box.first);
        offset = MAX(offset, meets ? placed[index].top : 0);
    }
    while (index > 0 && placed[index - 1].offset > offset)
        index--;
    memmove(&placed[index + 1], &placed[index], (packer->box_count++ - index) * sizeof *placed);
    placed[index] = box_of(packer, range, offset);
    packer->offsets[range] = offset;
    return offset + bytes;
}

static uint64_t turn_over(struct packer *packer, double shake_bytes, unsigned round)
{
    for (uint32_t i = 0; i < packer->count; i++)
        packer->turns[i] = (struct turn){(double)box_of(packer, i, packer->kept[i]).top +
                                             shake_bytes * random_uniform(round, i),
                                         i};
    qsort(packer->turns, packer->count, sizeof *packer->turns, by_falling_key);
    packer->box_count = 0;
    uint64_t peak_bytes = 0;
    for (uint32_t i = 0; i < packer->count; i++) {
        uint64_t top = let_fall(packer, packer->turns[i].range);
        peak_bytes = MAX(peak_bytes, top);
    }
    return peak_bytes;
}

static void settle(struct packer *packer, uint64_t budget_bytes, unsigned rounds)
{
    struct layout *layout = packer->layout;
    double mean_bytes = 0;
    for (uint32_t i = 0; i < packer->count; i++) {
        packer->kept[i] = layout->live_ranges.items[i].offset;
        mean_bytes += (double)box_of(packer, i, 0).top / packer->count;
    }
    uint64_t kept_bytes = layout->peak_bytes;
    for (unsigned round = 0; round < rounds && layout->peak_bytes > budget_bytes; round++) {
        uint64_t peak_bytes = turn_over(packer, SHAKE * mean_bytes, round);
        keep_if_lowest(packer, peak_bytes);
        if ((double)peak_bytes >
            (double)kept_bytes + SETBACK * mean_bytes * random_uniform(round, packer->count))
            continue;
        kept_bytes = peak_bytes;
        memcpy(packer->kept, packer->offsets, packer->count * sizeof *packer->kept);
    }
}

/* ---- The whole ---- */

static void pack(struct packer *packer, uint64_t budget_bytes, uint64_t live_bytes)
{
    struct layout *layout = packer->layout;
    for (uint32_t run = 0, range = 0; run <= packer->length; run++) {
        while (range < packer->count && layout->live_ranges.items[range].used.first < run)
            range++;
        packer->starts[run] = range;
        packer->weights[run] = 1;
    }
    unsigned half = (layout->options.packing_rounds + 1) / 2;
    layout->peak_bytes = UINT64_MAX;
    for (unsigned round = 0; round < half && layout->peak_bytes > budget_bytes; round++) {
        uint64_t peak_bytes = build_skyline(packer);
        keep_if_lowest(packer, peak_bytes);
        reweigh(packer, live_bytes + (layout->peak_bytes - live_bytes) / 2, peak_bytes);
    }
    if ((double)layout->peak_bytes < HOPELESS_RATIO * (double)budget_bytes)
        settle(packer, budget_bytes, half);
}

ebb_status layout_pack(struct layout *layout, uint64_t budget_bytes)
{
    uint64_t live_bytes;
    TRY(layout_live_bytes(layout, &live_bytes));
    uint32_t count = (uint32_t)layout->live_ranges.count, length = layout_length(layout);
    struct packer packer = {layout, count, length};
    bool allocated = (packer.offsets = NEW_ARRAY(uint64_t, count)) &&
                     (packer.kept = NEW_ARRAY(uint64_t, count)) &&
                     (packer.boxes = NEW_ARRAY(struct box, MAX(count, length))) &&
                     (packer.turns = NEW_ARRAY(struct turn, count)) &&
                     (packer.starts = NEW_ARRAY(uint32_t, length)) &&
                     (packer.weights = NEW_ARRAY(double, length)) &&
                     (packer.sums = NEW_ARRAY(double, length)) &&
                     (packer.tops = NEW_ARRAY(uint64_t, length));
    if (allocated)
        pack(&packer, budget_bytes, live_bytes);
    free(packer.offsets);
    free(packer.kept);
    free(packer.boxes);
    free(packer.turns);
    free(packer.starts);
    free(packer.weights);
    free(packer.sums);
    free(packer.tops);
    if (!allocated)
        return EBB_NO_MEMORY;
    bool is_near = layout->peak_bytes > budget_bytes &&
                   (double)layout->peak_bytes < RESTACKED_RATIO * (double)budget_bytes;
    return is_near ? layout_restack(layout, budget_bytes,
                                    MOVES_PER_ROUND * layout->options.packing_rounds)
                   : EBB_OK;
}
