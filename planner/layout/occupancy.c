/*
 * Runs are grouped in blocks, under a binary tree. The whole blocks of a span are recorded in the
 * tree, as sets of address extents in which neighbours merge, so that a search steps over thousands
 * of long-lived tensors at once. Where a span covers only part of a block, that part is a fragment
 * in the block's list.
 */
#include "planner/layout/occupancy.h"

#include <string.h>

#define RUN_BITS 5
#define BLOCK_RUNS (1 << RUN_BITS)
#define RANGE_BITS 27 /* enough for candidate_live_range_limit() of the largest problem */

/* Two spans, each with up to two nodes inside it and two above it at each of 24 levels. */
#define MAX_CURSORS (2 * 4 * 24)

struct extent {
    uint64_t start, end;
};

/* In order of address, and none touches the next. */
struct extent_set {
    struct extent *items;
    uint32_t count, capacity;
};

struct node {
    struct extent_set throughout; /* taken by spans that cover this node and not its parent */
    struct extent_set ever;       /* taken at any run below this node */
};

/*
 * Live ranges `lowest` to `highest` lie at adjacent addresses, during the block's runs from `first`
 * to `last`.
 */
struct fragment {
    uint32_t lowest : RANGE_BITS, first : RUN_BITS;
    uint32_t highest : RANGE_BITS, last : RUN_BITS;
    uint32_t next; /* in the block, by address; 0 ends the list */
};

struct set_cursor {
    const struct extent *next, *end;
};

struct occupancy {
    const struct layout *layout;
    uint32_t leaves;
    struct node *nodes;
    uint32_t *first_fragments; /* by block */
    struct fragment *fragments;
    uint32_t fragment_count;
    size_t spare_extents; /* at 0, a full set merges two extents and does not grow */

    /* What the current search must keep clear of. */
    struct set_cursor sets[MAX_CURSORS];
    struct fragment lists[4]; /* `next` walks a block's list, for fragments that meet first..last */
    uint32_t set_count, list_count;
};

struct occupancy *occupancy_create(const struct layout *layout)
{
    struct occupancy *occupancy = calloc(1, sizeof *occupancy);
    if (!occupancy)
        return NULL;
    occupancy->layout = layout;
    occupancy->leaves = 2 * (uint32_t)floor_power_of_two(layout_length(layout) / BLOCK_RUNS | 1);
    occupancy->nodes = NEW_ARRAY(struct node, 2 * occupancy->leaves);
    occupancy->first_fragments = NEW_ARRAY(uint32_t, occupancy->leaves);
    occupancy->fragments = NEW_ARRAY(struct fragment, 2 * layout->live_ranges.count);
    occupancy->spare_extents = layout_range_limit(layout);
    if (occupancy->nodes && occupancy->first_fragments && occupancy->fragments)
        return occupancy;
    occupancy_destroy(occupancy);
    return NULL;
}

void occupancy_destroy(struct occupancy *occupancy)
{
    if (!occupancy)
        return;
    for (uint32_t i = 0; occupancy->nodes && i < 2 * occupancy->leaves; i++) {
        free(occupancy->nodes[i].throughout.items);
        free(occupancy->nodes[i].ever.items);
    }
    free(occupancy->nodes);
    free(occupancy->first_fragments);
    free(occupancy->fragments);
    free(occupancy);
}

/* The index of the first extent that reaches `offset`. */
static uint32_t first_reaching(const struct extent_set *set, uint64_t offset)
{
    uint32_t low = 0, high = set->count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (set->items[middle].end < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool grow_set(struct occupancy *occupancy, struct extent_set *set)
{
    uint32_t more = set->capacity / 2 + 1;
    if (set->capacity > 0 && more > occupancy->spare_extents)
        return true;
    struct extent *items = reallocarray(set->items, set->capacity + more, sizeof *items);
    if (!items)
        return false;
    occupancy->spare_extents -= set->capacity > 0 ? more : 0;
    set->items = items;
    set->capacity += more;
    return true;
}

static bool add_extent(struct occupancy *occupancy, struct extent_set *set, struct extent extent)
{
    uint32_t first = first_reaching(set, extent.start), end = first;
    while (end < set->count && set->items[end].start <= extent.end)
        end++;
    if (first == end && set->count == set->capacity) {
        if (!grow_set(occupancy, set))
            return false;
        if (set->count == set->capacity) {
            first -= first > 0;
            end = first + 1;
        }
    }
    if (first < end) {
        extent.start = MIN(extent.start, set->items[first].start);
        extent.end = MAX(extent.end, set->items[end - 1].end);
    }
    if (end != first + 1)
        memmove(set->items + first + 1, set->items + end, (set->count - end) * sizeof extent);
    set->count = set->count + first + 1 - end;
    set->items[first] = extent;
    return true;
}

static struct extent extent_of(const struct occupancy *occupancy, uint32_t index)
{
    const struct live_range *range = &occupancy->layout->live_ranges.items[index];
    return (struct extent){range->offset,
                           range->offset + live_range_bytes(occupancy->layout, range)};
}

/* A node, and the runs below it. */
struct subtree {
    uint32_t node, first, width;
};

static struct subtree whole_tree(const struct occupancy *occupancy)
{
    return (struct subtree){1, 0, occupancy->leaves * BLOCK_RUNS};
}

static struct subtree half_of(struct subtree tree, uint32_t side)
{
    return (struct subtree){2 * tree.node + side, tree.first + side * tree.width / 2,
                            tree.width / 2};
}

static bool misses(struct span span, struct subtree tree)
{
    return span.last < tree.first || span.first >= tree.first + tree.width;
}

static bool covers(struct span span, struct subtree tree)
{
    return span.first <= tree.first && span.last + 1 >= tree.first + tree.width;
}

static struct fragment fragment_in(struct span span, struct subtree block)
{
    return (struct fragment){.first = (uint8_t)(MAX(span.first, block.first) - block.first),
                             .last = (uint8_t)MIN(span.last - block.first, BLOCK_RUNS - 1)};
}

static void add_fragment(struct occupancy *occupancy, uint32_t *link, struct fragment fragment)
{
    uint64_t start = extent_of(occupancy, fragment.lowest).start;
    for (; *link; link = &occupancy->fragments[*link].next) {
        struct fragment *other = &occupancy->fragments[*link];
        if (extent_of(occupancy, other->lowest).start >= start)
            break;
        if (other->first == fragment.first && other->last == fragment.last &&
            extent_of(occupancy, other->highest).end == start) {
            other->highest = fragment.highest;
            return;
        }
    }
    fragment.next = *link;
    *link = ++occupancy->fragment_count;
    occupancy->fragments[*link] = fragment;
}

static bool take_below(struct occupancy *occupancy, uint32_t range, struct span span,
                       struct subtree tree)
{
    if (misses(span, tree))
        return true;
    struct node *node = &occupancy->nodes[tree.node];
    struct extent extent = extent_of(occupancy, range);
    if (!add_extent(occupancy, &node->ever, extent))
        return false;
    if (covers(span, tree))
        return add_extent(occupancy, &node->throughout, extent);
    if (tree.width > BLOCK_RUNS)
        return take_below(occupancy, range, span, half_of(tree, 0)) &&
               take_below(occupancy, range, span, half_of(tree, 1));
    struct fragment fragment = fragment_in(span, tree);
    fragment.lowest = fragment.highest = range;
    add_fragment(occupancy, &occupancy->first_fragments[tree.first / BLOCK_RUNS], fragment);
    return true;
}

bool occupancy_take(struct occupancy *occupancy, uint32_t range, struct span span)
{
    return take_below(occupancy, range, span, whole_tree(occupancy));
}

static void gather_obstacles(struct occupancy *occupancy, struct span span, struct subtree tree)
{
    const struct node *node = &occupancy->nodes[tree.node];
    if (misses(span, tree) || node->ever.count == 0)
        return;
    const struct extent_set *set = covers(span, tree) ? &node->ever : &node->throughout;
    if (set->count)
        occupancy->sets[occupancy->set_count++] =
            (struct set_cursor){set->items, set->items + set->count};
    if (covers(span, tree))
        return;
    if (tree.width > BLOCK_RUNS) {
        gather_obstacles(occupancy, span, half_of(tree, 0));
        gather_obstacles(occupancy, span, half_of(tree, 1));
        return;
    }
    struct fragment *list = &occupancy->lists[occupancy->list_count++];
    *list = fragment_in(span, tree);
    list->next = occupancy->first_fragments[tree.first / BLOCK_RUNS];
}

/* These two return the lowest offset, from `offset` on, that their own obstacles allow. */
static uint64_t clear_set(struct set_cursor *cursor, uint64_t offset, uint64_t bytes)
{
    for (; cursor->next < cursor->end && cursor->next->start < offset + bytes; cursor->next++)
        offset = MAX(offset, cursor->next->end);
    return offset;
}

static uint64_t clear_list(const struct occupancy *occupancy, struct fragment *list,
                           uint64_t offset, uint64_t bytes)
{
    for (; list->next; list->next = occupancy->fragments[list->next].next) {
        const struct fragment *fragment = &occupancy->fragments[list->next];
        if (fragment->last < list->first || fragment->first > list->last)
            continue;
        if (extent_of(occupancy, fragment->lowest).start >= offset + bytes)
            break;
        offset = MAX(offset, extent_of(occupancy, fragment->highest).end);
    }
    return offset;
}

uint64_t occupancy_find(struct occupancy *occupancy, const struct tenancy *tenancy, uint64_t bytes,
                        uint64_t limit_bytes)
{
    occupancy->set_count = occupancy->list_count = 0;
    for (uint32_t i = 0; i < tenancy->count; i++)
        gather_obstacles(occupancy, tenancy->spans[i], whole_tree(occupancy));
    uint64_t offset = 0, before;
    do {
        before = offset;
        for (uint32_t i = 0; i < occupancy->set_count; i++)
            offset = clear_set(&occupancy->sets[i], offset, bytes);
        for (uint32_t i = 0; i < occupancy->list_count; i++)
            offset = clear_list(occupancy, &occupancy->lists[i], offset, bytes);
    } while (offset != before && offset + bytes <= limit_bytes);
    return offset;
}
