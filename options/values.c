/* From the text of a flag to its value. */
#include "options/table.h"

#include "base/sizes.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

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

bool parse_share(const char *text, double *share)
{
    const char *end = read_decimal(text, share);
    if (!end || strcmp(end, "%") != 0)
        return end && !*end;
    *share /= 100;
    return access(text, F_OK) != 0;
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

ebb_status as_duration(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    (void)flag;
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"ms", 1e-3}, {"s", 1},    {"sec", 1},  {"m", 60},
                 {"min", 60},  {"h", 3600}, {"d", 86400}};
    double seconds = 0, amount;
    const char *rest = parse_number(text, &seconds) ? "" : text;
    for (seconds = *rest ? 0 : seconds; rest && *rest;) {
        const char *unit = read_decimal(rest, &amount);
        size_t length = unit ? strcspn(unit, "0123456789.") : 0;
        rest = NULL;
        for (size_t i = 0; length && i < COUNT_OF(units); i++) {
            if (strlen(units[i].name) == length && strncasecmp(unit, units[i].name, length) == 0) {
                seconds += amount * units[i].seconds;
                rest = unit + length;
            }
        }
    }
    if (!rest || seconds <= 0 || seconds > 1e12)
        return fail(error, EBB_INVALID,
                    "expected a duration above zero, such as 90s, 15m or 1h30m");
    *(double *)field = seconds;
    return EBB_OK;
}

ebb_status as_interval(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    struct interval *interval = field;
    *interval = (struct interval){0};
    ebb_status status = parse_number(text, &(double){0})
                            ? as_count(flag, text, &interval->steps, NULL)
                            : as_duration(flag, text, &interval->seconds, NULL);
    return status == EBB_OK
               ? EBB_OK
               : fail(error, EBB_INVALID,
                      "expected a number of steps above zero, or a duration such as 90s or 15m");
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
