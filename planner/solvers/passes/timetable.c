/* Keeps the bytes held between passes up to date while replays are added and removed. */
#include "planner/solvers/passes/timetable.h"

#include <string.h>

static bool rows_init(struct bit_rows *rows, uint32_t count, uint32_t columns)
{
    rows->words = columns / 64 + 1;
    rows->bits = NEW_ARRAY(uint64_t, count * rows->words);
    return rows->bits;
}

static void flip_bit(struct bit_rows *rows, uint32_t row, uint32_t column)
{
    rows->bits[row * rows->words + column / 64] ^= UINT64_C(1) << column % 64;
}

uint32_t next_bit(const struct bit_rows *rows, uint32_t row, uint32_t column)
{
    const uint64_t *words = bit_row(rows, row);
    uint64_t mask = UINT64_MAX << column % 64;
    for (uint32_t word = column / 64; word < rows->words; word++, mask = UINT64_MAX)
        if (words[word] & mask)
            return 64 * word + (uint32_t)__builtin_ctzll(words[word] & mask);
    return NONE;
}

/* The last column before `column` whose bit is set, or 0. */
static uint32_t previous_bit(const struct bit_rows *rows, uint32_t row, uint32_t column)
{
    const uint64_t *words = bit_row(rows, row);
    uint64_t mask = ~(UINT64_MAX << column % 64);
    for (uint32_t word = column / 64 + 1; word-- > 0; mask = UINT64_MAX)
        if (words[word] & mask)
            return 64 * word + 63 - (uint32_t)__builtin_clzll(words[word] & mask);
    return 0;
}

uint32_t timetable_last_touch(const struct timetable *timetable, uint32_t value, uint32_t pass)
{
    uint32_t run = previous_bit(&timetable->runs, timetable->outline->values[value].writer, pass);
    uint32_t use = previous_bit(&timetable->uses, value, pass);
    return MAX(run, use);
}

bool timetable_leaves(const struct timetable *timetable, uint32_t value, uint32_t pass)
{
    return next_bit(&timetable->uses, value, pass + 1) <
           next_bit(&timetable->runs, timetable->outline->values[value].writer, pass + 1);
}

bool timetable_enters(const struct timetable *timetable, uint32_t value, uint32_t pass)
{
    return pass > 0 && timetable_leaves(timetable, value, pass - 1);
}

static void hold(struct timetable *timetable, uint32_t value, uint32_t pass, int sign)
{
    int64_t bytes = sign * (int64_t)timetable->outline->values[value].bytes;
    uint32_t first = timetable_last_touch(timetable, value, pass) + 1;
    for (uint32_t entered = first; entered <= pass; entered++)
        timetable->held_bytes[entered] += bytes;
    timetable->steps += 4 + (pass + 1 - first) / 16;
}

static bool is_read_in(const struct timetable *timetable, uint32_t value, uint32_t pass)
{
    const struct outline *outline = timetable->outline;
    const struct outline_value *own = &outline->values[value];
    for (uint32_t i = own->first_reader; i < own[1].first_reader; i++)
        if (bit_at(&timetable->nodes, pass, outline->edges[outline->readers[i]].node))
            return true;
    return false;
}

static void flip(struct timetable *timetable, struct slot slot)
{
    const struct outline *outline = timetable->outline;
    const struct outline_node *node = &outline->nodes[slot.node];
    bool adds = !bit_at(&timetable->runs, slot.node, slot.pass);
    for (uint32_t value = node->first_output; value < node[1].first_output; value++)
        if (bit_at(&timetable->uses, value, slot.pass) ||
            timetable_leaves(timetable, value, slot.pass))
            hold(timetable, value, slot.pass, adds ? -1 : 1);
    flip_bit(&timetable->runs, slot.node, slot.pass);
    flip_bit(&timetable->nodes, slot.pass, slot.node);
    timetable->replay_seconds += adds ? node->seconds : -node->seconds;
    for (uint32_t edge = node->first_input; edge < node[1].first_input; edge++) {
        uint32_t value = outline->edges[edge].value;
        if (bit_at(&timetable->uses, value, slot.pass) ==
            (adds || is_read_in(timetable, value, slot.pass)))
            continue;
        flip_bit(&timetable->uses, value, slot.pass);
        if (!bit_at(&timetable->runs, outline->values[value].writer, slot.pass) &&
            !timetable_leaves(timetable, value, slot.pass))
            hold(timetable, value, slot.pass, adds ? 1 : -1);
    }
    timetable->steps += 4 + 2 * (node[1].first_input - node->first_input);
}

/* Doubts the node's last run before this pass. */
static bool doubt(struct timetable *timetable, uint32_t node, uint32_t pass)
{
    struct slot slot = {node, previous_bit(&timetable->runs, node, pass)};
    return slot.pass <= timetable->outline->nodes[node].pass ||
           vector_push(&timetable->doubtful, slot);
}

bool timetable_flip(struct timetable *timetable, struct slot slot)
{
    const struct outline *outline = timetable->outline;
    const struct outline_node *node = &outline->nodes[slot.node];
    if (!vector_push(&timetable->changes, slot))
        return false;
    flip(timetable, slot);
    if (bit_at(&timetable->runs, slot.node, slot.pass))
        return doubt(timetable, slot.node, slot.pass);
    for (uint32_t edge = node->first_input; edge < node[1].first_input; edge++)
        if (!doubt(timetable, outline->values[outline->edges[edge].value].writer, slot.pass + 1))
            return false;
    return true;
}

static bool is_needed(const struct timetable *timetable, struct slot slot)
{
    const struct outline_node *node = &timetable->outline->nodes[slot.node];
    for (uint32_t value = node->first_output; value < node[1].first_output; value++)
        if (bit_at(&timetable->uses, value, slot.pass) ||
            timetable_leaves(timetable, value, slot.pass))
            return true;
    return false;
}

bool timetable_prune(struct timetable *timetable)
{
    while (timetable->doubtful.count) {
        struct slot slot = timetable->doubtful.items[--timetable->doubtful.count];
        if (bit_at(&timetable->runs, slot.node, slot.pass) && !is_needed(timetable, slot) &&
            !timetable_flip(timetable, slot))
            return false;
    }
    return true;
}

void timetable_commit(struct timetable *timetable)
{
    timetable->changes.count = 0;
}

void timetable_undo(struct timetable *timetable)
{
    while (timetable->changes.count)
        flip(timetable, timetable->changes.items[--timetable->changes.count]);
}

size_t timetable_saved_words(const struct outline *outline)
{
    return outline->pass_count * ((size_t)outline->node_count / 64 + 1);
}

void timetable_save(const struct timetable *timetable, uint64_t *saved)
{
    memcpy(saved, timetable->nodes.bits, timetable_saved_words(timetable->outline) * sizeof *saved);
}

void timetable_restore(struct timetable *timetable, const uint64_t *saved)
{
    size_t words = timetable->nodes.words;
    for (size_t i = 0; i < timetable->outline->pass_count * words; i++) {
        for (uint64_t differing; (differing = saved[i] ^ timetable->nodes.bits[i]);) {
            uint32_t node = (uint32_t)(64 * (i % words)) + (uint32_t)__builtin_ctzll(differing);
            flip(timetable, (struct slot){node, (uint32_t)(i / words)});
        }
    }
}

size_t timetable_bytes(const struct outline *outline)
{
    size_t rows = (size_t)outline->node_count + outline->value_count;
    return sizeof(uint64_t) * (rows * (outline->pass_count / 64 + 1) +
                               outline->pass_count * ((size_t)outline->node_count / 64 + 2));
}

bool timetable_init(struct timetable *timetable, const struct outline *outline)
{
    *timetable = (struct timetable){outline, .held_bytes = NEW_ARRAY(int64_t, outline->pass_count)};
    if (!timetable->held_bytes ||
        !rows_init(&timetable->runs, outline->node_count, outline->pass_count) ||
        !rows_init(&timetable->nodes, outline->pass_count, outline->node_count) ||
        !rows_init(&timetable->uses, outline->value_count, outline->pass_count))
        return false;
    /* Nodes are numbered in the order of their passes, so no value is used before it is made. */
    for (uint32_t node = 0; node < outline->node_count; node++) {
        flip_bit(&timetable->runs, node, outline->nodes[node].pass);
        flip_bit(&timetable->nodes, outline->nodes[node].pass, node);
    }
    for (uint32_t edge = 0; edge < outline->edge_count; edge++) {
        uint32_t value = outline->edges[edge].value;
        uint32_t pass = outline->nodes[outline->edges[edge].node].pass;
        if (bit_at(&timetable->uses, value, pass))
            continue;
        flip_bit(&timetable->uses, value, pass);
        if (outline->nodes[outline->values[value].writer].pass < pass)
            hold(timetable, value, pass, 1);
    }
    return true;
}

void timetable_free(struct timetable *timetable)
{
    free(timetable->runs.bits);
    free(timetable->nodes.bits);
    free(timetable->uses.bits);
    free(timetable->held_bytes);
    vector_free(&timetable->changes);
    vector_free(&timetable->doubtful);
    *timetable = (struct timetable){0};
}
