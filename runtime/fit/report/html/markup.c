#include "runtime/fit/report/html/markup.h"

#include "runtime/text/text.h"

#include <math.h>
#include <string.h>

#define MOST_TICKS 5

void html_text(FILE *stream, struct label label)
{
    for (const char *c = label.text; *c; c++) {
        if (strchr("<>&\"'", *c))
            fprintf(stream, "&#%d;", *c);
        else
            fputc(*c, stream);
    }
}

void chart_open(FILE *stream, int height_pixels, const char *description)
{
    fprintf(stream, "<svg width=\"100%%\" height=\"%d\" role=\"img\" aria-label=\"%s\">\n",
            height_pixels, description);
}

void chart_open_shapes(FILE *stream)
{
    fprintf(stream, "<svg viewBox=\"0 0 %d 100\" preserveAspectRatio=\"none\">\n", CHART_COLUMNS);
}

void chart_close(FILE *stream)
{
    fputs("</svg>\n", stream);
}

/* 1, 2 or 5 times a power of ten. */
static double round_tick(double most)
{
    double least = most / MOST_TICKS, power = pow(10, floor(log10(least)));
    return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

static double drawable(double most)
{
    return most > 1e-12 ? fmin(most, 1e30) : 1;
}

static struct axis axis_above(double most, double tick, struct short_text (*format)(double))
{
    return (struct axis){ceil(most / tick) * tick, tick, format};
}

struct axis axis_of_span(double most_seconds)
{
    return (struct axis){drawable(most_seconds), round_tick(drawable(most_seconds)),
                         format_seconds};
}

struct axis axis_of_seconds(double most)
{
    return axis_above(drawable(most), round_tick(drawable(most)), format_seconds);
}

struct axis axis_of_joules(double most)
{
    return axis_above(drawable(most), round_tick(drawable(most)), format_joules);
}

static struct short_text format_amount(double bytes)
{
    return format_bytes((uint64_t)fmin(bytes, 0x1p63));
}

struct axis axis_of_bytes(double most)
{
    most = drawable(most);
    return axis_above(most, exp2(ceil(log2(fmax(most / MOST_TICKS, 1)))), format_amount);
}

static struct short_text format_number(double number)
{
    struct short_text digits;
    snprintf(digits.text, sizeof digits.text, number >= 1e3 && number < 1e7 ? "%.0f" : "%.3g",
             number);
    return digits;
}

struct axis axis_of_numbers(double most)
{
    return axis_above(drawable(most), round_tick(drawable(most)), format_number);
}

struct axis axis_of_count(uint64_t most)
{
    double top = drawable((double)most);
    return (struct axis){top, fmax(round_tick(top), 1), format_number};
}

static struct short_text format_share(double share)
{
    struct short_text digits;
    snprintf(digits.text, sizeof digits.text, "%.3g%%", 100 * share);
    return digits;
}

struct axis axis_of_shares(void)
{
    return (struct axis){1, 0.25, format_share};
}

static int count_ticks(const struct axis *axis)
{
    return (int)(axis->top / axis->tick + 1e-9);
}

void chart_y_axis(FILE *stream, const struct axis *axis)
{
    for (int i = 0; i <= count_ticks(axis); i++) {
        double y = 100 - axis_percent(axis, i * axis->tick);
        fprintf(stream,
                "<line class=\"grid\" x2=\"100%%\" y1=\"%.2f%%\" y2=\"%.2f%%\"/>"
                "<text class=\"left\" y=\"%.2f%%\" dx=\"-6\" dy=\"4\">%s</text>\n",
                y, y, y, i ? axis->format(i * axis->tick).text : "0");
    }
}

void chart_x_label(FILE *stream, double percent, const char *text)
{
    fprintf(stream, "<text class=\"below\" x=\"%.2f%%\" y=\"100%%\" dy=\"17\">%s</text>\n", percent,
            text);
}

void chart_x_axis(FILE *stream, const struct axis *axis)
{
    for (int i = 0; i <= count_ticks(axis); i++)
        chart_x_label(stream, axis_percent(axis, i * axis->tick),
                      i ? axis->format(i * axis->tick).text : "0");
}
