#include "runtime/fit/report/report.h"

#include "base/output.h"
#include "runtime/fit/report/html/page.h"
#include "runtime/fit/report/trace.h"
#include "runtime/text/text.h"

#include <string.h>

ebb_status report_check_paths(const struct arguments *arguments, ebb_error *error)
{
    TRY(check_own_file(arguments, "--trace", arguments->trace, error));
    return check_own_file(arguments, "--html", arguments->html, error);
}

static void name_by_trainer(const void *trainer, const struct ebb_action *action, const char **kind,
                            const char **subject)
{
    ebb_trainer_action_names(trainer, action, kind, subject);
}

bool report_step_of_setup(const struct setup *setup, struct step *step)
{
    *step = (struct step){setup->arguments->model,
                          setup->forecast,
                          {sizeof step->timeline},
                          name_by_trainer,
                          setup->trainer};
    return ebb_trainer_timeline(setup->trainer, &step->timeline);
}

static ebb_status write_trace(struct output *file, const char *path, const struct step *step,
                              ebb_error *error)
{
    TRY(output_open_stream(path, file, error));
    trace_print(file->stream, step);
    return output_commit(file, error);
}

static ebb_status write_page(struct output *file, const char *path, const struct step *step,
                             const struct sweep *sweep, ebb_error *error)
{
    TRY(output_open_stream(path, file, error));
    page_print_step(file->stream, step);
    struct curve curve;
    if (sweep)
        TRY(curve_sweep(&curve, sweep, error));
    page_print_end(file->stream, sweep ? &curve : NULL);
    return output_commit(file, error);
}

ebb_status report_write(const struct arguments *arguments, const struct step *step,
                        const struct sweep *sweep, ebb_error *error)
{
    struct output file = {0};
    ebb_status status =
        arguments->trace ? write_trace(&file, arguments->trace, step, error) : EBB_OK;
    output_close(&file);
    if (status == EBB_OK && arguments->html)
        status = write_page(&file, arguments->html, step, sweep, error);
    output_close(&file);
    return status;
}

void report_tell_paths(struct listener *listener, const struct arguments *arguments)
{
    if (arguments->trace)
        tell_line(listener, EBB_EVENT_SUMMARY, "Saved %s", arguments->trace);
    if (arguments->html)
        tell_line(listener, EBB_EVENT_SUMMARY, "Saved %s", arguments->html);
}
