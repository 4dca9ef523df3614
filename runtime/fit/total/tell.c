/* A run's total as lines, as JSON and as the head of a page. */
#include "runtime/fit/report/html/markup.h"
#include "runtime/fit/setup/forecast.h"
#include "runtime/fit/total/total.h"

#include <inttypes.h>
#include <math.h>

static const struct {
    const char *key, *time, *writes;
} part_names[TOTAL_PART_COUNT] = {
    [TOTAL_START] = {"start", "to start", "to start"},
    [TOTAL_FRONT] = {"front", "in the frozen front", "for the frozen front"},
    [TOTAL_STEPS] = {"steps", "in steps", "by paging"},
    [TOTAL_VALIDATION] = {"validation", "validating", "by validating"},
    [TOTAL_CHECKPOINTS] = {"checkpoints", "for checkpoints", "in checkpoints"},
    [TOTAL_RESULTS] = {"results", "for results", "in results and metrics"},
    [TOTAL_WAITING] = {"waiting", "waiting for the write allowance", "while waiting"},
};

static uint64_t whole(double bytes)
{
    return (uint64_t)fmin(bytes, 0x1p62);
}

ebb_error total_describe_time(const struct total *total)
{
    ebb_error list = {0};
    for (int part = 0; part < TOTAL_PART_COUNT; part++)
        if (total->part_seconds[part] > 0)
            error_append(&list, "%s%s %s", *list.message ? ", " : "",
                         format_seconds(total->part_seconds[part]).text, part_names[part].time);
    return list;
}

ebb_error total_describe_writes(const struct total *total)
{
    ebb_error list = {0};
    for (int part = 0; part < TOTAL_PART_COUNT; part++) {
        if (total->part_bytes[part] == 0)
            continue;
        error_append(&list, "%s%s ", *list.message ? ", " : "",
                     format_bytes(whole(total->part_bytes[part])).text);
        if (part == TOTAL_CHECKPOINTS)
            error_append(&list, "in %s%" PRIu64 " checkpoint%s",
                         total->best_checkpoints > 1 ? "up to " : "", total->checkpoints,
                         plural(total->checkpoints));
        else
            error_append(&list, "%s", part_names[part].writes);
    }
    return list;
}

static void tell_front(struct listener *listener, const struct ebb_front *front)
{
    static const char *const places[2][2] = {{"not kept", "kept on storage"},
                                             {"kept in RAM", "kept in RAM and on storage"}};
    char cached[64] = "";
    if (front->cached_samples)
        snprintf(cached, sizeof cached, "; earlier runs have left %" PRIu64, front->cached_samples);
    if (front->output_bytes)
        tell_line(listener, EBB_EVENT_INFO,
                  "front    the frozen layers take %s a sample, beside the steps. Each output "
                  "of %s is %s%s",
                  format_seconds(front->sample_seconds).text,
                  format_bytes(front->output_bytes).text,
                  places[front->is_in_ram][front->stored_bytes > 0], cached);
}

void total_tell(struct listener *listener, const struct prices *prices, const struct total *total)
{
    const struct setup *setup = prices->setup;
    tell_front(listener, prices->head ? &prices->head->front : &prices->front);
    char epochs[48] = "";
    double passes = (double)total->steps / (double)prices_epoch_steps(prices);
    if (!setup_is_synthetic(setup))
        snprintf(epochs, sizeof epochs, passes < 100 ? " (%.3g epoch%s)" : " (%.0f epoch%s)",
                 passes, passes == 1 ? "" : "s");
    tell_line(listener, EBB_EVENT_INFO,
              "total    %" PRIu64 "%s step%s%s%s, %s schedule: predicted to take %s and %s (%s), "
              "and to write %s",
              total->steps, prices->outline.first_step ? " more" : "", plural(total->steps), epochs,
              total->is_cut_by_time ? SPELLED(" within --max-time") : "",
              lr_schedule_names[setup->arguments->lr_schedule], format_seconds(total->seconds).text,
              format_joules(total->joules).text, forecast_energy_label(&prices->step),
              format_bytes(whole(total->bytes)).text);
    tell_line(listener, EBB_EVENT_INFO, "         %s", total_describe_time(total).message);
    if (total->bytes > 0)
        tell_line(listener, EBB_EVENT_INFO, "         %s", total_describe_writes(total).message);
}

static json_t *parts_json(const struct total *total)
{
    json_t *parts = json_object();
    for (int part = 0; part < TOTAL_PART_COUNT; part++) {
        const struct json_member figures[] = {
            {"seconds", json_number(total->part_seconds[part])},
            {"written_bytes", json_count(whole(total->part_bytes[part]))},
        };
        const struct json_member member = {part_names[part].key,
                                           json_with(json_object(), figures, COUNT_OF(figures))};
        parts = json_with(parts, &member, 1);
    }
    return parts;
}

json_t *json_with_total(json_t *event, const struct total *total)
{
    const struct json_member members[] = {
        {"predicted_total_seconds", total ? json_number(total->seconds) : json_null()},
        {"predicted_written_bytes", total ? json_count(whole(total->bytes)) : json_null()},
        {"predicted_total_joules", total ? json_number(total->joules) : json_null()},
        {"predicted_parts", total ? parts_json(total) : json_null()},
        {"predicted_checkpoints", total ? json_count(total->checkpoints) : json_null()},
        {"predicted_front_samples", total ? json_count(total->front_samples) : json_null()},
        {"mostly_waits", total ? json_boolean(total_mostly_waits(total)) : json_null()},
    };
    return json_with(event, members, COUNT_OF(members));
}

void total_print_html(FILE *stream, const struct total *total)
{
    fprintf(stream, "<p>The whole run, of %" PRIu64 " step%s.%s</p>\n<dl>\n", total->steps,
            plural(total->steps),
            total_mostly_waits(total) ? " <strong>It would mostly wait for its write allowance, so "
                                        "<code>train</code> refuses it without "
                                        "<code>--wait-for-writes</code>.</strong>"
                                      : "");
    html_open_fact(stream, "Total time", format_seconds(total->seconds).text);
    fputs(total_describe_time(total).message, stream);
    html_close_fact(stream);
    html_open_fact(stream, "Total written", format_bytes(whole(total->bytes)).text);
    fputs(total_describe_writes(total).message, stream);
    html_close_fact(stream);
    html_open_fact(stream, "Total energy", format_joules(total->joules).text);
    html_close_fact(stream);
    fputs("</dl>\n", stream);
}
