/* From the text of a flag to its value. */
#include "tools/flags/table.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

/* The end of the decimal number at the start of `text`, or NULL if there is none. */
static const char *read_decimal(const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    bool plain = end > text && (size_t)(end - text) <= strspn(text, "0123456789.eE+-");
    return plain && text[0] != '-' && isfinite(*number) ? end : NULL;
}

bool parse_number(const char *text, double *number)
{
    const char *end = read_decimal(text, number);
    return end && !*end;
}

ebb_status as_switch(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    (void)flag, (void)text, (void)error;
    *(bool *)field = true;
    return EBB_OK;
}

ebb_status as_text(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    (void)flag, (void)error;
    *(const char **)field = text;
    return EBB_OK;
}

ebb_status as_list(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    (void)flag;
    word_list *list = field;
    return vector_push(list, text) ? EBB_OK : fail_memory(error);
}

ebb_status as_size(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    (void)flag;
    static const char prefixes[] = "KMGT";
    double bytes;
    const char *unit = read_decimal(text, &bytes);
    const char *prefix = unit && *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        bytes = ldexp(bytes, 10 * (int)(prefix - prefixes + 1));
        unit += strcasecmp(unit + 1, "iB") == 0 ? 2 : 1;
    }
    if (!unit || (*unit && strcasecmp(unit, "B") != 0) || bytes < 1 || bytes > 0x1p60)
        return fail(error, EBB_INVALID, "expected a size above zero, such as 384M or 1.5G");
    *(uint64_t *)field = (uint64_t)bytes;
    return EBB_OK;
}

ebb_status as_limit(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    *(uint64_t *)field = EBB_UNLIMITED;
    if (strcasecmp(text, "unlimited") == 0 || as_size(flag, text, field, error) == EBB_OK)
        return EBB_OK;
    error_append(error, ", or unlimited");
    return EBB_INVALID;
}

ebb_status as_watts(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    (void)flag;
    struct watts *watts = field;
    *watts = (struct watts){0};
    const char *end = read_decimal(text, &watts->idle);
    end = end && *end == ',' ? read_decimal(end + 1, &watts->load) : NULL;
    if (end && *end == ',')
        end = read_decimal(end + 1, &watts->storage);
    if (!end || *end || watts->load == 0 || watts->load < watts->idle)
        return fail(error, EBB_INVALID,
                    "expected watts as IDLE,LOAD or IDLE,LOAD,STORAGE, such as 2.7,7,0.5; LOAD is "
                    "the whole board's, so it is above zero and at least IDLE");
    return EBB_OK;
}

ebb_status as_count(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    char *end;
    errno = 0;
    uint64_t count = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end || errno || count < flag->least ||
        count > flag->most)
        return fail(error, EBB_INVALID, "expected a whole number from %" PRIu64 " to %" PRIu64,
                    flag->least, flag->most);
    *(uint64_t *)field = count;
    return EBB_OK;
}

ebb_status as_number(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    double *number = field;
    if (!parse_number(text, number) || (flag->positive && *number == 0))
        return fail(error, EBB_INVALID, "expected a number %s",
                    flag->positive ? "above zero" : "that is zero or more");
    return EBB_OK;
}

ebb_status as_choice(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    error_set(error, EBB_INVALID, "expected one of");
    for (int i = 0; flag->choices[i]; i++) {
        if (strcasecmp(text, flag->choices[i]) == 0) {
            *(int *)field = i;
            return EBB_OK;
        }
        error_append(error, "%s %s", i ? "," : "", flag->choices[i]);
    }
    return EBB_INVALID;
}
