/* A step in Chrome's trace format, which Perfetto opens. */
#ifndef RUNTIME_FIT_REPORT_TRACE_H
#define RUNTIME_FIT_REPORT_TRACE_H

#include "runtime/fit/report/step.h"

void trace_print(FILE *stream, const struct step *step);

#endif
