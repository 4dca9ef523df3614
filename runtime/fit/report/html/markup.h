/*
 * What the page's charts share. A chart is an SVG as wide as the page, whose text is placed by
 * percentages and so keeps its size on a phone. Its shapes are in an inner SVG, which stretches.
 */
#ifndef RUNTIME_FIT_REPORT_HTML_MARKUP_H
#define RUNTIME_FIT_REPORT_HTML_MARKUP_H

#include "base/sizes.h"
#include "runtime/fit/report/step.h"

/* The inner SVG's coordinates. Heights are percentages, from the top. */
#define CHART_COLUMNS 500

/* Text from a file reaches the page through this alone. */
void html_text(FILE *stream, struct label label);

/* Starts a page, up to its heading. `more_style` follows the rules that all pages share. */
void html_open_page(FILE *stream, const char *title, const char *more_style);

/* A figure in a <dl>. What is printed between the two goes below it, in small print. */
void html_open_fact(FILE *stream, const char *name, const char *value);
void html_close_fact(FILE *stream);

/* `description` is for screen readers. */
void chart_open(FILE *stream, int height_pixels, const char *description);
void chart_open_shapes(FILE *stream);
void chart_close(FILE *stream); /* either of them */

/* An axis from `bottom` to `top`. Its labels are short enough for the margin of a figure. */
struct axis {
    double top, tick;
    struct short_text (*format)(double value);
    double bottom; /* 0, or some ticks below it */
};

/* These have a few round ticks. The first ends at `most`, and the others at a tick above it. */
struct axis axis_of_span(double most_seconds);
struct axis axis_of_seconds(double most);
struct axis axis_of_joules(double most);
struct axis axis_of_bytes(double most);
struct axis axis_of_numbers(double least, double most);

/* The first ends at `most`, and the second at 100%. */
struct axis axis_of_count(uint64_t most);
struct axis axis_of_shares(void);

static inline double axis_percent(const struct axis *axis, double value)
{
    return 100 * MAX(MIN((value - axis->bottom) / (axis->top - axis->bottom), 1), 0);
}

void chart_y_axis(FILE *stream, const struct axis *axis);
void chart_x_axis(FILE *stream, const struct axis *axis);
void chart_x_label(FILE *stream, double percent, const char *text);

#endif
