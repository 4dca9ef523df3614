#include "tools/problem/solve.h"

#include "runtime/fit/report/report.h"
#include "runtime/fit/setup/forecast.h"
#include "tools/console.h"
#include "tools/problem/read.h"

#include <inttypes.h>

struct solution {
    struct problem_file file;
    struct ebb_plan_options options;
    ebb_plan *plan;
    struct ebb_action_time *times;
};

/* ---- The answer ---- */

/* A run's offsets end where those of the next run begin. */
static void print_run(const ebb_plan *plan, const struct ebb_action *run,
                      const struct ebb_action *end)
{
    size_t offset_end;
    const uint64_t *offsets = ebb_plan_offsets(plan, &offset_end);
    const struct ebb_action *next = run + 1;
    while (next < end && next->kind != EBB_ACTION_RUN)
        next++;
    offset_end = next < end ? next->where : offset_end;
    printf("{\"do\":\"run\",\"task\":%u,\"offsets\":[", run->subject);
    for (size_t i = run->where; i < offset_end; i++)
        printf("%s%" PRIu64, i > run->where ? "," : "", offsets[i]);
    printf("]}");
}

static void print_actions(const ebb_plan *plan)
{
    static const char *const verbs[] = {
        [EBB_ACTION_PAGE_OUT] = "page_out",
        [EBB_ACTION_PAGE_IN] = "page_in",
        [EBB_ACTION_AWAIT] = "await",
        [EBB_ACTION_FREE] = "free",
    };
    size_t count;
    const struct ebb_action *actions = ebb_plan_actions(plan, &count);
    for (size_t i = 0; i < count; i++) {
        printf("%s", i ? "," : "");
        if (actions[i].kind == EBB_ACTION_RUN) {
            print_run(plan, &actions[i], actions + count);
            continue;
        }
        printf("{\"do\":\"%s\",\"tensor\":%u", verbs[actions[i].kind], actions[i].subject);
        if (actions[i].kind == EBB_ACTION_PAGE_IN)
            printf(",\"offset\":%" PRIu64, actions[i].where);
        printf("}");
    }
}

/* Streamed, since as a tree the actions would take many times the planner's own memory. */
static void print_plan(const ebb_plan *plan, const struct ebb_plan_summary *summary)
{
    printf(
        "{\"version\":%d,\"seconds\":%.17g,\"lower_bound_seconds\":%.17g,\"stall_seconds\":%.17g,",
        PROBLEM_FORMAT_VERSION, summary->seconds, summary->lower_bound_seconds,
        summary->stall_seconds);
    if (summary->joules > 0)
        printf("\"joules\":%.17g,\"lower_bound_joules\":%.17g,", summary->joules,
               summary->lower_bound_joules);
    printf("\"written_bytes_per_day\":%" PRIu64 ",",
           bytes_per_day(summary->paged_out_bytes, summary->seconds));
    printf("\"peak_bytes\":%" PRIu64 ",\"live_bytes\":%" PRIu64 ",\"paged_out_bytes\":%" PRIu64
           ",\"paged_in_bytes\":%" PRIu64 ",\"recomputed_tasks\":%" PRIu64 ",\"residents\":[",
           summary->peak_bytes, summary->live_bytes, summary->paged_out_bytes,
           summary->paged_in_bytes, summary->recomputed_tasks);
    size_t count;
    const struct ebb_resident *residents = ebb_plan_residents(plan, &count);
    for (size_t i = 0; i < count; i++)
        printf("%s{\"tensor\":%u,\"offset\":%" PRIu64 ",\"dirty\":%s}", i ? "," : "",
               residents[i].tensor, residents[i].offset, residents[i].dirty ? "true" : "false");
    printf("],\"actions\":[");
    print_actions(plan);
    printf("]}\n");
}

static void print_summary(const struct ebb_plan_summary *summary)
{
    print_line(stdout, "step time    %s, of which %s stalled; no schedule beats %s",
               format_seconds(summary->seconds).text, format_seconds(summary->stall_seconds).text,
               format_seconds(summary->lower_bound_seconds).text);
    if (summary->joules > 0)
        print_line(stdout, "energy       %.4g J, modelled; no schedule beats %.4g J",
                   summary->joules, summary->lower_bound_joules);
    print_line(stdout, "peak         %s", format_bytes(summary->peak_bytes).text);
    print_line(stdout, "paging       %s written (%s a day), %s read",
               format_bytes(summary->paged_out_bytes).text,
               format_bytes(bytes_per_day(summary->paged_out_bytes, summary->seconds)).text,
               format_bytes(summary->paged_in_bytes).text);
    print_line(stdout, "recomputed   %" PRIu64 " task%s", summary->recomputed_tasks,
               plural(summary->recomputed_tasks));
}

/* ---- Reports ---- */

static void name_action(const void *context, const struct ebb_action *action, const char **kind,
                        const char **subject)
{
    const struct problem_file *file = context;
    bool is_run = action->kind == EBB_ACTION_RUN;
    *kind = is_run ? "task" : "tensor";
    *subject = (is_run ? &file->task_names : &file->tensor_names)->items[action->subject];
}

static struct ebb_forecast cost_of(const struct solution *solution, const ebb_plan *plan,
                                   uint64_t budget_bytes)
{
    struct ebb_plan_summary summary = {sizeof summary};
    ebb_plan_summarize(plan, &summary);
    return (struct ebb_forecast){
        .budget_bytes = budget_bytes,
        .ram_bytes = summary.peak_bytes,
        .tasks = solution->file.task_names.count,
        .recomputed_tasks = summary.recomputed_tasks,
        .paged_out_bytes = summary.paged_out_bytes,
        .paged_in_bytes = summary.paged_in_bytes,
        .step_seconds = summary.seconds,
        .stall_seconds = summary.stall_seconds,
        .lower_bound_seconds = summary.lower_bound_seconds,
        .joules = summary.joules,
        .power_source = "the problem's power",
    };
}

static ebb_status plan_at_budget(void *context, struct ebb_forecast *cost, ebb_error *error)
{
    const struct solution *solution = context;
    struct ebb_plan_options options = solution->options;
    options.budget_bytes = cost->budget_bytes;
    options.solver = NULL;
    ebb_plan *plan;
    TRY(ebb_plan_solve(solution->file.problem, &options, &plan, error));
    *cost = cost_of(solution, plan, options.budget_bytes);
    ebb_plan_destroy(plan);
    return EBB_OK;
}

static ebb_status find_range(struct solution *solution, struct sweep *sweep, ebb_error *error)
{
    struct ebb_forecast unlimited = {0};
    TRY(plan_at_budget(solution, &unlimited, error));
    sweep->roomy_bytes = unlimited.ram_bytes;
    if (sweep->chosen.budget_bytes == 0)
        sweep->chosen.budget_bytes = sweep->chosen.ram_bytes;
    return ebb_problem_least_budget(solution->file.problem, &solution->options, &sweep->least_bytes,
                                    error);
}

static ebb_status write_reports(struct solution *solution, const struct arguments *arguments,
                                ebb_error *error)
{
    size_t count;
    ebb_plan_actions(solution->plan, &count);
    if (!(solution->times = calloc(count + 1, sizeof *solution->times)))
        return fail_memory(error);
    TRY(ebb_plan_timeline(solution->file.problem, solution->plan, solution->times, error));
    struct step step = {
        .title = arguments->model,
        .cost = cost_of(solution, solution->plan, arguments->budget_bytes),
        .timeline = {.plan = solution->plan, .planned = solution->times},
        .name = name_action,
        .names = &solution->file,
    };
    struct sweep sweep = {.chosen = step.cost, .plan = plan_at_budget, .context = solution};
    if (arguments->html)
        TRY(find_range(solution, &sweep, error));
    return report_write(arguments, &step, &sweep, error);
}

static ebb_status solve(struct solution *solution, const struct arguments *arguments,
                        ebb_error *error)
{
    ebb_status status = problem_file_read(arguments->model, &solution->file, error);
    if (status == EBB_OK)
        status = ebb_plan_solve(solution->file.problem, &solution->options, &solution->plan, error);
    if (status != EBB_OK) {
        error_prefix(error, "%s", arguments->model);
        return status;
    }
    if (report_is_wanted(arguments))
        TRY(write_reports(solution, arguments, error));
    struct ebb_plan_summary summary = {sizeof summary};
    ebb_plan_summarize(solution->plan, &summary);
    if (arguments->json)
        print_plan(solution->plan, &summary);
    else
        print_summary(&summary);
    return EBB_OK;
}

ebb_status solve_problem_file(const struct arguments *arguments, ebb_error *error)
{
    struct solution solution = {
        .options =
            {
                .size = sizeof solution.options,
                .budget_bytes = arguments->budget_bytes,
                .no_paging = arguments->no_paging,
                .no_remat = arguments->no_remat,
                .effort = (unsigned)arguments->plan_effort,
                .solver = arguments->solver,
                .objective = (enum ebb_objective)arguments->objective,
                .deadline_seconds = arguments->step_deadline_seconds,
            },
    };
    ebb_status status = solve(&solution, arguments, error);
    free(solution.times);
    ebb_plan_destroy(solution.plan);
    problem_file_free(&solution.file);
    return status;
}
