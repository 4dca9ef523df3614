/* ebb_fit() and ebb_run(): a job, with a program's callback as its listener. */
#include "runtime/fit/settings.h"

#include <string.h>

struct caller {
    ebb_fit_callback callback;
    void *context;
    locale_t locale;
};

static bool call_back(void *context, const struct ebb_event *event)
{
    const struct caller *caller = context;
    locale_t ours = uselocale(caller->locale);
    bool goes_on = !caller->callback || caller->callback(caller->context, event);
    uselocale(ours);
    return goes_on;
}

static ebb_status run(const struct job_kind *kind, const struct arguments *arguments,
                      struct listener *listener, ebb_error *error)
{
    if (!arguments->model ||
        (!arguments->data && !arguments->text && kind->use != EBB_FOR_GENERATE))
        return fail(error, EBB_INVALID, "%s needs %s", kind->name,
                    arguments->model ? "the setting \"data\"" : "a model");
    if (arguments->arrays.count && (kind->use == EBB_FOR_GENERATE || !arguments->data ||
                                    strcmp(arguments->data, EBB_ARRAYS_PATH) != 0))
        return fail(error, EBB_INVALID, "%s cannot take arrays%s", kind->name,
                    kind->use == EBB_FOR_GENERATE ? "" : " beside the setting \"data\"");
    TRY(flags_check(arguments, kind->use, kind->name, error));
    struct setup setup;
    setup_start(&setup, arguments, listener);
    ebb_status status = kind->run(&setup, error);
    setup_close(&setup);
    return status;
}

ebb_status ebb_run(const char *model, const ebb_settings *settings, ebb_fit_callback callback,
                   void *context, ebb_error *error)
{
    if (!settings)
        return fail(error, EBB_INVALID, "a job needs settings, such as \"data\"");
    if (!settings->kind->run)
        return fail(error, EBB_INVALID, "these settings are for a trainer, and not for a job");
    struct arguments arguments = settings->arguments;
    arguments.model = model;
    struct caller caller = {callback, context, uselocale(settings->locale)};
    struct listener listener = {call_back, &caller, settings->stop, .wants_json = callback != NULL};
    /* The run reads its own failures, and recovers from some, so it needs a place for them. */
    ebb_error problem = {0};
    ebb_status status = run(settings->kind, &arguments, &listener, &problem);
    uselocale(caller.locale);
    settings->stop->is_requested = false;
    if (status != EBB_OK && error)
        *error = problem;
    return status;
}

ebb_status ebb_fit(const char *model, const ebb_settings *settings, ebb_fit_callback callback,
                   void *context, ebb_error *error)
{
    if (settings && settings->kind->use != EBB_FOR_FIT)
        return fail(error, EBB_INVALID, "these settings are for %s: call ebb_run()",
                    settings->kind->name);
    return ebb_run(model, settings, callback, context, error);
}

void ebb_fit_stop(const ebb_settings *settings)
{
    if (settings)
        stop_request(settings->stop);
}
