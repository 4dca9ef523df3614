/* The page's summary, and the order of its sections. */
#include "runtime/fit/report/html/page.h"

#include "runtime/fit/report/html/markup.h"
#include "runtime/fit/setup/forecast.h"
#include "runtime/fit/total/total.h"

#include <inttypes.h>

static void print_times(FILE *stream, const struct ebb_forecast *cost)
{
    html_open_fact(stream, "Predicted time", format_seconds(cost->step_seconds).text);
    fprintf(stream, "with %s stalled", format_seconds(cost->stall_seconds).text);
    if (cost->paced_seconds > 0)
        fprintf(stream, " and %s paced", format_seconds(cost->paced_seconds).text);
    fprintf(stream, "; no schedule beats %s", format_seconds(cost->lower_bound_seconds).text);
    html_close_fact(stream);

    if (cost->joules > 0) {
        html_open_fact(stream, "Energy", format_joules(cost->joules).text);
        fprintf(stream, "%s: ", forecast_energy_label(cost));
        html_text(stream, label_of(cost->power_source));
        html_close_fact(stream);
    }

    struct short_text count;
    snprintf(count.text, sizeof count.text, "%" PRIu64, cost->recomputed_tasks);
    html_open_fact(stream, "Replays", count.text);
    fprintf(stream, "beside %" PRIu64 " task%s", cost->tasks, plural(cost->tasks));
    html_close_fact(stream);
}

static void print_sizes(FILE *stream, const struct ebb_forecast *cost)
{
    html_open_fact(stream, "Memory", format_bytes(cost->ram_bytes).text);
    if (cost->budget_bytes)
        fprintf(stream, "of a budget of %s", format_bytes(cost->budget_bytes).text);
    html_close_fact(stream);

    html_open_fact(stream, "Written", format_bytes(cost->paged_out_bytes).text);
    fprintf(stream, "%s a day", format_bytes(forecast_bytes_per_day(cost)).text);
    if (cost->max_writes_bytes)
        fprintf(stream, "; the allowance is %s", format_bytes(cost->max_writes_bytes).text);
    html_close_fact(stream);

    html_open_fact(stream, "Read", format_bytes(cost->paged_in_bytes).text);
    if (cost->page_file_bytes)
        fprintf(stream, "from a page file of %s", format_bytes(cost->page_file_bytes).text);
    else if (cost->paged_in_bytes)
        fputs("from the model", stream);
    html_close_fact(stream);
}

void page_print_step(FILE *stream, const struct step *step)
{
    const struct ebb_forecast *cost = &step->cost;
    html_open_page(stream, step->title, "");
    if (step->total)
        total_print_html(stream, step->total);
    if (cost->batch)
        fprintf(stream,
                "<p>The step of one batch of %zu, on %d thread%s, in tiles of up to %s.</p>\n",
                cost->batch, cost->threads, plural((uint64_t)cost->threads),
                format_bytes(cost->tile_bytes).text);
    fputs("<dl>\n", stream);
    print_times(stream, cost);
    print_sizes(stream, cost);
    fputs("</dl>\n", stream);
    page_print_timelines(stream, step);
}

void page_print_end(FILE *stream, const struct curve *curve)
{
    fputs("<h2>Choosing a budget</h2>\n", stream);
    if (curve)
        page_print_curve(stream, curve);
    else
        fputs(
            "<p><code>ebbtrain plan --html FILE</code>, with the same model and flags, draws time, "
            "energy and writes against the budget.</p>\n",
            stream);
    fputs("</body>\n</html>\n", stream);
}
