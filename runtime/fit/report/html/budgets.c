/* Time, energy and writes against the budget: a chart of each, and a table of all. */
#include "runtime/fit/report/html/markup.h"
#include "runtime/fit/report/html/page.h"
#include "runtime/fit/setup/forecast.h"

#include <inttypes.h>
#include <math.h>

#define LABEL_GAP_PERCENT 20

struct quantity {
    const char *title, *class;
    double (*of)(const struct ebb_forecast *cost);
    struct axis (*axis)(double most);
};

static double seconds_of(const struct ebb_forecast *cost)
{
    return cost->step_seconds;
}

static double joules_of(const struct ebb_forecast *cost)
{
    return cost->joules;
}

static double writes_of(const struct ebb_forecast *cost)
{
    return (double)cost->paged_out_bytes;
}

static const struct quantity quantities[] = {
    {"Time a step", "compute", seconds_of, axis_of_seconds},
    {"Energy a step", "read", joules_of, axis_of_joules},
    {"Writes a step", "write", writes_of, axis_of_bytes},
};

/* The points that are drawn, on a logarithmic scale. A budget far above the range is left out. */
struct series {
    const struct curve_point *points[CURVE_BUDGETS + 1];
    double percents[CURVE_BUDGETS + 1];
    size_t count;
};

static struct series choose_points(const struct curve *curve)
{
    struct series series = {0};
    for (const struct curve_point *point = curve->points; point < curve->points + curve->count;
         point++)
        if (point->has_plan && point->cost.budget_bytes / 2 <= curve->roomy_bytes)
            series.points[series.count++] = point;
    for (size_t i = 1; i < series.count; i++) {
        double least = fmax((double)series.points[0]->cost.budget_bytes, 0.5);
        double most = (double)series.points[series.count - 1]->cost.budget_bytes;
        series.percents[i] =
            100 * log((double)series.points[i]->cost.budget_bytes / least) / log(most / least);
    }
    return series;
}

static void print_points(FILE *stream, const struct series *series, const struct quantity *quantity,
                         const struct axis *axis)
{
    double labelled_percent = -INFINITY;
    for (size_t i = 0; i < series->count; i++) {
        const struct curve_point *point = series->points[i];
        double value = quantity->of(&point->cost), x = series->percents[i];
        struct short_text budget = format_budget(point->cost.budget_bytes);
        fprintf(stream, "<circle%s cx=\"%.2f%%\" cy=\"%.2f%%\"><title>%s: %s</title></circle>\n",
                point->is_chosen ? " class=\"chosen\" r=\"5\"" : " r=\"3.5\"", x,
                100 - axis_percent(axis, value), budget.text, axis->format(value).text);
        if (x == 100 ||
            (x - labelled_percent >= LABEL_GAP_PERCENT && x <= 100 - LABEL_GAP_PERCENT)) {
            chart_x_label(stream, x, format_bytes(point->cost.budget_bytes).text);
            labelled_percent = x;
        }
    }
}

static void print_chart(FILE *stream, const struct series *series, const struct quantity *quantity)
{
    double most = 0;
    for (size_t i = 0; i < series->count; i++)
        most = fmax(most, quantity->of(&series->points[i]->cost));
    if (most == 0)
        return;
    struct axis axis = quantity->axis(most);
    fprintf(stream, "<div><h3>%s</h3><figure class=\"%s\">\n", quantity->title, quantity->class);
    chart_open(stream, 150, quantity->title);
    chart_y_axis(stream, &axis);
    chart_open_shapes(stream);
    fputs("<polyline points=\"", stream);
    for (size_t i = 0; i < series->count; i++)
        fprintf(stream, "%.1f,%.1f ", series->percents[i] * CHART_COLUMNS / 100,
                100 - axis_percent(&axis, quantity->of(&series->points[i]->cost)));
    fputs("\"/>\n", stream);
    chart_close(stream);
    print_points(stream, series, quantity, &axis);
    chart_close(stream);
    fputs("</figure></div>\n", stream);
}

static void print_row(FILE *stream, const struct curve_point *point)
{
    const struct ebb_forecast *cost = &point->cost;
    fprintf(stream, "<tr%s><td>%s", point->is_chosen ? " class=\"chosen\"" : "",
            format_budget(cost->budget_bytes).text);
    if (!point->has_plan) {
        fputs("<td colspan=\"6\">no plan\n", stream);
        return;
    }
    fprintf(stream, "<td>%s%s<td>%s<td>%s<td>%s<td>%s<td>%" PRIu64 " of %" PRIu64 "\n",
            cost->paced_seconds > 0 ? "paced, " : "", format_seconds(cost->step_seconds).text,
            cost->joules > 0 ? format_joules(cost->joules).text : "",
            format_bytes(cost->paged_out_bytes).text,
            format_bytes(forecast_bytes_per_day(cost)).text,
            format_bytes(cost->paged_in_bytes).text, cost->recomputed_tasks, cost->tasks);
}

void page_print_curve(FILE *stream, const struct curve *curve)
{
    struct series series = choose_points(curve);
    fputs("<p>The plan above, marked, beside the default solver's at other budgets.</p>\n"
          "<div class=\"curves\">\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(quantities); i++)
        print_chart(stream, &series, &quantities[i]);
    bool is_measured = series.count > 0 && series.points[0]->cost.joules_are_measured;
    fprintf(
        stream,
        "</div>\n<div class=\"scroll\"><table>\n<tr><th>--budget<th>Time<th>Energy, %s<th>Written"
        "<th>Written a day<th>Read<th>Replays\n",
        is_measured ? "measured" : "modelled");
    for (size_t i = 0; i < curve->count; i++)
        print_row(stream, &curve->points[i]);
    fputs("</table></div>\n", stream);
}
