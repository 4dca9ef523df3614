#include "tools/progress_bar.h"

#include "base/clock.h"
#include "tools/console.h"
#include "tools/process.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define BAR_INTERVAL_SECONDS 0.25
#define LINE_INTERVAL_SECONDS 5.0
#define LOSS_WINDOW 20
#define LONGEST_BAR 30

struct progress_bar progress_bar_start(const char *unit, uint64_t total, uint64_t budget_bytes)
{
    const char *terminal_type = getenv("TERM");
    double now = clock_seconds();
    return (struct progress_bar){
        .unit = unit,
        .total = total,
        .budget_bytes = budget_bytes,
        .terminal = isatty(STDERR_FILENO) && !(terminal_type && strcmp(terminal_type, "dumb") == 0),
        .start_seconds = now,
        .shown_seconds = now,
        .seconds_left = NAN,
        .loss = NAN,
    };
}

static void describe(const struct progress_bar *bar, double now, char *text, size_t capacity)
{
    char loss[40] = "", storage[48] = "";
    if (!isnan(bar->loss))
        snprintf(loss, sizeof loss, "  loss %#.3g", bar->loss);
    if (bar->paged_bytes) {
        double rate = (double)bar->paged_bytes / (now - bar->shown_seconds);
        snprintf(storage, sizeof storage, "  I/O %s/s", format_bytes((uint64_t)rate).text);
    }
    double seconds_each = (now - bar->start_seconds) / (double)(bar->done - bar->first);
    double working_seconds = isnan(bar->seconds_left)
                                 ? seconds_each * (double)(bar->total - bar->done)
                                 : bar->seconds_left;
    /* The steps so far may have spent today's allowance, and say nothing of the waits to come. */
    double seconds_left = fmax(working_seconds, bar->waiting_seconds - (now - bar->start_seconds));
    snprintf(text, capacity, "%s %" PRIu64 "/%" PRIu64 "%s  RAM %.0f/%.0f MiB%s  %s left",
             bar->unit, bar->done, bar->total, loss, (double)process_rss_bytes() / MIB,
             (double)bar->budget_bytes / MIB, storage,
             format_seconds(fmax(1, round(seconds_left))).text);
}

/* The bar takes the room that the figures leave, and the line never wraps. */
static void draw_bar(const struct progress_bar *bar, const char *figures)
{
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    int columns = (window.ws_col ? window.ws_col : 80) - 1;
    /* In fives, so that it keeps its width while the figures change theirs. */
    int width = MIN(LONGEST_BAR, (columns - (int)strlen(figures) - 3) / 5 * 5);

    char marks[LONGEST_BAR + 1] = "", line[256];
    for (int i = 0; i < width; i++)
        marks[i] = (i + 0.5) / width < (double)bar->done / (double)bar->total ? '#' : '-';
    if (width > 0)
        snprintf(line, sizeof line, "[%s] %.200s", marks, figures);
    else
        snprintf(line, sizeof line, "%.*s", columns, figures);
    print_status(line);
}

void progress_bar_advance(struct progress_bar *bar, const struct ebb_report *report)
{
    bar->done++;
    bar->shown_wait_seconds = 0;
    if (report) {
        double share = 1.0 / (double)MIN(bar->done - bar->first, LOSS_WINDOW);
        double before = isnan(bar->loss) ? report->loss : bar->loss;
        bar->loss = before + (report->loss - before) * share;
        bar->paged_bytes += report->paged_in_bytes + report->paged_out_bytes;
    }

    double now = clock_seconds();
    double interval = bar->terminal ? BAR_INTERVAL_SECONDS : LINE_INTERVAL_SECONDS;
    if (now - bar->shown_seconds < interval || bar->done == bar->total)
        return;
    char figures[200];
    describe(bar, now, figures, sizeof figures);
    if (bar->terminal)
        draw_bar(bar, figures);
    else
        print_line(stderr, "%s", figures);
    bar->shown_seconds = now;
    bar->paged_bytes = 0;
}

/* Plain lines may go to a log on the very disk, so they come only each time the wait has halved. */
void progress_bar_wait(struct progress_bar *bar, double seconds_left)
{
    double now = clock_seconds();
    bool is_first = bar->shown_wait_seconds == 0;
    bool is_due = bar->terminal ? now - bar->shown_seconds >= BAR_INTERVAL_SECONDS
                  : is_first    ? seconds_left > LINE_INTERVAL_SECONDS
                                : now - bar->shown_seconds >= LINE_INTERVAL_SECONDS &&
                                   seconds_left < bar->shown_wait_seconds / 2;
    if (!is_due || !bar->unit)
        return;
    char loss[40] = "", figures[200];
    if (!isnan(bar->loss))
        snprintf(loss, sizeof loss, "  loss %#.3g", bar->loss);
    snprintf(figures, sizeof figures, "%s %" PRIu64 "/%" PRIu64 "%s  waiting %s for writes",
             bar->unit, bar->done, bar->total, loss, format_seconds(ceil(seconds_left)).text);
    if (bar->terminal)
        draw_bar(bar, figures);
    else
        print_line(stderr, "%s", figures);
    bar->shown_seconds = now;
    bar->shown_wait_seconds = seconds_left;
}

void progress_bar_download(struct progress_bar *bar, uint64_t first, uint64_t done, uint64_t total)
{
    if (done == first)
        *bar = progress_bar_start("byte", total, 0);
    bar->done = done;
    double now = clock_seconds();
    double interval = bar->terminal ? BAR_INTERVAL_SECONDS : LINE_INTERVAL_SECONDS;
    if (now - bar->shown_seconds < interval || done == total)
        return;
    double rate = (double)(done - first) / (now - bar->start_seconds);
    char figures[200];
    snprintf(figures, sizeof figures, "%s of %s  %s/s  %s left", format_bytes(done).text,
             format_bytes(total).text, format_bytes((uint64_t)rate).text,
             format_seconds(fmax(1, round((double)(total - done) / rate))).text);
    if (bar->terminal)
        draw_bar(bar, figures);
    else
        print_line(stderr, "%s", figures);
    bar->shown_seconds = now;
}
