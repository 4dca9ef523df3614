/* A step in Chrome's trace format, which Perfetto opens. */
#ifndef TOOLS_REPORT_TRACE_H
#define TOOLS_REPORT_TRACE_H

#include "tools/report/step.h"

void trace_print(FILE *stream, const struct step *step);

#endif
