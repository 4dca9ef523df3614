#include "runtime/text/text.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_utf8(const char *text)
{
    json_t *checked = json_string(text);
    bool valid = checked != NULL;
    json_decref(checked);
    return valid;
}

void make_printable(char *text)
{
    bool utf8 = is_utf8(text);
    for (unsigned char *c = (unsigned char *)text; *c; c++) {
        if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0)
            c[0] = c[1] = '?';
        else if (*c < ' ' || *c == 0x7f || (*c >= 0x80 && !utf8))
            *c = '?';
    }
}

char *json_line(json_t *value)
{
    /* Nine digits give back any float. */
    size_t flags = JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9);
    char *line = value ? json_dumps(value, flags) : NULL;
    json_decref(value);
    return line;
}

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *value = json_string(text);
    char *copy = value ? NULL : strdup(text);
    if (copy) {
        make_printable(copy);
        value = json_string(copy);
        free(copy);
    }
    return value;
}

json_t *json_number(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

json_t *json_count(uint64_t count)
{
    return json_integer((json_int_t)MIN(count, INT64_MAX));
}

json_t *json_with(json_t *object, const struct json_member *members, size_t count)
{
    bool whole = true;
    for (size_t i = 0; i < count; i++)
        whole &= json_object_set_new(object, members[i].key, members[i].value) == 0;
    if (!whole)
        json_decref(object);
    return whole ? object : NULL;
}

json_t *json_appended(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

struct short_text format_joules(double joules)
{
    static const char *const units[] = {"uJ", "mJ", "J", "kJ", "MJ", "GJ"};
    size_t unit = 0;
    double amount = joules * 1e6;
    for (; amount >= 999.5 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1000;
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.3g %s", amount, joules > 0 ? units[unit] : "J");
    return result;
}
