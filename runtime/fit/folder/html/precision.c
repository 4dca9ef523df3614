/* A detector's precision against recall, and a table of its classes. */
#include "runtime/fit/folder/labels.h"
#include "runtime/fit/folder/page.h"
#include "runtime/fit/report/html/markup.h"

#include <inttypes.h>

#define MOST_LISTED 200

static const char *const colours[CURVED_CLASSES] = {"compute", "replay", "read",
                                                    "stall",   "write",  "outside"};

/* One class would only repeat the mean, and of many classes the first few would say little. */
static bool has_own_curve(const struct precision *precision, size_t label)
{
    return precision->scored_classes > 1 && precision->classes.count <= CURVED_CLASSES &&
           label < precision->classes.count && precision->classes.items[label].tally.labels > 0;
}

static void print_curve(FILE *stream, const char *class, const float *curve)
{
    fprintf(stream, "<polyline class=\"%s\" points=\"", class);
    for (int point = 0; point < RECALL_POINTS; point++)
        fprintf(stream, "%d,%.1f ", point * CHART_COLUMNS / (RECALL_POINTS - 1),
                100 - 100 * curve[point]);
    fputs("\"/>\n", stream);
}

static void print_chart(FILE *stream, const struct setup *setup, const struct precision *precision)
{
    fputs("<div class=\"key\"><span><i class=\"mean\"></i>mean of all classes</span>", stream);
    for (size_t label = 0; label < CURVED_CLASSES; label++) {
        if (!has_own_curve(precision, label))
            continue;
        fprintf(stream, "<span class=\"name\"><i class=\"%s\"></i>", colours[label]);
        html_text(stream, labels_name(setup, label));
        fputs("</span>", stream);
    }
    fputs("</div>\n<figure>\n", stream);
    struct axis shares = axis_of_shares();
    chart_open(stream, 280, "Precision against recall");
    chart_y_axis(stream, &shares);
    chart_x_axis(stream, &shares);
    chart_open_shapes(stream);
    for (size_t label = 0; label < CURVED_CLASSES; label++)
        if (has_own_curve(precision, label))
            print_curve(stream, colours[label], precision->class_curves[label]);
    print_curve(stream, "mean", precision->curve);
    chart_close(stream);
    chart_close(stream);
    fputs("</figure>\n", stream);
}

static void print_table(FILE *stream, const struct setup *setup, const struct precision *precision)
{
    fputs("<div class=\"scroll\"><table>\n"
          "<tr><th>Class<th>Objects<th>Found<th>False<th>mAP50<th>mAP\n",
          stream);
    for (size_t label = 0, listed = 0; label < precision->classes.count && listed < MOST_LISTED;
         label++) {
        const struct class_precision *class = &precision->classes.items[label];
        if (class->tally.labels == 0)
            continue;
        listed++;
        fputs("<tr><td class=\"name\">", stream);
        html_text(stream, labels_name(setup, label));
        fprintf(stream, "<td>%" PRIu64 "<td>%" PRIu64 "<td>%" PRIu64 "<td>%.3f<td>%.3f\n",
                class->tally.labels, class->tally.hits, class->tally.false_boxes, class->map50,
                class->map);
    }
    fputs("</table></div>\n", stream);
    if (precision->scored_classes > MOST_LISTED)
        fputs("<p><code>ebbtrain eval --json</code> lists the other classes too.</p>\n", stream);
}

void run_page_print_precision(FILE *stream, const struct run_page *page)
{
    const struct precision *precision = &page->findings->details.precision;
    if (precision->scored_classes == 0)
        return;
    fprintf(stream,
            "<h2>Precision against recall</h2>\n<p>The saved model on the %s data. As lower scores "
            "are let in, it finds more of the objects (across), and fewer of its boxes are right "
            "(up). A box is right at an IoU of 0.5. The table counts those with a score of %g or "
            "more.</p>\n",
            page->test->samples ? "test" : "validation", EBB_DEFAULT_MIN_SCORE);
    print_chart(stream, page->setup, precision);
    print_table(stream, page->setup, precision);
}
