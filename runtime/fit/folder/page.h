/* A run's page: its scores, curves and mistakes. No script, and nothing fetched. */
#ifndef RUNTIME_FIT_FOLDER_PAGE_H
#define RUNTIME_FIT_FOLDER_PAGE_H

#include "runtime/fit/folder/answers.h"
#include "runtime/fit/folder/confusion.h"
#include "runtime/fit/folder/metrics.h"
#include "runtime/fit/folder/record.h"

/* How the saved model does on the test set if that has a score, and else on validation. */
struct findings {
    ebb_data *data;
    struct confusion confusion;
    struct score_details details;
};

struct run_page {
    const struct setup *setup;
    const struct run_progress *progress;
    uint64_t steps; /* in all */
    const struct score *test;
    const struct metrics *metrics;
    const struct findings *findings;
    const struct answers *answers;
    double end_seconds; /* by the clock: no photo is decoded after it */
};

ebb_status run_page_write(const struct run_page *page, const char *path, ebb_error *error);

/* Its sections. */
ebb_status run_page_print_curves(FILE *stream, const struct run_page *page, ebb_error *error);
void run_page_print_answers(FILE *stream, const struct run_page *page);
void run_page_print_matrix(FILE *stream, const struct run_page *page);
void run_page_print_precision(FILE *stream, const struct run_page *page);
void run_page_print_worst(FILE *stream, const struct run_page *page);

#endif
