/* The names of the classes that a model is trained on. */
#ifndef RUNTIME_FIT_FOLDER_LABELS_H
#define RUNTIME_FIT_FOLDER_LABELS_H

#include "runtime/fit/report/step.h"
#include "runtime/fit/setup/setup.h"

/* How many the output has on its first axis; 0 if that axis is not known to be the classes'. */
uint64_t labels_count(const struct setup *setup);

/* Its name, or else its number. */
struct label labels_name(const struct setup *setup, uint64_t label);

/* Writes a line for each class, in the order of the output. Without classes, writes nothing. */
ebb_status labels_write(const struct setup *setup, const char *path, ebb_error *error);

#endif
