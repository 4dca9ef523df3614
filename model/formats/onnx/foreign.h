/* Telling a user what was given in place of an ONNX file. */
#ifndef MODEL_FORMATS_ONNX_FOREIGN_H
#define MODEL_FORMATS_ONNX_FOREIGN_H

#include "base/files.h"

/* Refuses a folder. */
ebb_status foreign_check_path(const char *path, ebb_error *error);

/* What the file looks like and what to do about it, or NULL if it starts as ONNX does. */
const char *foreign_likeness(const struct file *file);

#endif
