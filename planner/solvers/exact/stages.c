/*
 * Writes the staged program, and reads a draft from its solution. In place of Checkmate's variables
 * for freeing, a tensor's presence is a chain of variables that can rise only where its writer
 * runs.
 */
#include "planner/solvers/exact/stages.h"

#include <dlfcn.h>
#include <float.h>
#include <string.h>

/* The program grows with the cube of the problem. */
#define MAX_TASKS 160
#define MAX_OPERANDS 1600
#define SECONDS_PER_EFFORT 60.0

/* The first rows sum the CPU's and the storage's seconds, and the bytes written. */
enum { CPU_ROW, STORAGE_ROW, WRITE_ROW };

ebb_status stages_begin(struct stages *stages, struct contest *contest)
{
    *stages = (struct stages){.contest = contest};
    const ebb_problem *problem = contest->problem;
    size_t tasks = problem->tasks.count, tensors = problem->tensors.count;
    if (tasks > MAX_TASKS || tensors + problem->reads.count > MAX_OPERANDS)
        return fail(
            contest->error, EBB_INVALID,
            "the %s solver takes at most %d tasks, and %d tensors and reads; this problem has "
            "%zu and %zu. Use the default solver",
            contest->options->solver, MAX_TASKS, MAX_OPERANDS, tasks,
            tensors + problem->reads.count);
    /* It stays loaded: CBC's libraries keep state that outlives a solve. */
    void *module = dlopen(PROGRAM_MODULE, RTLD_NOW | RTLD_LOCAL);
    stages->solver = module ? (program_solver *)dlsym(module, PROGRAM_SOLVER) : NULL;
    if (!stages->solver)
        return fail(contest->error, EBB_INVALID,
                    "the %s solver needs CBC: install coinor-libcbc-dev and build again (%s)",
                    contest->options->solver, dlerror());
    stages->runs = NEW_ARRAY(int, tasks *tasks + (2 * tasks + 2) * tensors);
    if (!stages->runs)
        return EBB_NO_MEMORY;
    stages->kept = stages->runs + tasks * tasks;
    stages->loads = stages->kept + tasks * tensors;
    stages->writes = stages->loads + tasks * tensors;
    stages->present = stages->writes + tensors;
    stages->program.limit_seconds = SECONDS_PER_EFFORT * MAX(contest->options->effort, 1);
    return EBB_OK;
}

void stages_end(struct stages *stages)
{
    vector_free(&stages->program.columns);
    vector_free(&stages->program.rows);
    vector_free(&stages->program.terms);
    vector_free(&stages->memory_rows);
    free(stages->runs);
    free(stages->values);
}

/* ---- Writing ---- */

static int add_column(struct stages *stages, struct column column)
{
    stages->out_of_memory |= !vector_push(&stages->program.columns, column);
    return (int)stages->program.columns.count - 1;
}

static int add_row(struct stages *stages, double limit)
{
    stages->out_of_memory |= !vector_push(&stages->program.rows, limit);
    return (int)stages->program.rows.count - 1;
}

static void add_term(struct stages *stages, int row, int column, double weight)
{
    if (column != NO_COLUMN && weight != 0)
        stages->out_of_memory |=
            !vector_push(&stages->program.terms, (struct term){row, column, weight});
}

/* a + b <= c + d */
static void at_most(struct stages *stages, int a, int b, int c, int d)
{
    int row = add_row(stages, 0);
    add_term(stages, row, a, 1);
    add_term(stages, row, b, 1);
    add_term(stages, row, c, -1);
    add_term(stages, row, d, -1);
}

/* Times are in thousandths of the plain step, which suits the solver's tolerances. */
static double scaled(const struct stages *stages, double seconds)
{
    return 1000 * seconds / MAX(stages->contest->bounds.seconds, 1e-9);
}

static int add_transfer(struct stages *stages, uint64_t bytes, bool is_write)
{
    const ebb_problem *problem = stages->contest->problem;
    int column = add_column(stages, (struct column){.upper = 1, .is_integer = true});
    add_term(
        stages, STORAGE_ROW, column,
        scaled(stages, is_write ? write_seconds(problem, bytes) : read_seconds(problem, bytes)));
    add_term(stages, CPU_ROW, column,
             scaled(stages, (double)bytes * problem->storage.cpu_seconds_per_byte));
    add_term(stages, WRITE_ROW, column, is_write ? (double)bytes : 0);
    return column;
}

static int add_load(struct stages *stages, uint32_t stage, uint32_t id)
{
    const ebb_problem *problem = stages->contest->problem;
    const struct problem_tensor *tensor = &problem->tensors.items[id];
    if (!stages->contest->paging || tensor->bytes == 0 || stage > tensor->overwriter)
        return NO_COLUMN;
    int load = add_transfer(stages, tensor->bytes, false);
    if (tensor->home == NONE || problem->tensors.items[tensor->home].last_version != tensor->home) {
        int *write = &stages->writes[tensor->home == NONE ? id : tensor->home];
        *write = *write == NO_COLUMN ? add_transfer(stages, tensor->bytes, true) : *write;
        at_most(stages, load, NO_COLUMN, *write, NO_COLUMN);
    }
    return load;
}

static void begin_stage(struct stages *stages, uint32_t stage)
{
    const ebb_problem *problem = stages->contest->problem;
    for (uint32_t id = 0; id < problem->tensors.count; id++) {
        const struct problem_tensor *tensor = &problem->tensors.items[id];
        if (tensor->home != id && tensor->writer >= stage)
            continue;
        size_t index = stage * problem->tensors.count + id;
        stages->loads[index] = add_load(stages, stage, id);
        bool always = stage == 0 && stages->loads[index] == NO_COLUMN;
        stages->kept[index] =
            add_column(stages, (struct column){.lower = always, .upper = 1, .is_integer = true});
        if (stage > 0)
            at_most(stages, stages->kept[index], NO_COLUMN, stages->present[id],
                    stages->loads[index]);
        stages->present[id] = stages->kept[index];
    }
}

/* A new link in a tensor's chain: no more than the last, plus `made` and less `consumed`. */
static void relink(struct stages *stages, uint32_t tensor, int made, int consumed)
{
    int link = add_column(stages, (struct column){.upper = 1});
    at_most(stages, link, consumed, stages->present[tensor], made);
    stages->present[tensor] = link;
}

static void add_run(struct stages *stages, uint32_t stage, uint32_t id, uint64_t budget_bytes)
{
    const ebb_problem *problem = stages->contest->problem;
    const struct problem_task *task = &problem->tasks.items[id];
    int run =
        add_column(stages, (struct column){.lower = id == stage, .upper = 1, .is_integer = true});
    stages->runs[stage * problem->tasks.count + id] = run;
    add_term(stages, CPU_ROW, run, scaled(stages, task->seconds));
    double shared_bytes = 0;
    for (uint32_t i = 0; i < task->read_count; i++)
        at_most(stages, run, NO_COLUMN, stages->present[task_read(problem, id, i)], NO_COLUMN);
    for (uint32_t i = 0; i < task->write_count; i++) {
        uint32_t tensor = task_write(problem, id, i);
        relink(stages, tensor, run, NO_COLUMN);
        at_most(stages, run, NO_COLUMN, stages->present[tensor], NO_COLUMN);
        shared_bytes +=
            problem->tensors.items[tensor].replaces == NONE ? 0 : (double)bytes_of(problem, tensor);
    }
    int row = add_row(stages, 1);
    stages->out_of_memory |= !vector_push(&stages->memory_rows, row);
    add_term(stages, row, run, -shared_bytes / (double)budget_bytes);
    for (uint32_t tensor = 0; tensor < problem->tensors.count; tensor++)
        add_term(stages, row, stages->present[tensor],
                 (double)bytes_of(problem, tensor) / (double)budget_bytes);
    for (uint32_t i = 0; i < task->read_count; i++) {
        uint32_t tensor = task_read(problem, id, i);
        relink(stages, tensor, NO_COLUMN,
               problem->tensors.items[tensor].overwriter == id ? run : NO_COLUMN);
    }
    for (uint32_t i = 0; i < task->write_count; i++)
        relink(stages, task_write(problem, id, i), NO_COLUMN, NO_COLUMN);
}

/* The step is taken to last as long as the busier of the CPU and the storage. */
static void add_objective(struct stages *stages, bool limited)
{
    const struct goal *goal = &stages->contest->goal;
    struct ebb_problem_power power = {.idle_watts = 1};
    if (goal->objective == EBB_OBJECTIVE_ENERGY)
        power = stages->contest->problem->power;
    double watts = power.idle_watts + power.compute_watts, tie_break = 1e-3;
    add_row(stages, 0);
    add_row(stages, 0);
    add_row(stages, limited && goal->write_limit_bytes != UINT64_MAX
                        ? (double)goal->write_limit_bytes
                        : DBL_MAX);
    double deadline = limited ? MIN(scaled(stages, goal->deadline_seconds), DBL_MAX) : DBL_MAX;
    int elapsed = add_column(stages, (struct column){0, deadline, power.idle_watts / watts});
    for (int row = CPU_ROW; row <= STORAGE_ROW; row++) {
        double busy_watts = row == CPU_ROW ? power.compute_watts : power.storage_watts;
        int busy = add_column(stages, (struct column){0, DBL_MAX, busy_watts / watts + tie_break});
        add_term(stages, row, busy, -1);
        at_most(stages, busy, NO_COLUMN, elapsed, NO_COLUMN);
    }
}

ebb_status stages_write(struct stages *stages, uint64_t budget_bytes, bool limited)
{
    const ebb_problem *problem = stages->contest->problem;
    uint32_t tasks = (uint32_t)problem->tasks.count;
    struct program *program = &stages->program;
    program->columns.count = program->rows.count = program->terms.count =
        stages->memory_rows.count = 0;
    memset(stages->writes, 0, 2 * problem->tensors.count * sizeof *stages->writes);
    add_column(stages, (struct column){0});
    add_objective(stages, limited);
    for (uint32_t stage = 0; stage < tasks; stage++) {
        begin_stage(stages, stage);
        for (uint32_t task = 0; task <= stage; task++)
            if (task == stage ||
                !(problem->tasks.items[task].once || stages->contest->options->no_remat))
                add_run(stages, stage, task, budget_bytes);
    }
    for (uint32_t id = 0; id < problem->tensors.count; id++)
        if (problem->tensors.items[id].home == id && tasks > 0)
            at_most(stages, stages->kept[id], NO_COLUMN,
                    stages->present[problem->tensors.items[id].last_version], stages->loads[id]);
    return stages->out_of_memory ? EBB_NO_MEMORY : EBB_OK;
}

/* ---- Reading ---- */

ebb_status stages_solve(struct stages *stages, bool relaxed)
{
    free(stages->values);
    stages->values = NEW_ARRAY(double, stages->program.columns.count);
    stages->program.relaxed = relaxed;
    return stages->values ? stages->solver(&stages->program, stages->values) : EBB_NO_MEMORY;
}

struct whereabouts {
    bool away;           /* it has been loaded, and not used since */
    uint32_t first_load; /* the index of its first read, plus 1 */
};

static bool read_run(const ebb_problem *problem, uint32_t task, struct draft *draft,
                     struct whereabouts *tensors)
{
    for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++) {
        struct whereabouts *tensor = &tensors[task_read(problem, task, i)];
        if (!vector_push(&draft->loads, tensor->away))
            return false;
        tensor->away = false;
        tensor->first_load = tensor->first_load ? tensor->first_load : (uint32_t)draft->loads.count;
    }
    for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++)
        tensors[task_write(problem, task, i)].away = false;
    return vector_push(&draft->runs, task);
}

static bool read_draft(const struct stages *stages, struct draft *draft,
                       struct whereabouts *tensors)
{
    const ebb_problem *problem = stages->contest->problem;
    draft->runs.count = draft->loads.count = 0;
    for (uint32_t stage = 0; stage < problem->tasks.count; stage++) {
        for (uint32_t id = 0; id < problem->tensors.count; id++)
            tensors[id].away |=
                stages->values[stages->loads[stage * problem->tensors.count + id]] > 0.5;
        for (uint32_t task = 0; task <= stage; task++)
            if (stages->values[stages->runs[stage * problem->tasks.count + task]] > 0.5 &&
                !read_run(problem, task, draft, tensors))
                return false;
    }
    for (uint32_t id = 0; id < problem->tensors.count; id++)
        if (problem->tensors.items[id].home == id && tensors[id].first_load)
            draft->loads.items[tensors[id].first_load - 1] |=
                tensors[problem->tensors.items[id].last_version].away;
    return true;
}

ebb_status stages_enter(struct stages *stages, struct result *result)
{
    struct contest *contest = stages->contest;
    struct whereabouts *tensors = NEW_ARRAY(struct whereabouts, contest->problem->tensors.count);
    bool read = tensors && read_draft(stages, &contest->draft, tensors);
    free(tensors);
    struct terms terms = {.paging = contest->paging, .prefetch = true};
    return read ? contest_enter(contest, terms, result) : EBB_NO_MEMORY;
}
