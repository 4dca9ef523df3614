/* The loss and the accuracy of a model on a data set. */
#ifndef RUNTIME_FIT_SETUP_SCORE_H
#define RUNTIME_FIT_SETUP_SCORE_H

#include "runtime/fit/setup/setup.h"
#include "runtime/text/text.h"

#include <stdio.h>

/* All zeros is no score. */
struct score {
    uint64_t samples;
    double loss;
    double accuracy; /* NAN for a loss that has no classes */
};

/* Evaluates the first `samples` of `data`. */
ebb_status score_measure(const struct setup *setup, ebb_data *data, uint64_t samples,
                         struct score *score, ebb_error *error);

/* With `losses`, each sample runs by itself, and gets a line there: its number and its loss. */
ebb_status score_measure_each(const struct setup *setup, ebb_data *data, uint64_t samples,
                              FILE *losses, struct score *score, ebb_error *error);

void score_tell(struct listener *listener, enum ebb_event_kind kind, const char *title,
                const struct score *score);

/* Adds `<prefix>loss` and `<prefix>accuracy`, as far as there are any, as json_with() does. */
json_t *json_with_score(json_t *object, const char *prefix, const struct score *score);

#endif
