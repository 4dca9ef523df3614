/*
 * Each pass in turn gives up its replays and chooses them again by a minimum cut, in which holding
 * a value costs a penalty for every byte that it takes beyond the room. The change stays if the
 * replays and the penalties together cost no more. After each sweep the penalty rises on the passes
 * that are too full, so that ever deeper replays become worth their time. Once all fit, the
 * penalties fall, and the search tries again from the other side of the limit.
 */
#include "planner/solvers/passes/fitting.h"

#include "base/random.h"

#include <math.h>

#define PENALTY_RISE 1.6f
#define PENALTY_FALL 0.5f

static uint64_t draw(struct fitting *fitting, uint64_t count)
{
    return random_bits(1, fitting->draws++) % count;
}

static double price_of_holding(void *context, uint32_t value)
{
    struct fitting *fitting = context;
    struct timetable *timetable = &fitting->timetable;
    const struct outline *outline = timetable->outline;
    uint32_t pass = fitting->pass, writer = outline->values[value].writer;
    bool is_counted = fitting->marks[value] == fitting->visit;
    if (outline->values[value].is_summary)
        return 0;
    if (!is_counted && !bit_at(&timetable->runs, writer, pass) &&
        timetable_leaves(timetable, value, pass))
        return 0;
    float bytes = (float)outline->values[value].bytes;
    float own_bytes = is_counted && !fitting->is_emptied ? bytes : 0;
    float crowd_bytes = bytes * fitting->crowding, price = 0;
    const float *excess = fitting->excess_bytes, *penalties = fitting->penalties;
    size_t touched = timetable_last_touch(timetable, value, pass);
#pragma omp simd reduction(+ : price)
    for (size_t entered = touched + 1; entered <= pass; entered++) {
        float over = excess[entered] - own_bytes + crowd_bytes;
        over = over > 0 ? over : 0;
        price += penalties[entered] * (over < crowd_bytes ? over : crowd_bytes);
    }
    timetable->steps += 6 + (pass - touched) / 8;
    /* A replay that is made early, only to be held, can go if this pass makes the value. */
    bool is_early = is_counted && touched > outline->nodes[writer].pass &&
                    !bit_at(&timetable->uses, value, (uint32_t)touched);
    return price / fitting->crowding + (is_early ? 1.01 * outline->nodes[writer].seconds : 0);
}

#define FOR_EACH_NODE_IN(node, timetable, pass)                                                    \
    for (uint32_t node = next_bit(&(timetable)->nodes, pass, 0); (node) != NONE;                   \
         (node) = next_bit(&(timetable)->nodes, pass, (node) + 1))

/* Marks the values that are held for this pass, and sets the excess that the prices start from. */
static void measure_excess(struct fitting *fitting)
{
    struct timetable *timetable = &fitting->timetable;
    const struct outline *outline = timetable->outline;
    uint32_t pass = fitting->pass;
    for (uint32_t entered = 0; entered <= pass; entered++)
        fitting->excess_bytes[entered] =
            (float)(timetable->held_bytes[entered] - fitting->room_bytes[entered]);
    fitting->visit++;
    FOR_EACH_NODE_IN(number, timetable, pass)
    {
        const struct outline_node *node = &outline->nodes[number];
        for (uint32_t edge = node->first_input; edge < node[1].first_input; edge++) {
            uint32_t value = outline->edges[edge].value;
            if (fitting->marks[value] == fitting->visit ||
                bit_at(&timetable->nodes, pass, outline->values[value].writer))
                continue;
            fitting->marks[value] = fitting->visit;
            uint32_t touched =
                fitting->is_emptied ? timetable_last_touch(timetable, value, pass) : pass;
            float bytes = (float)outline->values[value].bytes;
            for (size_t entered = touched + 1; entered <= pass; entered++)
                fitting->excess_bytes[entered] -= bytes;
        }
    }
    timetable->steps += pass / 4;
}

/* The pass must have the inputs of its first runs, and whatever later passes take from it. */
static void want_values(struct fitting *fitting)
{
    const struct timetable *timetable = &fitting->timetable;
    const struct outline *outline = timetable->outline;
    uint32_t pass = fitting->pass;
    min_cut_begin(&fitting->cut, pass);
    FOR_EACH_NODE_IN(number, timetable, pass)
    {
        const struct outline_node *node = &outline->nodes[number];
        for (uint32_t edge = node->first_input; edge < node[1].first_input; edge++) {
            uint32_t value = outline->edges[edge].value;
            if (node->pass == pass || (fitting->marks[value] == fitting->visit &&
                                       timetable_leaves(timetable, value, pass)))
                min_cut_want(&fitting->cut, value);
        }
        for (uint32_t value = node->first_output; node->pass < pass && value < node[1].first_output;
             value++)
            if (timetable_leaves(timetable, value, pass))
                min_cut_want(&fitting->cut, value);
    }
}

static double penalized_seconds(const struct fitting *fitting)
{
    const struct timetable *timetable = &fitting->timetable;
    double seconds = timetable->replay_seconds;
    for (uint32_t pass = 0; pass < timetable->outline->pass_count; pass++) {
        int64_t over = timetable->held_bytes[pass] - fitting->room_bytes[pass];
        seconds += over > 0 ? (double)over * fitting->penalties[pass] : 0;
    }
    return seconds;
}

static bool follow_cut(struct fitting *fitting)
{
    struct timetable *timetable = &fitting->timetable;
    uint32_t pass = fitting->pass;
    for (uint32_t cursor = 0, node; (node = min_cut_next_replay(&fitting->cut, &cursor)) != NONE;)
        if (!bit_at(&timetable->nodes, pass, node) &&
            !timetable_flip(timetable, (struct slot){node, pass}))
            return false;
    FOR_EACH_NODE_IN(node, timetable, pass)
    {
        if (timetable->outline->nodes[node].pass < pass && !min_cut_replays(&fitting->cut, node) &&
            !timetable_flip(timetable, (struct slot){node, pass}))
            return false;
    }
    return timetable_prune(timetable);
}

/* `seconds` is the penalized time, before and after. */
static bool solve_pass(struct fitting *fitting, uint32_t pass, double *seconds)
{
    static const float crowdings[] = {1, 1, 2, 3, 6, 16};
    fitting->pass = pass;
    fitting->is_emptied = draw(fitting, 2);
    fitting->crowding = crowdings[draw(fitting, fitting->is_emptied ? COUNT_OF(crowdings) : 3)];
    measure_excess(fitting);
    want_values(fitting);
    if (!min_cut_solve(&fitting->cut))
        return true;
    if (!follow_cut(fitting))
        return false;
    if (fitting->timetable.changes.count == 0)
        return true;
    double changed_seconds = penalized_seconds(fitting);
    fitting->timetable.steps += fitting->timetable.outline->pass_count / 4;
    if (changed_seconds <= *seconds) {
        *seconds = changed_seconds;
        timetable_commit(&fitting->timetable);
    } else {
        timetable_undo(&fitting->timetable);
    }
    return true;
}

double fitting_overflow_bytes(const struct fitting *fitting)
{
    double bytes = 0;
    for (uint32_t pass = 0; pass < fitting->timetable.outline->pass_count; pass++)
        bytes += (double)MAX(fitting->timetable.held_bytes[pass] - fitting->room_bytes[pass], 0);
    return bytes;
}

static void adjust_penalties(struct fitting *fitting, bool fits)
{
    for (uint32_t pass = 0; pass < fitting->timetable.outline->pass_count; pass++) {
        float *penalty = &fitting->penalties[pass];
        if (fits)
            *penalty = fmaxf(*penalty * PENALTY_FALL, fitting->least_penalty);
        else if (fitting->timetable.held_bytes[pass] > fitting->room_bytes[pass])
            *penalty = fminf(*penalty * PENALTY_RISE, fitting->most_penalty);
    }
}

bool fitting_improve(struct fitting *fitting, unsigned sweeps, uint64_t steps)
{
    struct timetable *timetable = &fitting->timetable;
    uint32_t passes = timetable->outline->pass_count;
    double best_seconds = INFINITY, best_bytes = INFINITY;
    timetable->steps = fitting->cut.steps = 0;
    for (unsigned sweep = 0;; sweep++) {
        double bytes = fitting_overflow_bytes(fitting);
        if (bytes < best_bytes ||
            (bytes == best_bytes && timetable->replay_seconds < best_seconds)) {
            best_bytes = bytes;
            best_seconds = timetable->replay_seconds;
            timetable_save(timetable, fitting->best);
        }
        if (sweep == sweeps || timetable->steps + fitting->cut.steps > steps)
            break;
        adjust_penalties(fitting, bytes == 0);
        double seconds = penalized_seconds(fitting);
        for (uint32_t i = 1; i < passes; i++)
            if (!solve_pass(fitting, sweep % 2 ? i : passes - i, &seconds))
                return false;
    }
    timetable_restore(timetable, fitting->best);
    return true;
}

size_t fitting_bytes(const struct outline *outline)
{
    return timetable_bytes(outline) + min_cut_bytes(outline) +
           timetable_saved_words(outline) * sizeof(uint64_t) + 16 * (size_t)outline->pass_count +
           sizeof(uint32_t) * outline->value_count;
}

bool fitting_init(struct fitting *fitting, const struct outline *outline, uint64_t budget_bytes)
{
    *fitting = (struct fitting){
        .room_bytes = NEW_ARRAY(int64_t, outline->pass_count),
        .penalties = NEW_ARRAY(float, outline->pass_count),
        .best = NEW_ARRAY(uint64_t, timetable_saved_words(outline)),
        .excess_bytes = NEW_ARRAY(float, outline->pass_count),
        .marks = NEW_ARRAY(uint32_t, outline->value_count),
    };
    if (!fitting->room_bytes || !fitting->penalties || !fitting->best || !fitting->excess_bytes ||
        !fitting->marks || !timetable_init(&fitting->timetable, outline) ||
        !min_cut_init(&fitting->cut, outline))
        return false;
    fitting->cut.price = price_of_holding;
    fitting->cut.context = fitting;
    /* At first all that the plain step holds costs a small part of its time. */
    double seconds = 1e-20, held_bytes = 1;
    for (uint32_t node = 0; node < outline->node_count; node++)
        seconds += outline->nodes[node].seconds;
    for (uint32_t pass = 0; pass < outline->pass_count; pass++)
        held_bytes += (double)fitting->timetable.held_bytes[pass];
    fitting->least_penalty = (float)(0.02 * seconds / held_bytes);
    fitting->most_penalty = (float)(1000 * seconds / (double)MAX(budget_bytes, 1));
    for (uint32_t pass = 0; pass < outline->pass_count; pass++)
        fitting->penalties[pass] = fitting->least_penalty;
    return true;
}

void fitting_free(struct fitting *fitting)
{
    timetable_free(&fitting->timetable);
    min_cut_free(&fitting->cut);
    free(fitting->room_bytes);
    free(fitting->penalties);
    free(fitting->best);
    free(fitting->excess_bytes);
    free(fitting->marks);
    *fitting = (struct fitting){0};
}
