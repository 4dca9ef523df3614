#include "tools/progress.h"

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

struct progress progress_start(const char *unit, uint64_t total, uint64_t budget_bytes)
{
    const char *terminal_type = getenv("TERM");
    double now = clock_seconds();
    return (struct progress){
        .unit = unit,
        .total = total,
        .budget_bytes = budget_bytes,
        .terminal = isatty(STDERR_FILENO) && !(terminal_type && strcmp(terminal_type, "dumb") == 0),
        .start_seconds = now,
        .shown_seconds = now,
        .loss = NAN,
    };
}

static void describe(const struct progress *progress, double now, char *text, size_t capacity)
{
    char loss[40] = "", storage[48] = "";
    if (!isnan(progress->loss))
        snprintf(loss, sizeof loss, "  loss %#.3g", progress->loss);
    if (progress->paged_bytes) {
        double rate = (double)progress->paged_bytes / (now - progress->shown_seconds);
        snprintf(storage, sizeof storage, "  I/O %s/s", format_bytes((uint64_t)rate).text);
    }
    double seconds_each =
        (now - progress->start_seconds) / (double)(progress->done - progress->first);
    double seconds_left = seconds_each * (double)(progress->total - progress->done);
    snprintf(text, capacity, "%s %" PRIu64 "/%" PRIu64 "%s  RAM %.0f/%.0f MiB%s  %s left",
             progress->unit, progress->done, progress->total, loss,
             (double)process_rss_bytes() / MIB, (double)progress->budget_bytes / MIB, storage,
             format_seconds(fmax(1, round(seconds_left))).text);
}

/* The bar takes the room that the figures leave, and the line never wraps. */
static void draw_bar(const struct progress *progress, const char *figures)
{
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    int columns = (window.ws_col ? window.ws_col : 80) - 1;
    /* In fives, so that it keeps its width while the figures change theirs. */
    int width = MIN(LONGEST_BAR, (columns - (int)strlen(figures) - 3) / 5 * 5);

    char bar[LONGEST_BAR + 1] = "", line[256];
    for (int i = 0; i < width; i++)
        bar[i] = (i + 0.5) / width < (double)progress->done / (double)progress->total ? '#' : '-';
    if (width > 0)
        snprintf(line, sizeof line, "[%s] %s", bar, figures);
    else
        snprintf(line, sizeof line, "%.*s", columns, figures);
    print_status(line);
}

void progress_advance(struct progress *progress, const struct ebb_report *report)
{
    progress->done++;
    if (report) {
        double share = 1.0 / (double)MIN(progress->done - progress->first, LOSS_WINDOW);
        double before = isnan(progress->loss) ? report->loss : progress->loss;
        progress->loss = before + (report->loss - before) * share;
        progress->paged_bytes += report->paged_in_bytes + report->paged_out_bytes;
    }

    double now = clock_seconds();
    double interval = progress->terminal ? BAR_INTERVAL_SECONDS : LINE_INTERVAL_SECONDS;
    if (now - progress->shown_seconds < interval || progress->done == progress->total)
        return;
    char figures[200];
    describe(progress, now, figures, sizeof figures);
    if (progress->terminal)
        draw_bar(progress, figures);
    else
        print_line(stderr, "%s", figures);
    progress->shown_seconds = now;
    progress->paged_bytes = 0;
}
