/* Progress on standard error: a bar on a terminal, and else a plain line every few seconds. */
#ifndef TOOLS_PROGRESS_BAR_H
#define TOOLS_PROGRESS_BAR_H

#include <ebbtrain/ebbtrain.h>

struct progress_bar {
    const char *unit; /* what is counted: "step", "batch" */
    uint64_t total, done;
    uint64_t first; /* how many of those were done before the start */
    uint64_t budget_bytes;
    bool terminal;
    double start_seconds, shown_seconds;
    double seconds_left;       /* if the job has told it, and else NAN */
    double waiting_seconds;    /* in all, for the write allowance, as forecast */
    uint64_t paged_bytes;      /* since it was last shown */
    double shown_wait_seconds; /* what was left of a wait, if that was shown last */
    double loss;               /* a moving average; NAN until there is one */
};

struct progress_bar progress_bar_start(const char *unit, uint64_t total, uint64_t budget_bytes);

/* Counts one more. `report` is NULL where there is no loss. */
void progress_bar_advance(struct progress_bar *bar, const struct ebb_report *report);

/* Shows how long the next step has yet to wait for the write allowance. */
void progress_bar_wait(struct progress_bar *bar, double seconds_left);

/* Counts bytes. It starts the bar anew if `done` equals `first`. */
void progress_bar_download(struct progress_bar *bar, uint64_t first, uint64_t done, uint64_t total);

#endif
