/* What a trainer tells of its main step: the forecast, its reasons, and the timeline. */
#include "base/sizes.h"
#include "runtime/train/trainer.h"

void ebb_trainer_forecast(const ebb_trainer *trainer, struct ebb_forecast *forecast)
{
    struct ebb_forecast whole = trainer->engine.forecast;
    typical_adjust(trainer, &whole);
    if (trainer->engine.stepper->add_waits)
        trainer->engine.stepper->add_waits(&trainer->engine, &whole);
    sized_struct_write(forecast, &whole, sizeof whole);
}

ebb_status ebb_trainer_writes(ebb_trainer *trainer, struct ebb_writes *writes, ebb_error *error)
{
    struct engine *engine = &trainer->engine;
    struct ebb_writes now;
    TRY(ledger_describe(&engine->ledger, &engine->board, &now, error));
    if (engine->stepper->wait_seconds)
        now.wait_seconds = MAX(now.wait_seconds, engine->stepper->wait_seconds(engine));
    sized_struct_write(writes, &now, sizeof now);
    return EBB_OK;
}

ebb_status ebb_trainer_save_plan(ebb_trainer *trainer, const char *path, ebb_error *error)
{
    return trainer->engine.stepper->save_plan(&trainer->engine, path, error);
}

bool ebb_trainer_operator_cost(const ebb_trainer *trainer, size_t index,
                               struct ebb_operator_cost *cost)
{
    if (index >= trainer->engine.operator_costs.count)
        return false;
    sized_struct_write(cost, &trainer->engine.operator_costs.items[index], sizeof *cost);
    return true;
}

const char *ebb_trainer_explanation(const ebb_trainer *trainer, size_t index)
{
    const char *of_layout = trainer->engine.stepper->explanation
                                ? trainer->engine.stepper->explanation(&trainer->engine, &index)
                                : NULL;
    if (of_layout)
        return of_layout;
    if (index == 0)
        return trainer->engine.bottleneck_text;
    return index <= trainer->engine.story.count ? trainer->engine.story.lines[index - 1] : NULL;
}

bool ebb_trainer_timeline(const ebb_trainer *trainer, struct ebb_timeline *result)
{
    const struct program *program = trainer->engine.programs[0];
    if (!program || !program->planned_times)
        return false;
    struct ebb_timeline timeline = {
        .plan = program->plan,
        .planned = program->planned_times,
        .measured = program->is_timed ? program->measured_times : NULL,
        .outside_bytes = trainer->engine.board.fixed_bytes +
                         state_ram_bytes(&trainer->engine.state) + program_kept_bytes(program),
    };
    sized_struct_write(result, &timeline, sizeof timeline);
    return true;
}

void ebb_trainer_action_names(const ebb_trainer *trainer, const struct ebb_action *action,
                              const char **kind, const char **subject)
{
    static const char *const slot_names[SLOT_COUNT] = {
        "weight",       "moment",          "second moment", "accumulator",
        "row variance", "column variance", "8-bit moments", "scales of moments"};
    const struct tasks *tasks = &trainer->engine.programs[0]->tasks;
    if (action->kind == EBB_ACTION_RUN) {
        const struct task *task = &tasks->list.items[action->subject];
        *kind = task_name(tasks, task);
        *subject = task_node(tasks, task)->name;
        return;
    }
    const struct tile *tile = &tasks->tiles.items[action->subject];
    *kind = tile->state ? slot_names[tile->state->key.slot] : "activation";
    *subject = tile->state ? trainer->engine.model->tensors.items[tile->state->key.tensor]->name
                           : tasks->graph->nodes.items[tile->node]->name;
}
