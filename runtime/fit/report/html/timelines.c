/*
 * Memory and the lanes over a step. Events are summed into a fixed number of columns, so that the
 * page's size and the memory that it takes to write do not grow with the plan.
 */
#include "runtime/fit/report/html/markup.h"
#include "runtime/fit/report/html/page.h"
#include "runtime/text/text.h"

#include <math.h>

#define LONGEST_LISTED 5

/* One timeline of a step, on the axis that all share. */
struct view {
    FILE *stream;
    const struct step *step;
    const struct ebb_action_time *times;
    struct axis time;
};

struct totals {
    double end_seconds, busy_seconds[NO_ACTIVITY + 1];
    uint64_t peak_bytes;
};

static struct totals sum_events(const struct step *step, const struct ebb_action_time *times)
{
    struct totals totals = {0};
    for (struct event event = events_of(step, times); event_next(&event);) {
        totals.end_seconds = fmax(totals.end_seconds, event.end_seconds);
        totals.busy_seconds[event.activity] += event_seconds(&event);
        totals.peak_bytes = MAX(totals.peak_bytes, event.memory_bytes);
    }
    return totals;
}

/* ---- Columns ---- */

static double position(const struct view *view, double seconds)
{
    return fmax(axis_percent(&view->time, seconds), 0) * CHART_COLUMNS / 100;
}

static int column_at(const struct view *view, double seconds)
{
    return (int)fmin(position(view, seconds), CHART_COLUMNS - 1);
}

/* The area under heights that are percentages. */
static void print_area(FILE *stream, const char *class, const double *heights)
{
    fprintf(stream, "<path class=\"%s\" d=\"M0 100", class);
    double shown = 0;
    for (int column = 0; column < CHART_COLUMNS; column++) {
        double height = round(fmin(heights[column], 100) * 10) / 10;
        if (height != shown)
            fprintf(stream, "H%dV%.1f", column, 100 - height);
        shown = height;
    }
    fprintf(stream, "H%dV100Z\"/>\n", CHART_COLUMNS);
}

/* ---- Memory ---- */

/* Each column has the most that was in use during it. */
static void find_memory_heights(const struct view *view, const struct axis *bytes, double *heights)
{
    int column = 0;
    double held = 0;
    for (struct event event = events_of(view->step, view->times); event_next(&event);) {
        while (column < column_at(view, event.issued_seconds))
            heights[++column] = held;
        held = axis_percent(bytes, (double)event.memory_bytes);
        heights[column] = fmax(heights[column], held);
        while (column < column_at(view, event.cpu_seconds))
            heights[++column] = held;
    }
}

static void print_memory(const struct view *view, const struct totals *totals)
{
    FILE *stream = view->stream;
    uint64_t budget_bytes = view->step->cost.budget_bytes;
    bool shows_budget = budget_bytes && budget_bytes / 4 <= totals->peak_bytes;
    struct axis bytes = axis_of_bytes((double)(shows_budget ? budget_bytes : totals->peak_bytes));
    double heights[CHART_COLUMNS] = {0};
    find_memory_heights(view, &bytes, heights);

    chart_open(stream, 190, "Memory in use over the step");
    chart_y_axis(stream, &bytes);
    chart_open_shapes(stream);
    print_area(stream, "compute", heights);
    double outside = axis_percent(&bytes, (double)view->step->timeline.outside_bytes);
    for (int column = 0; column < CHART_COLUMNS; column++)
        heights[column] = fmin(heights[column], outside);
    print_area(stream, "outside", heights);
    chart_close(stream);

    double y = shows_budget ? 100 - axis_percent(&bytes, (double)budget_bytes) : 0;
    if (shows_budget)
        fprintf(stream, "<line class=\"budget\" x2=\"100%%\" y1=\"%.2f%%\" y2=\"%.2f%%\"/>\n", y,
                y);
    if (budget_bytes)
        fprintf(
            stream,
            "<text class=\"left budget\" x=\"100%%\" y=\"%.2f%%\" dy=\"-5\">budget %s%s</text>\n",
            y, format_bytes(budget_bytes).text, shows_budget ? "" : ", far above");
    chart_close(stream);
}

/* ---- Lanes ---- */

static void print_names(FILE *stream, const struct event *event)
{
    struct event_names names = event_names(event);
    html_text(stream, names.kind);
    fputs(": ", stream);
    html_text(stream, names.subject);
}

/* Stacks the share of each column that the activities from `first` to `last` take. */
static void print_shares(const struct view *view, enum activity first, enum activity last)
{
    double heights[CHART_COLUMNS] = {0};
    for (struct event event = events_of(view->step, view->times); event_next(&event);) {
        if (event.activity < first || event.activity > last)
            continue;
        double start = position(view, event.start_seconds), end = position(view, event.end_seconds);
        for (int column = (int)start; column < end; column++)
            heights[column] += 100 * (fmin(end, column + 1) - fmax(start, column));
    }
    print_area(view->stream, activity_names[last], heights);
}

/* An event that is at least a column wide tells its name to the pointer. */
static void print_tips(const struct view *view, enum activity first, enum activity last)
{
    for (struct event event = events_of(view->step, view->times); event_next(&event);) {
        double start = position(view, event.start_seconds), end = position(view, event.end_seconds);
        if (event.activity < first || event.activity > last || end - start < 1)
            continue;
        fprintf(view->stream,
                "<rect class=\"tip\" x=\"%.1f\" width=\"%.1f\" height=\"100\"><title>%s, %s\n",
                start, end - start, activity_names[event.activity],
                format_seconds(event_seconds(&event)).text);
        print_names(view->stream, &event);
        fputs("</title></rect>\n", view->stream);
    }
}

/* Leaves its chart open. */
static void print_lane(const struct view *view, const char *name, enum activity first,
                       enum activity last)
{
    chart_open(view->stream, 46, name);
    fprintf(view->stream,
            "<rect class=\"lane\" width=\"100%%\" height=\"100%%\"/>"
            "<text class=\"left\" y=\"50%%\" dx=\"-6\" dy=\"4\">%s</text>\n",
            name);
    chart_open_shapes(view->stream);
    for (enum activity above = last + 1; above > first; above--)
        print_shares(view, first, above - 1);
    print_tips(view, first, last);
    chart_close(view->stream);
}

static void print_key(const struct view *view, const struct totals *totals)
{
    fputs("<div class=\"key\">", view->stream);
    for (enum activity activity = COMPUTING; activity < NO_ACTIVITY; activity++)
        fprintf(view->stream, "<span><i class=\"%s\"></i>%s %s</span>", activity_names[activity],
                activity_names[activity], format_seconds(totals->busy_seconds[activity]).text);
    fputs("</div>\n", view->stream);
}

static void print_timeline(const struct view *view, const char *name)
{
    struct totals totals = sum_events(view->step, view->times);
    fprintf(view->stream, "<h3>%s: %s, with up to %s in use</h3>\n<figure>\n", name,
            format_seconds(totals.end_seconds).text, format_bytes(totals.peak_bytes).text);
    print_memory(view, &totals);
    print_lane(view, "CPU", COMPUTING, STALLED);
    chart_close(view->stream);
    print_lane(view, "Storage", READING, WRITING);
    chart_x_axis(view->stream, &view->time);
    chart_close(view->stream);
    fputs("</figure>\n", view->stream);
    print_key(view, &totals);
}

/* ---- The longest events ---- */

static void print_longest(const struct view *view, enum activity activity, size_t wanted)
{
    struct event longest[LONGEST_LISTED + 1];
    size_t count = 0;
    for (struct event event = events_of(view->step, view->times); event_next(&event);) {
        if (event.activity != activity)
            continue;
        size_t rank = count;
        for (; rank > 0 && event_seconds(&longest[rank - 1]) < event_seconds(&event); rank--)
            longest[rank] = longest[rank - 1];
        longest[rank] = event;
        count = MIN(count + 1, wanted);
    }
    for (const struct event *event = longest; event < longest + count; event++) {
        fprintf(view->stream, "<tr><td><i class=\"%s\"></i>%s<td class=\"name\">",
                activity_names[activity], activity_names[activity]);
        print_names(view->stream, event);
        fprintf(view->stream, "<td>%s<td>%s\n", format_seconds(event->start_seconds).text,
                format_seconds(event_seconds(event)).text);
    }
}

void page_print_timelines(FILE *stream, const struct step *step)
{
    const struct ebb_timeline *timeline = &step->timeline;
    const struct ebb_action_time *latest =
        timeline->measured ? timeline->measured : timeline->planned;
    double seconds =
        fmax(sum_events(step, timeline->planned).end_seconds, sum_events(step, latest).end_seconds);
    struct view view = {stream, step, timeline->planned, axis_of_span(seconds)};
    fprintf(stream,
            "<h2>The step</h2>\n<p>%sA lane shows the share of each moment that each activity "
            "takes.</p>\n",
            timeline->outside_bytes ? "Memory in the plan's arena is blue, and the rest is grey. "
                                    : "");
    print_timeline(&view, "Planned");
    view.times = latest;
    if (timeline->measured)
        print_timeline(&view, "Measured");

    fprintf(stream,
            "<details><summary>The longest events, as %s</summary>\n<div class=\"scroll\"><table>\n"
            "<tr><th>What<th class=\"name\">Of<th>Starts at<th>Takes\n",
            timeline->measured ? "measured" : "planned");
    for (enum activity activity = COMPUTING; activity < NO_ACTIVITY; activity++)
        print_longest(&view, activity, activity == COMPUTING ? LONGEST_LISTED : 2);
    fputs("</table></div></details>\n", stream);
}
