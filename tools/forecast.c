#include "tools/forecast.h"

#include <inttypes.h>

#define SECONDS_PER_DAY 86400

uint64_t tensor_elements(const struct ebb_tensor_info *tensor)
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

void print_notes(FILE *stream, const ebb_model *model)
{
    for (size_t i = 0; ebb_model_note(model, i); i++)
        print_line(stream, "note: %s", ebb_model_note(model, i));
}

struct ebb_forecast forecast_step(const struct job *job)
{
    struct ebb_forecast step = job->forecast;
    unsigned batches = job->options.accumulate;
    step.tasks *= batches;
    step.recomputed_tasks *= batches;
    step.paged_out_bytes *= batches;
    step.paged_in_bytes *= batches;
    step.step_seconds *= batches;
    step.stall_seconds *= batches;
    step.compute_seconds *= batches;
    step.lower_bound_seconds *= batches;
    return step;
}

static uint64_t written_bytes_per_day(const struct ebb_forecast *step)
{
    if (step->step_seconds <= 0)
        return 0;
    return (uint64_t)((double)step->paged_out_bytes / step->step_seconds * SECONDS_PER_DAY);
}

static void print_choices(FILE *stream, const struct job *job)
{
    const struct ebb_options *options = &job->options;
    uint64_t trained = count_elements(job->model, EBB_ROLE_TRAINED);
    print_line(stream, "model    %s: %" PRIu64 " of %" PRIu64 " parameters are trained",
               job->arguments->model, trained,
               trained + count_elements(job->model, EBB_ROLE_FROZEN));

    char batches[32] = "", momentum[40] = "";
    if (options->accumulate > 1)
        snprintf(batches, sizeof batches, " x %u", options->accumulate);
    if (options->momentum > 0)
        snprintf(momentum, sizeof momentum, ", momentum %g", options->momentum);
    print_line(stream, "step     batch %zu%s, loss %s, %s with learning rate %g%s",
               job->forecast.batch, batches, loss_names[options->loss],
               optimizer_names[options->optimizer], options->learning_rate, momentum);
}

void forecast_print(FILE *stream, const struct job *job)
{
    struct ebb_forecast step = forecast_step(job);
    print_choices(stream, job);
    print_line(stream, "memory   %s of a budget of %s; the arena is %s, in tiles of up to %s",
               format_bytes(step.ram_bytes).text, format_bytes(step.budget_bytes).text,
               format_bytes(step.arena_bytes).text, format_bytes(step.tile_bytes).text);
    print_line(stream, "compute  %" PRIu64 " tasks and %" PRIu64 " recomputed, on %d thread%s",
               step.tasks, step.recomputed_tasks, step.threads, plural((uint64_t)step.threads));
    if (step.paged_out_bytes || step.paged_in_bytes)
        print_line(stream, "storage  a step reads %s and writes %s (%s a day); page file %s, by %s",
                   format_bytes(step.paged_in_bytes).text, format_bytes(step.paged_out_bytes).text,
                   format_bytes(written_bytes_per_day(&step)).text,
                   format_bytes(step.page_file_bytes).text, step.io_backend);
    else
        print_line(stream, "storage  nothing pages");
    print_line(stream, "time     %s a step, with %s of waiting; %s if nothing paged or ran twice",
               format_seconds(step.step_seconds).text, format_seconds(step.stall_seconds).text,
               format_seconds(step.compute_seconds).text);
    print_notes(stream, job->model);
}

json_t *forecast_json(const struct job *job)
{
    struct ebb_forecast step = forecast_step(job);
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
        {"written_bytes_per_day", json_count(written_bytes_per_day(&step))},
        {"predicted_step_seconds", json_number(step.step_seconds)},
        {"stall_seconds", json_number(step.stall_seconds)},
        {"compute_seconds", json_number(step.compute_seconds)},
        {"lower_bound_seconds", json_number(step.lower_bound_seconds)},
        {"io_backend", json_text(step.io_backend)},
    };
    return json_with(json_object(), members, COUNT_OF(members));
}
