#include "runtime/engine/compile/bottleneck.h"

#include <math.h>

/* Time lost to replays and waits is not worth naming below this fraction of the step. */
#define NOTABLE_FRACTION 0.04

/* Storage this busy is why the plan recomputes, even if nothing waits for it. */
#define SATURATED_FRACTION 0.75

const char *resource_name(enum resource resource)
{
    static const char *const names[RESOURCE_COUNT] = {"CPU", "RAM", "reads", "writes"};
    return names[resource];
}

static uint64_t moved_bytes(const struct program *program)
{
    return program->summary.paged_in_bytes + program->summary.paged_out_bytes;
}

struct usage usage_of(const struct planning *planning, const struct program *program,
                      double step_seconds)
{
    struct usage usage = {0};
    for (size_t i = 0; i < program->tasks.list.count; i++)
        usage.first_runs += planning->seconds[i];
    if (!program->plan)
        return usage;
    const struct ebb_plan_summary *plan = &program->summary;
    const struct ebb_problem_storage *storage = &planning->storage;
    double paced = step_seconds - plan->seconds;
    usage.waiting =
        plan->stall_seconds + paced + (double)moved_bytes(program) * storage->cpu_seconds_per_byte;
    usage.replays = fmax(step_seconds - usage.first_runs - usage.waiting, 0);
    usage.reading = (double)plan->paged_in_bytes / storage->read_bytes_per_second;
    usage.writing = (double)plan->paged_out_bytes / storage->write_bytes_per_second + paced;
    return usage;
}

enum resource bottleneck_of(const struct usage *usage)
{
    double step = usage->first_runs + usage->replays + usage->waiting;
    if (usage->replays + usage->waiting <= NOTABLE_FRACTION * step)
        return RESOURCE_CPU;
    if (usage->replays > usage->waiting &&
        usage->reading + usage->writing < SATURATED_FRACTION * step)
        return RESOURCE_RAM;
    return usage->reading >= usage->writing ? RESOURCE_READS : RESOURCE_WRITES;
}

const struct piece_cost *piece_costs_find(const struct piece_costs *costs, uint64_t piece)
{
    for (size_t i = 0; i < costs->count; i++)
        if (costs->items[i].piece == piece)
            return &costs->items[i];
    return NULL;
}

/* Points each node at the cost of its piece, or at `elsewhere`. */
static void assign_pieces(const struct graph *graph, struct piece_costs *costs, double *elsewhere,
                          double **by_node)
{
    double *current = elsewhere;
    for (size_t n = 0; n < graph->nodes.count; n++) {
        if (graph->nodes.items[n]->op->is_heavy) {
            uint64_t piece = piece_name(graph->nodes.items[n]);
            if (!piece_costs_find(costs, piece) && costs->count < MAX_PIECES)
                costs->items[costs->count++] = (struct piece_cost){piece};
            const struct piece_cost *cost = piece_costs_find(costs, piece);
            current = cost ? &costs->items[cost - costs->items].seconds : elsewhere;
        }
        by_node[n] = current;
    }
}

/* A transfer is charged to the task that waits for it. */
static void charge_actions(const struct planning *planning, const struct program *program,
                           double **by_node)
{
    const struct tasks *tasks = &program->tasks;
    struct usage usage = usage_of(planning, program, program->summary.seconds);
    double seconds_per_byte = usage.waiting / fmax((double)moved_bytes(program), 1),
           awaited_bytes = 0;
    size_t count;
    const struct ebb_action *actions = ebb_plan_actions(program->plan, &count);
    for (const struct ebb_action *action = actions; action < actions + count; action++) {
        if (action->kind == EBB_ACTION_AWAIT)
            awaited_bytes += (double)tasks->tiles.items[action->subject].bytes;
        if (action->kind != EBB_ACTION_RUN)
            continue;
        *by_node[tasks->list.items[action->subject].node] +=
            planning->seconds[action->subject] + awaited_bytes * seconds_per_byte;
        awaited_bytes = 0;
    }
}

ebb_status piece_costs_of(const struct planning *planning, const struct program *program,
                          struct piece_costs *costs, ebb_error *error)
{
    const struct tasks *tasks = &program->tasks;
    double elsewhere = 0, **by_node = calloc(program->graph.nodes.count + 1, sizeof *by_node);
    if (!by_node)
        return fail_memory(error);
    costs->count = 0;
    assign_pieces(&program->graph, costs, &elsewhere, by_node);
    if (program->plan)
        charge_actions(planning, program, by_node);
    for (size_t i = 0; !program->plan && i < tasks->list.count; i++)
        *by_node[tasks->list.items[i].node] += planning->seconds[i];
    free(by_node);
    return EBB_OK;
}
