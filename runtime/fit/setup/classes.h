/* The classes of the training data: how many labels each has, and what it weighs in the loss. */
#ifndef RUNTIME_FIT_SETUP_CLASSES_H
#define RUNTIME_FIT_SETUP_CLASSES_H

#include "runtime/fit/setup/setup.h"
#include "runtime/text/text.h"

/* Once the data is open, sets the setup's `class_counts`, and the options' weights. */
ebb_status classes_weigh(struct setup *setup, ebb_error *error);

void classes_tell(struct listener *listener, const struct setup *setup);

/* For photos with boxes: a commoner class whose name this one's seems to misspell, or NULL. */
const char *class_meant_by(const ebb_data *data, size_t label);

/* An array of {name, samples, weight}, or of {name, boxes}. It is empty if nothing was counted. */
json_t *classes_json(const struct setup *setup);

/* The data's name for the class, or else its number, which is then written to `number`. */
const char *class_name(const struct setup *setup, size_t label, struct short_text *number);

#endif
