/*
 * The energy is the time of the replays plus a price on the bytes above the limit, summed over the
 * slots. A price on the peak alone would not reward a move that lowers one of several peaks.
 *
 * The price adapts, so that the peak follows a tolerance that shrinks to nothing as the temperature
 * falls. The search thus crosses between sequences that fit by way of those that nearly do.
 *
 * A sequence that stays just under the limit for long cannot be given addresses within it. So
 * crowding, which is the same sum above a lower level, has a small fixed price.
 */
#include "planner/solvers/anneal/cooling.h"

#include "planner/solvers/anneal/moves.h"

#include <math.h>
#include <string.h>

/* Temperatures are in mean tasks' times. */
#define HOTTEST 0.4
#define COLDEST 0.04

/* The tolerance at full heat, as a part of the limit, and the part of the moves after which
 * it is 0. The temperature then falls to 0 as well. */
#define TOLERANCE 0.02
#define TOLERANT_PART 0.9

/* The temperature and the price change so many times, the price by this factor. */
#define STAGES 512
#define PRICE_STEP 1.1

/*
 * In mean tasks' times for a mean tensor's bytes: the first price of excess in one slot, and the
 * price of crowding in all of them.
 */
#define FIRST_PRICE 0.02
#define CROWDING_PRICE 12
#define PRICE_RANGE 1e5 /* the factor by which the first may rise */

/* The runs are spread evenly again after this many moves for each slot. */
#define MOVES_PER_SPREAD 4

struct annealer {
    const struct cooling *cooling;
    struct sequence sequence;
    struct candidate *current, best;
    double best_seconds; /* with the price of its crowding */
    double temperature, price;
    double excess; /* bytes above the limit, summed over the slots */
    double crowding, crowding_price;
    uint64_t draws;
};

static void keep_if_best(struct annealer *annealer)
{
    const struct sequence *sequence = &annealer->sequence;
    /* The margin keeps rounding errors in the running sum from counting as gains. */
    double seconds = sequence->replay_seconds + annealer->crowding_price * annealer->crowding;
    if (usage_peak(&sequence->usage) > annealer->cooling->limit_bytes ||
        seconds >= annealer->best_seconds * (1 - 1e-9))
        return;
    annealer->best_seconds = seconds;
    sequence_store(sequence, &annealer->best);
}

static void spread(struct annealer *annealer)
{
    struct sequence *sequence = &annealer->sequence;
    sequence_load(sequence, annealer->current);
    annealer->excess = -usage_added_excess(&sequence->usage, 0, sequence->usage.leaves,
                                           -(int64_t)usage_peak(&sequence->usage),
                                           annealer->cooling->limit_bytes, 0);
    annealer->crowding =
        sequence_sampled_excess(sequence, (int64_t)annealer->cooling->crowded_bytes);
    keep_if_best(annealer);
}

/* Metropolis's rule, with the rise that is allowed drawn first, so that a bad move ends early. */
static void try_move(struct annealer *annealer)
{
    struct sequence *sequence = &annealer->sequence;
    double allowed_seconds = sequence->replay_seconds -
                             annealer->temperature * logf(1 - random_uniform(0, annealer->draws++));
    double penalty =
        annealer->price * annealer->excess + annealer->crowding_price * annealer->crowding;
    if (propose_move(sequence, &annealer->draws, allowed_seconds + penalty)) {
        sequence_sort_changes(sequence);
        double crowding =
            sequence_added_sampled_excess(sequence, (int64_t)annealer->cooling->crowded_bytes);
        double allowed =
            (allowed_seconds - sequence->replay_seconds - annealer->crowding_price * crowding) /
            annealer->price;
        double added =
            allowed + annealer->excess < 0
                ? INFINITY
                : sequence_added_excess(sequence, annealer->cooling->limit_bytes, allowed);
        if (added <= allowed) {
            annealer->excess += added;
            annealer->crowding += crowding;
            sequence_commit(sequence);
            keep_if_best(annealer);
            return;
        }
    }
    sequence_roll_back(sequence);
}

static double mean_task_seconds(const ebb_problem *problem)
{
    double seconds = 0;
    FOR_EACH (task, &problem->tasks)
        seconds += task->seconds;
    return seconds > 0 ? seconds / (double)problem->tasks.count : 1;
}

static void anneal(struct annealer *annealer)
{
    const struct cooling *cooling = annealer->cooling;
    struct sequence *sequence = &annealer->sequence;
    const ebb_problem *problem = sequence->problem;
    double mean_seconds = mean_task_seconds(problem);
    double mean_bytes = (double)(problem->total_bytes + 1) / (double)problem->tensors.count;
    double first_price = mean_seconds / mean_bytes * FIRST_PRICE;
    annealer->price = first_price;
    annealer->crowding_price = mean_seconds / mean_bytes * CROWDING_PRICE / sequence->usage.leaves;
    spread(annealer);
    uint64_t stages = MIN(cooling->moves / 16, STAGES);
    for (uint64_t stage = 0, unspread = 0; stage < stages; stage++) {
        double progress = (double)stage / (double)stages;
        annealer->temperature = mean_seconds * COLDEST *
                                pow(HOTTEST / COLDEST, cooling->heat * (1 - progress)) *
                                fmin((1 - progress) / (1 - TOLERANT_PART), 1);
        for (uint64_t i = 0; i < cooling->moves / stages; i++, unspread++)
            try_move(annealer);
        if (unspread >= MOVES_PER_SPREAD * (uint64_t)sequence->usage.leaves) {
            sequence_store(sequence, annealer->current);
            spread(annealer);
            unspread = 0;
        }
        double tolerance = TOLERANCE * cooling->heat * fmax(1 - progress / TOLERANT_PART, 0);
        bool exceeds =
            (double)usage_peak(&sequence->usage) > (double)cooling->limit_bytes * (1 + tolerance);
        annealer->price =
            fmin(fmax(annealer->price * (exceeds ? PRICE_STEP : 1 / PRICE_STEP), first_price),
                 first_price * PRICE_RANGE);
    }
    sequence_store(sequence, annealer->current);
}

static bool clear_loads(const ebb_problem *problem, struct candidate *candidate)
{
    size_t reads = 0;
    FOR_EACH (task, &candidate->runs)
        reads += problem->tasks.items[*task].read_count;
    if (!vector_reserve(&candidate->loads, reads + 1))
        return false;
    candidate->loads.count = reads;
    memset(candidate->loads.items, 0, reads * sizeof *candidate->loads.items);
    return true;
}

ebb_status cool(const ebb_problem *problem, const struct cooling *cooling,
                struct candidate *candidate)
{
    struct annealer annealer = {cooling, .current = candidate, .best_seconds = INFINITY,
                                .draws = random_mix(cooling->seed)};
    ebb_status status = sequence_init(&annealer.sequence, problem, candidate, cooling->heap_bytes);
    if (status == EBB_OK && !(vector_reserve(&candidate->runs, annealer.sequence.run_limit) &&
                              vector_reserve(&annealer.best.runs, annealer.sequence.run_limit)))
        status = EBB_NO_MEMORY;
    if (status == EBB_OK)
        anneal(&annealer);
    sequence_free(&annealer.sequence);
    if (status == EBB_OK && isfinite(annealer.best_seconds)) {
        candidate->runs.count = annealer.best.runs.count;
        memcpy(candidate->runs.items, annealer.best.runs.items,
               candidate->runs.count * sizeof *candidate->runs.items);
    }
    candidate_free(&annealer.best);
    return status != EBB_OK || clear_loads(problem, candidate) ? status : EBB_NO_MEMORY;
}
