/* The flags that decide what is learned, in a form that can be kept, compared and parsed again. */
#ifndef TOOLS_FLAGS_SETTINGS_H
#define TOOLS_FLAGS_SETTINGS_H

#include "tools/flags.h"

#include <string.h>

/*
 * Words such as "--lr=0.01", each with its final zero, and then an empty one that `bytes` does not
 * count. Paths and the run's length are left out. To be freed; NULL if memory ran out.
 */
char *flags_settings(const struct arguments *arguments, size_t *bytes);

#define FOR_EACH_SETTING(word, settings)                                                           \
    for (const char *(word) = (settings); *(word); (word) += strlen(word) + 1)

/* Names the words that only one of them has, or leaves "". */
void flags_compare_settings(const char *before, const char *now, char *difference, size_t capacity);

#endif
