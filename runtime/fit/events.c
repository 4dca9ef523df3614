/* What a run tells its listener: lines for people, and figures and JSON for programs. */
#include "base/clock.h"
#include "base/system.h"
#include "runtime/fit/report/report.h"
#include "runtime/fit/run.h"
#include "runtime/fit/setup/forecast.h"
#include "runtime/fit/setup/front.h"

#include <inttypes.h>
#include <math.h>

static const char *const ending_names[] = {
    [ALL_STEPS_DONE] = "finished",
    [STOPPED_EARLY] = "early-stop",
    [OUT_OF_TIME] = "max-time",
    [INTERRUPTED] = "interrupted",
};

static struct ebb_event event_of_run(const struct run *run, enum ebb_event_kind kind)
{
    const struct run_progress *progress = &run->progress;
    struct ebb_event event = event_of(kind);
    event.step = progress->steps_done;
    event.steps = run->steps;
    event.epoch = progress->last_epoch;
    event.budget_bytes = run->setup->forecast.budget_bytes;
    bool is_removed = kind == EBB_EVENT_DONE && run->folder.is_temporary &&
                      (run_is_finished(run) || !run_folder_has_checkpoint(&run->folder));
    event.run_dir = is_removed ? NULL : run->folder.path;
    if (progress->steps_done) {
        event.loss = progress->last_loss;
        event.learning_rate = progress->last_rate;
        event.seconds = progress->last_seconds;
    }
    if (progress->validation.samples &&
        (kind == EBB_EVENT_DONE || progress->validated_step == progress->steps_done)) {
        event.validation_loss = progress->validation.loss;
        event.validation_accuracy = progress->validation.accuracy;
        if (progress->validation.is_of_boxes) {
            event.validation_map50 = progress->validation.map50;
            event.validation_map = progress->validation.map;
        }
    }
    return event;
}

/* ---- Before the first step ---- */

static void tell_checkpoints(const struct run *run)
{
    const struct interval *every = &run->setup->arguments->checkpoint_every;
    struct short_text interval =
        format_seconds(every->seconds ? every->seconds : run->cost.interval_seconds);
    if (every->steps)
        snprintf(interval.text, sizeof interval.text, "%" PRIu64 " step%s", every->steps,
                 plural(every->steps));
    tell_line(run->setup->listener, EBB_EVENT_INFO, "folder   %s%s: a checkpoint of %s every %s",
              run->folder.path, run->folder.is_temporary ? ", until the run ends" : "",
              format_bytes(run->cost.bytes).text, interval.text);
}

ebb_status run_tell_start(const struct run *run, ebb_error *error)
{
    const struct setup *setup = run->setup;
    const struct arguments *arguments = setup->arguments;
    if (setup_is_synthetic(setup))
        tell_line(run->setup->listener, EBB_EVENT_INFO, "data     synthetic");
    else
        tell_line(run->setup->listener, EBB_EVENT_INFO,
                  "data     %s: %" PRIu64 " samples to train on, %" PRIu64 " to validate, %" PRIu64
                  " to test",
                  arguments->data, setup->data_info.samples,
                  setup->validation ? data_samples(setup->validation) : 0,
                  setup->test ? data_samples(setup->test) : 0);
    choices_tell(setup->listener, setup);
    forecast_tell(setup->listener, setup);
    for (size_t i = 0; i < run->results.count; i++)
        tell_line(run->setup->listener, EBB_EVENT_INFO, "result   %s", run->results.items[i].path);
    if (!run->results.count)
        tell_line(run->setup->listener, EBB_EVENT_INFO,
                  "result   not kept, as the data is synthetic; --out keeps it");
    if (run->folder.path)
        tell_checkpoints(run);
    total_tell(setup->listener, &run->prices, &run->total);
    if (run->resumed.checkpoint)
        tell_line(run->setup->listener, EBB_EVENT_INFO,
                  "Resuming after step %" PRIu64 " of %" PRIu64 ", from %s", run->first_step,
                  run->steps, run->resumed.path);

    const struct json_member members[] = {
        {"event", json_string("start")},
        {"steps", json_count(run->steps)},
        {"steps_done", json_count(run->first_step)},
        {"predicted_step_seconds", json_number(setup->forecast.step_seconds)},
        {"predicted_joules", json_number(setup->forecast.joules)},
        {"energy", json_string(forecast_energy_label(&setup->forecast))},
        {"budget_bytes", json_count(setup->forecast.budget_bytes)},
        {"run_dir", json_text(run->folder.path)},
    };
    struct ebb_event event = event_of_run(run, EBB_EVENT_START);
    event.waiting_seconds = run->total.part_seconds[TOTAL_WAITING];
    json_t *line = json_with(json_object(), members, COUNT_OF(members));
    return tell_with_json(setup->listener, &event,
                          json_with_total(json_with_choices(line, setup), &run->total), error);
}

/* ---- Steps ---- */

json_t *run_step_json(const struct run *run)
{
    const struct run_progress *progress = &run->progress;
    const struct json_member members[] = {
        {"event", json_string("step")},
        {"step", json_count(progress->steps_done)},
        {"loss", json_number(progress->last_loss)},
        {"seconds", json_number(progress->last_seconds)},
        {"epoch", json_count(progress->last_epoch)},
        {"lr", json_number(progress->last_rate)},
    };
    json_t *line = json_with(json_object(), members, COUNT_OF(members));
    return progress->validated_step == progress->steps_done
               ? json_with_score(line, "validation_", &progress->validation)
               : line;
}

/* The footprint reads /proc, so a step's JSON is made only for a listener that wants it. */
ebb_status run_tell_step(const struct run *run, ebb_error *error)
{
    struct listener *listener = run->setup->listener;
    struct ebb_event event = event_of_run(run, EBB_EVENT_STEP);
    json_t *line =
        listener->wants_json ? json_with_footprint(run_step_json(run), run->setup) : NULL;
    return tell_with_json(listener, &event, line, error);
}

ebb_status run_tell_checkpoint(const struct run *run, ebb_error *error)
{
    struct ebb_event event = event_of_run(run, EBB_EVENT_CHECKPOINT);
    const struct json_member members[] = {{"event", json_string("checkpoint")},
                                          {"step", json_count(run->progress.steps_done)}};
    return tell_with_json(run->setup->listener, &event,
                          json_with(json_object(), members, COUNT_OF(members)), error);
}

/* ---- After the last ---- */

static json_t *median_count(struct median *median)
{
    return json_count((uint64_t)ceil(median_value(median)));
}

ebb_status run_tell_done(struct run *run, ebb_error *error)
{
    const struct setup *setup = run->setup;
    const struct run_progress *progress = &run->progress;
    json_t *saved = json_array();
    for (size_t i = 0; i < run->results.count; i++)
        saved = json_appended(saved, json_text(run->results.items[i].path));
    const struct json_member members[] = {
        {"event", json_string("done")},
        {"steps", json_count(progress->steps_done)},
        {"step_seconds", json_number(median_value(&run->step_seconds))},
        {"predicted_step_seconds", json_number(setup->forecast.step_seconds)},
        {"stall_seconds", json_number(median_value(&run->stall_seconds))},
        {"total_paced_seconds", json_number(run->paced_seconds)},
        {"predicted_ram_bytes", json_count(setup->forecast.ram_bytes)},
        {"predicted_paged_out_bytes", json_count(setup->forecast.paged_out_bytes)},
        {"predicted_joules", json_number(setup->forecast.joules)},
        {"energy", json_string(forecast_energy_label(&setup->forecast))},
        {"peak_rss_bytes", json_count(process_peak_rss_bytes())},
        {"paged_out_bytes", median_count(&run->paged_out_bytes)},
        {"paged_in_bytes", median_count(&run->paged_in_bytes)},
        {"recomputed_tasks", median_count(&run->recomputed_tasks)},
        {"wasted_read_bytes", json_count(run->wasted_read_bytes)},
        {"io_backend", json_text(setup->forecast.io_backend)},
        {"budget_bytes", json_count(setup->forecast.budget_bytes)},
        {"interrupted", json_boolean(run->ending == INTERRUPTED)},
        {"saved", saved},
        {"ending", json_string(ending_names[run->ending])},
        {"best_step", progress->best_step ? json_count(progress->best_step) : json_null()},
        {"resumed_steps", json_count(run->first_step)},
        {"run_dir", json_text(run->folder.is_temporary ? NULL : run->folder.path)},
        {"checkpoints", json_count(run->checkpoints)},
        {"front_samples", json_count(setup_front_runs(setup))},
        {"total_checkpoint_seconds", json_number(run->checkpoint_seconds)},
        {"total_seconds", json_number(clock_seconds() - setup->start.seconds)},
    };
    json_t *line = json_with_footprint(json_with(json_object(), members, COUNT_OF(members)), setup);
    line = json_with_choices(line, setup);
    line =
        json_with_score(json_with_total(line, &run->total), "validation_", &progress->validation);
    struct ebb_event event = event_of_run(run, EBB_EVENT_DONE);
    event.text = ending_names[run->ending];
    if (run->test.samples) {
        event.test_loss = run->test.loss;
        event.test_accuracy = run->test.accuracy;
    }
    if (run->test.is_of_boxes) {
        event.test_map50 = run->test.map50;
        event.test_map = run->test.map;
    }
    return tell_with_json(setup->listener, &event, json_with_score(line, "test_", &run->test),
                          error);
}

const char *run_resuming_advice(const struct run *run)
{
    if (!run->folder.path)
        return "";
    return by_caller("; the same command goes on from there", "; the same call goes on from there");
}

static void tell_ending(const struct run *run)
{
    const struct run_progress *progress = &run->progress;
    struct best_score best = run_progress_best(progress);
    if (run->ending == STOPPED_EARLY)
        tell_line(run->setup->listener, EBB_EVENT_SUMMARY,
                  "Stopped early after step %" PRIu64 ": the %s has not %s in "
                  "%" PRIu64 " epoch%s",
                  progress->steps_done, best.name, best.rises ? "risen" : "fallen",
                  progress->stale_validations, plural(progress->stale_validations));
    if (run->ending == OUT_OF_TIME)
        tell_line(run->setup->listener, EBB_EVENT_SUMMARY,
                  "Stopped for --max-time after step %" PRIu64 " of %" PRIu64 "%s%s",
                  progress->steps_done, run->steps,
                  run->background.is_out_of_time ? ", as the write allowance is spent" : "",
                  run_resuming_advice(run));
    if (run->uses_best)
        tell_line(run->setup->listener, EBB_EVENT_SUMMARY,
                  "Kept the weights of step %" PRIu64 ", whose %s was %.5g", progress->best_step,
                  best.name, best.value);
}

/* Of the weights that were saved. */
static void tell_verdict(const struct run *run)
{
    const struct run_progress *progress = &run->progress;
    struct listener *listener = run->setup->listener;
    bool is_validated = run->uses_best || progress->validated_step == progress->steps_done;
    if (setup_is_synthetic(run->setup))
        return;
    if (is_validated && progress->validation.samples && run->setup->arguments->patience)
        score_tell(listener, EBB_EVENT_SUMMARY, "Validation", &progress->validation);
    if (run->test.samples)
        score_tell_if_trivial(listener, "test", &run->test);
    else if (is_validated)
        score_tell_if_trivial(listener, "validation", &progress->validation);
}

void run_tell_summary(struct run *run)
{
    const struct arguments *arguments = run->setup->arguments;
    uint64_t steps = run->progress.steps_done - run->first_step;
    /* A budget that leaves out the host's memory is no limit on the process's peak. */
    bool compares = arguments->budget_includes_host;
    struct short_text budget = format_bytes(run->setup->forecast.budget_bytes);
    if (steps > 0)
        tell_line(run->setup->listener, EBB_EVENT_SUMMARY,
                  "Trained %" PRIu64 " step%s in %s: %s a step (predicted %s), last loss %.4g, "
                  "peak RSS %s%s%s",
                  steps, plural(steps), format_seconds(run->training_seconds).text,
                  format_seconds(median_value(&run->step_seconds)).text,
                  format_seconds(run->setup->forecast.step_seconds).text, run->last_step.loss,
                  format_bytes(process_peak_rss_bytes()).text, compares ? " of " : "",
                  compares ? budget.text : "");
    else if (run_is_finished(run))
        tell_line(run->setup->listener, EBB_EVENT_SUMMARY,
                  "The run in %s had finished, so nothing was trained", run->folder.path);
    tell_ending(run);
    for (size_t i = 0; i < run->results.count; i++)
        tell_line(run->setup->listener, EBB_EVENT_SUMMARY, "Saved %s", run->results.items[i].path);
    if (!run->is_loaded)
        return;
    if (run_keeps_page(run))
        tell_line(run->setup->listener, EBB_EVENT_SUMMARY, "Wrote %s", run->folder.files[RUN_PAGE]);
    if (run->reported_steps > 0)
        report_tell_paths(run->setup->listener, arguments);
    else if (report_is_wanted(arguments))
        tell_note(run->setup->listener, "%s, so there is no timeline to report",
                  run->setup->forecast.is_worst_case ? "the path depends on the data"
                                                     : "no step ended on a full batch");
    if (run->test.samples)
        score_tell(run->setup->listener, EBB_EVENT_SUMMARY, "Test", &run->test);
    tell_verdict(run);
}
