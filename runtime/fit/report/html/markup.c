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
    return most > 1e-300 ? fmin(most, 1e300) : 1;
}

static struct axis axis_above(double most, double tick, struct short_text (*format)(double))
{
    return (struct axis){ceil(most / tick) * tick, tick, format};
}

static const struct time_unit {
    double seconds;
    const char *name;
} time_units[] = {{365.25 * 86400, "years"}, {86400, "days"}, {3600, "h"}, {60, "min"}, {1, "s"}};

/* The largest of which there are at least `count`. */
static const struct time_unit *unit_of(double seconds, double count)
{
    const struct time_unit *unit = time_units;
    while (unit->seconds > 1 && seconds < count * unit->seconds)
        unit++;
    return unit;
}

/* In one unit, since "33 min 20 s" is too long for a label. */
static struct short_text format_tick_seconds(double seconds)
{
    if (seconds < 1 || seconds > 999 * time_units->seconds)
        return format_seconds(seconds);
    struct short_text label;
    const struct time_unit *unit = unit_of(seconds, 3); /* the last tick may pass 2 */
    snprintf(label.text, sizeof label.text, "%.3g %s", seconds / unit->seconds, unit->name);
    return label;
}

static double round_tick_seconds(double most)
{
    double unit = unit_of(most, 2)->seconds;
    return round_tick(most / unit) * unit;
}

struct axis axis_of_span(double most_seconds)
{
    return (struct axis){drawable(most_seconds), round_tick_seconds(drawable(most_seconds)),
                         format_tick_seconds};
}

struct axis axis_of_seconds(double most)
{
    return axis_above(drawable(most), round_tick_seconds(drawable(most)), format_tick_seconds);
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

/* "0.25", "1500", "25k", "1.5M"; and an exponent beyond those. */
static struct short_text format_number(double number)
{
    struct short_text digits;
    double size = fabs(number);
    int thousands = size >= 1e4 && size < 999.5e9 ? (int)(log10(size / 0.9995) / 3) : 0;
    if (thousands)
        snprintf(digits.text, sizeof digits.text, "%.3g%c", number / pow(1000, thousands),
                 " kMG"[MIN(thousands, 3)]);
    else
        snprintf(digits.text, sizeof digits.text, size >= 100 && size < 1e4 ? "%.0f" : "%.3g",
                 number);
    return digits;
}

struct axis axis_of_numbers(double least, double most)
{
    least = least < -1e-300 ? -drawable(-least) : 0;
    most = least < 0 && most <= 0 ? 0 : drawable(most);
    double tick = round_tick(most - least);
    return (struct axis){ceil(most / tick) * tick, tick, format_number, floor(least / tick) * tick};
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
    for (int i = (int)lround(axis->bottom / axis->tick); i <= count_ticks(axis); i++) {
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
