/* ebb_fit(), ebb_run() and their settings. */
#include "runtime/fit/fit.h"

#include "base/region.h"
#include "options/table.h"
#include "runtime/fit/jobs/jobs.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct job_kind {
    enum ebb_use use;
    const char *name; /* for messages */
    ebb_status (*run)(struct setup *setup, ebb_error *error);
} job_kinds[] = {
    {EBB_FOR_FIT, "ebb_fit()", fit_run},
    {EBB_FOR_EVAL, "evaluating", eval_run},
    {EBB_FOR_PREDICT, "predicting", predict_run},
    {EBB_FOR_GENERATE, "generating", generate_run},
};

struct ebb_settings {
    const struct job_kind *kind;
    struct arguments arguments;
    struct region strings;
    struct stop *stop;
    /* Settings, records and pages spell numbers alike, whatever the program's own locale is. */
    locale_t locale;
};

ebb_status ebb_settings_create_for(enum ebb_use use, ebb_settings **settings, ebb_error *error)
{
    *settings = NULL;
    const struct job_kind *kind = job_kinds;
    while (kind->use != use)
        if (++kind == job_kinds + COUNT_OF(job_kinds))
            return fail(error, EBB_INVALID,
                        "settings are for EBB_FOR_FIT, EBB_FOR_EVAL, EBB_FOR_PREDICT or "
                        "EBB_FOR_GENERATE");
    *settings = malloc(sizeof **settings);
    if (!*settings)
        return fail_memory(error);
    **settings = (ebb_settings){kind, flags_defaults(), .stop = calloc(1, sizeof(struct stop)),
                                .locale = newlocale(LC_ALL_MASK, "C", (locale_t)0)};
    (*settings)->arguments.is_of_library = true;
    if ((*settings)->stop && (*settings)->locale)
        return EBB_OK;
    ebb_settings_destroy(*settings);
    *settings = NULL;
    return fail_memory(error);
}

ebb_status ebb_settings_create(ebb_settings **settings, ebb_error *error)
{
    return ebb_settings_create_for(EBB_FOR_FIT, settings, error);
}

void ebb_settings_destroy(ebb_settings *settings)
{
    if (!settings)
        return;
    vector_free(&settings->arguments.arrays);
    flags_free(&settings->arguments);
    region_free(&settings->strings);
    if (settings->locale)
        freelocale(settings->locale);
    free(settings->stop);
    free(settings);
}

static ebb_status find_setting(const struct job_kind *kind, const char *name,
                               const struct flag **flag, ebb_error *error)
{
    char dashed[64];
    snprintf(dashed, sizeof dashed, "--%s", name);
    for (char *c = dashed; (c = strchr(c, '_'));)
        *c = '-';
    *flag = flag_find(dashed, strlen(dashed));
    if (!*flag && name[0] == '-')
        return fail(error, EBB_INVALID, "unknown setting \"%s\": leave out the leading dashes",
                    name);
    if (!*flag)
        return fail(error, EBB_INVALID, "unknown setting \"%s\"; ebb_option_describe() lists them",
                    name);
    if (flag_applies(*flag, kind->use, true))
        return EBB_OK;
    bool is_for_another = false;
    for (size_t i = 0; i < COUNT_OF(job_kinds); i++)
        is_for_another |= flag_applies(*flag, job_kinds[i].use, true);
    return fail(error, EBB_INVALID, "%s %s %s", SPELLED((*flag)->name),
                is_for_another ? "does not apply to" : "is for the command alone, not for",
                kind->name);
}

ebb_status ebb_settings_set(ebb_settings *settings, const char *name, const char *value,
                            ebb_error *error)
{
    if (!settings || !name)
        return fail(error, EBB_INVALID, "ebb_settings_set() needs settings and a name");
    const struct flag *flag;
    TRY(find_setting(settings->kind, name, &flag, error));
    if (flag->value) {
        const char *copy = region_string(&settings->strings, value ? value : "");
        locale_t callers = uselocale(settings->locale);
        ebb_status status =
            copy ? flag_apply(flag, copy, &settings->arguments, error) : fail_memory(error);
        uselocale(callers);
        return status;
    }
    if (!value || strcmp(value, "true") == 0)
        return flag_apply(flag, "", &settings->arguments, error);
    if (strcmp(value, "false") != 0)
        return fail(error, EBB_INVALID, "%s %s: expected true or false", SPELLED(flag->name),
                    value);
    flag_turn_off(flag, &settings->arguments);
    return EBB_OK;
}

ebb_status ebb_settings_add_array(ebb_settings *settings, const struct ebb_array *array,
                                  ebb_error *error)
{
    if (!settings || !array || !array->name || !array->type)
        return fail(error, EBB_INVALID, "%s needs settings, and an array with a name and a type",
                    __func__);
    FOR_EACH (other, &settings->arguments.arrays)
        if (strcmp(other->name, array->name) == 0)
            return fail(error, EBB_INVALID, "two arrays have the name %s", array->name);
    if (!settings->arguments.data)
        TRY(ebb_settings_set(settings, "data", EBB_ARRAYS_PATH, error));
    struct ebb_array copy = *array;
    copy.name = region_string(&settings->strings, array->name);
    copy.type = region_string(&settings->strings, array->type);
    return copy.name && copy.type && vector_push(&settings->arguments.arrays, copy)
               ? EBB_OK
               : fail_memory(error);
}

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
    if (arguments->arrays.count &&
        (kind->use == EBB_FOR_GENERATE || strcmp(arguments->data, EBB_ARRAYS_PATH) != 0))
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
