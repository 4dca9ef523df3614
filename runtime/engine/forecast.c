/* The parts of a forecast that every stepper makes in the same way. */
#include "base/sizes.h"
#include "runtime/engine/engine.h"

#include <string.h>

static int compare_costs(const void *left, const void *right)
{
    const struct ebb_operator_cost *a = left, *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

ebb_status engine_add_operator_costs(struct engine *engine, const struct tasks *tasks,
                                     const double *seconds, ebb_error *error)
{
    FOR_EACH (task, &tasks->list) {
        struct ebb_operator_cost *cost = NULL, fresh = {.name = task_name(tasks, task)};
        FOR_EACH (known, &engine->operator_costs)
            if (strcmp(known->name, fresh.name) == 0)
                cost = known;
        if (!cost && !vector_push(&engine->operator_costs, fresh))
            return fail_memory(error);
        if (!cost)
            cost = &engine->operator_costs.items[engine->operator_costs.count - 1];
        cost->tasks++;
        cost->seconds += seconds[task - tasks->list.items];
        cost->flops += task_flops(tasks, task);
    }
    if (engine->operator_costs.count > 0)
        qsort(engine->operator_costs.items, engine->operator_costs.count,
              sizeof *engine->operator_costs.items, compare_costs);
    return EBB_OK;
}

static void describe_bottleneck(struct engine *engine)
{
    static const char *const remedies[RESOURCE_COUNT] = {
        "more threads or faster cores", "a larger budget", "faster storage or a larger budget",
        "faster storage or a larger budget"};
    const struct usage *usage = &engine->usage;
    enum resource bottleneck = bottleneck_of(usage);
    snprintf(engine->bottleneck_text, sizeof engine->bottleneck_text,
             "The bottleneck is the %s: a batch computes for %.12s, recomputes for %.12s and "
             "loses %.12s to storage, "
             "which reads for %.12s and writes for %.12s. It would gain most from %s.",
             resource_name(bottleneck), format_seconds(usage->first_runs).text,
             format_seconds(usage->replays).text, format_seconds(usage->waiting).text,
             format_seconds(usage->reading).text, format_seconds(usage->writing).text,
             remedies[bottleneck]);
}

const char *engine_io_backend(const struct engine *engine)
{
    bool transfers = engine->forecast.page_file_bytes || engine->state.extent_bytes;
    return transfers && engine->board.pager ? pager_backend(engine->board.pager) : "none";
}

ebb_status engine_start_forecast(struct engine *engine, ebb_error *error)
{
    /* Mean squared error suits any output, so this cannot fail for the sake of the loss. */
    struct step_interface interface = {0};
    if (!output_is_loss(engine->model, model_main_output(engine->model)))
        TRY(step_describe(engine->model, EBB_LOSS_MSE, &interface, error));
    if (engine->model->targets.count &&
        engine->model->targets.outputs[0] != model_main_output(engine->model))
        interface.ending.class_axis = 0; /* the batch's labels are another output's */
    describe_bottleneck(engine);
    engine->forecast = (struct ebb_forecast){
        .batch = (size_t)engine->main_request.batch,
        .threads = engine->board.threads,
        .budget_bytes = engine->board.budget_bytes,
        .tile_bytes = engine->configuration.tile_bytes,
        .bottleneck = resource_name(bottleneck_of(&engine->usage)),
        .joules_are_measured = engine->power.is_measured,
        .power_source = engine->power.source,
        .max_writes_bytes = engine->allowance.bytes_per_day,
        .output_elements = (uint64_t)shape_elements(&interface.output),
        .output_rank = interface.output.rank,
        .output_kind = interface.ending.kind,
        .class_axis = interface.ending.class_axis - 1,
    };
    memcpy(engine->forecast.output_dims, interface.output.dims, sizeof interface.output.dims);
    return EBB_OK;
}
