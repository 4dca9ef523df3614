/* Prints a job's events: lines and a progress bar for people, and with --json lines for programs.
 */
#ifndef TOOLS_PRINTER_H
#define TOOLS_PRINTER_H

#include "options/options.h"
#include "runtime/fit/setup/listener.h"
#include "tools/progress_bar.h"

/* It must not move once started. */
struct printer {
    struct listener listener;
    const struct arguments *arguments;
    struct progress_bar steps, scoring;
    double waiting_seconds; /* that the run's forecast has for the write allowance */
};

/* Once the job is planned, the printer has the stopping signals stop it. */
void printer_start(struct printer *printer, const struct arguments *arguments);

/* These print every line that they are told, on one stream. */
extern struct listener standard_output, standard_error;

#endif
