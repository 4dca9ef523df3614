/* Loss, and accuracy or mAP, against the step. However long the run, each curve has one point a
 * column. */
#include "runtime/fit/folder/page.h"
#include "runtime/fit/report/html/markup.h"

#include <inttypes.h>
#include <math.h>

#define MOST_DOTS 60

enum series {
    TRAINING_LOSS,
    VALIDATION_LOSS,
    VALIDATION_ACCURACY,
    VALIDATION_MAP50,
    VALIDATION_MAP,
    SERIES_COUNT
};

static const char *const keys[SERIES_COUNT] = {"loss", "validation_loss", "validation_accuracy",
                                               "validation_map50", "validation_map"};

/* Sums over the steps of one column. */
struct point {
    double count, step, value;
};

struct curves {
    struct axis steps;
    struct point points[SERIES_COUNT][CHART_COLUMNS + 1];
};

static void take_line(void *context, const json_t *line)
{
    struct curves *curves = context;
    double step = fmax(json_number_value(json_object_get(line, "step")), 0);
    size_t column = (size_t)(axis_percent(&curves->steps, step) / 100 * CHART_COLUMNS);
    for (size_t series = 0; series < SERIES_COUNT; series++) {
        const json_t *value = json_object_get(line, keys[series]);
        struct point *point = &curves->points[series][column];
        if (json_is_number(value))
            *point = (struct point){point->count + 1, point->step + step,
                                    point->value + json_number_value(value)};
    }
}

static size_t count_points(const struct point *points)
{
    size_t count = 0;
    for (const struct point *point = points; point <= points + CHART_COLUMNS; point++)
        count += point->count > 0;
    return count;
}

/* A model's own loss may be negative. */
static struct axis axis_of_losses(const struct curves *curves)
{
    double least = 0, most = 0;
    for (enum series series = TRAINING_LOSS; series <= VALIDATION_LOSS; series++) {
        for (size_t column = 0; column <= CHART_COLUMNS; column++) {
            const struct point *point = &curves->points[series][column];
            least = fmin(least, point->value / fmax(point->count, 1));
            most = fmax(most, point->value / fmax(point->count, 1));
        }
    }
    return axis_of_numbers(least, most);
}

static void print_series(FILE *stream, const struct curves *curves, enum series series,
                         const struct axis *axis)
{
    const struct point *points = curves->points[series], *end = points + CHART_COLUMNS;
    fprintf(stream, "<g class=\"%s\">",
            series == TRAINING_LOSS    ? "compute"
            : series == VALIDATION_MAP ? "read"
                                       : "replay");
    chart_open_shapes(stream);
    fputs("<polyline points=\"", stream);
    for (const struct point *point = points; point <= end; point++)
        if (point->count > 0)
            fprintf(stream, "%.1f,%.2f ",
                    axis_percent(&curves->steps, point->step / point->count) * CHART_COLUMNS / 100,
                    100 - axis_percent(axis, point->value / point->count));
    fputs("\"/>\n", stream);
    chart_close(stream);
    bool has_dots = count_points(points) <= MOST_DOTS;
    for (const struct point *point = points; has_dots && point <= end; point++)
        if (point->count > 0)
            fprintf(stream,
                    "<circle r=\"3\" cx=\"%.2f%%\" cy=\"%.2f%%\"><title>step %.0f: %s</title>"
                    "</circle>\n",
                    axis_percent(&curves->steps, point->step / point->count),
                    100 - axis_percent(axis, point->value / point->count),
                    point->step / point->count, axis->format(point->value / point->count).text);
    fputs("</g>\n", stream);
}

static void print_chart(FILE *stream, const struct curves *curves, enum series first,
                        enum series last, const struct axis *axis, const char *description)
{
    fputs("<figure>\n", stream);
    chart_open(stream, 240, description);
    chart_y_axis(stream, axis);
    chart_x_axis(stream, &curves->steps);
    for (enum series series = first; series <= last; series++)
        print_series(stream, curves, series, axis);
    chart_close(stream);
    fputs("</figure>\n", stream);
}

static void print_charts(FILE *stream, const struct curves *curves)
{
    bool has_validation = count_points(curves->points[VALIDATION_LOSS]) > 0;
    struct axis axis = axis_of_losses(curves);
    fprintf(stream,
            "<h2>Loss</h2>\n<p>Against the step.%s</p>\n<div class=\"key\"><span>"
            "<i class=\"compute\"></i>training</span>%s</div>\n",
            curves->steps.top > CHART_COLUMNS ? " Each point is a mean of neighbouring steps." : "",
            has_validation ? "<span><i class=\"replay\"></i>validation</span>" : "");
    print_chart(stream, curves, TRAINING_LOSS, VALIDATION_LOSS, &axis, "Loss against the step");
    if (count_points(curves->points[VALIDATION_MAP]) > 0) {
        axis = axis_of_numbers(0, 1);
        fputs(
            "<h2>Validation mAP</h2>\n<div class=\"key\"><span><i class=\"replay\"></i>mAP50, at "
            "an IoU of 0.5</span><span><i class=\"read\"></i>mAP, over 0.5 to 0.95</span></div>\n",
            stream);
        print_chart(stream, curves, VALIDATION_MAP50, VALIDATION_MAP, &axis,
                    "Validation mAP against the step");
    }
    if (count_points(curves->points[VALIDATION_ACCURACY]) == 0)
        return;
    axis = axis_of_shares();
    fputs("<h2>Validation accuracy</h2>\n", stream);
    print_chart(stream, curves, VALIDATION_ACCURACY, VALIDATION_ACCURACY, &axis,
                "Validation accuracy against the step");
}

ebb_status run_page_print_curves(FILE *stream, const struct run_page *page, ebb_error *error)
{
    struct curves *curves = calloc(1, sizeof *curves);
    if (!curves)
        return fail_memory(error);
    curves->steps = axis_of_count(page->progress->steps_done);
    ebb_status status = metrics_visit(page->metrics, take_line, curves, error);
    if (status == EBB_OK)
        print_charts(stream, curves);
    free(curves);
    return status;
}
