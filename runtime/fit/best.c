/*
 * The best checkpoint. Where the budget has room it waits in RAM, and is written only before a last
 * one. A kill then loses it together with the steps that led to it, which are taken again.
 */
#include "base/clock.h"
#include "runtime/fit/run.h"

static bool hold(struct run *run)
{
    struct setup *setup = run->setup;
    if (!held_has_room(setup->trainer) && held_make_room(setup->trainer))
        ebb_trainer_forecast(setup->trainer, &setup->forecast);
    struct held_checkpoint next;
    if (!held_begin(setup->trainer, &next))
        return false;
    run->progress.metrics_bytes = run->metrics.bytes;
    ebb_status status =
        record_save(setup, &run->progress, run->folder.files[RUN_BEST], false, &(ebb_error){0});
    if (!held_end(setup->trainer, &next, status == EBB_OK, &run->best))
        return false;
    run->held_step = run->progress.steps_done;
    return true;
}

/* What cannot be held is written, which also reports any fault of the state itself. */
ebb_status run_save_best(struct run *run, ebb_error *error)
{
    if (!run->folder.path || hold(run))
        return EBB_OK;
    TRY(run_write_best(run, error));
    return run_save(run, RUN_BEST, error);
}

ebb_status run_write_best(struct run *run, ebb_error *error)
{
    if (!run_holds_best(run))
        return EBB_OK;
    double start_seconds = clock_seconds();
    TRY(metrics_sync(&run->metrics, error));
    TRY(held_write(run->setup->trainer, &run->best, run->folder.files[RUN_BEST], error));
    held_close(&run->best);
    run->saved_step = MAX(run->saved_step, run->held_step);
    run->checkpoints++;
    run->checkpoint_seconds += clock_seconds() - start_seconds;
    return EBB_OK;
}

ebb_status run_release_best(void *context, ebb_error *error)
{
    struct run *run = context;
    TRY(run_write_best(run, error));
    held_give_up_room(run->setup->trainer);
    return EBB_OK;
}

ebb_status run_restore_best(struct run *run, ebb_error *error)
{
    const char *path = run_holds_best(run) ? run->best.file.name : run->folder.files[RUN_BEST];
    struct record best;
    ebb_status status = record_open(&best, path, run->setup->listener, error);
    if (status == EBB_OK)
        status =
            (best.progress.is_head_phase == run->progress.is_head_phase
                 ? ebb_checkpoint_restore
                 : ebb_checkpoint_restore_weights)(run->setup->trainer, best.checkpoint, error);
    run->uses_best = status == EBB_OK;
    if (run->uses_best)
        run->progress.validation = best.progress.validation;
    record_close(&best);
    return status;
}
