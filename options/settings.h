/* The flags that decide what is learned, in a form that can be kept, compared and parsed again. */
#ifndef OPTIONS_SETTINGS_H
#define OPTIONS_SETTINGS_H

#include "options/options.h"

#include <string.h>

/*
 * Words such as "--lr=0.01", each with its final zero, and then an empty one that `bytes` does not
 * count. Paths and the run's length are left out. To be freed; NULL if memory ran out.
 */
char *flags_settings(const struct arguments *arguments, size_t *bytes);

#define FOR_EACH_SETTING(word, settings)                                                           \
    for (const char *(word) = (settings); *(word); (word) += strlen(word) + 1)

/* Reads those words, which must outlive the arguments. Free them after a failure too. */
ebb_status flags_parse_settings(const char *settings, struct arguments *arguments,
                                ebb_error *error);

enum ebb_optimizer flags_optimizer(const struct arguments *arguments);
double flags_default_learning_rate(const struct arguments *arguments);

/* As `settings_hash`, but the same however the values are spelled, and with or without defaults. */
uint64_t flags_hash_meaning(const struct arguments *arguments);

/* Clears the flags that say how to read the data, and whose defaults lie in it or in the model. */
void flags_forget_reading(struct arguments *arguments);

/* Names the settings that only one of them has, or leaves "". A default is the same as none. */
ebb_status flags_compare_settings(const struct arguments *before, const struct arguments *now,
                                  char *difference, size_t capacity, ebb_error *error);

#endif
