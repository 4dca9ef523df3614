/* What a trainer tells of its main step: the forecast, the operators' costs and the timeline. */
#include "base/sizes.h"
#include "runtime/train/trainer.h"

#include <string.h>

static int compare_costs(const void *left, const void *right)
{
    const struct ebb_operator_cost *a = left, *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

static ebb_status sum_operator_costs(struct ebb_trainer *trainer, const double *seconds,
                                     ebb_error *error)
{
    const struct tasks *tasks = &trainer->programs[0]->tasks;
    FOR_EACH (task, &tasks->list) {
        struct ebb_operator_cost *cost = NULL, fresh = {.name = task_name(tasks, task)};
        FOR_EACH (known, &trainer->operator_costs)
            if (strcmp(known->name, fresh.name) == 0)
                cost = known;
        if (!cost && !vector_push(&trainer->operator_costs, fresh))
            return fail_memory(error);
        if (!cost)
            cost = &trainer->operator_costs.items[trainer->operator_costs.count - 1];
        cost->tasks++;
        cost->seconds += seconds[task - tasks->list.items];
        cost->flops += task_flops(tasks, task);
    }
    if (trainer->operator_costs.count > 0)
        qsort(trainer->operator_costs.items, trainer->operator_costs.count,
              sizeof *trainer->operator_costs.items, compare_costs);
    return EBB_OK;
}

ebb_status trainer_make_forecast(struct ebb_trainer *trainer, const struct planning *planning,
                                 ebb_error *error)
{
    const struct program *program = trainer->programs[0];
    const struct ebb_plan_summary *plan = &program->summary;
    const struct board *board = &trainer->board;
    /* Mean squared error suits any output, so this cannot fail for the sake of the loss. */
    struct step_interface interface;
    TRY(step_describe(trainer->model, EBB_LOSS_MSE, &interface, error));
    TRY(sum_operator_costs(trainer, planning->seconds, error));
    trainer->power = planning->power;
    double paced_seconds = allowance_step_seconds(&trainer->allowance, plan) - plan->seconds;
    uint64_t running_bytes = program_kept_bytes(program) + plan->peak_bytes;
    struct ebb_forecast *forecast = &trainer->forecast;
    *forecast = (struct ebb_forecast){
        .batch = (size_t)trainer->main_request.batch,
        .threads = board->options.threads,
        .budget_bytes = board->options.budget_bytes,
        .ram_bytes = board->fixed_bytes + state_ram_bytes(&trainer->state) +
                     MAX(running_bytes, trainer->main_planning_bytes),
        .arena_bytes = trainer->state.home_bytes + plan->peak_bytes,
        .page_file_bytes = program->page_file_bytes,
        .tile_bytes = trainer->tile_bytes,
        .tasks = program->tasks.list.count,
        .recomputed_tasks = plan->recomputed_tasks,
        .paged_out_bytes = plan->paged_out_bytes,
        .paged_in_bytes = plan->paged_in_bytes,
        .step_seconds = plan->seconds + paced_seconds,
        .paced_seconds = paced_seconds,
        .joules = plan->joules + paced_seconds * trainer->power.idle_watts,
        .joules_are_measured = trainer->power.is_measured,
        .power_source = trainer->power.source,
        .max_writes_bytes = trainer->allowance.bytes_per_day,
        .stall_seconds = plan->stall_seconds,
        .lower_bound_seconds = plan->lower_bound_seconds,
        .io_backend = program->page_file_bytes ? pager_backend(board->pager) : "none",
        .output_elements = (uint64_t)shape_elements(&interface.output),
        .output_rank = interface.output.rank,
    };
    memcpy(forecast->output_dims, interface.output.dims, sizeof forecast->output_dims);
    FOR_EACH (cost, &trainer->operator_costs)
        forecast->compute_seconds += cost->seconds;
    return EBB_OK;
}

void ebb_trainer_forecast(const ebb_trainer *trainer, struct ebb_forecast *forecast)
{
    sized_struct_write(forecast, &trainer->forecast, sizeof trainer->forecast);
}

bool ebb_trainer_operator_cost(const ebb_trainer *trainer, size_t index,
                               struct ebb_operator_cost *cost)
{
    if (index >= trainer->operator_costs.count)
        return false;
    sized_struct_write(cost, &trainer->operator_costs.items[index], sizeof *cost);
    return true;
}

bool ebb_trainer_timeline(const ebb_trainer *trainer, struct ebb_timeline *result)
{
    const struct program *program = trainer->programs[0];
    if (!trainer_is_main(trainer, program) || !program->planned_times)
        return false;
    struct ebb_timeline timeline = {
        .plan = program->plan,
        .planned = program->planned_times,
        .measured = trainer->has_timed_main ? program->measured_times : NULL,
        .outside_bytes = trainer->board.fixed_bytes + state_ram_bytes(&trainer->state) +
                         program_kept_bytes(program),
    };
    sized_struct_write(result, &timeline, sizeof timeline);
    return true;
}

void ebb_trainer_action_names(const ebb_trainer *trainer, const struct ebb_action *action,
                              const char **kind, const char **subject)
{
    static const char *const slot_names[SLOT_COUNT] = {"weight", "moment", "second moment",
                                                       "accumulated gradient"};
    const struct tasks *tasks = &trainer->programs[0]->tasks;
    if (action->kind == EBB_ACTION_RUN) {
        const struct task *task = &tasks->list.items[action->subject];
        *kind = task_name(tasks, task);
        *subject = task_node(tasks, task)->name;
        return;
    }
    const struct tile *tile = &tasks->tiles.items[action->subject];
    *kind = tile->state ? slot_names[tile->state->key.slot] : "activation";
    *subject = tile->state ? trainer->model->tensors.items[tile->state->key.tensor]->name
                           : tasks->graph->nodes.items[tile->node]->name;
}
