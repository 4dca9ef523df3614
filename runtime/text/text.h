/* Names and figures as text and as JSON. A name from a file stays text in both. */
#ifndef RUNTIME_TEXT_TEXT_H
#define RUNTIME_TEXT_TEXT_H

#include "base/sizes.h"
#include "base/status.h"

#include <jansson.h>

/* Replaces C0 and C1 controls, and all but ASCII in text that is not UTF-8. */
void make_printable(char *text);

/* Frees `value`, and returns it as one line of ASCII, to be freed. NULL is lack of memory. */
char *json_line(json_t *value);

/* These take any bytes, NULL included, and any number. What JSON cannot hold becomes null. */
json_t *json_text(const char *text);
json_t *json_number(double number);
json_t *json_count(uint64_t count);

struct json_member {
    const char *key;
    json_t *value;
};

/*
 * Each adds to a container, and returns it. They own all that they are given: if any part is NULL
 * they free the rest and return NULL, so that one check at the end covers a whole tree.
 */
json_t *json_with(json_t *object, const struct json_member *members, size_t count);
json_t *json_appended(json_t *array, json_t *item);

/* "12 mJ", "3.4 J", "180 kJ". */
struct short_text format_joules(double joules);

/* The ending of a plural noun. */
static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

#endif
