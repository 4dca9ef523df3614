/* Models written as in tests/ops/model_text.h, and arrays for them, as the command takes them. */
#ifndef TESTS_TOOLS_TEXT_MODELS_H
#define TESTS_TOOLS_TEXT_MODELS_H

#include "tests/tools/command.h"
#include "tests/tools/files.h"

/* The caller closes it. */
ebb_model *open_text_model(const char *text);

/* Weights of the same name and shape get the same values. */
void save_text_model(const char *path, const char *text);

/* FOLDER/x.npy, of floats. With NULL for `values` they are random, and always the same. */
void write_samples(const char *folder, const char *shape, const float *values);

/* FOLDER/y.npy, of integers. With NULL for `values` they are random, below `classes`. */
void write_labels(const char *folder, const char *shape, const int64_t *values, int classes);

#endif
