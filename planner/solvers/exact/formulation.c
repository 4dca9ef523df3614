/*
 * Writes the mixed-integer program, and reads a candidate from its solution. In place of
 * Checkmate's variables for freeing, a tensor's presence is a chain of variables that can rise only
 * where its writer runs.
 */
#include "planner/solvers/exact/formulation.h"

#include <dlfcn.h>
#include <float.h>
#include <string.h>

/* The program grows with the cube of the problem. */
#define MAX_TASKS 160
#define MAX_OPERANDS 1600
#define SECONDS_PER_EFFORT 60.0

/* The first rows sum the CPU's and the storage's seconds, and the bytes written. */
enum { CPU_ROW, STORAGE_ROW, WRITE_ROW };

ebb_status formulation_begin(struct formulation *formulation, struct evaluator *evaluator)
{
    *formulation = (struct formulation){.evaluator = evaluator};
    const ebb_problem *problem = evaluator->problem;
    size_t tasks = problem->tasks.count, tensors = problem->tensors.count;
    if (tasks > MAX_TASKS || tensors + problem->reads.count > MAX_OPERANDS)
        return fail(
            evaluator->error, EBB_INVALID,
            "the %s solver takes at most %d tasks, and %d tensors and reads; this problem has "
            "%zu and %zu. Use the default solver",
            evaluator->options->solver, MAX_TASKS, MAX_OPERANDS, tasks,
            tensors + problem->reads.count);
    /* It remains loaded: CBC's libraries keep state that outlives a solve. */
    void *module = dlopen(PROGRAM_MODULE, RTLD_NOW | RTLD_LOCAL);
    formulation->solver = module ? (program_solver *)dlsym(module, PROGRAM_SOLVER) : NULL;
    if (!formulation->solver)
        return fail(evaluator->error, EBB_INVALID,
                    "the %s solver needs CBC: install coinor-libcbc-dev and build again (%s)",
                    evaluator->options->solver, dlerror());
    formulation->runs = NEW_ARRAY(int, tasks *tasks + (2 * tasks + 2) * tensors);
    if (!formulation->runs)
        return EBB_NO_MEMORY;
    formulation->kept = formulation->runs + tasks * tasks;
    formulation->loads = formulation->kept + tasks * tensors;
    formulation->writes = formulation->loads + tasks * tensors;
    formulation->present = formulation->writes + tensors;
    formulation->program.limit_seconds = SECONDS_PER_EFFORT * MAX(evaluator->options->effort, 1);
    return EBB_OK;
}

void formulation_end(struct formulation *formulation)
{
    vector_free(&formulation->program.columns);
    vector_free(&formulation->program.rows);
    vector_free(&formulation->program.terms);
    vector_free(&formulation->memory_rows);
    free(formulation->runs);
    free(formulation->values);
}

/* ---- Writing ---- */

static int add_column(struct formulation *formulation, struct column column)
{
    formulation->out_of_memory |= !vector_push(&formulation->program.columns, column);
    return (int)formulation->program.columns.count - 1;
}

static int add_row(struct formulation *formulation, double limit)
{
    formulation->out_of_memory |= !vector_push(&formulation->program.rows, limit);
    return (int)formulation->program.rows.count - 1;
}

static void add_term(struct formulation *formulation, int row, int column, double weight)
{
    if (column != NO_COLUMN && weight != 0)
        formulation->out_of_memory |=
            !vector_push(&formulation->program.terms, (struct term){row, column, weight});
}

/* a + b <= c + d */
static void at_most(struct formulation *formulation, int a, int b, int c, int d)
{
    int row = add_row(formulation, 0);
    add_term(formulation, row, a, 1);
    add_term(formulation, row, b, 1);
    add_term(formulation, row, c, -1);
    add_term(formulation, row, d, -1);
}

/* Times are in thousandths of the plain step, which suits the solver's tolerances. */
static double scaled(const struct formulation *formulation, double seconds)
{
    return 1000 * seconds / MAX(formulation->evaluator->bounds.seconds, 1e-9);
}

static int add_transfer(struct formulation *formulation, uint64_t bytes, bool is_write)
{
    const ebb_problem *problem = formulation->evaluator->problem;
    int column = add_column(formulation, (struct column){.upper = 1, .is_integer = true});
    add_term(formulation, STORAGE_ROW, column,
             scaled(formulation,
                    is_write ? write_seconds(problem, bytes) : read_seconds(problem, bytes)));
    add_term(formulation, CPU_ROW, column,
             scaled(formulation, (double)bytes * problem->storage.cpu_seconds_per_byte));
    add_term(formulation, WRITE_ROW, column, is_write ? (double)bytes : 0);
    return column;
}

static int add_load(struct formulation *formulation, uint32_t phase, uint32_t id)
{
    const ebb_problem *problem = formulation->evaluator->problem;
    const struct problem_tensor *tensor = &problem->tensors.items[id];
    if (!formulation->evaluator->paging || tensor->bytes == 0 || phase > tensor->overwriter)
        return NO_COLUMN;
    int load = add_transfer(formulation, tensor->bytes, false);
    if (tensor->home == NONE || problem->tensors.items[tensor->home].last_version != tensor->home) {
        int *write = &formulation->writes[tensor->home == NONE ? id : tensor->home];
        *write = *write == NO_COLUMN ? add_transfer(formulation, tensor->bytes, true) : *write;
        at_most(formulation, load, NO_COLUMN, *write, NO_COLUMN);
    }
    return load;
}

static void begin_phase(struct formulation *formulation, uint32_t phase)
{
    const ebb_problem *problem = formulation->evaluator->problem;
    for (uint32_t id = 0; id < problem->tensors.count; id++) {
        const struct problem_tensor *tensor = &problem->tensors.items[id];
        if (tensor->home != id && tensor->writer >= phase)
            continue;
        size_t index = phase * problem->tensors.count + id;
        formulation->loads[index] = add_load(formulation, phase, id);
        bool always = phase == 0 && formulation->loads[index] == NO_COLUMN;
        formulation->kept[index] = add_column(
            formulation, (struct column){.lower = always, .upper = 1, .is_integer = true});
        if (phase > 0)
            at_most(formulation, formulation->kept[index], NO_COLUMN, formulation->present[id],
                    formulation->loads[index]);
        formulation->present[id] = formulation->kept[index];
    }
}

/*
 * Adds a variable for the tensor's presence, which is at most its previous one plus `made` minus
 * `consumed`.
 */
static void relink(struct formulation *formulation, uint32_t tensor, int made, int consumed)
{
    int link = add_column(formulation, (struct column){.upper = 1});
    at_most(formulation, link, consumed, formulation->present[tensor], made);
    formulation->present[tensor] = link;
}

static void add_run(struct formulation *formulation, uint32_t phase, uint32_t id,
                    uint64_t budget_bytes)
{
    const ebb_problem *problem = formulation->evaluator->problem;
    const struct problem_task *task = &problem->tasks.items[id];
    int run = add_column(formulation,
                         (struct column){.lower = id == phase, .upper = 1, .is_integer = true});
    formulation->runs[phase * problem->tasks.count + id] = run;
    add_term(formulation, CPU_ROW, run, scaled(formulation, task->seconds));
    double in_place_bytes = 0;
    for (uint32_t i = 0; i < task->read_count; i++)
        at_most(formulation, run, NO_COLUMN, formulation->present[task_read(problem, id, i)],
                NO_COLUMN);
    for (uint32_t i = 0; i < task->write_count; i++) {
        uint32_t tensor = task_write(problem, id, i);
        relink(formulation, tensor, run, NO_COLUMN);
        at_most(formulation, run, NO_COLUMN, formulation->present[tensor], NO_COLUMN);
        in_place_bytes +=
            problem->tensors.items[tensor].replaces == NONE ? 0 : (double)bytes_of(problem, tensor);
    }
    int row = add_row(formulation, 1);
    formulation->out_of_memory |= !vector_push(&formulation->memory_rows, row);
    add_term(formulation, row, run, -in_place_bytes / (double)budget_bytes);
    for (uint32_t tensor = 0; tensor < problem->tensors.count; tensor++)
        add_term(formulation, row, formulation->present[tensor],
                 (double)bytes_of(problem, tensor) / (double)budget_bytes);
    for (uint32_t i = 0; i < task->read_count; i++) {
        uint32_t tensor = task_read(problem, id, i);
        relink(formulation, tensor, NO_COLUMN,
               problem->tensors.items[tensor].overwriter == id ? run : NO_COLUMN);
    }
    for (uint32_t i = 0; i < task->write_count; i++)
        relink(formulation, task_write(problem, id, i), NO_COLUMN, NO_COLUMN);
}

/* The step is taken to last as long as the busier of the CPU and the storage. */
static void add_objective(struct formulation *formulation, bool limited)
{
    const struct goal *goal = &formulation->evaluator->goal;
    struct ebb_problem_power power = {.idle_watts = 1};
    if (goal->objective == EBB_OBJECTIVE_ENERGY)
        power = formulation->evaluator->problem->power;
    double watts = power.idle_watts + power.compute_watts, tie_break = 1e-3;
    add_row(formulation, 0);
    add_row(formulation, 0);
    add_row(formulation, limited && goal->write_limit_bytes != UINT64_MAX
                             ? (double)goal->write_limit_bytes
                             : DBL_MAX);
    double deadline = limited ? MIN(scaled(formulation, goal->deadline_seconds), DBL_MAX) : DBL_MAX;
    int elapsed = add_column(formulation, (struct column){0, deadline, power.idle_watts / watts});
    for (int row = CPU_ROW; row <= STORAGE_ROW; row++) {
        double busy_watts = row == CPU_ROW ? power.compute_watts : power.storage_watts;
        int busy =
            add_column(formulation, (struct column){0, DBL_MAX, busy_watts / watts + tie_break});
        add_term(formulation, row, busy, -1);
        at_most(formulation, busy, NO_COLUMN, elapsed, NO_COLUMN);
    }
}

ebb_status formulation_write(struct formulation *formulation, uint64_t budget_bytes, bool limited)
{
    const ebb_problem *problem = formulation->evaluator->problem;
    uint32_t tasks = (uint32_t)problem->tasks.count;
    struct program *program = &formulation->program;
    program->columns.count = program->rows.count = program->terms.count =
        formulation->memory_rows.count = 0;
    memset(formulation->writes, 0, 2 * problem->tensors.count * sizeof *formulation->writes);
    add_column(formulation, (struct column){0});
    add_objective(formulation, limited);
    for (uint32_t phase = 0; phase < tasks; phase++) {
        begin_phase(formulation, phase);
        for (uint32_t task = 0; task <= phase; task++)
            if (task == phase ||
                !(problem->tasks.items[task].once || formulation->evaluator->options->no_remat))
                add_run(formulation, phase, task, budget_bytes);
    }
    for (uint32_t id = 0; id < problem->tensors.count; id++)
        if (problem->tensors.items[id].home == id && tasks > 0)
            at_most(formulation, formulation->kept[id], NO_COLUMN,
                    formulation->present[problem->tensors.items[id].last_version],
                    formulation->loads[id]);
    return formulation->out_of_memory ? EBB_NO_MEMORY : EBB_OK;
}

/* ---- Reading ---- */

ebb_status formulation_solve(struct formulation *formulation, bool relaxed)
{
    free(formulation->values);
    formulation->values = NEW_ARRAY(double, formulation->program.columns.count);
    formulation->program.relaxed = relaxed;
    return formulation->values ? formulation->solver(&formulation->program, formulation->values)
                               : EBB_NO_MEMORY;
}

struct whereabouts {
    bool away;           /* it has been loaded, and not used since */
    uint32_t first_load; /* the index of its first read, plus 1 */
};

static bool read_run(const ebb_problem *problem, uint32_t task, struct candidate *candidate,
                     struct whereabouts *tensors)
{
    for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++) {
        struct whereabouts *tensor = &tensors[task_read(problem, task, i)];
        if (!vector_push(&candidate->loads, tensor->away))
            return false;
        tensor->away = false;
        tensor->first_load =
            tensor->first_load ? tensor->first_load : (uint32_t)candidate->loads.count;
    }
    for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++)
        tensors[task_write(problem, task, i)].away = false;
    return vector_push(&candidate->runs, task);
}

static bool read_candidate(const struct formulation *formulation, struct candidate *candidate,
                           struct whereabouts *tensors)
{
    const ebb_problem *problem = formulation->evaluator->problem;
    candidate->runs.count = candidate->loads.count = 0;
    for (uint32_t phase = 0; phase < problem->tasks.count; phase++) {
        for (uint32_t id = 0; id < problem->tensors.count; id++)
            tensors[id].away |=
                formulation->values[formulation->loads[phase * problem->tensors.count + id]] > 0.5;
        for (uint32_t task = 0; task <= phase; task++)
            if (formulation->values[formulation->runs[phase * problem->tasks.count + task]] > 0.5 &&
                !read_run(problem, task, candidate, tensors))
                return false;
    }
    for (uint32_t id = 0; id < problem->tensors.count; id++)
        if (problem->tensors.items[id].home == id && tensors[id].first_load)
            candidate->loads.items[tensors[id].first_load - 1] |=
                tensors[problem->tensors.items[id].last_version].away;
    return true;
}

ebb_status formulation_evaluate(struct formulation *formulation, struct evaluation *evaluation)
{
    struct evaluator *evaluator = formulation->evaluator;
    struct whereabouts *tensors = NEW_ARRAY(struct whereabouts, evaluator->problem->tensors.count);
    bool read = tensors && read_candidate(formulation, &evaluator->candidate, tensors);
    free(tensors);
    struct candidate_options options = {.paging = evaluator->paging, .prefetch = true};
    return read ? evaluator_try(evaluator, options, evaluation) : EBB_NO_MEMORY;
}
