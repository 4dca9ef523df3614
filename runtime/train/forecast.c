/* What a trainer tells of its main step: the forecast, its reasons, and the timeline. */
#include "base/sizes.h"
#include "runtime/cluster/team.h"
#include "runtime/train/trainer.h"

#include <string.h>

static int compare_costs(const void *left, const void *right)
{
    const struct ebb_operator_cost *a = left, *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

ebb_status trainer_add_operator_costs(struct ebb_trainer *trainer, const struct tasks *tasks,
                                      const double *seconds, ebb_error *error)
{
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

static void describe_bottleneck(struct ebb_trainer *trainer)
{
    static const char *const remedies[RESOURCE_COUNT] = {
        "more threads or faster cores", "a larger budget", "faster storage or a larger budget",
        "faster storage or a larger budget"};
    const struct usage *usage = &trainer->usage;
    enum resource bottleneck = bottleneck_of(usage);
    snprintf(trainer->bottleneck_text, sizeof trainer->bottleneck_text,
             "The bottleneck is the %s: a batch computes for %.3g s, recomputes for %.3g s and "
             "loses %.3g s to storage, "
             "which reads for %.3g s and writes for %.3g s. It would gain most from %s.",
             resource_name(bottleneck), usage->first_runs, usage->replays, usage->waiting,
             usage->reading, usage->writing, remedies[bottleneck]);
}

static struct ebb_forecast batch_cost(const struct ebb_trainer *trainer,
                                      const struct program *program,
                                      const struct planning *planning)
{
    const struct ebb_plan_summary *plan = &program->summary;
    double paced_seconds = allowance_step_seconds(&trainer->allowance, plan) - plan->seconds;
    uint64_t running_bytes =
        program_kept_bytes(program) + MAX(plan->peak_bytes, trainer->profile.largest_arena_bytes);
    return (struct ebb_forecast){
        .ram_bytes =
            MAX(running_bytes, program_planning_bytes(program)) + program_partner_bytes(program),
        .arena_bytes = trainer->state.home_bytes + plan->peak_bytes,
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

void trainer_forecast_batches(struct ebb_trainer *trainer, const struct program *program,
                              const struct planning *planning)
{
    trainer->batch_costs[program->request.only_accumulates] =
        batch_cost(trainer, program, planning);
    const struct board *board = &trainer->board;
    const struct ebb_forecast *last = &trainer->batch_costs[0], *earlier = &trainer->batch_costs[1];
    struct ebb_forecast *sum = &trainer->forecast;
    unsigned times = board->options.accumulate - 1;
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
    sum->arena_bytes = MAX(last->arena_bytes, earlier->arena_bytes);
    sum->page_file_bytes = MAX(last->page_file_bytes, earlier->page_file_bytes);
    sum->io_backend = sum->page_file_bytes ? pager_backend(board->pager) : "none";
    uint64_t ram_bytes = board->fixed_bytes + state_ram_bytes(&trainer->state) +
                         MAX(last->ram_bytes, earlier->ram_bytes);
    /* A search may have tried anything that fits. */
    sum->ram_bytes =
        trainer->story.allowed_seconds > 0 ? sum->budget_bytes : MIN(ram_bytes, sum->budget_bytes);
}

ebb_status trainer_start_forecast(struct ebb_trainer *trainer, ebb_error *error)
{
    /* Mean squared error suits any output, so this cannot fail for the sake of the loss. */
    struct step_interface interface;
    TRY(step_describe(trainer->model, EBB_LOSS_MSE, &interface, error));
    describe_bottleneck(trainer);
    trainer->forecast = (struct ebb_forecast){
        .batch = (size_t)trainer->main_request.batch,
        .threads = trainer->board.options.threads,
        .budget_bytes = trainer->board.options.budget_bytes,
        .tile_bytes = trainer->configuration.tile_bytes,
        .bottleneck = resource_name(bottleneck_of(&trainer->usage)),
        .joules_are_measured = trainer->power.is_measured,
        .power_source = trainer->power.source,
        .max_writes_bytes = trainer->allowance.bytes_per_day,
        .output_elements = (uint64_t)shape_elements(&interface.output),
        .output_rank = interface.output.rank,
        .output_kind = interface.ending.kind,
        .class_axis = interface.ending.class_axis - 1,
    };
    memcpy(trainer->forecast.output_dims, interface.output.dims, sizeof interface.output.dims);
    return EBB_OK;
}

ebb_status trainer_make_forecast(struct ebb_trainer *trainer, const struct program *program,
                                 const struct planning *planning, ebb_error *error)
{
    trainer->operator_costs.count = 0;
    TRY(trainer_add_operator_costs(trainer, &program->tasks, planning->seconds, error));
    trainer->power = planning->power;
    trainer->usage =
        usage_of(planning, program, allowance_step_seconds(&trainer->allowance, &program->summary));
    TRY(trainer_start_forecast(trainer, error));
    trainer_forecast_batches(trainer, program, planning);
    return team_note_plan(trainer, program, planning, error);
}

void ebb_trainer_forecast(const ebb_trainer *trainer, struct ebb_forecast *forecast)
{
    struct ebb_forecast whole = trainer->forecast;
    team_add_waits(trainer, &whole);
    sized_struct_write(forecast, &whole, sizeof whole);
}

bool ebb_trainer_operator_cost(const ebb_trainer *trainer, size_t index,
                               struct ebb_operator_cost *cost)
{
    if (index >= trainer->operator_costs.count)
        return false;
    sized_struct_write(cost, &trainer->operator_costs.items[index], sizeof *cost);
    return true;
}

const char *ebb_trainer_explanation(const ebb_trainer *trainer, size_t index)
{
    const char *of_layout = team_explanation(trainer, &index);
    if (of_layout)
        return of_layout;
    if (index == 0)
        return trainer->bottleneck_text;
    return index <= trainer->story.count ? trainer->story.lines[index - 1] : NULL;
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
