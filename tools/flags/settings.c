#include "tools/flags/settings.h"

#include "base/sizes.h"
#include "tools/flags/table.h"

#include <inttypes.h>
#include <stdio.h>

/* What a path holds is compared in its place. A run may be made longer or shorter. */
static bool is_setting(const struct flag *flag)
{
    static const char *const paths[] = {"PATH", "FILE", "DIR"};
    static const char *const lengths[] = {"--steps", "--epochs", "--patience"};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (flag->value && strstr(flag->value, paths[i]))
            return false;
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        if (strcmp(flag->name, lengths[i]) == 0)
            return false;
    return flag->group == INPUT || flag->group == TRAINING || flag->group == FINE_TUNING;
}

/* The fewest digits that give the number back. */
static struct short_text format_exactly(double number)
{
    struct short_text digits;
    int precision = 6;
    do
        snprintf(digits.text, sizeof digits.text, "%.*g", precision++, number);
    while (precision <= 17 && strtod(digits.text, NULL) != number);
    return digits;
}

/* One spelling for each value, and no word for a default. */
static void print_setting(FILE *stream, const struct given_flag *given,
                          const struct arguments *arguments, const struct arguments *defaults)
{
    const struct flag *flag = given->flag;
    const void *field = (const char *)arguments + flag->offset;
    size_t width = flag->parse == as_choice                              ? sizeof(int)
                   : flag->parse == as_count || flag->parse == as_number ? sizeof(uint64_t)
                                                                         : 0;
    if (width && memcmp(field, (const char *)defaults + flag->offset, width) == 0)
        return;
    fputs(flag->name, stream);
    if (flag->parse == as_choice)
        fprintf(stream, "=%s", flag->choices[*(const int *)field]);
    else if (flag->parse == as_count)
        fprintf(stream, "=%" PRIu64, *(const uint64_t *)field);
    else if (flag->parse == as_number)
        fprintf(stream, "=%s", format_exactly(*(const double *)field).text);
    else if (flag->value)
        fprintf(stream, "=%s", given->value);
    fputc('\0', stream);
}

char *flags_settings(const struct arguments *arguments, size_t *bytes)
{
    char *settings = NULL;
    FILE *stream = open_memstream(&settings, bytes);
    if (!stream)
        return NULL;
    struct arguments defaults;
    flags_parse((char *[]){NULL}, &defaults, NULL);
    for (const struct flag *flag = flags; flag < flags + flag_count; flag++) {
        const struct given_flag *last = NULL;
        FOR_EACH (given, &arguments->in_order) {
            if (given->flag != flag || !is_setting(flag))
                continue;
            if (last && flag->parse == as_list)
                print_setting(stream, last, arguments, &defaults);
            last = given;
        }
        if (last)
            print_setting(stream, last, arguments, &defaults);
    }
    bool failed = ferror(stream);
    if (fclose(stream) == 0 && !failed)
        return settings;
    free(settings);
    return NULL;
}

static void list_missing(const char *settings, const char *others, ebb_error *list)
{
    FOR_EACH_SETTING(word, settings)
    {
        bool is_shared = false;
        FOR_EACH_SETTING(other, others)
        is_shared |= strcmp(word, other) == 0;
        if (!is_shared)
            error_append(list, " %s", word);
    }
}

void flags_compare_settings(const char *before, const char *now, char *difference, size_t capacity)
{
    ebb_error gone = {0}, added = {0};
    list_missing(before, now, &gone);
    list_missing(now, before, &added);
    *difference = '\0';
    if (*gone.message || *added.message)
        snprintf(difference, capacity, "the settings have changed from%.300s to%.300s",
                 *gone.message ? gone.message : " the default",
                 *added.message ? added.message : " the default");
}
