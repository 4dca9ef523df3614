#include "tools/service/job_flags.h"

#include "base/sizes.h"
#include "options/paths.h"
#include "options/ranges.h"
#include "tools/service/transfer.h"

#include <string.h>

enum flag_role flag_role(const struct flag *flag)
{
    static const char *const reserved[] = {"--background", "--cluster", "--control",  "--json",
                                           "--profile",    "--run-dir", "--sustained"};
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (strcmp(flag->name, reserved[i]) == 0)
            return FLAG_RESERVED;
    const char *value = flag->value ? flag->value : "";
    if (!strstr(value, "PATH") && !strstr(value, "FILE") && !strstr(value, "DIR"))
        return FLAG_PLAIN;
    if (flag->group == LIMITS ||
        flag->group == STORAGE) /* places on the board, not files of a job */
        return FLAG_RESERVED;
    return flag->group == RESULTS ? FLAG_RESULT : FLAG_INPUT;
}

json_t *flag_word(const struct flag *flag, const char *value)
{
    return flag->value ? json_sprintf("%s=%s", flag->name, value) : json_string(flag->name);
}

ebb_status job_flags_check(const struct arguments *arguments, ebb_error *error)
{
    /* Some flags need these, which the daemon always adds. */
    struct arguments whole = *arguments;
    for (size_t i = 0; i < flag_count; i++)
        whole.given[i] |=
            strcmp(flags[i].name, "--background") == 0 || strcmp(flags[i].name, "--run-dir") == 0;
    TRY(flags_check(&whole, EBB_FOR_TRAIN, "train", error));
    if (!arguments->model || !arguments->data || arguments->help)
        return fail(error, EBB_INVALID, "a job takes `train`'s arguments: MODEL --data PATH ...");
    ebb_status status = arguments->out ? check_model_format(arguments->out, error) : EBB_OK;
    if (status != EBB_OK)
        error_prefix(error, "--out");
    return status;
}

ebb_status job_flags_parse(const json_t *words, struct arguments *arguments, ebb_error *error)
{
    *arguments = (struct arguments){0};
    size_t count = json_array_size(words);
    for (size_t i = 0; i < count; i++)
        if (!json_is_string(json_array_get(words, i)))
            return fail(error, EBB_INVALID, "\"args\" is an array of strings");
    char **list = calloc(count + 1, sizeof *list);
    if (!list)
        return fail_memory(error);
    for (size_t i = 0; i < count; i++)
        list[i] = (char *)json_string_value(json_array_get(words, i));
    ebb_status status = flags_parse(list, arguments, error);
    free(list);
    TRY(status);
    FOR_EACH (given, &arguments->in_order)
        if (flag_role(given->flag) == FLAG_RESERVED)
            return fail(error, EBB_INVALID, "%s is the daemon's to decide; leave it out",
                        given->flag->name);
    if (is_hub_name(arguments->model) || is_hub_name(arguments->adapter))
        return fail(error, EBB_INVALID,
                    "the daemon has no network, and takes no " HUB_PREFIX " name. `ebbtrain pull` "
                    "downloads the files, and prints their path");
    return job_flags_check(arguments, error);
}

/* A job runs in the folder of its inputs, so "synthetic" or "0.1" is harmless even as a path. */
ebb_status job_flags_check_data(const char *name, ebb_error *error)
{
    const char *suffix = strrchr(name, '.');
    if (suffix && (!strcasecmp(suffix, ".yaml") || !strcasecmp(suffix, ".yml")))
        return fail(error, EBB_INVALID,
                    "%s may name files anywhere, so give the folder that holds it and the photos",
                    name);
    return EBB_OK;
}

ebb_status job_flags_confine(const struct arguments *arguments, ebb_error *error)
{
    TRY(transfer_check_name(arguments->model, error));
    FOR_EACH (given, &arguments->in_order) {
        enum flag_role role = flag_role(given->flag);
        if (role == FLAG_PLAIN)
            continue;
        bool is_folder = role == FLAG_RESULT && has_suffix(given->value, "/");
        char *name = strndup(given->value, strlen(given->value) - is_folder);
        ebb_status status = name ? transfer_check_name(name, error) : fail_memory(error);
        bool has_parts = name && strchr(name, '/');
        free(name);
        if (status == EBB_OK && role != FLAG_RESULT)
            status = job_flags_check_data(given->value, error);
        if (status == EBB_OK && role == FLAG_RESULT && has_parts)
            status = fail(error, EBB_INVALID, "a result's name has no folder in it");
        if (status != EBB_OK) {
            error_prefix(error, "%s", given->flag->name);
            return status;
        }
    }
    return EBB_OK;
}
