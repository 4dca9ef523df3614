#include "runtime/static/static.h"

static double storage_busy_seconds(const struct engine *engine)
{
    return engine->board.pager ? pager_busy_seconds(engine->board.pager) : 0;
}

static void note_drift(struct drift *drift, const struct ebb_report *report, double storage_seconds)
{
    drift->steps++;
    drift->task_seconds += report->seconds - report->stall_seconds - report->paced_seconds;
    drift->stall_seconds += report->stall_seconds;
    drift->storage_seconds += storage_seconds;
}

ebb_status static_run_with(struct engine *engine, const struct step_context *step, bool pauses,
                           program_runner run, ebb_error *error)
{
    struct execution *execution = &engine->execution;
    execution->step = *step;
    if (execution->next_action == 0) {
        TRY(ledger_wait(&engine->ledger, &engine->board, execution->program, &engine->cancelled,
                        &execution->report.paced_seconds, error));
        execution->report.seconds = execution->report.paced_seconds;
    }
    double busy_seconds = storage_busy_seconds(engine);
    ebb_status status = run(engine, pauses, error);
    execution->program->is_timed = status == EBB_OK;
    if (status == EBB_OK && engine_is_main(engine, execution->program))
        note_drift(&engine->drift, &execution->report, storage_busy_seconds(engine) - busy_seconds);
    return status;
}

static ebb_status execute(struct engine *engine, bool pauses, ebb_error *error)
{
    return executor_run(&engine->execution, pauses, error);
}

static ebb_status run(struct engine *engine, const struct step_context *step, bool pauses,
                      ebb_error *error)
{
    return static_run_with(engine, step, pauses, execute, error);
}

ebb_status static_prepare(struct engine *engine, const struct step_request *request,
                          ebb_error *error)
{
    if (step_trains(request))
        TRY(static_follow_drift(engine, error));
    return engine_activate(engine, request, error);
}

const struct stepper static_stepper = {
    STATIC_PLANNING,
    .run = run,
    .open_weights = engine_open_stored,
};
