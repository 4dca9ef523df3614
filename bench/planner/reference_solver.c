/*
 * The yardstick for irregular graphs: `reference_solver NODES SEED MOVES` prints the time that its
 * best schedule adds within 80% of the peak of a layered graph, in percent.
 *
 * It is a plain annealer that shares no code with the planner. Like the published solvers it gives
 * tensors no addresses, so its problem is the easier one. Each task's first run has a fixed slot,
 * with empty slots before it for replays, and a move removes or shifts one replay, or adds one
 * with some of those that make its inputs.
 */
#include "../../tests/planner/layered.h"
#include "planner/problem.h"

#include <math.h>

#define SLOTS_PER_TASK 5
#define MAX_RUNS 8
#define MAX_CHANGES 16
#define STAGES 1000

static const ebb_problem *problem;
static int tasks, slots, budget;
static int *task_in, *bytes_in; /* by slot; -1 is no task */
static int *replays, replay_count;
static struct runs {
    int count, slots[MAX_RUNS];
} * runs_of;
static long excess; /* the bytes above the budget, summed over the slots */
static double added_seconds;

static int below(int count)
{
    return (int)(drand48() * count);
}

static void add_bytes(int first, int last, int bytes)
{
    int change = 0, limit = budget, *restrict used = bytes_in;
    for (int slot = first; slot <= last; slot++) {
        int over = used[slot] - limit;
        change += MAX(over + bytes, 0) - MAX(over, 0);
        used[slot] += bytes;
    }
    excess += change;
}

struct neighbours {
    int before, read_after, write_after; /* slots; the last two are `slots` if there is none */
};

static void look_at(int task, int slot, int *before, int *after)
{
    for (int i = 0; i < runs_of[task].count; i++) {
        int other = runs_of[task].slots[i];
        if (other < slot)
            *before = MAX(*before, other);
        else if (other > slot)
            *after = MIN(*after, other);
    }
}

static struct neighbours uses_around(int tensor, int slot)
{
    struct neighbours uses = {-1, slots, slots};
    look_at(tensor, slot, &uses.before, &uses.write_after);
    for (uint32_t read = problem->tensors.items[tensor].first_read; read != NONE;
         read = problem->reads.items[read].next)
        look_at((int)problem->reads.items[read].task, slot, &uses.before, &uses.read_after);
    return uses;
}

/* Adds a run with `sign` 1, and removes it with -1. */
static void change_run(int task, int slot, int sign)
{
    for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++) {
        int input = (int)task_read(problem, task, i);
        struct neighbours uses = uses_around(input, slot);
        if (uses.read_after >= uses.write_after)
            add_bytes(uses.before + 1, slot, sign * (int)bytes_of(problem, input));
    }
    struct neighbours uses = uses_around(task, slot);
    int bytes = sign * (int)bytes_of(problem, task);
    if (uses.read_after < uses.write_after)
        add_bytes(uses.before + 1, slot - 1, -bytes);
    else
        add_bytes(slot, slot, bytes);
    struct runs *runs = &runs_of[task];
    if (sign > 0)
        runs->slots[runs->count++] = slot;
    for (int i = 0; sign < 0 && i < runs->count; i++)
        if (runs->slots[i] == slot)
            runs->slots[i] = runs->slots[--runs->count];
    task_in[slot] = sign > 0 ? task : -1;
    added_seconds += sign * problem->tasks.items[task].seconds;
}

/* The runs that the move has changed. */
static struct change {
    int task, slot, sign;
} changes[MAX_CHANGES];
static int change_count;

static void apply(struct change change)
{
    change_run(change.task, change.slot, change.sign);
    if (change.sign > 0)
        replays[replay_count++] = change.slot;
    for (int i = 0; change.sign < 0 && i < replay_count; i++)
        if (replays[i] == change.slot)
            replays[i] = replays[--replay_count];
}

/* Adds a replay at or before the slot, and with some chance replays of its dead inputs too. */
static void add_replay(int task, int slot, double chance, double most_seconds)
{
    while (slot > 0 && slot < slots && task_in[slot] >= 0)
        slot--;
    if (slot <= runs_of[task].slots[0] || slot >= slots || runs_of[task].count == MAX_RUNS ||
        change_count == MAX_CHANGES ||
        added_seconds + problem->tasks.items[task].seconds > most_seconds)
        return;
    apply(changes[change_count++] = (struct change){task, slot, 1});
    for (uint32_t i = 0; chance > 0 && i < problem->tasks.items[task].read_count; i++) {
        int input = (int)task_read(problem, task, i);
        struct neighbours uses = uses_around(input, slot);
        if (uses.read_after >= uses.write_after && slot - uses.before > slots / 16 &&
            drand48() < chance)
            add_replay(input, slot, chance, most_seconds);
    }
}

static void make_move(double most_seconds)
{
    int kind = replay_count ? below(4) : 0;
    if (kind < 2) {
        const struct problem_read *read = &problem->reads.items[below((int)problem->reads.count)];
        const struct runs *reader = &runs_of[read->task];
        int end = reader->slots[below(reader->count)], first = runs_of[read->tensor].slots[0];
        add_replay((int)read->tensor, below(2) ? end : first + below(end - first),
                   below(2) * drand48(), most_seconds);
        return;
    }
    int slot = replays[below(replay_count)], task = task_in[slot];
    apply(changes[change_count++] = (struct change){task, slot, -1});
    if (kind == 3)
        add_replay(task, slot + (below(2) ? 1 : -1) * (1 + below(4 << below(8))), 0, INFINITY);
}

static void try_move(double temperature, double price)
{
    double allowed = added_seconds + price * (double)excess - temperature * log(1 - drand48());
    change_count = 0;
    make_move(allowed);
    bool is_refused = added_seconds + price * (double)excess > allowed;
    while (is_refused && change_count-- > 0) {
        changes[change_count].sign *= -1;
        apply(changes[change_count]);
    }
}

static int peak_bytes(void)
{
    int peak = 0;
    for (int slot = 0; slot < slots; slot++)
        peak = MAX(peak, bytes_in[slot]);
    return peak;
}

/* The temperature falls from 0.3 to 0.03 s. The price of excess rises while the peak is too high.
 */
static double anneal(long moves)
{
    double best_seconds = INFINITY, price = 1e-5;
    for (int stage = 0; stage < STAGES; stage++) {
        double progress = (double)stage / STAGES;
        double temperature = 0.3 * pow(0.1, progress);
        for (long i = 0; i < moves / STAGES; i++) {
            try_move(temperature, price);
            if (excess == 0)
                best_seconds = fmin(best_seconds, added_seconds);
        }
        double tolerated = budget * (1 + 0.03 * fmax(0.8 - progress, 0));
        price *= peak_bytes() > tolerated ? 1.05 : 1 / 1.05;
    }
    return best_seconds;
}

int main(int argc, char **argv)
{
    if (argc != 4 || (tasks = (int)strtol(argv[1], NULL, 10)) < 100) {
        fputs("usage: reference_solver NODES SEED MOVES, with at least 100 nodes\n", stderr);
        return 2;
    }
    problem = layered_problem((unsigned)tasks, strtoull(argv[2], NULL, 10));
    slots = SLOTS_PER_TASK * tasks;
    task_in = NEW_ARRAY(int, slots);
    bytes_in = NEW_ARRAY(int, slots);
    replays = NEW_ARRAY(int, slots);
    runs_of = NEW_ARRAY(struct runs, tasks);
    if (!task_in || !bytes_in || !replays || !runs_of)
        return 1;
    for (int slot = 0; slot < slots; slot++)
        task_in[slot] = -1;
    for (int task = 0; task < tasks; task++)
        change_run(task, SLOTS_PER_TASK * (task + 1) - 1, 1);
    double plain_seconds = added_seconds;
    budget = (int)((long)peak_bytes() * 8 / 10);
    added_seconds = 0;
    excess = 0;
    for (int slot = 0; slot < slots; slot++)
        excess += MAX(bytes_in[slot] - budget, 0);
    srand48(1);
    double seconds = anneal((long)strtod(argv[3], NULL));
    printf("budget %d bytes, adds %.3f%%\n", budget, 100 * seconds / plain_seconds);
    return 0;
}
