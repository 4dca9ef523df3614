/*
 * --head-epochs: the head trains alone, and then all that the other flags choose. Each phase has a
 * trainer and a schedule of its own. The weights pass from one to the other through the last
 * checkpoint, so a run that resumes there does just what an uninterrupted one does.
 */
#include "model/edit/depth.h"
#include "model/handle.h"
#include "runtime/fit/lr_schedule.h"
#include "runtime/fit/run.h"
#include "runtime/fit/setup/forecast.h"

double run_learning_rate(const struct run *run)
{
    const struct setup *setup = run->setup;
    const struct arguments *arguments = setup->arguments;
    uint64_t head_steps = setup_head_steps(setup), step = run->progress.steps_done;
    enum lr_shape shape = (enum lr_shape)arguments->lr_schedule;
    double rate = setup->options.learning_rate;
    if (run->progress.is_head_phase)
        return (arguments->head_learning_rate > 0 ? arguments->head_learning_rate : rate) *
               lr_factor(shape, arguments->warmup, step, head_steps);
    return rate * lr_factor(shape, arguments->warmup, step - head_steps, run->steps - head_steps);
}

/* Keeps a budget that has been changed since the start, if the phase fits that. */
static ebb_status plan_phase(struct setup *setup, ebb_error *error)
{
    uint64_t first_bytes = setup->options.budget_bytes;
    setup->options.budget_bytes = setup->forecast.budget_bytes;
    ebb_status status = setup_replace_trainer(setup, error);
    setup->options.budget_bytes = first_bytes;
    return status == EBB_NO_PLAN && first_bytes > setup->forecast.budget_bytes
               ? setup_replace_trainer(setup, error)
               : status;
}

ebb_status run_begin_head_phase(struct run *run, ebb_error *error)
{
    struct setup *setup = run->setup;
    setup_destroy_trainer(setup);
    TRY(model_hold_body(&setup->model->model, &setup->held_body, error));
    return plan_phase(setup, error);
}

static ebb_status change_trainer(struct run *run, struct record *last, ebb_error *error)
{
    struct setup *setup = run->setup;
    TRY(run_save_last(run, error));
    TRY(record_open(last, run->folder.files[RUN_LAST], setup->listener, error));
    if (last->progress.steps_done != run->progress.steps_done)
        return fail(error, EBB_FAILED, "the checkpoint of the head could not be read back");
    setup_destroy_trainer(setup);
    model_release_body(&setup->model->model, &setup->held_body);
    TRY(plan_phase(setup, error));
    return ebb_checkpoint_restore_weights(setup->trainer, last->checkpoint, error);
}

ebb_status run_end_head_phase(struct run *run, ebb_error *error)
{
    struct record last = {0};
    ebb_status status = change_trainer(run, &last, error);
    record_close(&last);
    /* A stop would go on to save the trainer, and there may be none. The checkpoint stands. */
    if (status != EBB_OK)
        return status == EBB_CANCELLED ? (error->status = EBB_FAILED) : status;
    run->progress.is_head_phase = run->progress.stale_validations = 0;
    run->is_saved = false;
    run->step_seconds = (struct median){0};
    run->last_step.seconds = run->setup->forecast.step_seconds;
    run->reported_steps = 0;
    run_price_checkpoints(run);
    tell_line(run->setup->listener, EBB_EVENT_INFO, "The head has had its epochs. From here on:");
    forecast_tell(run->setup->listener, run->setup);
    return EBB_OK;
}
