#include "runtime/fit/setup/forecast.h"

#include "runtime/fit/recipe/recipe.h"
#include "runtime/fit/setup/classes.h"
#include "runtime/train/trainer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define SECONDS_PER_DAY 86400

static uint64_t tensor_elements(const struct ebb_tensor_info *tensor)
{
    uint64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements *= (uint64_t)tensor->dims[axis];
    return elements;
}

uint64_t count_elements(const ebb_model *model, enum ebb_role role)
{
    uint64_t elements = 0;
    struct ebb_tensor_info weight = {.size = sizeof weight};
    for (size_t i = 0; ebb_model_weight(model, i, &weight); i++)
        if (weight.role == role)
            elements += tensor_elements(&weight);
    return elements;
}

void tell_notes(struct listener *listener, const ebb_model *model)
{
    for (size_t i = 0; ebb_model_note(model, i); i++)
        tell_note(listener, "%s", ebb_model_note(model, i));
}

const char *forecast_energy_label(const struct ebb_forecast *forecast)
{
    return forecast->joules_are_measured ? "measured" : "modelled";
}

static uint64_t whole_bytes(double bytes)
{
    return (uint64_t)MIN(bytes, 0x1p63);
}

uint64_t bytes_per_day(uint64_t step_bytes, double step_seconds)
{
    return step_seconds > 0 ? whole_bytes((double)step_bytes / step_seconds * SECONDS_PER_DAY) : 0;
}

uint64_t forecast_bytes_per_day(const struct ebb_forecast *forecast)
{
    return bytes_per_day(forecast->paged_out_bytes, forecast->step_seconds);
}

void choices_tell(struct listener *listener, const struct setup *setup)
{
    classes_tell(listener, setup);
    if (setup->recipe)
        recipe_tell(listener, setup->recipe);
}

json_t *json_with_choices(json_t *event, const struct setup *setup)
{
    const struct json_member members[] = {
        {"classes", classes_json(setup)},
        {"recipe", setup->recipe ? recipe_json(setup->recipe) : json_array()},
    };
    return json_with(event, members, COUNT_OF(members));
}

static bool has_frozen_matrix(const ebb_model *model)
{
    struct ebb_tensor_info weight = {.size = sizeof weight};
    for (size_t i = 0; ebb_model_weight(model, i, &weight); i++)
        if (weight.role == EBB_ROLE_FROZEN && weight.rank == 2)
            return true;
    return false;
}

static void tell_step(struct listener *listener, const struct setup *setup)
{
    const struct ebb_options *options = &setup->options;
    uint64_t trained = count_elements(setup->model, EBB_ROLE_TRAINED);
    tell_line(listener, EBB_EVENT_INFO,
              "model    %s: %" PRIu64 " of %" PRIu64 " parameters are trained",
              ebb_model_source(setup->model), trained,
              trained + count_elements(setup->model, EBB_ROLE_FROZEN));

    double rate = setup->held_body && setup->arguments->head_learning_rate > 0
                      ? setup->arguments->head_learning_rate
                      : options->learning_rate;
    bool is_rounded = options->precision == EBB_PRECISION_INT8 && has_frozen_matrix(setup->model);
    char batches[32] = "", momentum[40] = "";
    if (options->accumulate > 1)
        snprintf(batches, sizeof batches, " x %u", options->accumulate);
    if (options->momentum > 0)
        snprintf(momentum, sizeof momentum, ", momentum %g", options->momentum);
    tell_line(listener, EBB_EVENT_INFO,
              "step     batch %zu%s, loss %s, %s with learning rate %g%s%s", setup->forecast.batch,
              batches, loss_names[options->loss], optimizer_names[options->optimizer], rate,
              momentum, is_rounded ? "; frozen matrices in int8" : "");
    if (options->precision == EBB_PRECISION_INT8 && !is_rounded)
        tell_note(listener, "%s is for frozen matrices, as under %s, and this run has none",
                  SPELLED("--precision int8"), SPELLED("--lora"));
}

static void tell_storage(struct listener *listener, const struct ebb_forecast *step,
                         const struct ebb_forecast *front)
{
    if (step->paged_in_bytes && !step->page_file_bytes)
        tell_line(listener, EBB_EVENT_INFO, "storage  a step reads %s of the model, by %s",
                  format_bytes(step->paged_in_bytes).text, step->io_backend);
    else if (step->paged_out_bytes || step->paged_in_bytes)
        tell_line(listener, EBB_EVENT_INFO, "storage  a step reads %s; page file %s, by %s",
                  format_bytes(step->paged_in_bytes).text, format_bytes(step->page_file_bytes).text,
                  step->io_backend);
    else if (front->paged_in_bytes)
        tell_line(listener, EBB_EVENT_INFO, "storage  the frozen front reads %s a sample, by %s",
                  format_bytes(front->paged_in_bytes).text, step->io_backend);
    else
        tell_line(listener, EBB_EVENT_INFO, "storage  nothing pages");

    char allowance[80] = "", pacing[80] = "";
    if (step->max_writes_bytes)
        snprintf(allowance, sizeof allowance, "; the allowance is %s a day",
                 format_bytes(step->max_writes_bytes).text);
    else if (step->paged_out_bytes)
        snprintf(allowance, sizeof allowance, "; there is no limit");
    if (step->paced_seconds > 0)
        snprintf(pacing, sizeof pacing, ", so each step is paced by %s",
                 format_seconds(step->paced_seconds).text);
    else if (step->max_writes_bytes && forecast_bytes_per_day(step) > step->max_writes_bytes)
        snprintf(pacing, sizeof pacing, ", and the whole run pages less");
    tell_line(listener, EBB_EVENT_INFO, "writes   paging writes %s a step, %s a day%s%s",
              format_bytes(step->paged_out_bytes).text,
              format_bytes(forecast_bytes_per_day(step)).text, allowance, pacing);
}

void forecast_tell(struct listener *listener, const struct setup *setup)
{
    struct ebb_forecast step = setup->forecast;
    tell_step(listener, setup);
    for (size_t i = 0; ebb_trainer_layout(setup->trainer, i); i++)
        tell_line(listener, EBB_EVENT_INFO, "%-8s %s", i ? "" : "cluster",
                  ebb_trainer_layout(setup->trainer, i));
    tell_line(listener, EBB_EVENT_INFO,
              "memory   %s of a budget of %s; the arena is %s, in tiles of up to %s",
              format_bytes(step.ram_bytes).text, format_bytes(step.budget_bytes).text,
              format_bytes(step.arena_bytes).text, format_bytes(step.tile_bytes).text);
    tell_line(listener, EBB_EVENT_INFO,
              "compute  %" PRIu64 " tasks and %" PRIu64 " recomputed, on %d thread%s", step.tasks,
              step.recomputed_tasks, step.threads, plural((uint64_t)step.threads));
    tell_storage(listener, &step, &setup->trainer->engine.front_cost);
    tell_line(listener, EBB_EVENT_INFO,
              "time     %s a step, with %s of waiting; %s if nothing paged or ran twice",
              format_seconds(step.step_seconds).text, format_seconds(step.stall_seconds).text,
              format_seconds(step.compute_seconds).text);
    if (step.is_worst_case)
        tell_line(listener, EBB_EVENT_INFO,
                  "bound    the path depends on the data, and these figures are the worst case");
    else
        tell_line(listener, EBB_EVENT_INFO,
                  "bound    no schedule of these tasks in this budget beats %s a step",
                  format_seconds(step.lower_bound_seconds).text);
    tell_line(listener, EBB_EVENT_INFO, "energy   %s a step, %s: %s",
              format_joules(step.joules).text, forecast_energy_label(&step), step.power_source);
    for (size_t i = 0; setup->arguments->explain && ebb_trainer_explanation(setup->trainer, i); i++)
        tell_line(listener, EBB_EVENT_INFO, "%-8s %s", i ? "" : "why",
                  ebb_trainer_explanation(setup->trainer, i));
    tell_notes(listener, setup->model);
    if (setup->data_info.has_unlabelled_split)
        tell_note(listener, "A held-out split of the data has no labels, so it is not scored.");
}

json_t *forecast_json(const struct setup *setup)
{
    json_t *explanation = json_array();
    for (size_t i = 0; ebb_trainer_explanation(setup->trainer, i); i++)
        explanation =
            json_appended(explanation, json_text(ebb_trainer_explanation(setup->trainer, i)));
    struct ebb_forecast step = setup->forecast;
    const struct json_member members[] = {
        {"batch", json_count(step.batch)},
        {"threads", json_integer(step.threads)},
        {"budget_bytes", json_count(step.budget_bytes)},
        {"ram_bytes", json_count(step.ram_bytes)},
        {"arena_bytes", json_count(step.arena_bytes)},
        {"page_file_bytes", json_count(step.page_file_bytes)},
        {"tile_bytes", json_count(step.tile_bytes)},
        {"tasks", json_count(step.tasks)},
        {"recomputed_tasks", json_count(step.recomputed_tasks)},
        {"paged_out_bytes", json_count(step.paged_out_bytes)},
        {"paged_in_bytes", json_count(step.paged_in_bytes)},
        {"written_bytes_per_day", json_count(forecast_bytes_per_day(&step))},
        {"max_writes_bytes",
         step.max_writes_bytes ? json_count(step.max_writes_bytes) : json_null()},
        {"paced_seconds", json_number(step.paced_seconds)},
        {"predicted_step_seconds", json_number(step.step_seconds)},
        {"stall_seconds", json_number(step.stall_seconds)},
        {"compute_seconds", json_number(step.compute_seconds)},
        {"lower_bound_seconds", json_number(step.lower_bound_seconds)},
        {"bottleneck", json_string(step.bottleneck)},
        {"explanation", explanation},
        {"objective", json_string(objective_names[setup->options.objective])},
        {"joules", json_number(step.joules)},
        {"energy", json_string(forecast_energy_label(&step))},
        {"power_source", json_text(step.power_source)},
        {"steps", setup_steps(setup) ? json_count(setup_steps(setup)) : json_null()},
        {"io_backend", json_text(step.io_backend)},
        {"worst_case", json_boolean(step.is_worst_case)},
    };
    return json_with(json_object(), members, COUNT_OF(members));
}
