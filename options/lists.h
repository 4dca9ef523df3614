/* The flags whose values are lists of numbers. */
#ifndef OPTIONS_LISTS_H
#define OPTIONS_LISTS_H

#include "base/status.h"

#include <stddef.h>

#define MOST_LABEL_SCALES 64

/* `weights` may be NULL, to count them. "balanced" and "none" give a count of 0. */
ebb_status parse_class_weights(const char *text, float *weights, size_t *count, ebb_error *error);

/* "MEANS/DEVIATIONS", with up to `capacity` of each. "none" gives a count of 0. */
ebb_status parse_label_scale(const char *text, double *means, double *deviations, size_t capacity,
                             size_t *count, ebb_error *error);

#endif
