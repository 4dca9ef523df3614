/*
 * The planner's own figures, as Markdown tables: `bench_planner scale|solvers|irregular|budgets`.
 * Step times are simulated, on the cost graphs of tests/planner/networks.h and layered.h.
 */
#include "../../tests/planner/layered.h"
#include "../../tests/planner/networks.h"
#include "base/clock.h"
#include "planner/problem.h"
#include "planner/wear.h"

#include <math.h>
#include <string.h>
#include <sys/resource.h>

#define TILES 16

struct profile {
    const char *name;
    struct ebb_problem_storage storage;
};

static const struct profile profiles[] = {
    {"SD", {sizeof(struct ebb_problem_storage), 45e6, 25e6, 1e-3, 2e-3, 2e-11}},
    {"NVMe", {sizeof(struct ebb_problem_storage), 800e6, 700e6, 1e-4, 1e-4, 2e-11}},
};

/* Its time is NaN if there is no plan. */
static struct ebb_plan_summary solve(const ebb_problem *problem, struct ebb_plan_options options)
{
    struct ebb_plan_summary summary = {sizeof summary, .seconds = NAN};
    ebb_plan *plan;
    ebb_error error;
    options.size = sizeof options;
    ebb_status status = ebb_plan_solve(problem, &options, &plan, &error);
    if (status == EBB_OK) {
        ebb_plan_summarize(plan, &summary);
    } else if (status != EBB_NO_PLAN) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
    ebb_plan_destroy(plan);
    return summary;
}

static ebb_problem *make_problem(enum network network, unsigned tiles,
                                 const struct profile *profile, struct ebb_plan_summary *plain)
{
    ebb_problem *problem = network_problem(network, tiles);
    ebb_problem_set_storage(problem, &profile->storage, NULL);
    *plain = solve(problem, (struct ebb_plan_options){0});
    return problem;
}

static void print_scale(void)
{
    static const unsigned tile_counts[] = {2, 23, 116, 232};
    puts("| Tasks | CPU seconds | Peak RSS | Working bytes | Over the bound | Lost in placement |\n"
         "|--:|--:|--:|--:|--:|--:|");
    for (size_t i = 0; i < COUNT_OF(tile_counts); i++) {
        struct ebb_plan_summary plain;
        ebb_problem *problem = make_problem(RESNET_50, tile_counts[i], &profiles[0], &plain);
        double start_seconds = clock_read_seconds(CLOCK_PROCESS_CPUTIME_ID);
        struct ebb_plan_summary plan =
            solve(problem, (struct ebb_plan_options){.budget_bytes = plain.peak_bytes / 4});
        double seconds = clock_read_seconds(CLOCK_PROCESS_CPUTIME_ID) - start_seconds;
        struct rusage usage;
        getrusage(RUSAGE_SELF, &usage);
        uint64_t working_bytes = ebb_plan_working_bytes(
            problem->tasks.count, problem->tensors.count, problem->reads.count);
        printf("| %zu | %.2f | %s | %s | %.1f%% | %.1f%% |\n", problem->tasks.count, seconds,
               format_bytes((uint64_t)usage.ru_maxrss * KIB).text, format_bytes(working_bytes).text,
               100 * (plan.seconds / plan.lower_bound_seconds - 1),
               100 * (1 - (double)plain.live_bytes / (double)plain.peak_bytes));
        ebb_problem_destroy(problem);
    }
}

/* The default solver takes the baselines' plans too, so our search enters alone. */
static const struct {
    const char *name;
    struct ebb_plan_options options;
} entrants[] = {
    {"search", {.solver = "search"}},
    {"paging alone", {.solver = "search", .no_remat = true}},
    {"replays alone", {.solver = "search", .no_paging = true}},
    {"chen-sqrt", {.solver = "chen-sqrt"}},
    {"chen-greedy", {.solver = "chen-greedy"}},
    {"dtr", {.solver = "dtr"}},
    {"capuchin", {.solver = "capuchin"}},
    {"lru", {.solver = "lru"}},
};

static void print_entrants(const ebb_problem *problem, const struct ebb_plan_summary *plain,
                           unsigned percent)
{
    for (size_t i = 0; i < COUNT_OF(entrants); i++) {
        struct ebb_plan_options options = entrants[i].options;
        options.budget_bytes = plain->peak_bytes * percent / 100;
        struct ebb_plan_summary plan = solve(problem, options);
        if (i == 0)
            printf(" %.3f |", plan.lower_bound_seconds / plain->seconds);
        if (isnan(plan.seconds))
            printf(" none |");
        else
            printf(" %.3f |", plan.seconds / plain->seconds);
    }
    puts("");
}

/* Each figure is over that of the step without a budget. */
static void print_solvers(void)
{
    static const unsigned percents[] = {10, 17, 25, 50, 75};
    printf("| Network | Storage | Budget | bound |");
    for (size_t i = 0; i < COUNT_OF(entrants); i++)
        printf(" %s |", entrants[i].name);
    printf("\n|---|---|--:|");
    for (size_t i = 0; i <= COUNT_OF(entrants); i++)
        printf("--:|");
    puts("");
    for (enum network network = 0; network < NETWORK_COUNT; network++) {
        for (size_t profile = 0; profile < COUNT_OF(profiles); profile++) {
            struct ebb_plan_summary plain;
            ebb_problem *problem = make_problem(network, TILES, &profiles[profile], &plain);
            for (size_t i = 0; i < COUNT_OF(percents); i++) {
                printf("| %s | %s | %u%% |", network_names[network], profiles[profile].name,
                       percents[i]);
                print_entrants(problem, &plain, percents[i]);
            }
            ebb_problem_destroy(problem);
        }
    }
}

/* What `reference_solver NODES SEED MOVES` prints, with 25,000 moves for each node. */
static const struct {
    unsigned nodes, seed;
    uint64_t budget_bytes;
    double added_percent;
} references[] = {
    {250, 0, 136309, 4.520},  {250, 1, 100761, 8.489},  {250, 2, 131912, 4.575},
    {500, 0, 202926, 13.387}, {500, 1, 237019, 9.669},  {500, 2, 201628, 6.097},
    {1000, 0, 427606, 4.574}, {1000, 1, 456519, 8.042},
};

#define IRREGULAR_EFFORT 20
#define MOST_OVER_REFERENCE 1.5

/* Returns whether every graph has a plan that is near enough to the reference. */
static bool print_irregular(void)
{
    bool holds = true;
    puts("| Nodes | Edges | Seed | Added | Reference | Ratio | CPU seconds |\n"
         "|--:|--:|--:|--:|--:|--:|--:|");
    for (size_t i = 0; i < COUNT_OF(references); i++) {
        ebb_problem *problem = layered_problem(references[i].nodes, references[i].seed);
        struct ebb_plan_summary plain = solve(problem, (struct ebb_plan_options){0});
        struct ebb_plan_options options = {.budget_bytes = plain.live_bytes * 8 / 10,
                                           .effort = IRREGULAR_EFFORT,
                                           .solver = "search"};
        if (options.budget_bytes != references[i].budget_bytes) {
            fputs("The graphs have changed. Run reference_solver again.\n", stderr);
            exit(1);
        }
        double start_seconds = clock_read_seconds(CLOCK_PROCESS_CPUTIME_ID);
        double added_percent = 100 * (solve(problem, options).seconds / plain.seconds - 1);
        double ratio = added_percent / references[i].added_percent;
        printf("| %u | %zu | %u | %.2f%% | %.2f%% | %.2f | %.1f |\n", references[i].nodes,
               problem->reads.count, references[i].seed, added_percent, references[i].added_percent,
               ratio, clock_read_seconds(CLOCK_PROCESS_CPUTIME_ID) - start_seconds);
        fflush(stdout);
        holds &= ratio <= MOST_OVER_REFERENCE;
        ebb_problem_destroy(problem);
    }
    return holds;
}

static const struct {
    const char *name;
    double bytes_per_day, steps; /* 0 is no limit */
} wear_cases[] = {
    {"8 GB a day, endless", 8e9, 0}, {"8 GB a day, 23 steps", 8e9, 23}, {"No allowance", 0, 0}};

/* The budgets at which a figure was more than 1% above its least at any smaller budget. */
struct setbacks {
    double least, worst_ratio;
    unsigned count;
};

static void note_figure(struct setbacks *setbacks, double figure)
{
    setbacks->least = fmin(setbacks->least, figure);
    setbacks->count += figure > 1.01 * setbacks->least;
    setbacks->worst_ratio = fmax(setbacks->worst_ratio, figure / setbacks->least);
}

static void print_setbacks(const ebb_problem *problem, uint64_t peak_bytes,
                           struct ebb_plan_options options)
{
    struct setbacks time = {INFINITY}, writes = {INFINITY};
    for (unsigned percent = 20; percent <= 100; percent += 5) {
        options.budget_bytes = peak_bytes * percent / 100;
        struct ebb_plan_summary plan = solve(problem, options);
        if (isnan(plan.seconds))
            continue;
        note_figure(&time, wear_paced_seconds(&options, plan.seconds, plan.paged_out_bytes));
        note_figure(&writes, (double)MAX(plan.paged_out_bytes, MIB));
    }
    printf(" %u | %.2f | %u | %.2f |\n", time.count, time.worst_ratio, writes.count,
           writes.worst_ratio);
    fflush(stdout);
}

/* Over 17 budgets from 20% to 100% of the peak. A step counts as writing at least 1 MiB. */
static void print_budgets(void)
{
    puts("| Network | Writes | Slower than a smaller budget | At worst, times | Writes more | At "
         "worst, times |\n|---|---|--:|--:|--:|--:|");
    for (enum network network = 0; network < NETWORK_COUNT; network++) {
        struct ebb_plan_summary plain;
        ebb_problem *problem = make_problem(network, 4, &profiles[1], &plain);
        for (size_t i = 0; i < COUNT_OF(wear_cases); i++) {
            double bytes = wear_cases[i].bytes_per_day, steps = wear_cases[i].steps;
            printf("| %s | %s |", network_names[network], wear_cases[i].name);
            print_setbacks(problem, plain.peak_bytes,
                           (struct ebb_plan_options){
                               .spares_storage = true,
                               .sustained_write_bytes_per_second = bytes / 86400,
                               .unpaced_write_bytes = steps ? (uint64_t)(bytes / steps) : 0});
        }
        ebb_problem_destroy(problem);
    }
}

int main(int argc, char **argv)
{
    const char *table = argc == 2 ? argv[1] : "";
    if (strcmp(table, "scale") == 0) {
        print_scale();
    } else if (strcmp(table, "solvers") == 0) {
        print_solvers();
    } else if (strcmp(table, "irregular") == 0) {
        return print_irregular() ? 0 : 1;
    } else if (strcmp(table, "budgets") == 0) {
        print_budgets();
    } else {
        fputs("usage: bench_planner scale|solvers|irregular|budgets\n", stderr);
        return 2;
    }
    return 0;
}
