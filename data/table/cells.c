#include "data/table/cells.h"

#include "base/sizes.h"
#include "data/text/reader.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#define DIGITS "0123456789"
#define MAX_NUMBER_BYTES 400
#define MAX_EXPONENT 9999
#define EXPONENT_BYTES 32
#define MINUS_SIGN "\u2212"

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

static const char *after_sign(const char *text, bool *is_negative)
{
    bool is_long = !strncmp(text, MINUS_SIGN, strlen(MINUS_SIGN));
    *is_negative = is_long || *text == '-';
    return text + (is_long ? strlen(MINUS_SIGN) : *text == '-' || *text == '+');
}

/* The start of the next group of three digits, or NULL. */
static const char *next_group(const char *text, char decimal_mark)
{
    size_t length = 0;
    int32_t mark = *text ? character_after(text, &length) : 0;
    bool separates =
        mark == (decimal_mark == '.' ? ',' : '.') || mark == '\'' || character_is_space(mark);
    return separates && strspn(text + length, DIGITS) == 3 ? text + length : NULL;
}

/* `digits` has room for an exponent. Written so, a number reads alike in every locale. */
static double scaled(char *digits, size_t count, long exponent)
{
    static const double powers[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10};
    if (count > DBL_DIG || exponent > 0 || -exponent >= (long)COUNT_OF(powers)) {
        snprintf(digits + count, EXPONENT_BYTES, "e%ld", exponent);
        return strtod(digits, NULL);
    }
    double whole = 0; /* it and the power are exact, so their quotient rounds as strtod does */
    for (size_t i = 0; i < count; i++)
        whole = 10 * whole + (digits[i] - '0');
    return whole / powers[-exponent];
}

bool cell_number(const char *cell, char decimal_mark, double *number)
{
    if (strlen(cell) > MAX_NUMBER_BYTES)
        return false;
    bool is_negative;
    const char *at = after_sign(cell, &is_negative);

    char plain[MAX_NUMBER_BYTES + EXPONENT_BYTES];
    size_t leading = strspn(at, DIGITS), decimals = 0;
    char *to = mempcpy(plain, at, leading);
    bool may_group = leading >= 1 && leading <= 3 && *at != '0';
    at += leading;
    for (const char *group; may_group && (group = next_group(at, decimal_mark)); at = group + 3)
        to = mempcpy(to, group, 3);
    if (*at == decimal_mark) {
        decimals = strspn(++at, DIGITS);
        to = mempcpy(to, at, decimals);
        at += decimals;
    }
    long exponent = 0;
    if ((*at == 'e' || *at == 'E') && is_digit(at[1 + (at[1] == '-' || at[1] == '+')])) {
        char *end;
        exponent = strtol(at + 1, &end, 10);
        exponent = MAX(MIN(exponent, MAX_EXPONENT), -MAX_EXPONENT);
        at = end;
    }
    if (*at || to == plain)
        return false;
    *number =
        (is_negative ? -1 : 1) * scaled(plain, (size_t)(to - plain), exponent - (long)decimals);
    return fabs(*number) <= FLT_MAX;
}

bool cell_truth(const char *cell, double *number)
{
    *number = !strcasecmp(cell, "true");
    return *number || !strcasecmp(cell, "false");
}

static bool is_missing(const char *cell)
{
    static const char *const words[] = {"",   "-",   "?",    "nan",  "-nan",
                                        "na", "n/a", "#n/a", "null", "<na>"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (!strcasecmp(cell, words[i]))
            return true;
    return *cell == '#' && strchr("!?", cell[strlen(cell) - 1]);
}

/* It has a clock's "0:00", or starts as a date: digits, a month, and digits, like 5-Mar-24. */
static bool is_time(const char *cell)
{
    for (const char *colon = strchr(cell, ':'); colon; colon = strchr(colon + 1, ':'))
        if (colon > cell && is_digit(colon[-1]) && strspn(colon + 1, DIGITS) == 2)
            return true;
    size_t first = strspn(cell, DIGITS);
    char separator = cell[first];
    if (!first || first > 4 || !separator || !strchr("-/. ", separator))
        return false;
    const char *month = cell + first + 1, *end = strchr(month, separator);
    if (!end || end == month || !is_digit(end[1]))
        return false;
    size_t digits = strspn(month, DIGITS);
    return digits ? digits <= 2 && month + digits == end : end - month >= 3;
}

enum cell_kind cell_kind(const char *cell)
{
    double number;
    bool is_negative;
    if (is_missing(cell))
        return CELL_MISSING;
    if (cell_number(cell, '.', &number) || cell_number(cell, ',', &number))
        return CELL_NUMBER;
    if (is_time(cell))
        return CELL_TIME;
    if (cell_truth(cell, &number))
        return CELL_TRUTH;
    size_t second = 0;
    int32_t first = character_after(cell, &second);
    utf8proc_category_t category = utf8proc_category(first);
    bool has_prefix = category == UTF8PROC_CATEGORY_SC || (first < 0x80 && strchr("(<>~", first));
    bool starts_with_digit = category == UTF8PROC_CATEGORY_ND ||
                             is_digit(*after_sign(has_prefix ? cell + second : cell, &is_negative));
    return starts_with_digit ? CELL_SPOILT : CELL_WORDS;
}

struct name_key name_key(const char *name)
{
    struct name_key key = {0};
    int32_t folded[MAX_KEY_BYTES + 1];
    utf8proc_option_t how =
        UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD;
    ptrdiff_t length = (ptrdiff_t)strnlen(name, MAX_KEY_BYTES);
    ptrdiff_t count = utf8proc_decompose((const uint8_t *)name, length, folded, MAX_KEY_BYTES, how);
    bool is_folded =
        count >= 0 && count <= MAX_KEY_BYTES && utf8proc_reencode(folded, count, how) >= 0;
    const char *from = is_folded ? (const char *)folded : name;
    for (size_t to = 0; *from && to < MAX_KEY_BYTES; from++)
        if (*from != ' ' && *from != '_')
            key.text[to++] = *from;
        else if (to && key.text[to - 1] != '_')
            key.text[to++] = '_';
    return key;
}
