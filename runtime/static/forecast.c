/* The forecast of a step, from the plans of its batches. */
#include "base/sizes.h"
#include "runtime/static/static.h"

static struct ebb_forecast batch_cost(const struct engine *engine, const struct program *program,
                                      const struct planning *planning)
{
    const struct ebb_plan_summary *plan = &program->summary;
    double paced_seconds = allowance_step_seconds(&engine->allowance, plan) - plan->seconds;
    uint64_t running_bytes =
        program_kept_bytes(program) + MAX(plan->peak_bytes, engine->profile.largest_arena_bytes);
    return (struct ebb_forecast){
        .ram_bytes =
            MAX(running_bytes, program_planning_bytes(program)) + program_partner_bytes(program),
        .arena_bytes = engine->state.home_bytes + plan->peak_bytes,
        .page_file_bytes = program->page_file_bytes,
        .tasks = program->tasks.list.count,
        .recomputed_tasks = plan->recomputed_tasks,
        .paged_out_bytes = plan->paged_out_bytes,
        .paged_in_bytes = plan->paged_in_bytes,
        .step_seconds = plan->seconds + paced_seconds,
        .paced_seconds = paced_seconds,
        .stall_seconds = plan->stall_seconds,
        .compute_seconds = usage_of(planning, program, plan->seconds).first_runs,
        .lower_bound_seconds = plan->lower_bound_seconds,
        .joules = plan->joules + paced_seconds * planning->power.idle_watts,
    };
}

void static_forecast_batches(struct engine *engine, const struct program *program,
                             const struct planning *planning)
{
    if (static_is_front(engine, &program->request)) {
        engine->front_cost = batch_cost(engine, program, planning);
        engine->front_cost.ram_bytes += engine_cached_bytes(engine);
    } else {
        engine->batch_costs[program->request.only_accumulates] =
            batch_cost(engine, program, planning);
    }
    const struct ebb_forecast *front = &engine->front_cost;
    const struct board *board = &engine->board;
    const struct ebb_forecast *last = &engine->batch_costs[0], *earlier = &engine->batch_costs[1];
    struct ebb_forecast *sum = &engine->forecast;
    unsigned times = board->options->accumulate - 1;
#define ADD_UP(field) (sum->field = last->field + times * earlier->field)
    ADD_UP(tasks);
    ADD_UP(recomputed_tasks);
    ADD_UP(paged_out_bytes);
    ADD_UP(paged_in_bytes);
    ADD_UP(step_seconds);
    ADD_UP(paced_seconds);
    ADD_UP(stall_seconds);
    ADD_UP(compute_seconds);
    ADD_UP(lower_bound_seconds);
    ADD_UP(joules);
#undef ADD_UP
    sum->arena_bytes = MAX(MAX(last->arena_bytes, earlier->arena_bytes), front->arena_bytes);
    sum->page_file_bytes =
        MAX(MAX(last->page_file_bytes, earlier->page_file_bytes), front->page_file_bytes);
    sum->io_backend = engine_io_backend(engine);
    uint64_t ram_bytes = board->fixed_bytes + state_ram_bytes(&engine->state) +
                         MAX(MAX(last->ram_bytes, earlier->ram_bytes), front->ram_bytes);
    /* A search may have tried anything that fits. */
    sum->ram_bytes =
        engine->story.allowed_seconds > 0 ? sum->budget_bytes : MIN(ram_bytes, sum->budget_bytes);
}

/* By the step as far as its loss: its first runs or its reads of weights, whichever take longer. */
static double evaluating_seconds(const struct program *program, const struct planning *planning)
{
    const struct tasks *tasks = &program->tasks;
    double task_seconds = 0, read_bytes = 0;
    uint32_t next_task = 0;
    size_t count;
    const struct ebb_action *actions = ebb_plan_actions(program->plan, &count);
    for (const struct ebb_action *action = actions; action < actions + count; action++) {
        if (action->kind == EBB_ACTION_PAGE_IN && tasks->tiles.items[action->subject].state)
            read_bytes += (double)tasks->tiles.items[action->subject].bytes;
        if (action->kind != EBB_ACTION_RUN || action->subject != next_task)
            continue;
        if (task_node(tasks, &tasks->list.items[next_task])->op->has_effect)
            break;
        task_seconds += planning->seconds[next_task++];
    }
    return MAX(task_seconds, read_bytes / planning->storage.read_bytes_per_second);
}

ebb_status static_make_forecast(struct engine *engine, const struct program *program,
                                const struct planning *planning, ebb_error *error)
{
    engine->operator_costs.count = 0;
    TRY(engine_add_operator_costs(engine, &program->tasks, planning->seconds, error));
    engine->power = planning->power;
    engine->evaluating_seconds =
        program->request.portion ? 0 : evaluating_seconds(program, planning);
    engine->usage =
        usage_of(planning, program, allowance_step_seconds(&engine->allowance, &program->summary));
    TRY(engine_start_forecast(engine, error));
    static_forecast_batches(engine, program, planning);
    return engine->stepper->note_plan ? engine->stepper->note_plan(engine, program, planning, error)
                                      : EBB_OK;
}
