/* One self-contained page about a step: no script, and nothing fetched. */
#ifndef RUNTIME_FIT_REPORT_HTML_PAGE_H
#define RUNTIME_FIT_REPORT_HTML_PAGE_H

#include "runtime/fit/report/curve.h"
#include "runtime/fit/report/step.h"

/* The page comes in two parts, so that the step's trainer can be gone when the curve is planned. */
void page_print_step(FILE *stream, const struct step *step);
void page_print_end(FILE *stream, const struct curve *curve); /* NULL if there is none */

/* Their sections. */
void page_print_timelines(FILE *stream, const struct step *step);
void page_print_curve(FILE *stream, const struct curve *curve);

#endif
