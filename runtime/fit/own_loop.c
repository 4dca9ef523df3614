/* A model and a trainer from settings, for a caller who takes the steps. */
#include "runtime/fit/settings.h"

static bool ignore(void *context, const struct ebb_event *event)
{
    (void)context, (void)event;
    return true;
}

static ebb_status check(const ebb_settings *settings, const struct arguments *arguments,
                        ebb_error *error)
{
    if (settings->kind->use != EBB_FOR_TRAINER)
        return fail(error, EBB_INVALID, "these settings are for %s, and not for a trainer",
                    settings->kind->name);
    return flags_check(arguments, EBB_FOR_TRAINER, settings->kind->name, error);
}

static ebb_status open_model(const ebb_settings *settings, const struct arguments *arguments,
                             int64_t classes, ebb_model **model, ebb_error *error)
{
    TRY(check(settings, arguments, error));
    struct listener listener = {ignore, NULL, settings->stop};
    struct setup setup;
    setup_start(&setup, arguments, &listener);
    setup.head_classes = classes;
    ebb_status status = setup_open_model(&setup, error);
    if (status == EBB_OK) {
        *model = setup.model;
        setup.model = NULL;
    }
    setup_close(&setup);
    return status;
}

ebb_status ebb_settings_open_model(const ebb_settings *settings, const char *source,
                                   int64_t classes, ebb_model **model, ebb_error *error)
{
    if (!settings || !source || !model)
        return fail(error, EBB_INVALID, "%s was given a NULL pointer", __func__);
    *model = NULL;
    struct arguments arguments = settings->arguments;
    arguments.model = source;
    arguments.new_head = classes != 0;
    locale_t callers = uselocale(settings->locale);
    ebb_error problem = {0}; /* opening reads its own failures */
    ebb_status status = open_model(settings, &arguments, classes, model, &problem);
    uselocale(callers);
    if (status != EBB_OK && error)
        *error = problem;
    return status;
}

ebb_status ebb_settings_create_trainer(const ebb_settings *settings, const ebb_model *model,
                                       ebb_trainer **trainer, ebb_error *error)
{
    if (!settings)
        return fail(error, EBB_INVALID, "%s was given a NULL pointer", __func__);
    TRY(check(settings, &settings->arguments, error));
    struct ebb_options options = ebb_default_options();
    flags_fill_options(&settings->arguments, &options);
    return ebb_trainer_create(model, &options, trainer, error);
}
