/*
 * The planner's own figures, as Markdown tables: `bench_planner scale|solvers`.
 * Step times are simulated, on the cost graphs of tests/planner/networks.h.
 */
#include "../../tests/planner/networks.h"
#include "base/clock.h"
#include "planner/problem.h"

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

int main(int argc, char **argv)
{
    const char *table = argc == 2 ? argv[1] : "";
    if (strcmp(table, "scale") == 0) {
        print_scale();
    } else if (strcmp(table, "solvers") == 0) {
        print_solvers();
    } else {
        fputs("usage: bench_planner scale|solvers\n", stderr);
        return 2;
    }
    return 0;
}
