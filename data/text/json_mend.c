#include "data/text/json_mend.h"

#include <ctype.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define ESCAPE_BYTES 6 /* of \uXXXX */

/* The number of the \uXXXX at `at`, or -1. */
static long escaped_unit(const char *at, const char *end)
{
    if (end - at < ESCAPE_BYTES || at[0] != '\\' || at[1] != 'u')
        return -1;
    char digits[] = {at[2], at[3], at[4], at[5], '\0'};
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static bool is_high_surrogate(long unit)
{
    return unit >= 0xd800 && unit < 0xdc00;
}

static bool is_low_surrogate(long unit)
{
    return unit >= 0xdc00 && unit < 0xe000;
}

static void mend_escapes(char *at, const char *end, bool is_key)
{
    while (at < end) {
        long unit = escaped_unit(at, end);
        if (is_high_surrogate(unit) && is_low_surrogate(escaped_unit(at + ESCAPE_BYTES, end)))
            at += ESCAPE_BYTES;
        else if (is_high_surrogate(unit) || is_low_surrogate(unit) || (unit == 0 && is_key))
            memcpy(at + 2, (char[]){'f', 'f', 'f', 'd'}, 4);
        at += *at == '\\' && at + 1 < end ? 2 : 1;
    }
}

/* `start` follows the opening quotation mark. Returns what follows the closing one. */
static char *mend_string(char *start, char *end)
{
    char *closing = start;
    while (closing < end && *closing != '"')
        closing += *closing == '\\' && closing + 1 < end ? 2 : 1;
    char *next = closing + (closing < end);
    while (next < end && (*next == ' ' || *next == '\t'))
        next++;
    mend_escapes(start, closing, next < end && *next == ':');
    return next;
}

/* A number that jansson refuses. It has two bytes at least. */
static bool is_hard_number(const char *word, size_t length)
{
    size_t sign = *word == '-', rest = length - sign;
    if (rest < 2 || !isdigit((unsigned char)word[sign]))
        return (rest == 3 && !memcmp(word + sign, "NaN", 3)) ||
               (rest == 8 && !memcmp(word + sign, "Infinity", 8));
    json_t *number = json_loadb(word, length, JSON_DECODE_ANY, NULL);
    json_decref(number);
    return !number;
}

/* Returns what follows the word or the sign at `start`. */
static char *mend_word(char *start, const char *end)
{
    char *at = start;
    while (at < end && (isalnum((unsigned char)*at) || *at == '.' || *at == '+' || *at == '-'))
        at++;
    if (at == start)
        return start + 1;
    if (is_hard_number(start, (size_t)(at - start))) {
        memset(start, ' ', (size_t)(at - start));
        start[0] = '[';
        start[1] = ']';
    }
    return at;
}

void json_mend(char *json, size_t length)
{
    for (char *at = json, *end = json + length; at < end;)
        at = *at == '"' ? mend_string(at + 1, end) : mend_word(at, end);
}
