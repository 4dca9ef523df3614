#include "runtime/fit/settings.h"

#include "options/table.h"
#include "runtime/fit/fit.h"
#include "runtime/fit/jobs/jobs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct job_kind job_kinds[] = {
    {EBB_FOR_FIT, "ebb_fit()", fit_run},          {EBB_FOR_EVAL, "evaluating", eval_run},
    {EBB_FOR_PREDICT, "predicting", predict_run}, {EBB_FOR_GENERATE, "generating", generate_run},
    {EBB_FOR_TRAINER, "a trainer", NULL},
};

ebb_status ebb_settings_create_for(enum ebb_use use, ebb_settings **settings, ebb_error *error)
{
    *settings = NULL;
    const struct job_kind *kind = job_kinds;
    while (kind->use != use)
        if (++kind == job_kinds + COUNT_OF(job_kinds))
            return fail(error, EBB_INVALID,
                        "settings are for EBB_FOR_FIT, EBB_FOR_EVAL, EBB_FOR_PREDICT, "
                        "EBB_FOR_GENERATE or EBB_FOR_TRAINER");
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
