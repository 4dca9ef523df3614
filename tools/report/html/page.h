/* One self-contained page about a step: no script, and nothing fetched. */
#ifndef TOOLS_REPORT_HTML_PAGE_H
#define TOOLS_REPORT_HTML_PAGE_H

#include "tools/report/curve.h"
#include "tools/report/step.h"

/* The page comes in two parts, so that the step's trainer can be gone when the curve is planned. */
void page_print_step(FILE *stream, const struct step *step);
void page_print_end(FILE *stream, const struct curve *curve); /* NULL if there is none */

/* Their sections. */
void page_print_timelines(FILE *stream, const struct step *step);
void page_print_curve(FILE *stream, const struct curve *curve);

#endif
