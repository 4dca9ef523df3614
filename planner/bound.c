/*
 * Lower bounds by Lagrangian relaxation.
 *
 * A gap is the run of tasks between two uses of a tensor. At each task t, gaps that hold at least
 * excess(t) bytes must be spent outside the arena, and each of those costs at least a replay or a
 * read. So for any prices p(t) >= 0 a step costs no less than
 *
 *     first runs + sum over t of p(t) excess(t) + sum over gaps of min(0, cost - bytes * p(gap)),
 *
 * where p(gap) sums the prices within the gap. Elapsed time is no less than any blend of the CPU's
 * busy time and the storage's. If only the fullest task has a price, the writes must come before it
 * and the reads and replays after it, so each side can have a blend of its own.
 */
#include "planner/heap.h"
#include "planner/plan.h"

#include <math.h>

#define MAX_PRICED_TASKS 32

struct gap {
    double cost;  /* of keeping one byte out of the arena, under the current blend */
    double price; /* the sum of the prices of the tasks that the gap spans */
    uint32_t tensor;
    uint32_t start, end; /* tasks; past the step's last, the count goes on into the next step */
    bool pays_write;     /* one write serves all of a tensor's gaps, so only one is charged */
};

struct weights {
    double cpu, storage; /* of a busy second */
};

struct relaxation {
    const ebb_problem *problem;
    bool paging, remat;
    struct ebb_problem_power power; /* for a bound on time, an idle power of 1 alone */
    struct gap *gaps;
    uint32_t gap_count, task_count;
    int64_t *excess; /* by task */
    int64_t *relief; /* scratch, by task */
    uint32_t fullest;
    double seconds_before, seconds_from; /* of the first runs on each side of the fullest task */
    struct heap order;
};

static bool spans(const struct relaxation *relaxation, const struct gap *gap, uint32_t task)
{
    return (gap->start <= task && task < gap->end) || task + relaxation->task_count < gap->end;
}

/* Adds to an array of differences between neighbouring tasks. */
static void add_over(const struct relaxation *relaxation, int64_t *steps, uint32_t start,
                     uint32_t end, uint64_t bytes)
{
    steps[start] += (int64_t)bytes;
    if (end > relaxation->task_count) {
        steps[0] += (int64_t)bytes;
        end -= relaxation->task_count;
    }
    steps[end] -= (int64_t)bytes;
}

static void add_gap(struct relaxation *relaxation, uint32_t tensor, uint32_t start, uint32_t end)
{
    if (start < end)
        relaxation->gaps[relaxation->gap_count++] =
            (struct gap){.tensor = tensor, .start = start, .end = end};
}

/* Records a tensor's gaps, and adds its bytes to `excess`, as differences, while it is live. */
static void add_tensor(struct relaxation *relaxation, uint32_t id)
{
    const ebb_problem *problem = relaxation->problem;
    const struct problem_tensor *tensor = &problem->tensors.items[id];
    if (tensor->home == id && (tensor->first_read != NONE || !relaxation->paging))
        add_over(relaxation, relaxation->excess, 0, relaxation->task_count, tensor->bytes);
    uint32_t use = tensor->writer;
    for (uint32_t read = tensor->first_read; read != NONE; read = problem->reads.items[read].next) {
        if (use != NONE)
            add_gap(relaxation, id, use + 1, reader_of(problem, read));
        use = reader_of(problem, read);
    }
    if (use == NONE)
        return;
    if (tensor->home == NONE)
        add_over(relaxation, relaxation->excess, tensor->writer + (tensor->replaces != NONE),
                 use + 1, tensor->bytes);
    else if (tensor->overwriter == NONE)
        add_gap(relaxation, id, use + 1,
                relaxation->task_count +
                    reader_of(problem, problem->tensors.items[tensor->home].first_read));
}

/*
 * Picks the one gap of each tensor that pays for its write: the gap that spans the fullest task, or
 * else the longest. All versions of a persistent tensor count as one tensor.
 */
static bool charge_writes(struct relaxation *relaxation)
{
    const ebb_problem *problem = relaxation->problem;
    struct gap **payers = NEW_ARRAY(struct gap *, problem->tensors.count);
    if (!payers)
        return false;
    for (struct gap *gap = relaxation->gaps; gap < relaxation->gaps + relaxation->gap_count;
         gap++) {
        uint32_t home = problem->tensors.items[gap->tensor].home;
        if (home != NONE && problem->tensors.items[home].last_version == home)
            continue;
        struct gap **payer = &payers[home == NONE ? gap->tensor : home];
        if (*payer && !spans(relaxation, gap, relaxation->fullest) &&
            (spans(relaxation, *payer, relaxation->fullest) ||
             (*payer)->end - (*payer)->start >= gap->end - gap->start))
            continue;
        if (*payer)
            (*payer)->pays_write = false;
        *payer = gap;
        gap->pays_write = true;
    }
    free(payers);
    return true;
}

static void survey(struct relaxation *relaxation, uint64_t budget_bytes)
{
    const ebb_problem *problem = relaxation->problem;
    for (uint32_t id = 0; id < problem->tensors.count; id++)
        if (bytes_of(problem, id) > 0)
            add_tensor(relaxation, id);
    int64_t *excess = relaxation->excess;
    excess[0] -=
        (int64_t)(budget_bytes ? MIN(budget_bytes, problem->total_bytes) : problem->total_bytes);
    for (uint32_t task = 1; task < relaxation->task_count; task++) {
        excess[task] += excess[task - 1];
        if (excess[task] > excess[relaxation->fullest])
            relaxation->fullest = task;
    }
    for (uint32_t task = 0; task < relaxation->task_count; task++)
        *(task < relaxation->fullest ? &relaxation->seconds_before : &relaxation->seconds_from) +=
            problem->tasks.items[task].seconds;
}

/* One replay can bring back all of a task's outputs, so its time is divided among them by size. */
static double replay_seconds(const struct relaxation *relaxation, uint32_t id)
{
    const ebb_problem *problem = relaxation->problem;
    uint32_t writer = problem->tensors.items[id].writer;
    if (!relaxation->remat || writer == NONE || problem->tasks.items[writer].once)
        return INFINITY;
    const struct problem_task *task = &problem->tasks.items[writer];
    if (task->write_count > 16)
        return task->seconds / task->write_count;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < task->write_count; i++) {
        const struct problem_tensor *output =
            &problem->tensors.items[task_write(problem, writer, i)];
        bytes += output->first_read != NONE ? output->bytes : 0;
    }
    return task->seconds * (double)bytes_of(problem, id) / (double)bytes;
}

static double gap_cost(const struct relaxation *relaxation, const struct gap *gap,
                       struct weights write, struct weights read)
{
    const ebb_problem *problem = relaxation->problem;
    uint64_t bytes = bytes_of(problem, gap->tensor);
    double replay = replay_seconds(relaxation, gap->tensor), paging = INFINITY;
    replay = isinf(replay) ? replay : read.cpu * replay;
    if (relaxation->paging) {
        /*
         * A persistent tensor may be written on either side of the fullest task. If its gap crosses
         * into the next step, it may be read on either side too.
         */
        struct weights either = {MIN(write.cpu, read.cpu), MIN(write.storage, read.storage)};
        if (problem->tensors.items[gap->tensor].home != NONE)
            write = either;
        if (gap->end >= relaxation->task_count && gap->start <= relaxation->fullest)
            read = either;
        double cpu_seconds = (double)bytes * problem->storage.cpu_seconds_per_byte;
        paging = read.storage * read_seconds(problem, bytes) + read.cpu * cpu_seconds;
        if (gap->pays_write)
            paging += write.storage * write_seconds(problem, bytes) + write.cpu * cpu_seconds;
    }
    return MIN(replay, paging) / (double)bytes;
}

/*
 * Raises a task's price until the gaps whose price has reached their cost free enough bytes to
 * cover the task's excess. Returns the rise.
 */
static double raise_price(struct relaxation *relaxation, uint32_t task)
{
    struct gap *gaps = relaxation->gaps;
    int64_t uncovered = relaxation->excess[task];
    for (uint32_t i = 0; i < relaxation->gap_count; i++) {
        if (!spans(relaxation, &gaps[i], task) || isinf(gaps[i].cost))
            continue;
        if (gaps[i].cost <= gaps[i].price)
            uncovered -= (int64_t)bytes_of(relaxation->problem, gaps[i].tensor);
        else
            heap_set(&relaxation->order, i, gaps[i].cost - gaps[i].price);
    }
    double rise = 0;
    while (uncovered > 0 && relaxation->order.count) {
        const struct gap *gap = &gaps[heap_pop(&relaxation->order)];
        uncovered -= (int64_t)bytes_of(relaxation->problem, gap->tensor);
        rise = (gap->cost - gap->price) * (1 + 1e-12);
    }
    heap_clear(&relaxation->order);
    for (uint32_t i = 0; i < relaxation->gap_count; i++)
        gaps[i].price += spans(relaxation, &gaps[i], task) ? rise : 0;
    return rise;
}

/*
 * The task that is furthest over the budget after evicting every gap whose price has reached its
 * cost. NONE if no task is over.
 */
static uint32_t least_covered(struct relaxation *relaxation)
{
    for (uint32_t task = 0; task <= relaxation->task_count; task++)
        relaxation->relief[task] = 0;
    for (const struct gap *gap = relaxation->gaps; gap < relaxation->gaps + relaxation->gap_count;
         gap++)
        if (gap->cost <= gap->price)
            add_over(relaxation, relaxation->relief, gap->start, gap->end,
                     bytes_of(relaxation->problem, gap->tensor));
    int64_t relief = 0, most = 0;
    uint32_t found = NONE;
    for (uint32_t task = 0; task < relaxation->task_count; task++) {
        relief += relaxation->relief[task];
        if (relaxation->excess[task] - relief > most) {
            most = relaxation->excess[task] - relief;
            found = task;
        }
    }
    return found;
}

static struct weights weights_of(const struct relaxation *relaxation, double storage_fraction)
{
    const struct ebb_problem_power *power = &relaxation->power;
    return (struct weights){power->compute_watts + power->idle_watts * (1 - storage_fraction),
                            power->storage_watts + power->idle_watts * storage_fraction};
}

/*
 * The bound for one blend. `fractions` holds the weight of storage time before the fullest task,
 * and from that task on.
 */
static double bound_for(struct relaxation *relaxation, const double fractions[2])
{
    struct weights before = weights_of(relaxation, fractions[0]),
                   from = weights_of(relaxation, fractions[1]);
    struct gap *gaps = relaxation->gaps;
    for (uint32_t i = 0; i < relaxation->gap_count; i++) {
        gaps[i].cost = gap_cost(relaxation, &gaps[i], before, from);
        gaps[i].price = 0;
    }
    double bound = before.cpu * relaxation->seconds_before + from.cpu * relaxation->seconds_from;
    uint32_t task = relaxation->fullest;
    for (unsigned left = fractions[0] == fractions[1] ? MAX_PRICED_TASKS : 1; task != NONE;) {
        double rise = raise_price(relaxation, task);
        bound += rise * (double)relaxation->excess[task];
        task = --left ? least_covered(relaxation) : NONE;
    }
    for (uint32_t i = 0; i < relaxation->gap_count; i++)
        if (gaps[i].cost < gaps[i].price)
            bound += (gaps[i].cost - gaps[i].price) *
                     (double)bytes_of(relaxation->problem, gaps[i].tensor);
    return bound * (1 - 1e-9); /* for rounding */
}

/*
 * Moves fractions `first` and `last` together in ever smaller steps, and keeps each move that
 * raises the bound.
 */
static void climb(struct relaxation *relaxation, double fractions[2], unsigned first, unsigned last,
                  double *best)
{
    for (int halvings = 0; halvings < 7; halvings++) {
        for (int sign = 1; sign >= -1; sign -= 2) {
            double trial[2] = {fractions[0], fractions[1]},
                   fraction = fractions[first] + ldexp(sign, -halvings);
            if (fraction < 0 || fraction > 1)
                continue;
            trial[first] = trial[last] = fraction;
            double bound = bound_for(relaxation, trial);
            if (bound > *best) {
                *best = bound;
                fractions[first] = fractions[last] = fraction;
                break;
            }
        }
    }
}

static double best_bound(struct relaxation *relaxation, struct ebb_problem_power power)
{
    relaxation->power = power;
    double fractions[2] = {0, 0}, best = bound_for(relaxation, fractions);
    if (relaxation->paging) {
        climb(relaxation, fractions, 0, 1, &best);
        climb(relaxation, fractions, 0, 0, &best);
        climb(relaxation, fractions, 1, 1, &best);
        climb(relaxation, fractions, 0, 0, &best);
    }
    return best;
}

static bool tighten(struct relaxation *relaxation, struct bounds *bounds)
{
    if (!charge_writes(relaxation) || !heap_init(&relaxation->order, relaxation->gap_count))
        return false;
    double seconds = best_bound(relaxation, (struct ebb_problem_power){.idle_watts = 1});
    double joules =
        relaxation->problem->has_power ? best_bound(relaxation, relaxation->problem->power) : 0;
    *bounds = (struct bounds){MAX(bounds->seconds, seconds), MAX(bounds->joules, joules)};
    return true;
}

bool find_bounds(const ebb_problem *problem, const struct ebb_plan_options *options,
                 struct bounds *bounds)
{
    *bounds = (struct bounds){0};
    FOR_EACH (task, &problem->tasks)
        bounds->seconds += task->seconds;
    bounds->joules = problem->power.idle_watts * bounds->seconds +
                     problem->power.compute_watts * bounds->seconds;
    struct relaxation relaxation = {
        .problem = problem,
        .paging = may_page(problem, options),
        .remat = !options->no_remat,
        .gaps = NEW_ARRAY(struct gap, problem->reads.count),
        .task_count = (uint32_t)problem->tasks.count,
        .excess = NEW_ARRAY(int64_t, problem->tasks.count),
        .relief = NEW_ARRAY(int64_t, problem->tasks.count),
    };
    bool found = relaxation.gaps && relaxation.excess && relaxation.relief;
    if (found && problem->tasks.count) {
        survey(&relaxation, options->budget_bytes);
        found = relaxation.excess[relaxation.fullest] <= 0 || tighten(&relaxation, bounds);
    }
    free(relaxation.gaps);
    free(relaxation.excess);
    free(relaxation.relief);
    heap_free(&relaxation.order);
    return found;
}
